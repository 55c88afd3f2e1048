//! Connecting and accepting.

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use iwarp_rnic::{self as rnic, DrivenBy, PollGroup};

use super::{
    Connection, ConnectionOptions, Executor, Introduction,
    driver::Driver,
    messages::{CREDIT_SENDS, Messages, post_receives},
    quota::{Charge, Quota},
    session::Start,
    terms::{Format, Terms},
    transfer::DEPTH,
};
use crate::{
    Capacity, ConnectRequest, Error, Event, ProtectionDomain, QueuePair, Result, backend,
    fault::Call,
};

/// The queues of a connection whose peer has yet to be met.
struct Queues {
    pair: QueuePair,
    completions: backend::CompletionQueue,
    group: PollGroup,
    /// Whom both tell of what happens, once there is one.
    driver: Arc<OnceLock<Weak<Driver>>>,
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

impl Queues {
    fn new(domain: &ProtectionDomain, options: &ConnectionOptions) -> Result<Self> {
        let own = Terms::new(options, domain)?;
        let memory = memory_quota(options, own)?;
        let mut capacity =
            Capacity::new(DEPTH + u32::from(own.window) + CREDIT_SENDS, own.receives());
        capacity.sges = 1;
        if domain.device().is_software() {
            backend::admit(Call::CreateCq)?;
        }
        let driver = Arc::new(OnceLock::<Weak<Driver>>::new());
        let told = driver.clone();
        let notify = move || _ = told.get().and_then(Weak::upgrade).inspect(|it| it.notify());
        let (group, on_completion) = (rnic::Device::get().poll_group(), notify.clone());
        let size = capacity.sends + capacity.receives;
        let completions =
            backend::CompletionQueue::new(size, DrivenBy::Group(&group), move |_| on_completion())?;
        let mut pair = QueuePair::observed(domain, [&completions; 2], None, capacity, notify)?;
        // It never overfills its queues, so a program could do nothing about a refused post.
        pair.obeys_faults = false;
        let linger = options.config.timeouts.linger;
        Ok(Self { pair, completions, group, driver, own, linger, memory })
    }

    fn start(
        self,
        messages: Messages,
        introduction: Introduction,
        executor: Executor,
        seat: Charge,
    ) -> Connection {
        let Self { pair, completions, group, linger, memory: (memory, charge), .. } = self;
        let (domain, charges) = (pair.domain().clone(), [charge, seat]);
        let driver =
            Driver::new(Start { pair, completions: completions.queue, messages, linger, charges });
        self.driver.get_or_init(|| Arc::downgrade(&driver));
        driver.notify();
        Connection {
            driver,
            group,
            adapter: completions.members,
            executor,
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
        let mut first_error = None;
        for peer in addresses {
            match Self::to(peer, options, executor).await {
                Ok(connection) => return Ok(connection),
                Err(error) => first_error.get_or_insert(error),
            };
        }
        Err(first_error.unwrap_or_else(|| Error::invalid("the name has no address")))
    }

    async fn to(peer: SocketAddr, options: &ConnectionOptions, executor: Executor) -> Result<Self> {
        let queues = Queues::new(&options.domain_for(peer)?, options)?;
        let (pair, own) = (&queues.pair, queues.own);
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
        Ok(queues.start(messages, introduction, executor, Charge::default()))
    }

    /// It does not wait for the handshake, so that a slow peer keeps no other waiting.
    pub(super) fn accepting(
        request: &mut ConnectRequest,
        introduction: Introduction,
        (domain, options): (&ProtectionDomain, &ConnectionOptions),
        executor: Executor,
        seat: Charge,
    ) -> Result<Self> {
        let queues = Queues::new(domain, options)?;
        let (pair, own) = (&queues.pair, queues.own);
        post_receives(pair, own, Format::new(own, introduction.terms).longest_send())?;
        let messages = Messages::new(pair, own, introduction.terms)?;
        request.config_mut().clone_from(&options.config);
        pair.accept(request, &own.encode(&options.private_data))?;
        Ok(queues.start(messages, introduction, executor, seat))
    }
}
