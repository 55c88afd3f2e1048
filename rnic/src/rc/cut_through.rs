//! Sending a short request from within its post, when nothing is ahead of it.
//!
//! It skips the SQ, and so takes half the instructions. Whatever is unusual about a request or
//! its connection, a mistake included, sends it the ordinary way.

use iwarp_cm::MAX_CUT_THROUGH;
use iwarp_rdmap::{Operation, Request};

use crate::{
    memory::{access::Key, list::List, rights::Access},
    os::clock,
    queue::{
        sq::{Local, Wqe},
        wr::{Action, Payload, WorkRequest},
    },
    rc::connection::Connection,
};

/// A request that has been offered to the carrier.
pub(super) struct Offered {
    operation: Operation,
    len: u32,
    fpdu_len: usize,
    written: usize,
}

impl<T> Connection<T> {
    /// Frames a request and offers it to the carrier, if it can. It has to be
    /// [posted](Self::post_offered) then.
    #[inline]
    pub(super) fn cut_through(&mut self, wr: &WorkRequest<'_, T>) -> Option<Offered> {
        let Action::Transfer(operation, payload) = &wr.action else { return None };
        let has_room = self.send_room() > 0;
        let Self { link, protocol, host, burst, .. } = self;
        let link = link.as_mut()?;
        // What costs a system call may be worth coalescing.
        let is_free = link.carrier.rings().is_some_and(|rings| !rings.is_peer_asleep());
        let is_usual = !wr.fence
            && host.session.faults.is_none()
            && (!host.semantics.confirms_writes || protocol.stream().acknowledges());
        if !(has_room && is_usual && link.is_warm() && (is_free || burst.is_prompt())) {
            return None;
        }
        let len = host.sq.short_len(payload).filter(|len| *len <= MAX_CUT_THROUGH)?;
        let pinned = match payload {
            Payload::Registered([sge]) => {
                let (key, len) = (Key::Local(sge.lkey), len as usize);
                let found = host.scope.resolve(key, sge.address, len, Access::empty()).ok()?;
                Some(found.0.pin(found.1, len).ok()?)
            }
            _ => None,
        };
        let started = (link.is_parked && !is_free).then(clock::now);
        let (fpdu_len, written) = link.send_fpdu(|out| {
            protocol.cut_through(operation, len, out, |fpdu| match (&pinned, payload) {
                (Some(pinned), _) => pinned.append_to(fpdu.buffer()),
                (_, Payload::Inline([bytes])) => fpdu.buffer().extend_from_slice(bytes),
                _ => unreachable!("a short payload has one part"),
            })
        })?;
        if !is_free {
            link.note_post(started, written > 0);
            burst.hold(clock::now);
            burst.sent(clock::now);
        }
        Some(Offered { operation: *operation, len, fpdu_len, written })
    }

    /// Returns whether the connection has to be updated.
    #[inline]
    pub(super) fn post_offered(&mut self, offered: Offered, wr_id: T, signaled: bool) -> bool {
        let Offered { operation, len, fpdu_len, written } = offered;
        let tag = Wqe { wr_id, signaled, local: Local::List(List::EMPTY) };
        self.host.session.write_spin.posted();
        let request = Request { operation, len, fence: false, tag };
        self.protocol.post_framed(request, fpdu_len, written, &mut self.host);
        written < fpdu_len || self.host.outbox.has_overflowed
    }
}
