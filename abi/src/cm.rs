//! librdmacm. The safety contract is that of the module [`verbs`](crate::verbs).

mod address;
mod channel;
mod connection;
mod endpoint;
mod id;
mod queues;
mod sockaddr;

pub(crate) use self::{address::*, channel::*, connection::*, endpoint::*, id::*, queues::*};
