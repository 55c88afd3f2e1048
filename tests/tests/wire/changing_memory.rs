//! Registered memory that its program changes, or watches, while the device uses it.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Instant,
};

use iwarp::{Access, Work};
use iwarp_tests::{
    Endpoint, PATIENCE, any_port, connected_with, device,
    peer::{Peer, Segment},
};

use crate::support::*;

/// More than the sockets take, so that most of it waits while the peer does not read.
const LEN: usize = 1 << 20;

/// The peer checks each CRC. It reads slowly, and the source changes behind every segment.
#[test]
fn what_was_checksummed_is_what_is_sent() {
    for is_read_response in [true, false] {
        // Short frames are always copied.
        let listener = device().listen(any_port(), &config(|it| it.large_frames = true)).unwrap();
        let server = Endpoint::default();
        let mut peer = admit(&server, &listener, Peer::dial_with_small_window(listener.address()));
        let source = server.domain.region(LEN, Access::REMOTE_READ).unwrap();
        let remote = source.remote();
        match is_read_response {
            true => peer.send(&Segment::read_request(1, remote.key.0, remote.address, LEN as u32)),
            false => server.pair.post(Work::send(source.slice(..).unwrap())).unwrap(),
        }
        let mut received = 0;
        for change in 1.. {
            received += peer.segment().payload.len();
            if received == LEN {
                break;
            }
            (0..LEN).step_by(16 << 10).for_each(|at| source.store_u64(at, change).unwrap());
        }
    }
}

/// Each Write fills the target with one word, which is a byte repeated.
#[test]
fn the_last_word_of_a_write_is_placed_last_and_no_word_tears() {
    const LEN: usize = 48 << 10;
    const WRITES: usize = 3000;
    let (client, server) = connected_with(&patient());
    let target = server.domain.region(LEN, Access::REMOTE_WRITE).unwrap();
    let is_over = AtomicBool::new(false);
    let is_whole = |word: u64| word == u64::from_ne_bytes([word as u8; 8]);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                server.receives.poll();
            }
        });
        let broken = (1..=u8::MAX).cycle().take(WRITES).find_map(|byte| {
            let (word, started) = (u64::from_ne_bytes([byte; 8]), Instant::now());
            let source = client.domain.buffer_from(&[byte; LEN]).unwrap();
            client.pair.post(Work::write(source, target.remote()).unsignaled()).unwrap();
            loop {
                match target.load_u64(LEN - 8).unwrap() {
                    last if last == word => break,
                    last if !is_whole(last) => return Some("the last word has torn"),
                    _ if started.elapsed() > PATIENCE => return Some("a Write never came"),
                    _ => {}
                }
            }
            let is_stale = |at: usize| target.load_u64(at).unwrap() != word;
            (0..LEN).step_by(4096).rev().any(is_stale).then_some("the last word came early")
        });
        is_over.store(true, Ordering::Relaxed);
        assert_eq!(broken, None);
    });
}
