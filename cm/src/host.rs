use iwarp_mpa::FpduWriter;
use iwarp_rdmap::{Revoked, Source};

use crate::{Agreement, End};

/// The owner of a connection's memory, queues and events.
pub trait Host: iwarp_rdmap::Host {
    /// Whether an output of `buffered` bytes, and whatever was gathered, can take another FPDU.
    fn has_room(&self, buffered: usize) -> bool;

    /// Adds `len` bytes from `source` to an FPDU. After an error none of them may be sent.
    fn fill(
        &mut self,
        source: Source<'_, Self::Tag>,
        len: u32,
        fpdu: &mut FpduWriter<'_>,
    ) -> Result<(), Revoked>;

    /// Notes that an FPDU has been framed, and returns whether to damage its CRC. `carried` is the
    /// payload so far, both ways.
    #[inline]
    fn framed(&mut self, _starts_message: bool, _carried: u64) -> bool {
        false
    }

    /// The connection is up. This precedes every delivery.
    fn established(&mut self, agreement: &Agreement);

    /// The connection is over, or never came about. This is called once, after every delivery
    /// and after all requests have been handed back.
    fn ended(&mut self, end: &End, was_established: bool);
}
