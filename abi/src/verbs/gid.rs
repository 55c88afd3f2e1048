//! The port's table of GIDs.

use std::{
    ffi::{c_int, c_uint},
    net::IpAddr,
};

use iwarp_rnic::{Gid, GidType, fault::Call};
use iwarp_sys::*;

use super::{PORT, query::check_entry};
use crate::{
    call::{INVALID, Result, admit, guard, minus_one, output, output_sized, status},
    process,
};

pub(crate) fn gid_of(address: IpAddr) -> ibv_gid {
    ibv_gid { raw: Gid::from(address).0 }
}

/// The peer's GID in a path, unless that has none.
pub(super) fn dgid(path: &ibv_ah_attr) -> Option<Gid> {
    Some(Gid(path.grh.dgid.raw))
        .filter(|gid| path.is_global != 0 && !gid.address().is_unspecified())
}

fn entry(
    context: *mut ibv_context,
    port: impl Into<u32>,
    index: impl TryInto<u32>,
) -> Result<ibv_gid_entry> {
    check_entry(context, port, 0)?;
    let gid_index = index.try_into().map_err(|_| INVALID)?;
    let found = process::gids()?.entries().get(gid_index as usize).ok_or(INVALID)?;
    Ok(ibv_gid_entry {
        gid: ibv_gid { raw: found.gid.0 },
        gid_index,
        port_num: PORT.into(),
        gid_type: match found.kind {
            GidType::Iwarp => IBV_GID_TYPE_IB,
            GidType::RoceV1 => IBV_GID_TYPE_ROCE_V1,
            GidType::RoceV2 => IBV_GID_TYPE_ROCE_V2,
        },
        ndev_ifindex: found.interface,
    })
}

pub(crate) unsafe extern "C" fn ibv_query_gid(
    context: *mut ibv_context,
    port: u8,
    index: c_int,
    gid: *mut ibv_gid,
) -> c_int {
    minus_one(|| {
        admit(Call::QueryGid)?;
        // SAFETY: `gid` is null or has room for a GID.
        unsafe { output(gid, entry(context, port, index)?.gid) }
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
        let is_v2 = entry(context, port, index)?.gid_type == IBV_GID_TYPE_ROCE_V2;
        // SAFETY: `kind` is null or writable.
        unsafe { output(kind, is_v2.into()) }
    })
}

pub(crate) unsafe extern "C" fn _ibv_query_gid_ex(
    context: *mut ibv_context,
    port: u32,
    index: u32,
    out: *mut ibv_gid_entry,
    flags: u32,
    size: usize,
) -> c_int {
    status(|| {
        admit(Call::QueryGid)?;
        let found = if flags == 0 { entry(context, port, index) } else { Err(INVALID) }?;
        // SAFETY: `out` is null or has room for `size` bytes.
        unsafe { output_sized(out, size, &found) }
    })
}

pub(crate) unsafe extern "C" fn _ibv_query_gid_table(
    context: *mut ibv_context,
    entries: *mut ibv_gid_entry,
    room: usize,
    flags: u32,
    size: usize,
) -> isize {
    let count = guard(|| {
        admit(Call::QueryGid)?;
        let count = process::gids()?.entries().len();
        if flags != 0 || room < count {
            return Err(INVALID);
        }
        for index in 0..count {
            let (out, found) =
                (entries.wrapping_byte_add(index * size), entry(context, PORT, index)?);
            // SAFETY: the first is null, which ends the loop, or there is room for `room` entries of
            // `size` bytes.
            unsafe { output_sized(out, size, &found) }?;
        }
        Ok(count)
    });
    count.map_or_else(|errno| -(errno.0 as isize), |count| count as isize)
}
