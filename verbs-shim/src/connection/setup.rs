//! Connecting and accepting.

use std::{net::SocketAddr, time::Duration};

use iwarp_rnic as rnic;

use super::{
    Connection, ConnectionOptions, Executor, Introduction,
    messages::{CREDIT_SENDS, Messages, post_receives},
    quota::{Charge, Quota},
    session::{Session, Start},
    terms::{Format, Terms},
    transfer::DEPTH,
};
use crate::{
    Capacity, ConnectRequest, Error, Event, ProtectionDomain, Result, attempts,
    driver::{Queues, Wiring},
};

/// A connection whose peer has yet to be met.
struct Draft {
    queues: Queues,
    wiring: Wiring<Session>,
    own: Terms,
    linger: Duration,
    memory: (Quota, Charge),
}

/// The quota of a connection's memory, and its messages' share of that.
pub(super) fn memory_quota(options: &ConnectionOptions, own: Terms) -> Result<(Quota, Charge)> {
    let what = "the connection's memory (see ConnectionOptions::max_memory)";
    let quota = Quota::new(what, options.max_memory);
    quota.charge(own.message_memory()).map(|charge| (quota, charge))
}

impl Draft {
    fn new(domain: &ProtectionDomain, options: &ConnectionOptions) -> Result<Self> {
        let own = Terms::new(options, domain)?;
        let memory = memory_quota(options, own)?;
        let mut capacity =
            Capacity::new(DEPTH + u32::from(own.window) + CREDIT_SENDS, own.receives());
        capacity.sges = 1;
        let (queues, wiring) = Queues::new(domain, capacity, rnic::Device::get().poll_group())?;
        Ok(Self { queues, wiring, own, linger: options.config.timeouts.linger, memory })
    }

    fn start(
        self,
        messages: Messages,
        introduction: Introduction,
        executor: Executor,
        seat: Charge,
    ) -> Connection {
        let Self { queues, wiring, linger, memory: (memory, charge), .. } = self;
        let domain = queues.pair.domain().clone();
        let start = Start { queues, messages, linger, charges: [charge, seat] };
        Connection {
            session: wiring.start(executor, |driver| Session::new(start, driver)),
            domain,
            memory,
            max_message: Format::new(self.own, introduction.terms).longest,
            introduction,
        }
    }
}

impl Connection {
    /// Connects to the first of `addresses` that answers.
    pub(crate) async fn to_any(
        addresses: impl Iterator<Item = SocketAddr>,
        options: &ConnectionOptions,
        executor: Executor,
    ) -> Result<Self> {
        attempts::first_to_succeed(addresses, |peer| Self::to(peer, options, executor)).await
    }

    async fn to(peer: SocketAddr, options: &ConnectionOptions, executor: Executor) -> Result<Self> {
        let draft = Draft::new(&options.domain_for(peer)?, options)?;
        let (pair, own) = (&draft.queues.pair, draft.own);
        // The server sends nothing before the client's first FPDU. While that is withheld, receives
        // can wait until it is known how small they may be.
        let withholder = pair.backend.software().filter(|_| own.is_long());
        match withholder {
            Some(withholder) => withholder.await_confirmation(),
            None => post_receives(pair, own, own.longest_send())?,
        }
        pair.connect(peer, &options.config, &own.encode(&options.private_data))?;
        let info = loop {
            match pair.events().next_unbudgeted().await {
                Event::Established(info) => break info,
                Event::ConnectFailed(end) => return Err(Error::Connect { peer: Some(peer), end }),
                _ => {}
            }
        };
        let introduction = Introduction::parse(info.local, peer, &info.private_data)?;
        if let Some(withholder) = withholder {
            post_receives(pair, own, Format::new(own, introduction.terms).longest_send())?;
            withholder.confirm();
        }
        let messages = Messages::new(pair, own, introduction.terms)?;
        Ok(draft.start(messages, introduction, executor, Charge::default()))
    }

    /// It does not wait for the handshake, so that a slow peer keeps no other waiting.
    pub(super) fn accepting(
        request: &mut ConnectRequest,
        introduction: Introduction,
        (domain, options): (&ProtectionDomain, &ConnectionOptions),
        executor: Executor,
        seat: Charge,
    ) -> Result<Self> {
        let draft = Draft::new(domain, options)?;
        let (pair, own) = (&draft.queues.pair, draft.own);
        post_receives(pair, own, Format::new(own, introduction.terms).longest_send())?;
        let messages = Messages::new(pair, own, introduction.terms)?;
        request.config_mut().clone_from(&options.config);
        pair.accept(request, &own.encode(&options.private_data))?;
        Ok(draft.start(messages, introduction, executor, seat))
    }
}
