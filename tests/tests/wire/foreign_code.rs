//! None of the application's code runs under a QP's lock.

use std::{
    pin::pin,
    ptr::NonNull,
    sync::{Arc, Mutex, mpsc},
    task::{Context, Wake, Waker},
    thread,
};

use iwarp::{
    Access, Stage, Work,
    tokio::{Connection, Listener},
};
use iwarp_tests::{PATIENCE, any_port, connected};

use crate::support::*;

#[test]
fn an_iterator_that_blocks_holds_up_no_traffic() {
    let (client, server) = connected();
    post_receive(&client, 16);
    (0..2).for_each(|_| post_receive(&server, 16));
    thread::scope(|scope| {
        let (jobs, queue) = mpsc::sync_channel::<&[u8]>(0);
        let poster = scope.spawn(|| client.pair.post_all(queue.into_iter().map(Work::send)));
        jobs.send(b"first").unwrap();
        server.pair.post(Work::send(b"meanwhile")).unwrap();
        assert_eq!(message(&client), b"meanwhile");
        jobs.send(b"second").unwrap();
        drop(jobs);
        poster.join().unwrap().unwrap();
    });
    assert_eq!([message(&server), message(&server)], [&b"first"[..], b"second"]);
}

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

#[test]
#[allow(unsafe_code)]
fn the_owner_of_memory_may_use_the_queue_pair_when_it_is_dropped() {
    let (client, server) = connected();
    let (client, (tell, stage)) = (Arc::new(client), mpsc::channel());
    let (mut bytes, user) = (vec![0_u8; 8], client.clone());
    let start = NonNull::new(bytes.as_mut_ptr()).unwrap();
    let owner = (bytes, OnDrop(move || _ = tell.send(user.pair.stage())));
    // SAFETY: the owner keeps the bytes alive, and nothing else refers to them.
    let region = unsafe { client.domain.register(start, 8, Access::empty(), owner) }.unwrap();
    let work = Work::send(region.slice(..).unwrap()).unsignaled();
    drop(region);
    post_receive(&server, 16);
    thread::spawn(move || client.pair.post(work).unwrap());
    assert_eq!(stage.recv_timeout(PATIENCE), Ok(Stage::Established));
}

/// Runs its call when it is first woken.
struct OnWake(Mutex<Option<Box<dyn FnOnce() + Send>>>);

impl Wake for OnWake {
    fn wake(self: Arc<Self>) {
        let call = self.0.lock().unwrap().take();
        call.into_iter().for_each(|call| call());
    }
}

#[tokio::test]
async fn a_waker_that_the_worker_runs_may_post() {
    let listener = Listener::bind(any_port()).await.unwrap();
    let (client, server) =
        tokio::try_join!(Connection::connect(listener.address()), listener.accept()).unwrap();
    let server = Arc::new(server);
    let replier = server.clone();
    // A send is posted by its first poll.
    let reply =
        move || _ = pin!(replier.send(b"pong")).poll(&mut Context::from_waker(Waker::noop()));
    let waker = Waker::from(Arc::new(OnWake(Mutex::new(Some(Box::new(reply))))));
    let mut receiving = pin!(server.recv());
    assert!(receiving.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    client.send(b"ping").await.unwrap();
    let answer = tokio::time::timeout(PATIENCE, client.recv()).await;
    assert_eq!(answer.unwrap().unwrap().unwrap(), b"pong");
}
