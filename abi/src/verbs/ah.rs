//! Address handles.

use std::{ffi::c_int, sync::Arc};

use iwarp_rnic::{AddressHandle, Gid, GlobalRoute};
use iwarp_sys::*;

use super::{PORT, Pd, gid::dgid};
use crate::{
    call::{Result, input, invalid, minus_one, output, pointer, require_device, status},
    object::Object,
    process,
};

pub(super) type Ah = Object<ibv_ah, (AddressHandle, Arc<Pd>)>;

const FLOW_LABEL_BITS: u32 = 20;
const FLOW_LABEL: u32 = (1 << FLOW_LABEL_BITS) - 1;

fn create(pd: &Arc<Pd>, path: &ibv_ah_attr) -> Result<*mut ibv_ah> {
    require_device()?;
    if path.port_num != PORT {
        return Err(invalid("the device has only port 1"));
    }
    let ibv_global_route { flow_label, sgid_index, hop_limit, traffic_class, .. } = path.grh;
    let flow = u32::from(traffic_class) << FLOW_LABEL_BITS | flow_label & FLOW_LABEL;
    let route = GlobalRoute { sgid_index, dgid: dgid(path), flow, hop_limit };
    let handle = AddressHandle::new(process::gids()?, route)?;
    let public = ibv_ah { context: pd.context.handle(), pd: pd.as_ptr(), handle: 0 };
    Ok(Ah::new(public, (handle, pd.clone())).publish())
}

/// The way back to the sender of a datagram.
///
/// # Safety
/// `wc` is null or readable. `grh` is null or holds 40 bytes, which need not be aligned.
unsafe fn way_back(port_num: u8, wc: *const ibv_wc, grh: *const ibv_grh) -> Result<ibv_ah_attr> {
    process::require_roce("address handles")?;
    // SAFETY: the caller promises that.
    if unsafe { input(wc) }?.wc_flags & IBV_WC_GRH == 0 || grh.is_null() {
        return Err(invalid("the completion is not that of a datagram"));
    }
    // SAFETY: it is not null, and so holds a GRH.
    let grh = unsafe { grh.read_unaligned() };
    let entries = process::gids()?.entries();
    let known = entries.iter().rposition(|entry| entry.gid.0 == grh.dgid.raw);
    let sgid_index = match known {
        Some(index) => index as u8,
        None => process::gids()?.index_for(Gid(grh.dgid.raw).address()),
    };
    let flow = u32::from_be(grh.version_tclass_flow);
    let (flow_label, traffic_class) = (flow & FLOW_LABEL, (flow >> FLOW_LABEL_BITS) as u8);
    let grh = ibv_global_route {
        dgid: grh.sgid,
        flow_label,
        sgid_index,
        hop_limit: u8::MAX,
        traffic_class,
    };
    Ok(ibv_ah_attr { grh, is_global: 1, port_num, ..Default::default() })
}

pub(crate) unsafe extern "C" fn ibv_create_ah(
    pd: *mut ibv_pd,
    path: *mut ibv_ah_attr,
) -> *mut ibv_ah {
    // SAFETY: `pd` is null or live, and `path` is null or readable.
    pointer(|| unsafe {
        process::require_roce("ibv_create_ah")?;
        create(&*Pd::get(pd)?, input(path)?)
    })
}

pub(crate) unsafe extern "C" fn ibv_init_ah_from_wc(
    _: *mut ibv_context,
    port: u8,
    wc: *mut ibv_wc,
    grh: *mut ibv_grh,
    path: *mut ibv_ah_attr,
) -> c_int {
    // SAFETY: `wc` and `grh` are null or readable, and `path` is null or writable.
    minus_one(|| unsafe { output(path, way_back(port, wc, grh)?) })
}

pub(crate) unsafe extern "C" fn ibv_create_ah_from_wc(
    pd: *mut ibv_pd,
    wc: *mut ibv_wc,
    grh: *mut ibv_grh,
    port: u8,
) -> *mut ibv_ah {
    // SAFETY: `pd` is null or live, and `wc` and `grh` are null or readable.
    pointer(|| unsafe { way_back(port, wc, grh).and_then(|path| create(&*Pd::get(pd)?, &path)) })
}

pub(crate) unsafe extern "C" fn ibv_destroy_ah(ah: *mut ibv_ah) -> c_int {
    // SAFETY: `ah` is null or live, and the program does not use it again.
    status(|| unsafe { Ah::destroy(ah) })
}
