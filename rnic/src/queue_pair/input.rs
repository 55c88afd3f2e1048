//! From the socket to the connection, with as few system calls and copies as the CRC allows.

use std::{io, os::fd::AsFd, time::Instant};

use iwarp_cm::Connection;

use super::queues::{Posted, Queues};
use crate::{
    capture::Tap,
    os::vectored,
    pool::{STAGINGS, pool},
    socket::{self, Socket},
};

/// Below this, a copy costs less than another system call.
const MIN_DIRECT: usize = 8 << 10;
/// What is read behind a direct placement: enough for its trailer and the next header.
const LOOKAHEAD: usize = 256;

/// The beginning of a frame that cannot be used until more has arrived.
#[derive(Debug, Default)]
struct Leftover {
    bytes: Vec<u8>,
    needed: usize,
}

impl Leftover {
    fn missing(&self) -> usize {
        self.needed.saturating_sub(self.bytes.len())
    }
}

pool!(LEFTOVERS: Leftover);

/// What one read brought.
pub(super) struct Read {
    /// Zero at the end of the stream.
    pub(super) len: usize,
    /// Whether it filled all that it was given, so that more may wait.
    pub(super) was_full: bool,
}

#[derive(Debug, Default)]
pub(super) struct Input {
    leftover: Option<Box<Leftover>>,
}

impl Input {
    /// Reads once, and processes what came.
    #[inline]
    pub(super) fn read<T>(
        &mut self,
        socket: &Socket,
        tap: &Tap,
        connection: &mut Connection<Posted<T>>,
        queues: &mut Queues<T>,
    ) -> io::Result<Read> {
        let mut staging = STAGINGS.take();
        let read =
            self.fill(socket, tap, &mut staging.0, connection, queues).map(|(read, staged)| {
                if read.len > 0 {
                    self.feed(&mut staging.0[..staged], connection, queues);
                }
                read
            });
        STAGINGS.give_back(staging);
        read
    }

    /// Reads first to where the frame in progress continues, then into `staging`. Also returns
    /// how much went there.
    #[inline]
    fn fill<T>(
        &mut self,
        socket: &Socket,
        tap: &Tap,
        staging: &mut [u8],
        connection: &mut Connection<Posted<T>>,
        queues: &mut Queues<T>,
    ) -> io::Result<(Read, usize)> {
        let outcome = |len: usize, first: usize, rest: usize| {
            (Read { len, was_full: len == first + rest }, len.saturating_sub(first))
        };
        // What is placed directly could change before it was recorded.
        if tap.is_on() {
            return Ok(outcome(tap.receive(socket, staging)?, 0, staging.len()));
        }
        if let Some(leftover) = &mut self.leftover {
            let missing = leftover.missing();
            let len =
                vectored::read_appending(socket.as_fd(), &mut leftover.bytes, missing, staging)?;
            return Ok(outcome(len, missing, staging.len()));
        }
        let direct = connection.direct_target().and_then(|(target, len)| {
            let target = queues.pin_target(target, len).filter(|it| it.len() >= MIN_DIRECT)?;
            let read =
                vectored::read_into_pinned(socket.as_fd(), &target, &mut staging[..LOOKAHEAD]);
            // A copy of our own then meets the fault, which the program may have a handler for.
            (!read.as_ref().is_err_and(socket::is_fault)).then_some((read, target.len()))
        });
        match direct {
            Some((read, wanted)) => {
                let len = read?;
                connection.placed(len.min(wanted));
                Ok(outcome(len, wanted, LOOKAHEAD))
            }
            None => Ok(outcome(socket::receive(socket, staging)?, 0, staging.len())),
        }
    }

    #[inline]
    fn feed<T>(
        &mut self,
        mut input: &mut [u8],
        connection: &mut Connection<Posted<T>>,
        queues: &mut Queues<T>,
    ) {
        let now = Instant::now();
        while let Some(leftover) = &mut self.leftover {
            let (taken, rest) = input.split_at_mut(leftover.missing().min(input.len()));
            leftover.bytes.extend_from_slice(taken);
            input = rest;
            if leftover.missing() > 0 {
                return;
            }
            let consumed = connection.receive(&mut leftover.bytes, now, queues);
            leftover.bytes.drain(..consumed.len);
            leftover.needed = consumed.needed.max(leftover.bytes.len() + 1);
            if let Some(used_up) = self.leftover.take_if(|leftover| leftover.bytes.is_empty()) {
                LEFTOVERS.give_back(used_up);
            }
        }
        let consumed = connection.receive(input, now, queues);
        if consumed.len < input.len() {
            let leftover = self.leftover.insert(LEFTOVERS.take());
            leftover.bytes.extend_from_slice(&input[consumed.len..]);
            leftover.needed = consumed.needed.max(leftover.bytes.len() + 1);
        }
    }
}
