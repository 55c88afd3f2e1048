//! What the device says about itself and its one port.

use std::{
    ffi::c_int,
    hash::{DefaultHasher, Hash, Hasher},
    mem::offset_of,
    sync::LazyLock,
};

use iwarp_rnic::{Device, MAX_QPS, ReadDepths, fault::Call, limits};
use iwarp_sys::*;

use super::context::copy_text;
use crate::call::{
    Errno, INVALID, Result, admit, guard, minus_one, output, output_sized, require_device, status,
};
use crate::process;

pub(crate) const PORT: u8 = 1;
/// The default partition, which is all that Ethernet has.
pub(crate) const PKEY: u16 = 0xFFFF;
/// The OUI that belongs to nobody. Programs take 0 for a failed query.
pub(crate) const NO_VENDOR: u32 = 0xFF_FFFF;
/// The read depths of a connection whose program states none.
pub(crate) const DEEPEST: ReadDepths =
    ReadDepths { ird: limits::READ_DEPTH, ord: limits::READ_DEPTH };
/// A limit that only memory sets.
const PLENTY: c_int = 1 << 24;

/// A locally administered EUI-64 that differs between hosts, in network byte order.
pub(crate) fn guid() -> u64 {
    static GUID: LazyLock<u64> = LazyLock::new(|| {
        let mut hasher = DefaultHasher::new();
        let address = process::gids().ok().map(|gids| gids.entries()[0].gid.address());
        (std::fs::read("/proc/sys/kernel/hostname").ok(), address).hash(&mut hasher);
        (0x02 << 56 | hasher.finish() >> 8).to_be()
    });
    *GUID
}

fn device_attributes() -> ibv_device_attr {
    let (depth, sges) = (limits::QUEUE_DEPTH as c_int, limits::SGES as c_int);
    let (guid, reads) = (guid(), c_int::from(limits::READ_DEPTH));
    let mut attributes = ibv_device_attr {
        node_guid: guid,
        sys_image_guid: guid,
        vendor_id: NO_VENDOR,
        max_mr_size: u64::MAX,
        page_size_cap: !0xFFF,
        max_qp: MAX_QPS as c_int,
        max_qp_wr: depth,
        device_cap_flags: IBV_DEVICE_SYS_IMAGE_GUID
            | IBV_DEVICE_SRQ_RESIZE
            | IBV_DEVICE_MEM_WINDOW
            | IBV_DEVICE_MEM_WINDOW_TYPE_2B
            | IBV_DEVICE_MEM_MGT_EXTENSIONS,
        max_sge: sges,
        max_sge_rd: sges,
        max_cq: PLENTY,
        max_cqe: limits::COMPLETIONS as c_int,
        max_mr: limits::KEYS as c_int,
        max_pd: PLENTY,
        max_qp_rd_atom: reads,
        max_res_rd_atom: reads * MAX_QPS as c_int,
        max_qp_init_rd_atom: reads,
        atomic_cap: IBV_ATOMIC_GLOB,
        max_mw: limits::KEYS as c_int,
        max_srq: PLENTY,
        max_srq_wr: depth,
        max_srq_sge: sges,
        max_ah: if process::mimics_roce() { PLENTY } else { 0 },
        max_pkeys: 1,
        phys_port_cnt: 1,
        ..Default::default()
    };
    copy_text(&mut attributes.fw_ver, env!("CARGO_PKG_VERSION"));
    attributes
}

/// The table of partition keys has one entry.
pub(super) fn check_entry(
    context: *mut ibv_context,
    port: impl Into<u32>,
    index: c_int,
) -> Result<()> {
    require_device()?;
    let exists = !context.is_null() && port.into() == PORT.into() && index == 0;
    exists.then_some(()).ok_or(INVALID)
}

pub(crate) unsafe extern "C" fn ibv_get_device_guid(_: *mut ibv_device) -> u64 {
    guard(|| Ok(guid())).unwrap_or(0)
}

pub(crate) unsafe extern "C" fn ibv_query_device(
    context: *mut ibv_context,
    attributes: *mut ibv_device_attr,
) -> c_int {
    status(|| {
        admit(Call::QueryDevice)?;
        check_entry(context, PORT, 0)?;
        // SAFETY: `attributes` is null or has room for the struct.
        unsafe { output(attributes, device_attributes()) }
    })
}

pub(super) unsafe extern "C" fn query_device_ex(
    _: *mut ibv_context,
    _: *const ibv_query_device_ex_input,
    attributes: *mut ibv_device_attr_ex,
    size: usize,
) -> c_int {
    status(|| {
        admit(Call::QueryDevice)?;
        let orig_attr = device_attributes();
        let device_cap_flags_ex = orig_attr.device_cap_flags.into();
        let mut extended = ibv_device_attr_ex { orig_attr, ..Default::default() };
        (extended.device_cap_flags_ex, extended.phys_port_cnt_ex) = (device_cap_flags_ex, 1);
        // SAFETY: `attributes` is null or has room for `size` bytes.
        unsafe { output_sized(attributes, size, &extended) }
    })
}

pub(super) unsafe extern "C" fn query_port(
    context: *mut ibv_context,
    port: u8,
    attributes: *mut ibv_port_attr,
    size: usize,
) -> c_int {
    const DISABLED: u8 = 3;
    const IBV_QPF_GRH_REQUIRED: u8 = 1;
    const LINK_UP: u8 = 5;
    const FOUR_LANES: u8 = 2;
    const TEN_GIGABITS_A_LANE: u8 = 4;
    let (state, phys_state) = match Device::get().is_port_down() {
        true => (IBV_PORT_DOWN, DISABLED),
        false => (IBV_PORT_ACTIVE, LINK_UP),
    };
    let found = ibv_port_attr {
        state,
        max_mtu: IBV_MTU_4096,
        active_mtu: IBV_MTU_4096,
        gid_tbl_len: process::gids().map_or(0, |gids| gids.entries().len() as c_int),
        flags: if process::mimics_roce() { IBV_QPF_GRH_REQUIRED } else { 0 },
        port_cap_flags: IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
        max_msg_sz: limits::MESSAGE,
        pkey_tbl_len: 1,
        max_vl_num: 1,
        active_width: FOUR_LANES,
        active_speed: TEN_GIGABITS_A_LANE,
        phys_state,
        link_layer: IBV_LINK_LAYER_ETHERNET,
        ..Default::default()
    };
    status(|| {
        admit(Call::QueryPort)?;
        check_entry(context, port, 0)?;
        // SAFETY: `attributes` is null or has room for `size` bytes.
        unsafe { output_sized(attributes, size, &found) }
    })
}

/// The exported function takes the older, shorter struct.
pub(crate) unsafe extern "C" fn ibv_query_port(
    context: *mut ibv_context,
    port: u8,
    attributes: *mut ibv_port_attr,
) -> c_int {
    // SAFETY: even the oldest form of the struct has the fields before that one.
    unsafe { query_port(context, port, attributes, offset_of!(ibv_port_attr, port_cap_flags2)) }
}

pub(crate) unsafe extern "C" fn ibv_query_pkey(
    context: *mut ibv_context,
    port: u8,
    index: c_int,
    pkey: *mut u16,
) -> c_int {
    // SAFETY: `pkey` is null or writable.
    minus_one(|| check_entry(context, port, index).and_then(|()| unsafe { output(pkey, PKEY) }))
}

pub(crate) unsafe extern "C" fn ibv_get_pkey_index(
    context: *mut ibv_context,
    port: u8,
    pkey: u16,
) -> c_int {
    minus_one(|| check_entry(context, port, c_int::from(pkey != PKEY)))
}

pub(crate) unsafe extern "C" fn ibv_query_port_speed(
    context: *mut ibv_context,
    port: u32,
    speed: *mut u64,
) -> c_int {
    /// In units of 100 Mb/s: the four lanes of `query_port`.
    const SPEED: u64 = 400;
    // SAFETY: `speed` is null or writable.
    status(|| check_entry(context, port, 0).and_then(|()| unsafe { output(speed, SPEED) }))
}

/// This is how programs ask whether there are any such options, so the answer merits no warning.
pub(crate) extern "C" fn ibv_query_ece() -> c_int {
    status(|| Err(Errno(libc::EOPNOTSUPP)))
}
