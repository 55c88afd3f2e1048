//! Serving trials, one at a time so that they do not disturb each other.

use std::{
    io::Read,
    net::{SocketAddr, TcpListener, TcpStream},
};

use anyhow::{Context, Result, ensure};
use iwarp::{Config, Device, Listener};
use rustix::event::{PollFd, PollFlags, poll};

use super::{
    bare, rdma,
    trial::{self, PATIENCE, Trial},
};
use crate::output;

pub struct Server {
    requests: TcpListener,
    rdma: Listener,
}

impl Server {
    pub fn bind(device: &Device, mut address: SocketAddr, config: &Config) -> Result<Self> {
        let requests =
            TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        if address.port() != 0 {
            address.set_port(address.port().wrapping_add(1));
        }
        Ok(Self { requests, rdma: device.listen(address, config)? })
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.requests.local_addr()?)
    }

    /// Serves until `sessions` clients have come and gone, or for ever.
    pub fn serve(&self, mut sessions: Option<usize>) -> Result<()> {
        let (mut open, mut failures) = (Vec::<TcpStream>::new(), 0);
        while sessions != Some(0) || !open.is_empty() {
            let mut waits = vec![PollFd::new(&self.requests, PollFlags::IN)];
            waits.extend(open.iter().map(|session| PollFd::new(session, PollFlags::IN)));
            rustix::io::retry_on_intr(|| poll(&mut waits, None))?;
            let has_request = !waits[0].revents().is_empty();
            // A session's stream carries nothing but its end.
            open.retain(|mut session| {
                session.read(&mut [0]).is_err_and(|it| it.kind() == std::io::ErrorKind::WouldBlock)
            });
            if !has_request {
                continue;
            }
            let (stream, peer) = self.requests.accept()?;
            match self.serve_request(&stream) {
                Ok(Some(_)) => {}
                Ok(None) => {
                    if let Some(left) = &mut sessions {
                        *left = left.saturating_sub(1);
                        stream.set_nonblocking(true)?;
                        open.push(stream);
                    }
                }
                Err(error) => {
                    output::note(format_args!("{peer}: {}", output::explain(&error)));
                    failures += 1;
                }
            }
        }
        ensure!(failures == 0, "{failures} of the trials failed");
        Ok(())
    }

    /// Returns the trial, unless the request opened a session.
    fn serve_request(&self, stream: &TcpStream) -> Result<Option<Trial>> {
        let trial = Trial::receive(stream)?;
        // Whoever connected unasked is not this client.
        while self.rdma.requests().try_next().is_some() {}
        trial::answer(stream, self.rdma.address().port())?;
        match trial {
            None => {}
            Some(trial @ Trial { operation: None, .. }) => bare::serve(stream, trial)?,
            Some(Trial { operation: Some(operation), measure, size }) => {
                let request = self.rdma.requests().next_timeout(PATIENCE);
                let request = request.context("the client has not connected over RDMA")?;
                rdma::Side::accept(request, size)?.serve(operation, measure)?;
            }
        }
        Ok(trial)
    }
}
