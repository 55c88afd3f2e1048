//! libibverbs.
//!
//! The safety contract of every function here is that of its man page: each pointer is null or
//! what the page says, and no object is destroyed while another call uses it.

mod ah;
mod async_event;
mod buffer;
mod completion;
mod context;
mod cq;
mod cq_ex;
mod gid;
mod immediate;
mod memory;
mod modify;
mod post;
mod qp;
mod qp_ex;
mod query;
mod reporter;
mod section;
mod srq;

pub(crate) use self::{
    ah::*, async_event::*, buffer::*, context::*, cq::*, gid::*, memory::*, modify::*, qp::*,
    qp_ex::ibv_qp_to_qp_ex, query::*, srq::*,
};
