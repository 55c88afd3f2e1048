//! Mixed traffic with checked data, in which every signaled request must complete once, in order.
//!
//! Any breach ends the process with status 1. `listen` and `connect` take their settings from the
//! `IWARP_…` variables and print how each connection ended; only a breach is a failure there.

mod ledger;
mod plan;
mod session;
mod soak;

use std::{env, error::Error, net::SocketAddr, process, thread};

use iwarp::{Device, config_from_env};
use iwarp_rnic::units::parse_time;

use crate::{
    plan::{Ending, Plan},
    session::Session,
};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: traffic soak [TIME [SEED]]
       traffic listen ADDR:PORT
       traffic connect ADDR:PORT REQUESTS agreed|early|never";

fn main() {
    let arguments: Vec<String> = env::args().skip(1).collect();
    or_exit(run(&arguments.iter().map(String::as_str).collect::<Vec<_>>()));
}

fn run(arguments: &[&str]) -> Result {
    let time = |text| parse_time(text).ok_or(USAGE);
    match *arguments {
        ["soak"] => soak::run(soak::DEFAULT_TIME, fastrand::u64(..)),
        ["soak", duration] => soak::run(time(duration)?, fastrand::u64(..)),
        ["soak", duration, seed] => soak::run(time(duration)?, seed.parse()?),
        ["listen", address] => listen(address.parse()?),
        ["connect", address, requests, ending] => {
            let ending = Ending::named(ending).ok_or(USAGE)?;
            let plan = Plan { seed: 1, requests: requests.parse()?, ending };
            report(Session::connect(address.parse()?, &config_from_env()?, plan)?)
        }
        _ => Err(USAGE.into()),
    }
}

fn listen(address: SocketAddr) -> Result {
    let listener = Device::software().listen(address, &config_from_env()?)?;
    println!("listening on {}", listener.address());
    loop {
        let request = listener.requests().next();
        println!("request from {}", request.peer());
        thread::spawn(|| or_exit(Session::accept(request).and_then(report)));
    }
}

fn report(mut session: Session) -> Result {
    let outcome = session.run(|milestone| println!("{milestone}"))?;
    let verdict = if outcome.is_complete { "complete" } else { "cut short" };
    println!("ended, {verdict}: {} ({})", outcome.end, outcome.totals);
    Ok(())
}

fn or_exit<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| {
        eprintln!("traffic: {error}");
        process::exit(1)
    })
}

/// Returns an error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($message)+).into());
        }
    };
}
use ensure;
