//! A responder that wants to speak first, and an initiator that only listens.
//!
//! `greet listen|connect DEVICE ADDR:PORT`, with settings from the `IWARP_…` variables.

use std::{env, error::Error, net::SocketAddr};

use iwarp::{Capacity, Device, Work};

const GREETING: &[u8] = b"the responder's greeting";
const USAGE: &str = "usage: greet listen|connect DEVICE ADDR:PORT";

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [role, device, address] = &arguments[..] else { return Err(USAGE.into()) };
    let (device, address): (_, SocketAddr) = (Device::open(device)?, address.parse()?);
    let config = iwarp::config_from_env()?;

    let (domain, completions) = (device.protection_domain()?, device.completion_queue(8)?);
    let pair = domain.queue_pair(&completions, &completions, Capacity::new(4, 4))?;
    match role.as_str() {
        "listen" => {
            let listener = device.listen(address, &config)?;
            println!("listening on {}", listener.address());
            pair.accept(&mut listener.requests().next(), &[])?;
            pair.post(Work::send(GREETING))?;
            println!("posted the Send");
            completions.wait()?.check()?;
            pair.wait_ended();
        }
        "connect" => {
            pair.post_receive(0, domain.buffer(64)?)?;
            pair.connect(address, &config, &[])?;
            assert_eq!(&completions.wait()?.into_buffer()?[..], GREETING);
            pair.drain();
        }
        _ => return Err(USAGE.into()),
    }
    Ok(())
}
