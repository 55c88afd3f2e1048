//! Segments in words, for logs.

use std::fmt;

use iwarp_ddp::Header;

use crate::{AtomicRequest, AtomicResponse, Opcode, ReadRequest, Terminate};

/// Describes the segment that begins with `head` and has `more` further bytes.
pub fn describe(head: &[u8], more: usize) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        let header = match Header::parse(head) {
            Ok(header) => header,
            Err(error) => return write!(f, "invalid segment: {error}"),
        };
        let payload = &head[header.wire_len()..];
        let opcode = Opcode::parse(header.ulp_control());
        match opcode {
            Ok(opcode) => write!(f, "{opcode:?}, {} bytes", payload.len() + more)?,
            Err(cause) => write!(f, "{cause}")?,
        }
        match header {
            Header::Tagged(it) => write!(f, ", STag {:?}, offset {:#x}", it.stag, it.offset)?,
            Header::Untagged(it) => {
                write!(f, ", queue {}, MSN {}, offset {}", it.queue.0, it.msn.0, it.offset)?
            }
        }
        f.write_str(if header.is_last() { ", last" } else { "" })?;
        let mut detail =
            |it: Option<&dyn fmt::Debug>| it.map_or(Ok(()), |it| write!(f, ": {it:?}"));
        match opcode {
            Ok(Opcode::ReadRequest) => {
                detail(ReadRequest::parse(payload).as_ref().map(|it| it as _))
            }
            Ok(Opcode::AtomicRequest) => {
                detail(AtomicRequest::parse(payload).ok().as_ref().map(|it| it as _))
            }
            Ok(Opcode::AtomicResponse) => {
                detail(AtomicResponse::parse(payload).as_ref().map(|it| it as _))
            }
            Ok(Opcode::Terminate) => {
                detail(Terminate::parse(payload).as_ref().map(|it| &it.cause as _))
            }
            _ => Ok(()),
        }
    })
}
