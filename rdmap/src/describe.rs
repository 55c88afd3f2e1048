//! Segments in words, for logs.

use std::fmt;

use iwarp_ddp::Header;

use crate::{Atomic, AtomicRequest, AtomicResponse, Opcode, ReadRequest, Remote, Terminate};

/// Describes the segment that begins with `head` and has `more` further bytes.
pub fn describe(head: &[u8], more: usize) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        let header = match Header::parse(head) {
            Ok(header) => header,
            Err(error) => return write!(f, "invalid segment: {error}"),
        };
        let payload = &head[header.wire_len()..];
        let opcode = Opcode::of(&header);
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
        let detail = opcode.ok().and_then(|opcode| detail(opcode, payload));
        detail.map_or(Ok(()), |detail| write!(f, ": {detail}"))
    })
}

/// What the header of one of RDMAP's own messages says.
fn detail(opcode: Opcode, payload: &[u8]) -> Option<String> {
    Some(match opcode {
        Opcode::ReadRequest => {
            let ReadRequest { sink, len, source } = ReadRequest::parse(payload)?;
            format!("{len} bytes from {} to {}", place(source), place(sink))
        }
        Opcode::AtomicRequest => {
            let AtomicRequest { id, at, operation } = AtomicRequest::parse(payload).ok()?;
            let action = match operation {
                Atomic::FetchAdd { add, mask } => format!("add {add:#x} with mask {mask:#x}"),
                Atomic::CompareSwap { compare, compare_mask, swap, swap_mask } => format!(
                    "swap in {swap:#x} with mask {swap_mask:#x} if {compare:#x} with mask {compare_mask:#x}"
                ),
            };
            format!("request {id}, at {}, {action}", place(at))
        }
        Opcode::AtomicResponse => {
            let AtomicResponse { id, original } = AtomicResponse::parse(payload)?;
            format!("request {id} found {original:#x}")
        }
        Opcode::Terminate => Terminate::parse(payload)?.to_string(),
        _ => return None,
    })
}

fn place(at: Remote) -> String {
    format!("STag {:?} offset {:#x}", at.stag, at.offset)
}

#[cfg(test)]
mod tests {
    use hex_literal::hex;

    use super::*;

    #[test]
    fn a_read_request_names_its_source_and_its_sink() {
        let segment = hex!(
            "4141 00000000 00000001 00000007 00000000"
            "00000001 0000000000000002 00000003 00000004 0000000000000005"
        );
        let head = "ReadRequest, 28 bytes, queue 1, MSN 7, offset 0, last";
        assert_eq!(
            describe(&segment, 0).to_string(),
            format!(
                "{head}: 3 bytes from STag 0x00000004 offset 0x5 to STag 0x00000001 offset 0x2"
            )
        );
        assert_eq!(describe(&segment[..20], 26).to_string(), head);
    }
}
