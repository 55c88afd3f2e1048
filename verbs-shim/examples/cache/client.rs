//! The client. It asks where a value is once, and from then on reads it without the server's help.

use std::{collections::HashMap, io};

use iwarp::{Buffer, RemoteRegion, tokio::Connection};

use crate::protocol::{self, MAX_VALUE, Reply, Request, invalid};

/// After an error, or a cancelled call, make a new one.
pub struct Client {
    server: Connection,
    locations: HashMap<Vec<u8>, RemoteRegion>,
    /// The last value. The device has it during a Read.
    value: Option<Buffer>,
}

impl Client {
    pub async fn connect(address: &str) -> io::Result<Self> {
        let server = Connection::connect_with(address, &protocol::options()?).await?;
        Ok(Self { server, locations: HashMap::new(), value: None })
    }

    pub async fn put(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        self.locations.remove(key);
        match Reply::parse(&self.ask(Request::Put { key, value }).await?)? {
            Reply::Stored => Ok(()),
            _ => Err(invalid("the reply does not fit the request")),
        }
    }

    /// Another client's put is seen once the recall that it causes has arrived.
    pub async fn get(&mut self, key: &[u8]) -> io::Result<Option<&[u8]>> {
        // Only a recall comes unasked.
        while self.server.try_recv()?.is_some() {
            self.locations.clear();
        }
        let location = match self.locations.get(key) {
            Some(location) => *location,
            None => match Reply::parse(&self.ask(Request::Find { key }).await?)? {
                Reply::Location(location) => {
                    *self.locations.entry(key.to_vec()).or_insert(location)
                }
                Reply::Missing => return Ok(None),
                Reply::Value(value) => {
                    let mut buffer = self.buffer()?;
                    buffer.set(value)?;
                    return Ok(Some(self.value.insert(buffer)));
                }
                _ => return Err(invalid("the reply does not fit the request")),
            },
        };
        let mut buffer = self.buffer()?;
        buffer.set_len(location.len as usize)?;
        Ok(Some(self.value.insert(self.server.read_into(buffer, location).await?)))
    }

    fn buffer(&mut self) -> iwarp::Result<Buffer> {
        self.value.take().map_or_else(|| self.server.domain().buffer(MAX_VALUE), Ok)
    }

    async fn ask(&mut self, request: Request<'_>) -> io::Result<Vec<u8>> {
        self.server.send(&request.encode()?).await?;
        loop {
            let message = self.server.recv().await?.ok_or(io::ErrorKind::UnexpectedEof)?;
            match Reply::parse(&message)? {
                Reply::Recall => self.locations.clear(),
                _ => return Ok(message),
            }
        }
    }
}
