//! Opening the device, from when on it can be asked about and be made to fail.

use std::io;

use crate::{
    control::{Answer, Request, Server},
    device::{Device, Opened},
    error::Error,
    fault::{names::Call, spec::Fault},
    os::process::Generation,
    personality, settings,
};

impl Device {
    /// Opens it for this process, unless that has been done. The faults of `IWARP_FAULT` count
    /// from then on. The child of a fork has its parent's instead, and counts anew.
    pub fn open(&self) -> Result<(), Error> {
        let mut opened = self.opened.lock();
        let faults = match &*opened {
            Some(opened) if opened.by.is_current() => return Ok(()),
            Some(_) => self.context.injector.take_inherited(),
            None => settings::faults_from_env().map_err(Error::setting)?,
        };
        let wants_server = settings::control_from_env().map_err(Error::setting)?;
        self.context.workers.set_count(personality::workers_from_env().map_err(Error::setting)?);
        if !faults.is_empty() {
            self.context.injector.add(faults)?;
        }
        let start = || Server::start(self.context.workers.get()?, respond);
        // A sandbox may forbid the socket, which the program itself does not need.
        let explain = |error: &io::Error| tracing::info!("`iwarp stat` will not find us: {error}");
        let server = wants_server.then(start).and_then(|started| started.inspect_err(explain).ok());
        *opened = Some(Opened { by: Generation::current(), _server: server });
        Ok(())
    }

    /// Comes first in a call of the program's, and fails if a fault says so.
    #[inline]
    pub fn admit(&self, call: Call) -> Result<(), Error> {
        if !call.is_on_data_path() {
            self.open()?;
        }
        match self.context.injector.has_orders() {
            true => self.context.injector.check_call(call).map_err(Error::Injected),
            false => Ok(()),
        }
    }

    /// Adds all of these faults, or none. They concern existing connections too.
    pub fn inject(&self, faults: &[Fault]) -> Result<(), Error> {
        self.open()?;
        // The rules for keys and values are those of the text.
        let checked: Result<_, _> = faults.iter().map(|it| it.to_string().parse()).collect();
        self.context.injector.add(checked.map_err(Error::setting)?)?;
        self.context.registry.objects().for_each(|object| object.apply_faults(None));
        Ok(())
    }

    /// Removes every fault. Connections that have survived them go on as usual.
    pub fn clear_faults(&self) -> Result<(), Error> {
        self.open()?;
        self.context.injector.clear();
        self.context.registry.objects().for_each(|object| object.apply_faults(None));
        Ok(())
    }
}

fn respond(request: Request) -> Answer {
    let device = Device::get();
    let outcome = match request {
        Request::Stats => return Answer::Stats(Box::new(device.stats())),
        Request::ClearFaults => device.clear_faults(),
        Request::AddFaults(list) => {
            settings::parse_faults(&list).map_err(Error::setting).and_then(|it| device.inject(&it))
        }
    };
    outcome.map_or_else(|error| Answer::Refused(error.to_string()), |()| Answer::Done)
}
