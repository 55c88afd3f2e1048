//! The handshake in words, for the log.

use std::fmt;

use iwarp_mpa::{Depth, Revision, Startup};

use crate::Agreement;

/// Shows what it wraps as a list of plain phrases.
pub(crate) struct Words<'a, T>(pub(crate) &'a T);

impl fmt::Display for Words<'_, Startup> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Startup { revision, markers, crc, rejected, enhanced, private_data } = self.0;
        if *rejected {
            f.write_str("rejected, ")?;
        }
        let (revision, crc, markers) = (number(*revision), switch(*crc), switch(*markers));
        write!(f, "revision {revision}, CRC {crc}, markers {markers}, ")?;
        if let Some(enhanced) = enhanced {
            match enhanced.peer_to_peer {
                Some(kinds) => write!(f, "peer-to-peer, RTR {kinds}, ")?,
                None => f.write_str("client-server, ")?,
            }
            write!(f, "IRD {}, ORD {}, ", depth(enhanced.ird), depth(enhanced.ord))?;
        }
        write!(f, "{} bytes of private data", private_data.len())
    }
}

impl fmt::Display for Words<'_, Agreement> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Agreement { role, revision, crc, rtr, read_depths, .. } = self.0;
        let (sent, received) = (switch(self.0.sends_markers), switch(self.0.receives_markers));
        write!(f, "{role:?}, revision {}, CRC {}, ", number(*revision), switch(*crc))?;
        write!(f, "markers {sent} when sending and {received} when receiving, ")?;
        match rtr {
            Some(kind) => write!(f, "RTR {kind}, ")?,
            None => f.write_str("no RTR negotiated, ")?,
        }
        write!(f, "IRD {}, ORD {}", read_depths.ird, read_depths.ord)
    }
}

fn number(revision: Revision) -> u8 {
    if revision == Revision::One { 1 } else { 2 }
}

fn switch(is_on: bool) -> &'static str {
    if is_on { "on" } else { "off" }
}

fn depth(depth: Depth) -> String {
    depth.get().map_or("unnegotiated".into(), |reads| reads.to_string())
}
