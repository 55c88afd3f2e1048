//! What a program asks of a connection, and which QP is to carry it.

use std::{ptr, sync::Arc};

use iwarp_rnic::{Config, Manager, ReadDepths, limits};
use iwarp_sys::*;

use super::{Id, default_pd, queues::created};
use crate::{
    call::{Result, invalid, private_data},
    object::public,
    process,
    verbs::{self, Qp},
};

pub(super) struct Terms {
    pub(super) qp: Arc<Qp>,
    /// The number of the program's QP, which may be another.
    pub(super) qpn: u32,
    pub(super) config: Config,
    pub(super) private_data: Vec<u8>,
    /// The counts of retries and of RNR retries.
    pub(super) retries: (u8, u8),
}

impl Terms {
    /// # Safety
    /// The identifier's queue pair, and the parameters, are null or valid.
    pub(super) unsafe fn new(
        id: &Id,
        given: *const rdma_conn_param,
        default: ReadDepths,
    ) -> Result<Self> {
        id.check_can_connect()?;
        // SAFETY: the identifier's QP is null or live, and `given` is null or readable.
        let (own, given) = unsafe { (Qp::share(public!(id.qp).get().cast()), given.as_ref()) };
        let qpn =
            own.as_ref().map(|qp| qp.transport.qpn()).or(given.map(|it| it.qp_num)).unwrap_or(0);
        let can_carry = |qp: &Arc<Qp>| qp.transport.rc().is_some_and(|rc| !rc.is_direct());
        let qp = match own.or_else(|| Qp::find(qpn)) {
            Some(qp) if !process::mimics_roce() || can_carry(&qp) && !id.is_datagram() => qp,
            _ if process::mimics_roce() => id.stand_in()?,
            _ => return Err(invalid("an iWARP connection needs a queue pair")),
        };
        let depth = |asked: Option<u8>, default| match asked {
            None | Some(u8::MAX) => Ok(default),
            Some(asked) if u16::from(asked) <= limits::READ_DEPTH => Ok(asked.into()),
            Some(_) => Err(invalid(format_args!("read depths go up to {}", limits::READ_DEPTH))),
        };
        let (mut config, semantics) =
            (qp.context.settings.config.clone(), qp.context.settings.semantics);
        semantics.apply_rnr_retry(&mut config, given.map(|it| it.rnr_retry_count));
        config.read_depths = ReadDepths {
            ird: depth(given.map(|it| it.responder_resources), default.ird)?,
            ord: depth(given.map(|it| it.initiator_depth), default.ord)?,
        };
        // SAFETY: the parameters' private data is null or as long as they say.
        let data = given.map(|it| unsafe { private_data(it.private_data, it.private_data_len) });
        let retries = given.map_or((7, 7), |it| (it.retry_count.min(7), it.rnr_retry_count.min(7)));
        Ok(Self { qp, qpn, config, private_data: data.unwrap_or_default().to_vec(), retries })
    }
}

/// A QP that the program does not know of. On RoCE a connection is only an exchange of messages,
/// and needs no QP of its own; here one has to hold the TCP connection.
pub(super) struct StandIn(Arc<Qp>);

impl StandIn {
    fn new() -> Result<Self> {
        let pd = default_pd()?;
        // SAFETY: the default PD and its context are never closed, and the CQ is this one's own.
        unsafe {
            let (context, none) = (pd.context.handle(), ptr::null_mut());
            let cq = created(verbs::ibv_create_cq(context, 1, none, none.cast(), 0))?;
            let mut asked = ibv_qp_init_attr_ex {
                send_cq: cq,
                recv_cq: cq,
                qp_type: IBV_QPT_RC,
                comp_mask: IBV_QP_INIT_ATTR_PD,
                pd: pd.as_ptr(),
                ..Default::default()
            };
            Qp::create(&mut asked, Manager::Cm)
                .map(Self)
                .inspect_err(|_| _ = verbs::ibv_destroy_cq(cq))
        }
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        let Self(qp) = &*self;
        let cq = public!(qp.qp_base.send_cq).get();
        // SAFETY: the call gives up the reference that is published for it. Nothing else has the CQ.
        unsafe {
            verbs::ibv_destroy_qp(qp.clone().publish().cast());
            verbs::ibv_destroy_cq(cq);
        }
    }
}

impl Id {
    fn stand_in(&self) -> Result<Arc<Qp>> {
        if let Some(StandIn(qp)) = &self.inner().stand_in {
            return Ok(qp.clone());
        }
        let made = StandIn::new()?;
        Ok(self.inner().stand_in.insert(made).0.clone())
    }
}
