//! librdmacm. The safety contract is that of the module [`verbs`](crate::verbs).

mod address;
mod channel;
mod connection;
mod datagram;
mod endpoint;
mod id;
mod port;
mod queues;
pub(crate) mod sockaddr;
mod steps;
mod terms;

pub(crate) use self::{
    address::*, channel::*, connection::*, endpoint::*, id::*, port::*, queues::*, steps::*,
};
