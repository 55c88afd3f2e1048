//! Enumerations as text, and link rates as numbers.
//!
//! Scripts and tests match on these strings, so they are those that rdma-core returns.

use std::ffi::{CStr, c_char, c_int};

/// Looks `value` up in the names of an enumeration that counts up from `first`.
fn name(names: &[&'static CStr], first: c_int, value: c_int) -> Option<&'static CStr> {
    names.get(usize::try_from(value.checked_sub(first)?).ok()?).copied()
}

pub(crate) extern "C" fn ibv_node_type_str(value: c_int) -> *const c_char {
    const NAMES: &[&CStr] = &[
        c"InfiniBand channel adapter",
        c"InfiniBand switch",
        c"InfiniBand router",
        c"iWARP NIC",
        c"usNIC",
        c"usNIC UDP",
        c"unspecified",
    ];
    name(NAMES, 1, value).unwrap_or(c"unknown").as_ptr()
}

pub(crate) extern "C" fn ibv_port_state_str(value: c_int) -> *const c_char {
    const NAMES: &[&CStr] =
        &[c"no state change (NOP)", c"down", c"init", c"armed", c"active", c"active defer"];
    name(NAMES, 0, value).unwrap_or(c"unknown").as_ptr()
}

pub(crate) extern "C" fn ibv_event_type_str(value: c_int) -> *const c_char {
    const NAMES: &[&CStr] = &[
        c"CQ error",
        c"local work queue catastrophic error",
        c"invalid request local work queue error",
        c"local access violation work queue error",
        c"communication established",
        c"send queue drained",
        c"path migrated",
        c"path migration request error",
        c"local catastrophic error",
        c"port active",
        c"port error",
        c"LID change",
        c"P_Key change",
        c"SM change",
        c"SRQ catastrophic error",
        c"SRQ limit reached",
        c"last WQE reached",
        c"client reregistration",
        c"GID table change",
        c"WQ fatal",
        c"Device link speed change",
    ];
    name(NAMES, 0, value).unwrap_or(c"unknown").as_ptr()
}

pub(crate) extern "C" fn ibv_wc_status_str(value: c_int) -> *const c_char {
    const NAMES: &[&CStr] = &[
        c"success",
        c"local length error",
        c"local QP operation error",
        c"local EE context operation error",
        c"local protection error",
        c"Work Request Flushed Error",
        c"memory management operation error",
        c"bad response error",
        c"local access error",
        c"remote invalid request error",
        c"remote access error",
        c"remote operation error",
        c"transport retry counter exceeded",
        c"RNR retry counter exceeded",
        c"local RDD violation error",
        c"remote invalid RD request",
        c"aborted error",
        c"invalid EE context number",
        c"invalid EE context state",
        c"fatal error",
        c"response timeout error",
        c"general error",
        c"TM error",
        c"TM software rendezvous",
    ];
    name(NAMES, 0, value).unwrap_or(c"unknown").as_ptr()
}

pub(crate) extern "C" fn ibv_wr_opcode_str(value: c_int) -> *const c_char {
    const NAMES: &[&CStr] = &[
        c"rdma-write",
        c"rdma-write-with-imm",
        c"send",
        c"send-with-imm",
        c"rdma-read",
        c"atomic-cmp-and-swp",
        c"atomic-fetch-and-add",
        c"local-inv",
        c"bind-mw",
        c"send-with-inv",
        c"tso",
        c"driver1",
        c"unknown",
        c"unknown",
        c"flush",
        c"atomic-write",
    ];
    name(NAMES, 0, value).unwrap_or(c"unknown").as_ptr()
}

pub(crate) extern "C" fn rdma_event_str(value: c_int) -> *const c_char {
    const NAMES: &[&CStr] = &[
        c"RDMA_CM_EVENT_ADDR_RESOLVED",
        c"RDMA_CM_EVENT_ADDR_ERROR",
        c"RDMA_CM_EVENT_ROUTE_RESOLVED",
        c"RDMA_CM_EVENT_ROUTE_ERROR",
        c"RDMA_CM_EVENT_CONNECT_REQUEST",
        c"RDMA_CM_EVENT_CONNECT_RESPONSE",
        c"RDMA_CM_EVENT_CONNECT_ERROR",
        c"RDMA_CM_EVENT_UNREACHABLE",
        c"RDMA_CM_EVENT_REJECTED",
        c"RDMA_CM_EVENT_ESTABLISHED",
        c"RDMA_CM_EVENT_DISCONNECTED",
        c"RDMA_CM_EVENT_DEVICE_REMOVAL",
        c"RDMA_CM_EVENT_MULTICAST_JOIN",
        c"RDMA_CM_EVENT_MULTICAST_ERROR",
        c"RDMA_CM_EVENT_ADDR_CHANGE",
        c"RDMA_CM_EVENT_TIMEWAIT_EXIT",
        c"RDMA_CM_EVENT_ADDRINFO_RESOLVED",
        c"RDMA_CM_EVENT_ADDRINFO_ERROR",
        c"RDMA_CM_EVENT_USER",
        c"RDMA_CM_EVENT_INTERNAL",
    ];
    name(NAMES, 0, value).unwrap_or(c"UNKNOWN EVENT").as_ptr()
}

/// The `ibv_rate` that stands for no particular rate.
const RATE_MAX: c_int = 0;

/// Each `ibv_rate`, its Mb/s, and its multiple of 2.5 Gb/s where it has one.
const RATES: &[(c_int, c_int, Option<c_int>)] = &[
    (2, 2_500, Some(1)),
    (3, 10_000, Some(4)),
    (4, 30_000, Some(12)),
    (5, 5_000, Some(2)),
    (6, 20_000, Some(8)),
    (7, 40_000, Some(16)),
    (8, 60_000, Some(24)),
    (9, 80_000, Some(32)),
    (10, 120_000, Some(48)),
    (11, 14_062, None),
    (12, 56_250, None),
    (13, 112_500, None),
    (14, 168_750, None),
    (15, 25_781, None),
    (16, 103_125, None),
    (17, 206_250, None),
    (18, 309_375, None),
    (19, 28_125, Some(11)),
    (20, 53_125, Some(20)),
    (21, 425_000, Some(160)),
    (22, 637_500, Some(240)),
    (23, 850_000, Some(320)),
    (24, 1_275_000, Some(480)),
];

pub(crate) extern "C" fn ibv_rate_to_mbps(rate: c_int) -> c_int {
    RATES.iter().find(|(known, ..)| *known == rate).map_or(-1, |(_, mbps, _)| *mbps)
}

pub(crate) extern "C" fn mbps_to_ibv_rate(mbps: c_int) -> c_int {
    RATES.iter().find(|(_, known, _)| *known == mbps).map_or(RATE_MAX, |(rate, ..)| *rate)
}

pub(crate) extern "C" fn ibv_rate_to_mult(rate: c_int) -> c_int {
    RATES.iter().find(|(known, ..)| *known == rate).and_then(|(.., times)| *times).unwrap_or(-1)
}

pub(crate) extern "C" fn mult_to_ibv_rate(times: c_int) -> c_int {
    RATES.iter().find(|(.., known)| *known == Some(times)).map_or(RATE_MAX, |(rate, ..)| *rate)
}
