//! What the device says about itself and its one port.

use std::{
    env,
    ffi::{c_int, c_uint},
    hash::{DefaultHasher, Hash, Hasher},
    mem::offset_of,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::LazyLock,
};

use iwarp_rnic::{Device, MAX_QPS, ReadDepths, fault::Call, limits};
use iwarp_sys::*;

use super::context::copy_text;
use crate::call::{
    INVALID, Result, admit, guard, minus_one, output, output_sized, require_device, status,
};

pub(crate) const PORT: u8 = 1;
/// The default partition, which is all that Ethernet has.
pub(crate) const PKEY: u16 = 0xFFFF;
/// The OUI that belongs to nobody. Programs take 0 for a failed query.
const NO_VENDOR: u32 = 0xFF_FFFF;
/// The read depths of a connection whose program states none.
pub(crate) const DEEPEST: ReadDepths =
    ReadDepths { ird: limits::READ_DEPTH, ord: limits::READ_DEPTH };
/// A limit that only memory sets.
const PLENTY: c_int = 1 << 24;

/// The address in the port's one GID, with the index of its interface.
///
/// It is `IWARP_GID_ADDRESS`, or else the address by which other hosts most likely reach this one.
pub(crate) fn host_address() -> Result<(IpAddr, u32)> {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let chosen = match env::var("IWARP_GID_ADDRESS").ok().filter(|text| !text.is_empty()) {
        Some(text) => text.trim().parse().map_err(|_| {
            tracing::error!("invalid value '{text}' for IWARP_GID_ADDRESS: expected an IP address");
            INVALID
        })?,
        None => (interfaces.iter().filter(|it| !it.is_link_local()))
            .min_by_key(|it| (it.is_loopback(), !it.is_oper_up(), it.ip().is_ipv6()))
            .map_or(Ipv4Addr::LOCALHOST.into(), |it| it.ip()),
    };
    let index = interfaces.iter().find(|it| it.ip() == chosen).and_then(|it| it.index);
    Ok((chosen, index.unwrap_or(0)))
}

/// A GID is an IP address, with IPv4 mapped into IPv6.
pub(crate) fn gid_of(address: IpAddr) -> ibv_gid {
    let mapped: Ipv6Addr = match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    };
    ibv_gid { raw: mapped.octets() }
}

/// A locally administered EUI-64 that differs between hosts, in network byte order.
fn guid() -> u64 {
    static GUID: LazyLock<u64> = LazyLock::new(|| {
        let mut hasher = DefaultHasher::new();
        (std::fs::read("/proc/sys/kernel/hostname").ok(), host_address().ok()).hash(&mut hasher);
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
        max_pkeys: 1,
        phys_port_cnt: 1,
        ..Default::default()
    };
    copy_text(&mut attributes.fw_ver, env!("CARGO_PKG_VERSION"));
    attributes
}

/// Each table has one entry.
fn check_entry(context: *mut ibv_context, port: impl Into<u32>, index: c_int) -> Result<()> {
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
        gid_tbl_len: 1,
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

pub(crate) unsafe extern "C" fn ibv_query_gid(
    context: *mut ibv_context,
    port: u8,
    index: c_int,
    gid: *mut ibv_gid,
) -> c_int {
    minus_one(|| {
        admit(Call::QueryGid)?;
        check_entry(context, port, index)?;
        // SAFETY: `gid` is null or has room for a GID.
        unsafe { output(gid, gid_of(host_address()?.0)) }
    })
}

/// This is private to rdma-core, whose tools know every type but RoCE v2 as 0.
pub(crate) unsafe extern "C" fn ibv_query_gid_type(
    context: *mut ibv_context,
    port: u8,
    index: c_uint,
    kind: *mut c_uint,
) -> c_int {
    minus_one(|| {
        check_entry(context, port, index as c_int)?;
        // SAFETY: `kind` is null or writable.
        unsafe { output(kind, 0) }
    })
}

pub(crate) unsafe extern "C" fn _ibv_query_gid_ex(
    context: *mut ibv_context,
    port: u32,
    index: u32,
    entry: *mut ibv_gid_entry,
    flags: u32,
    size: usize,
) -> c_int {
    status(|| {
        admit(Call::QueryGid)?;
        check_entry(context, port, index as c_int)?;
        let (address, ndev_ifindex) = if flags == 0 { host_address() } else { Err(INVALID) }?;
        let (gid, gid_type) = (gid_of(address), IBV_GID_TYPE_IB);
        let found = ibv_gid_entry { gid, gid_index: 0, port_num: port, gid_type, ndev_ifindex };
        // SAFETY: `entry` is null or has room for `size` bytes.
        unsafe { output_sized(entry, size, &found) }
    })
}

pub(crate) unsafe extern "C" fn _ibv_query_gid_table(
    context: *mut ibv_context,
    entries: *mut ibv_gid_entry,
    room: usize,
    flags: u32,
    size: usize,
) -> isize {
    let first = if room == 0 { std::ptr::null_mut() } else { entries };
    // SAFETY: `first` is null or has room for at least one entry of `size` bytes.
    match unsafe { _ibv_query_gid_ex(context, PORT.into(), 0, first, flags, size) } {
        0 => 1,
        errno => -(errno as isize),
    }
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
