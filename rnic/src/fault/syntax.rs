//! Faults as text: `KIND:key=value,...`.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    str::FromStr,
    time::Duration,
};

use crate::{
    fault::{
        names::{Errno, Kind, Named},
        spec::{After, Fault, InvalidFault},
    },
    units::{exact_size, exact_time, parse_size, parse_time},
};

/// Deadlines must not overflow.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);
/// Linux's highest.
const MAX_ERRNO: i32 = 4095;

impl Kind {
    /// Its keys, and the one of them that it cannot do without.
    fn keys(self) -> (&'static [&'static str], Option<&'static str>) {
        match self {
            Self::Reset | Self::Corrupt | Self::Reject => {
                (&["after", "nth", "p", "seed", "peer"], None)
            }
            Self::Stall => (&["for", "after", "nth", "p", "seed", "peer"], None),
            Self::Delay => (&["by", "for", "after", "nth", "p", "seed", "peer"], Some("by")),
            Self::Rate => (&["to", "for", "after", "nth", "p", "seed", "peer"], Some("to")),
            Self::Fail => (&["call", "errno", "after", "nth", "p", "seed"], Some("call")),
            Self::Complete => {
                (&["status", "op", "after", "nth", "p", "seed", "peer"], Some("status"))
            }
            Self::DeviceFatal => (&["after", "p", "seed"], None),
            Self::PortDown => (&["for", "after", "p", "seed"], None),
        }
    }
}

impl Fault {
    /// Sets one field, or says what its value should be.
    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let time = || {
            let time = parse_time(value).filter(|time| *time <= LONGEST);
            time.ok_or("a time of up to a year, such as 5ms or 2s")
        };
        match key {
            "by" => self.by = Some(time()?),
            "for" => self.lasts = Some(time()?),
            "to" => {
                let rate = parse_size(value.trim_end_matches("/s")).filter(|rate| *rate > 0);
                self.to = Some(rate.ok_or("the bytes in a second, such as 10MiB")?);
            }
            "call" => self.call = Some(one_of(value)?),
            "status" => self.status = Some(one_of(value)?),
            "op" => self.op = Some(one_of(value)?),
            "errno" => {
                let number = value.parse().ok().filter(|number| (1..=MAX_ERRNO).contains(number));
                let named = || one_of(value).map(|named: Errno| named.0);
                self.errno =
                    Some(number.map_or_else(named, Ok).map_err(|it| it + ", or a number")?);
            }
            "after" => self.after = Some(after(value)?),
            "nth" => self.nth = Some(value.parse().ok().filter(|n| *n > 0).ok_or("1 or more")?),
            "p" => {
                let (number, whole) =
                    value.strip_suffix('%').map_or((value, 1.0), |it| (it, 100.0));
                let share = number.trim().parse::<f64>().ok().map(|number| number / whole);
                let share = share.filter(|share| (0.0..=1.0).contains(share));
                self.probability = Some(share.ok_or("a probability from 0 to 1, such as 0.01")?);
            }
            "seed" => self.seed = Some(value.parse().map_err(|_| "a whole number")?),
            _ => self.peer = Some(peer(value).ok_or("an IP address, with or without a port")?),
        }
        Ok(())
    }

    /// The keys that are set, with their values.
    fn pairs(&self) -> impl Iterator<Item = (&'static str, String)> {
        let errno = |number: i32| {
            let named = Errno::ALL.iter().find(|it| it.0 == number);
            named.map_or(number.to_string(), |it| it.name().into())
        };
        let peer =
            |it: SocketAddr| if it.port() == 0 { it.ip().to_string() } else { it.to_string() };
        let after = |after| match after {
            After::Bytes(bytes) => exact_size(bytes),
            After::Time(time) => exact_time(time),
        };
        let pairs = [
            ("by", self.by.map(exact_time)),
            ("to", self.to.map(exact_size)),
            ("call", self.call.map(|it| it.name().into())),
            ("errno", self.errno.map(errno)),
            ("status", self.status.map(|it| it.name().into())),
            ("op", self.op.map(|it| it.name().into())),
            ("for", self.lasts.map(exact_time)),
            ("after", self.after.map(after)),
            ("nth", self.nth.map(|it| it.to_string())),
            ("p", self.probability.map(|it| it.to_string())),
            ("seed", self.seed.map(|it| it.to_string())),
            ("peer", self.peer.map(peer)),
        ];
        pairs.into_iter().filter_map(|(key, value)| Some((key, value?)))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let (kind, pairs) = text.split_once(':').unwrap_or((text, ""));
        let kind = Kind::from_name(kind.trim()).ok_or_else(|| {
            format!("expected KIND or KIND:key=value,... where KIND is one of {}", Kind::choices())
        })?;
        let ((keys, needed), mut fault) = (kind.keys(), Self::of(kind));
        let has = |fault: &Self, key| fault.pairs().any(|(set, _)| set == key);
        for pair in pairs.split(',').filter(|pair| !pair.trim().is_empty()) {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            let Some(&key) = keys.iter().find(|it| it.eq_ignore_ascii_case(key.trim())) else {
                return Err(format!("the keys of {} are {}", kind.name(), keys.join(", ")));
            };
            if has(&fault, key) {
                return Err(format!("{key} is given twice"));
            }
            fault.set(key, value.trim()).map_err(|wanted| format!("{key} has to be {wanted}"))?;
        }
        if let Some(key) = needed.filter(|key| !has(&fault, key)) {
            let wanted = fault.set(key, "").err().unwrap_or_default();
            return Err(format!("{} needs {key}, which is {wanted}", kind.name()));
        }
        match (fault.nth, fault.probability, fault.seed) {
            (Some(_), Some(_), _) => Err("give nth or p, not both".into()),
            (_, None, Some(_)) => Err("seed needs p".into()),
            _ => Ok(fault),
        }
    }
}

fn one_of<N: Named>(value: &str) -> Result<N, String> {
    N::from_name(value).ok_or_else(|| format!("one of {}", N::choices()))
}

/// A bare number could be either, and so could `1m`.
fn after(value: &str) -> Result<After, &'static str> {
    match (parse_size(value), parse_time(value)) {
        (Some(bytes), None) => Ok(After::Bytes(bytes)),
        (Some(bytes), _) if value.ends_with('M') || bytes == 0 => Ok(After::Bytes(bytes)),
        (None, Some(time)) if time <= LONGEST => Ok(After::Time(time)),
        _ => Err("a whole size or a time, with its unit, such as 100B, 1MiB, 2s or 1min"),
    }
}

fn peer(value: &str) -> Option<SocketAddr> {
    let host = || value.trim_matches(['[', ']']).parse::<IpAddr>().map(|host| (host, 0).into());
    let peer: SocketAddr = value.parse().or_else(|_| host()).ok()?;
    Some(SocketAddr::new(peer.ip().to_canonical(), peer.port()))
}

impl FromStr for Fault {
    type Err = InvalidFault;

    fn from_str(text: &str) -> Result<Self, InvalidFault> {
        Self::parse(text).map_err(|why| InvalidFault { text: text.into(), why })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind.name())?;
        self.pairs().enumerate().try_for_each(|(index, (key, value))| {
            write!(f, "{}{key}={value}", if index == 0 { ':' } else { ',' })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fault::names::{Call, Op, Status};

    #[test]
    fn text_and_builder_agree() {
        let (second, host) = (Duration::from_secs(1), "::1".parse().unwrap());
        for (text, fault) in [
            ("reset", Fault::reset()),
            ("reset:after=1MiB", Fault::reset().after_bytes(1 << 20)),
            ("stall:for=2s,after=1500ms", Fault::stall().lasting(second * 2).after(second * 3 / 2)),
            ("delay:by=250us,peer=::1", Fault::delay(second / 4000).peer(host, None)),
            ("rate:to=1000B,peer=[::1]:7", Fault::rate(1000).peer(host, Some(7))),
            ("corrupt:p=0.01,seed=7", Fault::corrupt().probability(0.01).seed(7)),
            ("reject:nth=2", Fault::reject().nth(2)),
            ("fail:call=ibv_reg_mr,errno=EPERM", Fault::fail(Call::RegMr).errno(libc::EPERM)),
            ("fail:call=rdma_listen,errno=200", Fault::fail(Call::Listen).errno(200)),
            ("complete:status=rem_op_err,op=read", Fault::complete(Status::RemOp).op(Op::Read)),
            ("device-fatal", Fault::device_fatal()),
            ("port-down:for=1s", Fault::port_down().lasting(second)),
        ] {
            assert_eq!((text.parse(), fault.to_string()), (Ok(fault), text.into()));
        }
    }

    #[test]
    fn values_may_be_spelled_in_several_ways() {
        for (typed, plain) in [
            (" RESET : After = 64 KiB , ", "reset:after=64KiB"),
            ("reset:after=1M", "reset:after=1MiB"),
            ("reset:after=1min,p=1%", "reset:after=60s,p=0.01"),
            ("device_fatal:", "device-fatal"),
            ("rate:to=10MiB/s,peer=::ffff:1.2.3.4", "rate:to=10MiB,peer=1.2.3.4"),
            ("complete:status=IBV_WC_RETRY_EXC_ERR", "complete:status=retry_exc_err"),
            ("fail:errno=enomem,call=IBV-POST-SEND", "fail:call=ibv_post_send,errno=ENOMEM"),
        ] {
            assert_eq!(typed.parse::<Fault>().unwrap().to_string(), plain);
        }
    }

    #[test]
    fn a_wrong_fault_names_the_choices() {
        for (text, hint) in [
            ("", "one of reset, stall, delay"),
            ("reset,after=1s", "KIND:key=value"),
            ("reset:for=1s", "the keys of reset are after, nth, p, seed, peer"),
            ("delay", "delay needs by, which is a time"),
            ("fail:nth=2", "needs call, which is one of ibv_open_device,"),
            ("fail:call=malloc", "ibv_reg_mr"),
            ("fail:call=ibv_reg_mr,errno=0", "ENOMEM"),
            ("complete:status=success", "rem_access_err"),
            ("reset:after=5", "with its unit"),
            ("reset:after=1m", "with its unit"),
            ("stall:for=9999999h", "up to a year"),
            ("rate:to=0", "such as 10MiB"),
            ("reset:nth=0", "1 or more"),
            ("reset:nth", "1 or more"),
            ("reset:p=NaN", "from 0 to 1"),
            ("reset:p=2", "from 0 to 1"),
            ("reset:seed=1", "seed needs p"),
            ("reset:nth=1,p=1", "not both"),
            ("reset:nth=1,nth=2", "twice"),
            ("reset:peer=localhost", "an IP address"),
            ("\x1b[2J", "'\\u{1b}[2J'"),
        ] {
            let error = text.parse::<Fault>().unwrap_err().to_string();
            assert!(error.contains(hint), "{error}");
        }
    }
}
