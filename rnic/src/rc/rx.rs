//! From the carrier to the protocol, with as few calls and copies as the CRC allows.

use std::io;

use iwarp_mpa::UncheckedFpdu;

use crate::{
    carrier::{
        Carrier,
        shm::rings::{LONG_RECORD, Rings},
        stream::{Stream, is_fault},
    },
    os::{
        clock,
        vectored::{Sink, Source},
    },
    pool::{STAGINGS, pool},
    rc::host::{Host, Protocol},
};

/// Below this, a copy costs less than another system call.
const MIN_DIRECT: usize = 8 << 10;
/// What is read behind a direct placement: enough for its trailer and the next header.
const LOOKAHEAD: usize = 256;

/// Enough of an FPDU for MPA's and DDP's headers.
const HEAD: usize = 24;

/// The beginning of a frame that cannot be used until more has arrived.
#[derive(Debug, Default)]
struct Partial {
    /// It never shrinks, so that a reused one needs no zeroing.
    buffer: Vec<u8>,
    len: usize,
    needed: usize,
}

impl Partial {
    /// Where the bytes that are missing belong.
    fn room(&mut self) -> &mut [u8] {
        &mut self.buffer[self.len..self.needed]
    }

    /// Asks for `needed` bytes in all, and for at least one more than the `len` that it has.
    fn expect(&mut self, len: usize, needed: usize) {
        (self.len, self.needed) = (len, needed.max(len + 1));
        if self.buffer.len() < self.needed {
            self.buffer.resize(self.needed, 0);
        }
    }
}

pool!(PARTIALS: Partial);

/// What one read has brought.
pub(super) struct Read {
    /// Zero at the end of the stream.
    pub(super) len: usize,
    /// Whether it filled all that it was given, so that more may wait.
    pub(super) was_full: bool,
}

#[derive(Debug, Default)]
pub(super) struct Rx {
    partial: Option<Box<Partial>>,
}

impl Rx {
    /// Reads once, and processes what came.
    #[inline]
    pub(super) fn read<T>(
        &mut self,
        carrier: &Carrier,
        protocol: &mut Protocol<T>,
        host: &mut Host<T>,
    ) -> io::Result<Read> {
        let rings = carrier.rings();
        if let Some(rings) = rings.filter(|_| self.partial.is_none())
            && let Some(record) = rings.peek()?.filter(|record| record.len() >= LONG_RECORD)
            && let Some(len) = self.read_in_place(record, protocol, host)
        {
            rings.consume(len);
            return Ok(Read { len, was_full: true });
        }
        let mut staging = STAGINGS.take();
        let read = self.fill(carrier, &mut staging.0, protocol, host).map(|(mut read, staged)| {
            if !protocol.is_bare() && carrier.unimpaired().rings().is_some() {
                protocol.go_bare();
            }
            if read.len > 0 {
                self.feed(&mut staging.0[..staged], protocol, host);
            }
            read.was_full |= rings.is_some_and(Rings::has_long_record);
            read
        });
        STAGINGS.give_back(staging);
        read
    }

    /// Copies a long FPDU's payload from the front of a ring's record straight to its target, and
    /// returns the FPDU's length. The peer can change the record, so headers are checked in a copy.
    fn read_in_place<T>(
        &mut self,
        record: Source<'_>,
        protocol: &mut Protocol<T>,
        host: &mut Host<T>,
    ) -> Option<usize> {
        let (mut head, mut crc) = ([0; HEAD], [0; 4]);
        Sink::new(&mut head).gather(record);
        let fpdu = UncheckedFpdu::at(&head)?;
        let len = Some(fpdu.wire_len()).filter(|len| (LONG_RECORD..=record.len()).contains(len))?;
        Sink::new(&mut crc).gather(record.skip(len - size_of::<u32>()));
        let mut done =
            (crc == [0; 4]).then(|| protocol.begin_in_place(&fpdu, clock::now, host))??;
        while let Some(placed @ 1..) = protocol.direct_target().and_then(|(target, wanted)| {
            Some(host.pin_target(target, wanted)?.as_sink().place(record.skip(done)))
        }) {
            protocol.placed(placed);
            done += placed;
        }
        // What is left is the last word, unless the target has been revoked.
        let mut staging = STAGINGS.take();
        let rest = &mut staging.0[..len - done];
        Sink::new(rest).gather(record.skip(done));
        self.feed(rest, protocol, host);
        STAGINGS.give_back(staging);
        Some(len)
    }

    /// Reads first to where the frame in progress continues, then into `staging`. Also returns
    /// how much went there.
    #[inline]
    fn fill<T>(
        &mut self,
        carrier: &Carrier,
        staging: &mut [u8],
        protocol: &mut Protocol<T>,
        host: &mut Host<T>,
    ) -> io::Result<(Read, usize)> {
        let outcome = |len: usize, first: usize, rest: usize| {
            (Read { len, was_full: len == first + rest }, len.saturating_sub(first))
        };
        if let Some(partial) = &mut self.partial {
            let missing = partial.room().len();
            let len = carrier.receive(&mut [Sink::new(partial.room()), Sink::new(staging)])?;
            partial.len += len.min(missing);
            return Ok(outcome(len, missing, staging.len()));
        }
        let direct = protocol.direct_target().and_then(|(target, len)| {
            let mut target = host.pin_target(target, len).filter(|it| it.len() >= MIN_DIRECT)?;
            let read =
                carrier.receive(&mut [target.as_sink(), Sink::new(&mut staging[..LOOKAHEAD])]);
            // An unmapped page is left to a copy of our own, so that the SIGSEGV handler runs.
            (!read.as_ref().is_err_and(is_fault)).then_some((read, target.len()))
        });
        match direct {
            Some((read, wanted)) => {
                let len = read?;
                protocol.placed(len.min(wanted));
                Ok(outcome(len, wanted, LOOKAHEAD))
            }
            None => Ok(outcome(carrier.receive(&mut [Sink::new(staging)])?, 0, staging.len())),
        }
    }

    #[inline]
    fn feed<T>(&mut self, mut input: &mut [u8], protocol: &mut Protocol<T>, host: &mut Host<T>) {
        while let Some(partial) = &mut self.partial {
            let (taken, rest) = input.split_at_mut(partial.room().len().min(input.len()));
            partial.room()[..taken.len()].copy_from_slice(taken);
            (partial.len, input) = (partial.len + taken.len(), rest);
            if partial.len < partial.needed {
                return;
            }
            let consumed = protocol.receive(&mut partial.buffer[..partial.len], clock::now, host);
            partial.buffer.copy_within(consumed.len..partial.len, 0);
            partial.expect(partial.len - consumed.len, consumed.needed);
            if let Some(used_up) = self.partial.take_if(|partial| partial.len == 0) {
                PARTIALS.give_back(used_up);
            }
        }
        let consumed = protocol.receive(input, clock::now, host);
        if let rest @ [_, ..] = &input[consumed.len..] {
            let partial = self.partial.insert(PARTIALS.take());
            partial.expect(rest.len(), consumed.needed);
            partial.buffer[..rest.len()].copy_from_slice(rest);
        }
    }
}
