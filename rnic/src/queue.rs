//! The queues of the verbs model: work requests go in, and completions and events come out.

pub(crate) mod cq;
pub(crate) mod events;
mod fifo;
pub(crate) mod receiver;
pub(crate) mod rq;
pub(crate) mod sq;
pub(crate) mod srq;
pub(crate) mod wc;
pub(crate) mod wr;
