//! What a stream or a descriptor is ready for.

use rustix::event::epoll::EventFlags;

bitflags::bitflags! {
    /// It also says what one is waited on for.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub(crate) struct Ready: u32 {
        const INPUT = EventFlags::IN.bits();
        const OUTPUT = EventFlags::OUT.bits();
        /// The peer has stopped sending, or the connection has failed.
        const HANG_UP = EventFlags::RDHUP.bits();
    }
}

impl Ready {
    #[inline]
    pub(crate) fn of(input: bool, output: bool) -> Self {
        let mut ready = Self::empty();
        ready.set(Self::INPUT, input);
        ready.set(Self::OUTPUT, output);
        ready
    }

    pub(crate) fn from_epoll(flags: EventFlags) -> Self {
        let mut ready = Self::from_bits_truncate(flags.bits());
        ready.set(
            Self::HANG_UP,
            flags.intersects(EventFlags::RDHUP | EventFlags::HUP | EventFlags::ERR),
        );
        ready
    }
}
