//! Carrying out on a connection what its faults, and the strict rules, ask for.

use std::{io, net::SocketAddr};

use iwarp_cm::{Config, End, Stage};

use crate::{
    carrier::stream::Addresses,
    os::clock,
    rc::{connection::Connection, faults::Faults, strict::Strict},
    registry::DeviceEvent,
};

impl<T> Connection<T> {
    /// Ends an attempt to connect that has just been started, if a fault says so.
    pub(crate) fn is_refused(
        &mut self,
        peer: SocketAddr,
        local: Option<SocketAddr>,
        config: &Config,
    ) -> bool {
        let is_refused = self.host.context.injector.rejects(peer);
        if is_refused {
            self.host.session.addresses = Some(Addresses::planned(local, peer));
            self.attach(Err(io::Error::from_raw_os_error(libc::ECONNREFUSED)), config);
        }
        is_refused
    }

    /// Has an attempt to connect wait for a late listener, as far as its semantics allow.
    pub(crate) fn await_late_listener(&mut self, peer: SocketAddr) {
        if self.host.context.has_left(peer)
            && let Some(strict) = self.make_strict()
        {
            strict.redials = true;
        } else if self.host.semantics.awaits_late_listener {
            self.protocol.await_late_listener();
        }
    }

    /// Begins to follow the strict rules, if they apply.
    pub(crate) fn make_strict(&mut self) -> Option<&mut Strict> {
        let is_strict = self.host.semantics.is_strict_iwarp();
        is_strict.then(|| &mut **self.host.session.strict.get_or_insert_default())
    }

    /// Has it look at the list of faults, which may have changed.
    pub(super) fn watch_faults(&mut self) {
        let (peer, session) = (self.host.peer(), &mut self.host.session);
        if let Some(link) = &self.link {
            let new = || Box::new(Faults::new(peer, link.dead_peer));
            session.faults.get_or_insert_with(new).is_stale = true;
        }
    }

    pub(super) fn faults_changed(&mut self, event: Option<DeviceEvent>) {
        if event == Some(DeviceEvent::Fatal) {
            self.host.session.reports_peer_loss = true;
            self.break_off(io::Error::other("the device has failed"));
            return self.abort(End::Aborted);
        }
        self.watch_faults();
        self.update();
    }

    /// Fires the faults that are due, and sets the conditions of the link.
    #[cold]
    pub(super) fn impair(&mut self) {
        let (host, carried) = (&mut self.host, self.protocol.stream().carried());
        let (Some(link), Some(faults)) = (&mut self.link, &mut host.session.faults) else { return };
        let injector = &host.context.injector;
        if let Some(agreement) = self.protocol.agreement()
            && faults.is_stale
            && self.protocol.stage() != Stage::Connecting
        {
            faults.refresh(injector, carried, agreement.crc);
        }
        let now = clock::now();
        let mut verdict = faults.verdict(injector, carried, now);
        if let Some(strict) = &host.session.strict {
            verdict.conditions.holds_output_until = strict.holds_output_until(now);
            match strict.withheld_until() {
                Some(time) if time > now => verdict.ask_again_by(time),
                _ => host.announce_established(),
            }
        }
        link.impair(verdict.conditions, verdict.deadline);
        if let Some(errno) = verdict.reset.filter(|_| self.protocol.end().is_none()) {
            self.break_off(io::Error::from_raw_os_error(errno));
        }
    }

    /// Ends it so that the peer sees a reset.
    fn break_off(&mut self, error: io::Error) {
        if let Some(link) = &mut self.link {
            link.reset();
        }
        self.protocol.fail(error.into());
    }
}
