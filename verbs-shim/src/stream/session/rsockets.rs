//! What only C programs ask of a stream: its readiness, and mappings.

use std::io::{self, ErrorKind, IoSlice};

use iwarp_rsocket::{MapSlot, Stream};

use super::Session;
use crate::{Region, stream::memory::place_of};

/// What `poll` reports.
#[derive(Debug, Clone, Copy)]
pub struct Readiness {
    /// A read would not wait.
    pub is_readable: bool,
    /// A write would not.
    pub is_writable: bool,
    /// No bytes follow those that wait.
    pub is_at_end: bool,
    /// Neither direction has anything left. Programs stop reading at this, so it waits for the last byte.
    pub is_hung_up: bool,
    /// The same, and that is not in order.
    pub has_failed: bool,
}

impl Session {
    pub(crate) fn readiness(&self) -> Readiness {
        let has_ended = self.end.is_some();
        let holds = |test: fn(&Stream) -> bool| self.stream.as_ref().is_some_and(test);
        let is_at_end = has_ended || holds(Stream::is_done_reading);
        let is_hung_up = is_at_end
            && (has_ended || holds(Stream::is_done_writing))
            && !holds(|it| it.unread_len() > 0);
        let has_failed = is_hung_up && self.error().is_some();
        Readiness {
            is_readable: self.is_readable(),
            is_writable: self.is_writable(),
            is_at_end,
            is_hung_up,
            has_failed,
        }
    }

    /// Why the connection has failed, unless the stream was over by then.
    pub(crate) fn error(&self) -> Option<crate::End> {
        self.end().filter(|end| {
            !end.is_orderly() && !self.stream.as_ref().is_some_and(Stream::is_finished)
        })
    }

    pub(crate) fn map(&mut self, offset: u64, region: &Region) -> io::Result<MapSlot> {
        let stream = self.stream.as_mut().ok_or(ErrorKind::NotConnected)?;
        let slot = stream.map(offset, place_of(region.remote())).ok_or(ErrorKind::OutOfMemory)?;
        self.proceed();
        Ok(slot)
    }

    pub(crate) fn unmap(&mut self, slot: MapSlot) {
        self.stream.iter_mut().for_each(|stream| stream.unmap(slot));
    }

    /// Writes as many bytes into the peer's mappings as there is room for.
    pub(crate) fn write_mapped(&mut self, bytes: &[u8], offset: u64) -> Option<io::Result<usize>> {
        if let Err(error) = self.open_for_writing()? {
            return Some(Err(error));
        }
        let mut written = 0;
        while written < bytes.len() {
            let Some(place) = self.stream.as_ref()?.locate(offset.wrapping_add(written as u64))
            else {
                return Some(if written > 0 {
                    Ok(written)
                } else {
                    Err(ErrorKind::InvalidInput.into())
                });
            };
            let len = (place.len as usize).min(self.memory.piece_len).min(bytes.len() - written);
            let range = written..written + len;
            let Some(source) = self.sends.stage(&[IoSlice::new(bytes)], range, &self.memory.pieces)
            else {
                return (written > 0).then_some(Ok(written));
            };
            let posted = self.sends.post((source, place), None, &self.queues.pair);
            self.unless_failed(posted);
            written += len;
            self.harvest();
        }
        Some(Ok(written))
    }
}
