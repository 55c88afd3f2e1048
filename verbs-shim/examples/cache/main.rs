//! A cache whose clients GET by one-sided Reads, and PUT by messages. `docs/services.md` walks
//! through it.
//!
//!     cache serve ADDR:PORT [CAPACITY_IN_BYTES]
//!     cache put ADDR:PORT KEY VALUE
//!     cache get ADDR:PORT KEY...
//!
//! SIGINT or SIGTERM shuts the server down gracefully.
#![forbid(unsafe_code)]

mod client;
mod protocol;
mod server;
mod store;

use std::{error::Error, process::ExitCode};

use crate::{client::Client, server::Server};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let outcome = match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve", address] => serve(address, "268435456").await,
        ["serve", address, capacity] => serve(address, capacity).await,
        ["put", address, key, value] => put(address, key, value).await,
        ["get", address, keys @ ..] => get(address, keys).await,
        _ => Err("usage: cache serve|put|get ADDR:PORT ...".into()),
    };
    outcome
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn serve(address: &str, capacity: &str) -> Result {
    let capacity =
        capacity.parse().map_err(|_| format!("'{capacity}' is not a number of bytes"))?;
    let (server, stop) = (Server::bind(address, capacity).await?, server::stop_signal()?);
    eprintln!("listening on {}", server.address());
    Ok(server.run(stop).await?)
}

async fn put(address: &str, key: &str, value: &str) -> Result {
    Ok(Client::connect(address).await?.put(key.as_bytes(), value.as_bytes()).await?)
}

async fn get(address: &str, keys: &[&str]) -> Result {
    let mut client = Client::connect(address).await?;
    for key in keys {
        let value = client.get(key.as_bytes()).await?.ok_or_else(|| format!("{key}: not found"))?;
        println!("{}", String::from_utf8_lossy(value));
    }
    Ok(())
}
