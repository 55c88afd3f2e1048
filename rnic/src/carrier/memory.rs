//! A carrier for tests: two ends in one process, with no socket between them.

use std::{
    collections::VecDeque,
    io,
    net::Ipv4Addr,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use rustix::event::{EventfdFlags, eventfd};

use crate::{
    carrier::stream::{Addresses, Path, Shutdown, Stream},
    lock_order,
    os::vectored::{Sink, Source},
    stats,
    sync::Mutex,
};

/// One end. It always has room to send.
#[derive(Debug, Clone)]
pub(crate) struct Pipe {
    input: Arc<Direction>,
    output: Arc<Direction>,
}

#[derive(Debug)]
struct Direction {
    state: Mutex<lock_order::Leaf, State>,
    /// Readable while there are bytes, or none will follow. An eventfd is always writable.
    readiness: OwnedFd,
}

#[derive(Debug, Default)]
struct State {
    bytes: VecDeque<u8>,
    is_closed: bool,
    /// For each call that has sent into it, and each that has received from it: how many ranges.
    sends: Vec<usize>,
    receives: Vec<usize>,
}

impl Direction {
    fn new() -> Arc<Self> {
        let readiness = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).unwrap();
        Arc::new(Self { state: Mutex::default(), readiness })
    }

    fn update<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let _ = match state.is_closed || !state.bytes.is_empty() {
            true => rustix::io::write(&self.readiness, &1u64.to_ne_bytes()),
            false => rustix::io::read(&self.readiness, &mut [0; 8]),
        };
        result
    }
}

impl Pipe {
    pub(crate) fn pair() -> [Self; 2] {
        let (there, back) = (Direction::new(), Direction::new());
        [Self { input: back.clone(), output: there.clone() }, Self { input: there, output: back }]
    }

    /// How many bytes wait to be received at this end.
    pub(crate) fn unread(&self) -> usize {
        self.input.state.lock().bytes.len()
    }

    /// How many ranges each send and each receive at this end has had, since the last time.
    pub(crate) fn take_calls(&self) -> (Vec<usize>, Vec<usize>) {
        let sends = std::mem::take(&mut self.output.state.lock().sends);
        (sends, std::mem::take(&mut self.input.state.lock().receives))
    }
}

impl Stream for Pipe {
    fn send(&self, sources: &[Source<'_>]) -> io::Result<usize> {
        let mut bytes = Vec::new();
        let len = sources.iter().map(|source| source.append_to(usize::MAX, &mut bytes)).sum();
        self.output.update(|state| {
            if state.is_closed {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            state.sends.push(sources.len());
            state.bytes.extend(bytes);
            Ok(len)
        })
    }

    fn receive(&self, sinks: &mut [Sink<'_>]) -> io::Result<usize> {
        self.input.update(|state| {
            state.receives.push(sinks.len());
            if state.bytes.is_empty() && !state.is_closed {
                return Err(io::ErrorKind::WouldBlock.into());
            }
            let bytes = state.bytes.make_contiguous();
            let len = sinks.iter_mut().fold(0, |done, sink| done + sink.fill(&bytes[done..]));
            state.bytes.drain(..len);
            Ok(len)
        })
    }

    fn shut_down(&self, how: Shutdown) -> io::Result<()> {
        self.output.update(|state| state.is_closed = true);
        self.input.update(|state| state.is_closed |= how != Shutdown::Output);
        Ok(())
    }

    fn path(&self) -> &dyn Path {
        self
    }
}

impl Path for Pipe {
    fn readiness(&self) -> BorrowedFd<'_> {
        self.input.readiness.as_fd()
    }

    fn addresses(&self) -> Addresses {
        let [local, peer] = [1, 2].map(|port| (Ipv4Addr::LOCALHOST, port).into());
        Addresses { local, peer }
    }

    fn segment_size(&self) -> usize {
        u16::MAX.into()
    }

    fn start(&self, _: Duration) -> io::Result<()> {
        Ok(())
    }

    fn check_peer(&self, _: Option<Duration>) -> io::Result<bool> {
        Ok(false)
    }

    fn undelivered(&self) -> usize {
        0
    }

    fn report(&self, stats: &mut stats::Connection) {
        stats.carrier = Some("memory".into());
    }
}
