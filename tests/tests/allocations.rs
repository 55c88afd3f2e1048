//! A warm connection allocates nothing per message, in any thread.
//!
//! The count is the whole process's, so this binary holds a single test.
#![allow(unsafe_code)]

use std::{
    alloc::{GlobalAlloc, Layout, System},
    sync::atomic::{AtomicUsize, Ordering},
};

use iwarp::{Access, Buffers, Config, Work};
use iwarp_tests::connected_with;

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the layout has a size, as `GlobalAlloc::alloc` requires of our caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: `alloc` above got this block from `System`, with this layout.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// When a shared buffer first grows depends on timing, so warm means a run without allocation.
#[track_caller]
fn assert_settles(what: &str, mut exchange: impl FnMut()) {
    let mut counts = [0; 10];
    for count in &mut counts {
        let before = ALLOCATIONS.load(Ordering::Relaxed);
        (0..200).for_each(|_| exchange());
        *count = ALLOCATIONS.load(Ordering::Relaxed) - before;
        if *count == 0 {
            return;
        }
    }
    panic!("{what}: allocations in each run of 200: {counts:?}");
}

#[test]
fn nothing_is_allocated_per_message() {
    let over_tcp = [(true, 64), (true, 200_000), (false, 200_000)].map(|it| (false, it));
    for (shared, (crc, len)) in
        over_tcp.into_iter().chain([(true, (true, 64)), (true, (true, 200_000))])
    {
        let mut config = Config::default();
        (config.crc, config.shared_memory) = (crc, shared);
        let (client, server) = connected_with(&config);
        let [near, far] = [&client, &server].map(|side| side.domain.pool(4, len).unwrap());
        let region = server.domain.region(len, Access::REMOTE_READ | Access::REMOTE_WRITE).unwrap();
        let name = |operation| {
            format!("{operation} of {len} bytes with crc={crc}, shared_memory={shared}")
        };
        let run = |work| {
            client.pair.post(work).unwrap();
            client.sent().check().unwrap();
        };
        let send = |work| {
            server.pair.post_receive(0, far.take().unwrap()).unwrap();
            run(work);
            server.received().check().unwrap();
        };

        assert_settles(&name("Send"), || send(Work::send(near.take().unwrap())));
        assert_settles(&name("Read"), || run(Work::read(near.take().unwrap(), region.remote())));
        assert_settles(&name("Write and inline Send"), || {
            let write = Work::write(near.take().unwrap(), region.remote());
            client.pair.post(write.unsignaled()).unwrap();
            send(Work::send(b"inline"));
        });

        let mut lists =
            [&near, &far].map(|pool| Buffers::from_iter((0..3).map(|_| pool.take().unwrap())));
        assert_settles(&name("list"), || {
            let [gather, scatter] = std::mem::take(&mut lists);
            server.pair.post_receive(0, scatter).unwrap();
            client.pair.post(Work::send(gather)).unwrap();
            lists = [client.sent(), server.received()].map(|done| {
                done.check().unwrap();
                done.buffers
            });
        });
    }
}
