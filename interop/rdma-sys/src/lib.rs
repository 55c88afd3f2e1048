//! Compares `iwarp-sys` with `rdma-sys`, which bindgen makes from the installed headers.
#![cfg(all(test, feature = "rdma-sys"))]

use std::mem::offset_of;

macro_rules! records {
    ($($name:ident $size:literal $align:literal { $([$($field:tt)+] $offset:literal)* })*) => {
        #[test]
        fn layouts_agree() {
            let figures = [$(
                (concat!("size of ", stringify!($name)), $size, size_of::<rdma_sys::$name>()),
                (concat!("alignment of ", stringify!($name)), $align, align_of::<rdma_sys::$name>()),
                $((stringify!($name.$($field)+), $offset, offset_of!(rdma_sys::$name, $($field)+)),)*
            )*];
            let different: Vec<_> = figures.iter().filter(|(_, ours, theirs)| ours != theirs).collect();
            assert!(different.is_empty(), "(what, ours, theirs): {different:?}");
            println!("{} sizes, alignments and offsets agree", figures.len());
        }
    };
}

/// Stands in for a constant that rdma-sys does not have in some place.
struct Absent;

trait Value {
    fn value(self) -> Option<i64>;
}

macro_rules! values {
    ($($type:ty: |$it:pat_param| $value:expr,)*) => {
        $(impl Value for $type {
            fn value(self) -> Option<i64> {
                let $it = self;
                $value
            }
        })*
    };
}

values! {
    Absent: |_| None,
    u32: |number| Some(number.into()),
    i32: |number| Some(number.into()),
    rdma_sys::ibv_event_type: |event| Some(event as i64),
}

/// rdma-sys keeps flags as associated constants of these types.
macro_rules! flag_types {
    ($($type:ident)*) => {
        values! { $(rdma_sys::$type: |flags| Some(flags.0 as i64),)* }
        $(impl Fallback for rdma_sys::$type {})*
        macro_rules! flag {
            ($name:ident) => { None$(.or(rdma_sys::$type::$name.value()))* };
        }
    };
}

flag_types! {
    ibv_access_flags ibv_cq_init_attr_mask ibv_create_cq_attr_flags ibv_create_cq_wc_flags
    ibv_device_cap_flags ibv_port_cap_flags ibv_qp_attr_mask ibv_qp_create_send_ops_flags
    ibv_qp_init_attr_mask ibv_send_flags ibv_srq_attr_mask ibv_srq_init_attr_mask ibv_wc_flags
}

/// Each name resolves to the constant of rdma-sys if there is one, and else to `Absent`.
macro_rules! constants {
    ($($name:ident = $value:literal,)*) => {
        $(#[allow(dead_code)] const $name: Absent = Absent;)*
        trait Fallback {
            $(const $name: Absent = Absent;)*
        }

        #[test]
        #[allow(unused_imports)]
        fn constants_agree() {
            use rdma_sys::{
                ibv_atomic_cap::*, ibv_event_type::*, ibv_mtu::*, ibv_mw_type::*, ibv_node_type::*,
                ibv_port_state::*, ibv_qp_state::*, ibv_qp_type::*, ibv_srq_type::*,
                ibv_transport_type::*, ibv_wc_opcode::*, ibv_wc_status::*, ibv_wr_opcode::*,
                rdma_cm_event_type::*, rdma_port_space::*, *,
            };
            compare(&[$((stringify!($name), $value, $name.value().or(flag!($name))),)*]);
        }
    };
}

/// Prefixes of what rdma-sys leaves out: macros, and the members of unnamed enums.
const NOT_IN_RDMA_SYS: &[&str] =
    &["IBV_ACCESS_OPTIONAL_RANGE", "IBV_LINK_LAYER_", "IBV_WC_STANDARD_FLAGS", "RDMA_OPTION_"];

fn compare(constants: &[(&str, i64, Option<i64>)]) {
    let is_left_out = |name: &str| NOT_IN_RDMA_SYS.iter().any(|prefix| name.starts_with(prefix));
    let different: Vec<_> = constants
        .iter()
        .filter(|(name, ours, theirs)| theirs.map_or(!is_left_out(name), |value| value != *ours))
        .collect();
    assert!(different.is_empty(), "(name, ours, theirs): {different:?}");
    let compared = constants.iter().filter(|(_, _, theirs)| theirs.is_some()).count();
    println!("{compared} constants agree; rdma-sys lacks {}", constants.len() - compared);
}

include!(concat!(env!("OUT_DIR"), "/table.rs"));
