//! A fault, and the builder for it.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use crate::fault::names::{Call, Kind, Op, Status};

/// Something that is to go wrong, and when. It is built from one of the constructors, or parsed
/// from text such as `reset:after=1MiB`, as which it also displays.
///
/// A fault fires at each of its occasions, unless [`nth`](Self::nth) or
/// [`probability`](Self::probability) picks among them. Each constructor says what those are.
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct Fault {
    pub(crate) kind: Kind,
    pub(crate) by: Option<Duration>,
    pub(crate) to: Option<u64>,
    pub(crate) call: Option<Call>,
    pub(crate) errno: Option<i32>,
    pub(crate) status: Option<Status>,
    pub(crate) op: Option<Op>,
    pub(crate) lasts: Option<Duration>,
    pub(crate) after: Option<After>,
    pub(crate) nth: Option<u64>,
    pub(crate) probability: Option<f64>,
    pub(crate) seed: Option<u64>,
    /// Port 0 stands for any.
    pub(crate) peer: Option<SocketAddr>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum After {
    Bytes(u64),
    Time(Duration),
}

/// A fault that makes no sense. Its text names the choices.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("invalid fault '{}': {why}", text.escape_debug())]
pub struct InvalidFault {
    pub(crate) text: String,
    pub(crate) why: String,
}

impl Fault {
    pub(crate) fn of(kind: Kind) -> Self {
        let (by, to, call, errno, status, op, lasts) = Default::default();
        let (after, nth, probability, seed, peer) = Default::default();
        Self { kind, by, to, call, errno, status, op, lasts, after, nth, probability, seed, peer }
    }

    /// Resets a connection. Each that is up is an occasion.
    pub fn reset() -> Self {
        Self::of(Kind::Reset)
    }

    /// Makes a connection go silent, until it counts as dead. Each that is up is an occasion.
    pub fn stall() -> Self {
        Self::of(Kind::Stall)
    }

    /// Delays a connection's bytes in each direction. Each that is up is an occasion.
    pub fn delay(by: Duration) -> Self {
        Self { by: Some(by), ..Self::of(Kind::Delay) }
    }

    /// Slows a connection down in each direction. Each that is up is an occasion.
    pub fn rate(bytes_per_second: u64) -> Self {
        Self { to: Some(bytes_per_second), ..Self::of(Kind::Rate) }
    }

    /// Damages a frame, so that it fails the peer's CRC check. Each message sent is an occasion.
    pub fn corrupt() -> Self {
        Self::of(Kind::Corrupt)
    }

    /// Refuses a connection. Each attempt, by this process or to it, is an occasion.
    pub fn reject() -> Self {
        Self::of(Kind::Reject)
    }

    /// Makes a call fail. Each such call is an occasion.
    pub fn fail(call: Call) -> Self {
        Self { call: Some(call), ..Self::of(Kind::Fail) }
    }

    /// Makes a request complete in error, which ends its connection. Each Send, Write, Read and
    /// atomic is an occasion.
    pub fn complete(status: Status) -> Self {
        Self { status: Some(status), ..Self::of(Kind::Complete) }
    }

    /// Makes the device fail, once: all connections end, and nothing new can be made.
    pub fn device_fatal() -> Self {
        Self::of(Kind::DeviceFatal)
    }

    /// Takes the port down, once: all connections stall, new ones too.
    pub fn port_down() -> Self {
        Self::of(Kind::PortDown)
    }

    /// Ends a stall, a delay, a rate or a port's being down after this time.
    pub fn lasting(self, time: Duration) -> Self {
        Self { lasts: Some(time), ..self }
    }

    /// Chooses the error number of a [failing](Self::fail) call.
    pub fn errno(self, errno: i32) -> Self {
        Self { errno: Some(errno), ..self }
    }

    /// Chooses the requests that may [complete](Self::complete) in error.
    pub fn op(self, op: Op) -> Self {
        Self { op: Some(op), ..self }
    }

    /// Waits until the connection has carried this much more payload, both ways together. For a
    /// fault that concerns no one connection, all count.
    pub fn after_bytes(self, bytes: u64) -> Self {
        Self { after: Some(After::Bytes(bytes)), ..self }
    }

    /// Waits this long from the injection, or from when the connection comes up if that is later.
    pub fn after(self, time: Duration) -> Self {
        Self { after: Some(After::Time(time)), ..self }
    }

    /// Fires only at this occasion, counted from 1 over the whole process.
    pub fn nth(self, occasion: u64) -> Self {
        Self { nth: Some(occasion), ..self }
    }

    /// Fires at each occasion with this probability, from 0 to 1.
    pub fn probability(self, probability: f64) -> Self {
        Self { probability: Some(probability), ..self }
    }

    /// Fixes the occasions that the probability picks. Otherwise a seed is drawn, and logged.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Concerns only connections with this host, and with this port of it if one is given.
    pub fn peer(self, host: IpAddr, port: Option<u16>) -> Self {
        Self { peer: Some(SocketAddr::new(host.to_canonical(), port.unwrap_or(0))), ..self }
    }
}
