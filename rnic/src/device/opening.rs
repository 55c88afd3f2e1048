//! Opening the device, from when on other processes can ask about it.

use std::io;

use crate::{
    control::{Answer, Request, Server},
    device::{Device, Opened},
    error::Error,
    os::process::Generation,
    settings,
};

impl Device {
    /// Opens it for this process, unless that has been done.
    pub fn open(&self) -> Result<(), Error> {
        let mut opened = self.opened.lock();
        if opened.as_ref().is_some_and(|opened| opened.by.is_current()) {
            return Ok(());
        }
        let wants_server =
            settings::control_from_env().map_err(|it| Error::Setting(it.to_string()))?;
        let start = || Server::start(self.context.workers.get()?, respond);
        // A sandbox may forbid the socket, which the program itself does not need.
        let explain = |error: &io::Error| tracing::info!("`iwarp stat` will not find us: {error}");
        let server = wants_server.then(start).and_then(|started| started.inspect_err(explain).ok());
        *opened = Some(Opened { by: Generation::current(), _server: server });
        Ok(())
    }
}

fn respond(request: Request) -> Answer {
    match request {
        Request::Stats => Answer::Stats(Box::new(Device::get().stats())),
    }
}
