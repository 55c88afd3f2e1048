//! The devices that rdma-core finds.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, LazyLock, OnceLock},
};

use iwarp_rnic::limits;

use super::{
    driver::Driver,
    ffi::{Context, Cq, Pd},
    pump::Pump,
    queue_pair::HIDDEN_SENDS,
};
use crate::{Capabilities, Rtr, RtrSet};

/// siw's provider takes a queue that the kernel maps at offset 0x90000 for a failure, and the next
/// attempt gets the same offset. A first, unused queue of this many entries covers that place.
const SIW_FILLER: u32 = 1 << 15;
/// siw and Chelsio's driver hold the length, with 4 bytes of MPA's own, in one byte.
const PORTABLE_PRIVATE_DATA: u16 = 251;

#[derive(Debug)]
pub(crate) struct Device {
    pub(super) context: Context,
    pub(crate) name: String,
    pub(crate) is_iwarp: bool,
    pub(crate) capabilities: Capabilities,
    pub(super) driver: Driver,
    filler: OnceLock<Option<Cq>>,
}

/// Every device, or why rdma-core cannot be used. They are looked for once.
pub(crate) fn devices() -> Result<&'static [Device], &'static str> {
    static FOUND: LazyLock<Result<Vec<Device>, String>> = LazyLock::new(|| {
        let describe = |context| Device::new(context).map_err(|error| error.to_string());
        Context::open_all()?.into_iter().map(describe).collect()
    });
    FOUND.as_deref().map_err(String::as_str)
}

impl Device {
    fn new(context: Context) -> io::Result<Self> {
        let ((name, is_iwarp), (device, port)) = (context.identity(), context.attributes()?);
        let driver = Driver::new(device.vendor_id, is_iwarp);
        let count = |limit: i32| u32::try_from(limit).unwrap_or(0);
        let read_depth = count(device.max_qp_rd_atom.min(device.max_qp_init_rd_atom));
        let capabilities = Capabilities {
            rtr: RtrSet::from_iter([Rtr::Write, Rtr::Send]),
            enforces_gate: driver != Driver::Siw,
            wire_options: false,
            waits_for_receives: !is_iwarp,
            terminate_causes: false,
            existing_streams: false,
            solicited_events: false,
            immediates: false,
            atomics: false,
            windows: false,
            region_bases: false,
            shared_receives: false,
            max_message: port.max_msg_sz.min(limits::MESSAGE),
            max_queue_depth: count(device.max_qp_wr).saturating_sub(HIDDEN_SENDS),
            max_completions: limits::COMPLETIONS,
            max_sges: count(device.max_sge).min(limits::SGES),
            max_inline: limits::INLINE,
            max_read_depth: read_depth.min(limits::READ_DEPTH.into()) as u16,
            max_private_data: PORTABLE_PRIVATE_DATA,
        };
        Ok(Self { context, name, is_iwarp, capabilities, driver, filler: OnceLock::new() })
    }

    pub(crate) fn domain(&'static self) -> io::Result<Arc<Pd>> {
        if self.driver == Driver::Siw {
            self.filler.get_or_init(|| Cq::new(&self.context, SIW_FILLER).ok());
        }
        Pd::new(&self.context)
    }

    /// Whether connections from this local address go through it.
    pub(crate) fn serves(&self, mut local: SocketAddr) -> bool {
        local.set_port(0);
        let bound = Pump::get().and_then(|pump| {
            let id = pump.channel.create_id()?;
            id.bind(local).map(|()| id.device())
        });
        bound.is_ok_and(|device| device == self.context.key())
    }
}
