//! UD QPs: our own extension, in which each is a UDP socket. Its number holds the port.

pub(crate) mod ah;
mod backlog;
mod datagram;
mod endpoint;
mod flow;
pub(crate) mod qp;
mod rx;
mod tx;
