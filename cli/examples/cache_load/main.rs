//! Measures the example `cache` beside the same service on tokio's TCP, and soaks it.
//!
//!     cache_load serve iwarp|tcp ADDR:PORT
//!     cache_load measure iwarp|tcp ADDR:PORT get|put CLIENTS SIZE
//!     cache_load soak SECONDS SEED

#[path = "../../../verbs-shim/examples/cache/client.rs"]
mod client;
mod measure;
#[path = "../../../verbs-shim/examples/cache/protocol.rs"]
mod protocol;
#[path = "../../../verbs-shim/examples/cache/server.rs"]
mod server;
mod soak;
#[path = "../../../verbs-shim/examples/cache/store.rs"]
mod store;
mod tcp;

use std::time::Duration;

use anyhow::{Result, bail};

use crate::{measure::Load, server::Server};

const CAPACITY: usize = 32 << 20;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve", "iwarp", address] => {
            let (server, stop) = (Server::bind(address, CAPACITY).await?, server::stop_signal()?);
            println!("{}", server.address());
            Ok(server.run(stop).await?)
        }
        ["serve", "tcp", address] => {
            Ok(tcp::serve(address, CAPACITY, server::stop_signal()?).await?)
        }
        ["measure", kind @ ("iwarp" | "tcp"), address, verb @ ("get" | "put"), clients, size] => {
            let load = Load { puts: verb == "put", clients: clients.parse()?, size: size.parse()? };
            match kind {
                "iwarp" => load.measure::<client::Client>(address).await,
                _ => load.measure::<tcp::Client>(address).await,
            }
        }
        ["soak", seconds, seed] => soak::run(Duration::from_secs(seconds.parse()?), seed.parse()?),
        ["soak-client", address, seed] => soak::client(address, seed.parse()?).await,
        _ => bail!("usage: cache_load serve|measure|soak ...; its source has the rest"),
    }
}
