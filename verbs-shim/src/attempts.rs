//! Trying each address of a name in turn.

use std::net::SocketAddr;

use crate::{Error, Result};

/// The first error is the one to report.
pub(crate) async fn first_to_succeed<T, F: Future<Output = Result<T>>>(
    addresses: impl Iterator<Item = SocketAddr>,
    attempt: impl Fn(SocketAddr) -> F,
) -> Result<T> {
    let mut first_error = None;
    for address in addresses {
        match attempt(address).await {
            Ok(done) => return Ok(done),
            Err(error) => first_error.get_or_insert(error),
        };
    }
    Err(first_error.unwrap_or_else(no_address))
}

/// The same for attempts that do not wait.
pub(crate) fn first_to_bind<T>(
    addresses: impl Iterator<Item = SocketAddr>,
    bind: impl Fn(SocketAddr) -> Result<T>,
) -> Result<T> {
    let mut attempts = addresses.map(bind);
    let first = attempts.next().ok_or_else(no_address)?;
    first.or_else(|error| attempts.find(Result::is_ok).unwrap_or(Err(error)))
}

fn no_address() -> Error {
    Error::invalid("the name has no address")
}
