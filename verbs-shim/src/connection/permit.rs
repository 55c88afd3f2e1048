use super::{Connection, session::Session};
use crate::{Result, driver::Topic};

/// Room for one message, from [`reserve`](crate::blocking::Connection::reserve). Dropping it unused
/// gives the room back.
#[derive(Debug)]
#[must_use = "a permit sends nothing by itself"]
pub struct Permit<'a>(&'a Connection);

impl<'a> Permit<'a> {
    pub(super) async fn new(connection: &'a Connection) -> Result<Self> {
        let reserve = |session: &mut Session| {
            let has_room = session.has_room()?;
            Ok(has_room.then(|| session.messages.outbox.reserved += 1))
        };
        let reserved: Result<()> =
            connection.session.until(Topic::Room, |it| reserve(it).transpose()).await;
        reserved.map(|()| Self(connection))
    }

    /// Takes a copy of `message` and sends it, without waiting. If others have taken the peer's room
    /// meanwhile, the copy waits for more. A close or a drop of the connection waits for it too, up to
    /// one [linger](crate::Timeouts::linger) without progress; only `close` tells if it was lost.
    pub fn send(self, message: &[u8]) -> Result<()> {
        self.0.check_message(message)?;
        self.0.session.with(|session| session.start_reserved(message))
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.0.session.with(Session::release_reserved);
    }
}
