//! A TCP connection that moves to shared memory after its startup frames, if both ends can.
//!
//! The initiator decides, when it has the whole Reply, and marks its ring as begun. The responder
//! sends nothing behind its Reply until it has heard (RFC 5044 §7.1.2), and looks for that mark
//! whenever it does. Any failure before then leaves both on TCP.

use std::{
    io,
    os::fd::BorrowedFd,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use crate::{
    carrier::{
        shm::{
            budget::Share,
            meeting::{self, Invitation, Offer},
            rings::Rings,
        },
        stream::{Addresses, Path, Shutdown, Stream, would_block},
    },
    lock_order,
    os::vectored::{Sink, Source},
    stats,
    sync::Mutex,
};

#[derive(Debug)]
pub(crate) struct Shm<S> {
    tcp: Arc<S>,
    /// Set once both ends use them.
    rings: OnceLock<Rings<S>>,
    /// Whether there is a `meeting`, without taking its lock.
    is_meeting: AtomicBool,
    meeting: Mutex<lock_order::Meeting, Option<Box<Meeting<S>>>>,
}

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "it is boxed as a whole")]
enum Meeting<S> {
    /// An initiator, before the Reply.
    Inviting(Invitation, Share),
    /// The same, with the count of the Reply's bytes so far.
    Switching(Offer, Share, usize),
    /// A responder, before its Reply of this length.
    Offering(Share, u16),
    /// The same, afterwards.
    Offered(Rings<S>),
}

impl<S: Stream> Shm<S> {
    /// For an initiator that has yet to send its Request.
    pub(crate) fn invite(tcp: Arc<S>, share: Share) -> io::Result<Self> {
        Ok(Self::new(Meeting::Inviting(Invitation::new(tcp.path())?, share), tcp))
    }

    /// For a responder that has yet to send its Reply.
    pub(crate) fn offer(tcp: Arc<S>, share: Share, reply_len: u16) -> Self {
        Self::new(Meeting::Offering(share, reply_len), tcp)
    }

    fn new(meeting: Meeting<S>, tcp: Arc<S>) -> Self {
        let meeting = Mutex::new(Some(Box::new(meeting)));
        Self { tcp, rings: OnceLock::new(), is_meeting: true.into(), meeting }
    }

    #[inline]
    pub(crate) fn rings(&self) -> Option<&Rings<S>> {
        self.rings.get().filter(|rings| rings.is_usable())
    }

    /// Whether it has yet to switch, or to stay on TCP for good.
    #[inline]
    pub(crate) fn is_meeting(&self) -> bool {
        self.is_meeting.load(Ordering::Relaxed)
    }

    /// Has it stay on TCP, unless it has switched or made an offer.
    pub(crate) fn withdraw(&self) {
        self.meeting.lock().take_if(|meeting| !matches!(**meeting, Meeting::Offered(_)));
    }

    /// An offer holds our socket open until the initiator takes it, so it goes right before the Reply.
    #[cold]
    fn make_offer(&self) {
        let mut meeting = self.meeting.lock();
        let due = meeting.take_if(|it| matches!(**it, Meeting::Offering(..)));
        let Some(Meeting::Offering(share, reply_len)) = due.map(|it| *it) else { return };
        let memory = meeting::offer(self.tcp.path(), reply_len).inspect_err(explain).ok();
        let rings = memory.map(|memory| Rings::new(self.tcp.clone(), memory, share, false));
        *meeting = rings.map(|rings| Box::new(Meeting::Offered(rings)));
        self.is_meeting.store(meeting.is_some(), Ordering::Relaxed);
    }

    #[cold]
    fn receive_while_meeting(&self, sinks: &mut [Sink<'_>]) -> io::Result<usize> {
        let received = self.tcp.receive(sinks);
        if received.as_ref().is_err_and(would_block) {
            return received;
        }
        let mut meeting = self.meeting.lock();
        let next = match (meeting.take().map(|it| *it), &received) {
            (Some(Meeting::Offered(rings)), _) if rings.is_usable() && rings.has_peer_begun() => {
                // What has come was a doorbell. TCP's end will be found again.
                self.is_meeting.store(false, Ordering::Relaxed);
                drop(meeting);
                return self.switch(rings).receive(sinks);
            }
            (Some(Meeting::Inviting(invitation, share)), Ok(len @ 1..)) => {
                let offer = invitation.take_offer(self.tcp.path()).inspect_err(explain).ok();
                offer.and_then(|offer| self.count_reply(offer, share, *len))
            }
            (Some(Meeting::Switching(offer, share, before)), Ok(len @ 1..)) => {
                self.count_reply(offer, share, before + len)
            }
            _ => None,
        };
        self.is_meeting.store(next.is_some(), Ordering::Relaxed);
        *meeting = next.map(Box::new);
        received
    }

    fn count_reply(&self, offer: Offer, share: Share, received: usize) -> Option<Meeting<S>> {
        if received < offer.reply_len {
            return Some(Meeting::Switching(offer, share, received));
        }
        if received == offer.reply_len {
            self.switch(Rings::new(self.tcp.clone(), offer.memory, share, true));
        }
        None
    }

    fn switch(&self, rings: Rings<S>) -> &Rings<S> {
        tracing::debug!("the connection moves to shared memory");
        self.rings.get_or_init(|| rings)
    }
}

pub(crate) fn explain(error: &io::Error) {
    tracing::debug!("the connection stays on TCP: {error}");
}

impl<S: Stream> Stream for Shm<S> {
    #[inline]
    fn send(&self, sources: &[Source<'_>]) -> io::Result<usize> {
        match self.rings() {
            Some(rings) => rings.send(sources),
            None => {
                if self.is_meeting() {
                    self.make_offer();
                }
                self.tcp.send(sources)
            }
        }
    }

    #[inline]
    fn receive(&self, sinks: &mut [Sink<'_>]) -> io::Result<usize> {
        match self.rings() {
            Some(rings) => rings.receive(sinks),
            None if self.is_meeting() => self.receive_while_meeting(sinks),
            None => self.tcp.receive(sinks),
        }
    }

    fn shut_down(&self, how: Shutdown) -> io::Result<()> {
        if let Some(rings) = self.rings() {
            return rings.shut_down(how);
        }
        // The initiator may switch, or have switched.
        if let Some(Meeting::Offered(rings)) = self.meeting.lock().as_deref()
            && rings.is_usable()
        {
            rings.mark(how);
        }
        self.tcp.shut_down(how)
    }

    fn path(&self) -> &dyn Path {
        self
    }
}

impl<S: Stream> Path for Shm<S> {
    fn readiness(&self) -> BorrowedFd<'_> {
        self.tcp.path().readiness()
    }

    fn addresses(&self) -> Addresses {
        self.tcp.path().addresses()
    }

    fn segment_size(&self) -> usize {
        self.rings().map_or_else(|| self.tcp.path().segment_size(), Rings::segment_size)
    }

    fn start(&self, dead_peer: Duration) -> io::Result<()> {
        self.tcp.path().start(dead_peer)
    }

    fn check_peer(&self, retry_limit: Option<Duration>) -> io::Result<bool> {
        Ok(self.tcp.path().check_peer(retry_limit)? | self.rings().is_some_and(Rings::check))
    }

    fn hold_next_send(&self) {
        if self.rings().is_none() {
            self.tcp.path().hold_next_send();
        }
    }

    fn push(&self) {
        self.tcp.path().push();
    }

    /// The peer keeps the memory, whatever becomes of this process.
    fn undelivered(&self) -> usize {
        self.rings().map_or_else(|| self.tcp.path().undelivered(), |_| 0)
    }

    fn report(&self, stats: &mut stats::Connection) {
        self.tcp.path().report(stats);
        self.rings().inspect(|rings| rings.report(stats));
    }
}
