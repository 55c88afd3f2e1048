//! Both directions of a connection's messages, which the credits tie together.

use std::{
    io::{self, IoSlice},
    sync::Arc,
};

use iwarp_rnic::{self as rnic, Payload};

use super::{
    credit::Credits,
    inbox::Inbox,
    outbox::{Outbox, SEND, Way},
    request::RequestId,
    terms::{Format, Terms},
};
use crate::{Buffer, Buffers, QueuePair, Result, completion::Ticket};

/// The send queue's slots for Sends that only return credits. Nothing else may take them.
pub(super) const CREDIT_SENDS: u32 = 4;

#[derive(Debug)]
pub(super) struct Messages {
    pub(super) inbox: Inbox,
    pub(super) outbox: Outbox,
    credits: Credits,
    /// How many of those slots are taken.
    pub(super) credit_sends: u32,
    /// Why no more are taken in. The connection may have ended in order before that was found.
    pub(super) failure: Option<Arc<io::Error>>,
}

pub(super) fn post_receives(pair: &QueuePair, own: Terms, len: usize) -> Result<()> {
    let pool = pair.domain().pool(own.receives() as usize, len)?;
    while let Some(buffer) = pool.take() {
        pair.post_receive(0, buffer)?;
    }
    Ok(())
}

impl Messages {
    pub(super) fn new(pair: &QueuePair, own: Terms, peers: Terms) -> Result<Self> {
        let format = Format::new(own, peers);
        let outbox = Outbox::new(pair, format, own.window.into())?;
        let (inbox, credits) = (Inbox::new(format), Credits::new(own, peers));
        Ok(Self { inbox, outbox, credits, credit_sends: 0, failure: None })
    }

    pub(super) fn has_room(&self) -> bool {
        self.outbox.has_room(&self.credits)
    }

    pub(super) fn send(
        &mut self,
        id: RequestId,
        message: &[u8],
        pair: &QueuePair,
        barrier: Option<RequestId>,
    ) -> Result<()> {
        self.outbox.push(id, message, &mut Way { pair, credits: &mut self.credits, barrier })
    }

    pub(super) fn post_waiting(
        &mut self,
        pair: &QueuePair,
        barrier: Option<RequestId>,
    ) -> Result<()> {
        self.outbox.post_waiting(&mut Way { pair, credits: &mut self.credits, barrier })
    }

    pub(super) fn return_credits(&mut self, pair: &QueuePair) -> Result<()> {
        if self.credits.are_due() && self.credit_sends < CREDIT_SENDS {
            let ticket = Ticket::new(RequestId::CREDITS.0, Buffers::default());
            let trailer = [self.credits.repay()];
            pair.post_at_once(SEND, Payload::Inline(&[IoSlice::new(&trailer)]), ticket)?;
            self.credit_sends += 1;
        }
        Ok(())
    }

    pub(super) fn arrived(&mut self, send: Buffer, pair: &QueuePair) -> Result<()> {
        if self.failure.is_some() {
            return Ok(());
        }
        if !self.credits.arrived(send.last().copied()).map_err(io::Error::from)? {
            return Ok(pair.post_receive(0, send)?);
        }
        self.inbox.arrived(send)?.map_or(Ok(()), |receive| self.free(receive, pair))
    }

    /// Ends the connection.
    pub(super) fn fail(&mut self, error: io::Error, pair: &QueuePair) {
        let failure = self.failure.get_or_insert(Arc::new(error));
        pair.backend.abort(rnic::End::Transport(failure.clone()));
    }

    /// Posts again the receive of a message, or of a part.
    pub(super) fn free(&mut self, receive: Buffer, pair: &QueuePair) -> Result<()> {
        pair.post_receive(0, receive)?;
        self.credits.freed();
        Ok(())
    }
}
