//! Both ends of an `rping` round, which is how a case proves that the peer still works.

use iwarp_rdmap::{Opcode, Remote, ddp::Stag};

use super::{
    case::Role,
    link::{Fault, Link, MAX_MESSAGE},
    peer::Connection,
};
use crate::advert::Advert;

/// The size of an `rping`'s buffers unless it is told otherwise.
pub const SIZE: usize = 64;
const SOURCE: Remote = Remote { stag: Stag(0x1100), offset: 0x1_0000_1000 };
const SINK: Remote = Remote { stag: Stag(0x2200), offset: 0x2_0000_2000 };

fn tell(link: &mut Link, advert: Advert) {
    link.send(&advert.to_bytes());
}

pub fn hear(link: &mut Link) -> Result<Advert, Fault> {
    let payload = link.expect(Opcode::Send)?.payload;
    let wrong = || Fault::Wrong(format!("a Send of {} bytes, not rping's 16", payload.len()));
    Advert::parse(&payload).ok_or_else(wrong)
}

/// Runs a round for each size; a client chooses its own. Returns the client's next source.
pub fn rounds(connection: &mut Connection, sizes: &[usize]) -> Result<Option<Advert>, Fault> {
    let link = &mut connection.link;
    if connection.role == Role::Initiator {
        return sizes.iter().try_for_each(|size| ping(link, *size)).map(|()| None);
    }
    let first = hear(link)?;
    sizes.iter().try_fold(first, |source, _| serve(link, source)).map(Some)
}

/// Has the server ask for `len` bytes, and returns where it wants them.
pub fn provoke_read(link: &mut Link, len: usize) -> Result<Remote, Fault> {
    let len = len as u32;
    tell(link, Advert { at: SOURCE, len });
    let request = link.expect(Opcode::ReadRequest)?.read_request();
    let request = request.filter(|it| (it.source, it.len) == (SOURCE, len));
    Ok(request.ok_or(Fault::wrong("a Read Request for bytes that were not advertised"))?.sink)
}

/// Tells the client that `source` has been read, and returns the sink that it then advertises.
pub fn provoke_sink(link: &mut Link, source: Advert) -> Result<Advert, Fault> {
    tell(link, source);
    hear(link)
}

fn ping(link: &mut Link, size: usize) -> Result<(), Fault> {
    // The server returns a C string.
    let text: Vec<u8> = (b'A'..=b'z').cycle().skip(size).take(size - 1).chain([0]).collect();
    let sink = provoke_read(link, size)?;
    link.place(Opcode::ReadResponse, sink, &text);
    hear(link)?;
    tell(link, Advert { at: SINK, len: size as u32 });
    let write = link.expect(Opcode::Write)?;
    if write.target != Some(SINK) {
        return Err(Fault::wrong("a Write to a place that was not advertised"));
    }
    if write.payload != text {
        return Err(Fault::wrong("the data came back changed"));
    }
    hear(link).map(drop)
}

/// A client that validates begins another round only if this one's data came back whole.
pub fn serve(link: &mut Link, source: Advert) -> Result<Advert, Fault> {
    if source.len as usize > MAX_MESSAGE {
        return Err(Fault::Wrong(format!("a ping of {} bytes, beyond rping's limit", source.len)));
    }
    let text = link.read(source.at, source.len)?;
    let sink = provoke_sink(link, source)?;
    link.place(Opcode::Write, sink.at, &text);
    tell(link, sink);
    hear(link)
}
