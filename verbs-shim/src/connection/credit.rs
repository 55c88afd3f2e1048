//! Credits: a Send with a message is made only when the peer has a receive for it.

use std::mem;

use super::terms::Terms;

const HAS_MESSAGE: u8 = 0x80;

/// What a peer has done that no `Connection` does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the peer has sent {0}")]
pub(super) struct Violation(pub(super) &'static str);

#[derive(Debug)]
pub(super) struct Credits {
    own_window: u8,
    peers_window: u8,
    /// This side's.
    available: u8,
    /// The peer's, with those that are on their way there.
    lent: u8,
    /// Receives that have been posted again since credits were last returned.
    owed: u8,
    has_heard: bool,
}

impl Credits {
    pub(super) fn new(own: Terms, peers: Terms) -> Self {
        Self {
            own_window: own.window,
            peers_window: peers.window,
            available: peers.window,
            lent: own.window,
            owed: 0,
            has_heard: false,
        }
    }

    pub(super) fn available(&self) -> usize {
        self.available.into()
    }

    /// Spends one, and returns the last byte of that Send.
    pub(super) fn spend(&mut self) -> u8 {
        self.available -= 1;
        HAS_MESSAGE | self.repay()
    }

    /// Takes in the last byte of a Send, and returns whether a message precedes it.
    pub(super) fn arrived(&mut self, trailer: Option<u8>) -> Result<bool, Violation> {
        let is_first = !mem::replace(&mut self.has_heard, true);
        let trailer = match trailer {
            // A ready-to-receive message, which this side has not been configured to hide.
            None if is_first => return Ok(false),
            None | Some(0) => return Err(Violation("neither a message nor credits")),
            Some(trailer) => trailer,
        };
        let (returned, has_message) = (trailer & !HAS_MESSAGE, trailer & HAS_MESSAGE != 0);
        if returned > self.peers_window - self.available {
            return Err(Violation("back more credits than it was given"));
        }
        self.available += returned;
        let lent = self.lent.checked_sub(has_message.into());
        self.lent = lent.ok_or(Violation("a message without a credit"))?;
        Ok(has_message)
    }

    /// Notes that the receive of a message has been posted again.
    pub(super) fn freed(&mut self) {
        self.owed += 1;
    }

    /// Whether the credits that are owed should not wait for a message to ride on. Any of these
    /// Sends but the oldest returns half the window, so at most two are unread.
    pub(super) fn are_due(&self) -> bool {
        self.owed >= self.own_window.div_ceil(2) || self.owed > 0 && self.lent == 0
    }

    /// Returns the credits that are owed, as the last byte of a Send.
    pub(super) fn repay(&mut self) -> u8 {
        self.lent += self.owed;
        mem::take(&mut self.owed)
    }
}
