//! FPDUs on a carrier that hands them over in memory, where they need no CRC and no markers.

use std::time::Instant;

use iwarp_mpa::{Framing, Gate, UncheckedFpdu};

use super::{Connection, Phase};
use crate::{Host, receiver::Receiver, sender::Sender};

impl<T> Connection<T> {
    /// The length of this side's startup frame.
    pub fn startup_len(&self) -> u64 {
        self.startup_len
    }

    /// Whether [`go_bare`](Self::go_bare) has been called.
    #[inline]
    pub fn is_bare(&self) -> bool {
        self.is_bare
    }

    /// Has all FPDUs framed as [`Framing::BARE`]. An initiator calls this before it is given the end
    /// of the Reply, and a responder before it is given the first FPDU.
    pub fn go_bare(&mut self) {
        self.is_bare = true;
        let Phase::Open(open) = &mut self.phase else { return };
        open.receiver = Receiver::bare();
        if let Sender::Gated(gate) = &mut open.sender {
            *gate = Gate::new(Framing::BARE);
        }
    }

    /// Starts on an undamaged FPDU that the driver has whole, and whose payload it would rather copy
    /// [straight into place](Self::direct_target). Returns the bytes of header that have been used,
    /// or `None` if the FPDU has to be [received](Self::receive) like any other.
    #[inline]
    pub fn begin_in_place(
        &mut self,
        fpdu: &UncheckedFpdu<'_>,
        now: impl Fn() -> Instant,
        host: &mut impl Host<Tag = T>,
    ) -> Option<usize> {
        let is_open = self.established && !self.ignores_input();
        let Phase::Open(open) = &mut self.phase else { return None };
        if !is_open || !open.heard || open.mid_frame {
            return None;
        }
        open.receiver.admit(fpdu, &mut self.stream, host).unwrap_or_else(|failure| {
            self.fail_on_input(failure.into(), now());
            None
        })
    }
}
