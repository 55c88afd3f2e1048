//! Datagrams that wait for a receive.
//!
//! One that finds none is dropped, as on InfiniBand. But in a long run of them, the program may only
//! be waiting for the core that we are using. Then it gets a little time to post more.

use std::{
    collections::VecDeque,
    net::SocketAddr,
    time::{Duration, Instant},
};

use crate::ud::flow::WINDOW;

const GRACE: Duration = Duration::from_millis(250);
/// The windows of several senders. Beyond that, datagrams stay in the socket.
const MAX_HELD: usize = 8 * WINDOW as usize;

#[derive(Default)]
pub(super) struct Backlog {
    /// How many datagrams have been delivered in close succession, and when the last was.
    run: Option<(u32, Instant)>,
    pub(super) held: VecDeque<(Vec<u8>, SocketAddr)>,
}

impl Backlog {
    pub(super) fn has_room(&self) -> bool {
        self.held.len() < MAX_HELD
    }

    /// When the datagrams that are held have waited long enough.
    pub(super) fn expiry(&self) -> Option<Instant> {
        self.held.front().and(self.grace_ends())
    }

    pub(super) fn grace_ends(&self) -> Option<Instant> {
        self.run.filter(|(count, _)| *count >= WINDOW).map(|(_, last)| last + GRACE)
    }

    pub(super) fn delivered(&mut self, now: Instant) {
        let before = self.run.filter(|(_, last)| now < *last + GRACE).map_or(0, |(count, _)| count);
        self.run = Some((before.saturating_add(1), now));
    }
}
