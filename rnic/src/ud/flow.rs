//! Keeping a sender from overrunning a receiver's socket, as a lossless fabric would.
//!
//! Programs count on that, though UD promises nothing. A sender asks for an echo now and then, and
//! stays within a window of the last one. A receiver that stays silent is not waited for again
//! until it has spoken.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use crate::gid::Gid;

/// So many full datagrams fit into a socket's default limit, with the kernel's overhead.
pub(super) const WINDOW: u32 = 32;
const ECHO_EVERY: u32 = 8;
/// Long enough for a receiver that only waits for a core.
const PATIENCE: Duration = Duration::from_millis(500);
/// Beyond this many, all receivers are forgotten.
const MAX_RECEIVERS: usize = 1 << 16;

/// A UD QP anywhere.
pub(super) type Receiver = (Gid, u32);

#[derive(Debug, Default)]
struct Window {
    sent: u32,
    echoed: u32,
    /// When the wait for an echo ends, once the window is full.
    expiry: Option<Instant>,
}

#[derive(Debug, Default)]
pub(super) struct Flow(HashMap<Receiver, Window>);

impl Flow {
    /// The next datagram's number, and whether it asks for an echo. Or else when to ask again.
    pub(super) fn next(
        &mut self,
        to: Receiver,
        now: impl Fn() -> Instant,
    ) -> Result<(u32, bool), Instant> {
        if self.0.len() > MAX_RECEIVERS {
            self.0.clear();
        }
        let window = self.0.entry(to).or_default();
        if window.sent.wrapping_sub(window.echoed) >= WINDOW {
            let expiry = *window.expiry.get_or_insert_with(|| now() + PATIENCE);
            if now() < expiry {
                return Err(expiry);
            }
        }
        let sequence = window.sent.wrapping_add(1);
        Ok((sequence, sequence.is_multiple_of(ECHO_EVERY)))
    }

    pub(super) fn sent(&mut self, to: Receiver, sequence: u32) {
        self.0.entry(to).and_modify(|window| window.sent = sequence);
    }

    pub(super) fn echoed(&mut self, by: Receiver, sequence: u32) {
        if let Some(window) = self.0.get_mut(&by)
            && window.sent.wrapping_sub(sequence) < window.sent.wrapping_sub(window.echoed)
        {
            (window.echoed, window.expiry) = (sequence, None);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PEER: Receiver = (Gid([1; 16]), 2);

    /// How many of 100 datagrams may leave at `now`.
    fn burst(flow: &mut Flow, now: Instant) -> usize {
        let mut send = |_: &_| flow.next(PEER, || now).map(|(it, _)| flow.sent(PEER, it)).is_ok();
        (0..100).take_while(&mut send).count()
    }

    #[test]
    fn a_sender_waits_for_echoes_but_only_once_for_a_silent_receiver() {
        let (flow, now) = (&mut Flow::default(), Instant::now());
        assert_eq!(burst(flow, now), 32);
        flow.echoed(PEER, 33);
        assert_eq!(burst(flow, now), 0);
        flow.echoed(PEER, 8);
        assert_eq!(burst(flow, now), 8);
        assert_eq!(burst(flow, now + PATIENCE), 100);
        flow.echoed(PEER, 136);
        assert_eq!(burst(flow, now + PATIENCE), 28);
    }
}
