//! From the protocol to the carrier, in batches of FPDUs.

use std::{io, mem};

use iwarp_cm::Stage;

use crate::{
    carrier::{
        Carrier,
        stream::{MIN_EMSS, Stream, would_block},
    },
    os::vectored::Source,
    pool::pool,
    rc::{
        batch::Batch,
        host::{Host, Protocol},
    },
};

pool!(BATCHES: Batch);

#[derive(Debug, Default)]
pub(super) struct Tx {
    /// What the carrier has not taken.
    batch: Option<Box<Batch>>,
    /// The carrier's segment size, or 0 if it is to be asked. TCP raises it as the window opens.
    emss: usize,
    /// Where a request that is cut through is framed.
    fpdu: Vec<u8>,
}

impl Tx {
    /// Whether the carrier was full when it was last tried.
    #[inline]
    pub(super) fn is_blocked(&self) -> bool {
        self.batch.is_some()
    }

    /// Offers one batch to the carrier, and returns how many bytes that has taken. After an error
    /// the rest of the batch is lost.
    #[inline]
    pub(super) fn write<T>(
        &mut self,
        carrier: &Carrier,
        protocol: &mut Protocol<T>,
        host: &mut Host<T>,
    ) -> io::Result<usize> {
        let mut batch = self.batch.take().unwrap_or_else(|| self.frame(carrier, protocol, host));
        let sent = match if batch.is_empty() { Ok(0) } else { batch.send(carrier) } {
            Ok(len) => {
                if len >= self.emss {
                    self.emss = 0;
                }
                protocol.written(len, host);
                Ok(len)
            }
            Err(error) if would_block(&error) => Ok(0),
            Err(error) => Err(error),
        };
        if sent.is_ok() && !batch.is_empty() {
            self.batch = Some(batch);
        } else {
            batch.clear();
            BATCHES.give_back(batch);
        }
        sent
    }

    /// Offers the FPDU that `frame` makes, if it does, and keeps what the carrier does not take.
    /// Returns its length, and how much was taken.
    #[inline]
    pub(super) fn write_fpdu(
        &mut self,
        carrier: &Carrier,
        frame: impl FnOnce(&mut Vec<u8>) -> bool,
    ) -> Option<(usize, io::Result<usize>)> {
        self.fpdu.clear();
        frame(&mut self.fpdu).then_some(())?;
        let written = match carrier.send(&[Source::new(&self.fpdu)]) {
            Err(error) if would_block(&error) => Ok(0),
            written => written,
        };
        if let Ok(rest @ [_, ..]) = written.as_ref().map(|len| &self.fpdu[*len..]) {
            self.batch.insert(BATCHES.take()).bytes.extend_from_slice(rest);
        }
        Some((self.fpdu.len(), written))
    }

    #[inline]
    fn frame<T>(
        &mut self,
        carrier: &Carrier,
        protocol: &mut Protocol<T>,
        host: &mut Host<T>,
    ) -> Box<Batch> {
        let rings = carrier.unimpaired().rings();
        if let Some(rings) = rings {
            self.emss = rings.segment_size();
        } else if self.emss == 0 && protocol.stage() != Stage::Connecting {
            self.emss = carrier.path().segment_size();
        }
        let mut batch = BATCHES.take();
        let emss = if self.emss == 0 { MIN_EMSS } else { self.emss };
        // A batch becomes one record of a ring, so that the reader finds its FPDUs whole.
        batch.references.limit = rings.map(|_| emss / 2);
        batch.references.must_copy = rings.is_some() && carrier.rings().is_none();
        mem::swap(&mut host.session.references, &mut batch.references);
        protocol.transmit(emss, &mut batch.bytes, host);
        mem::swap(&mut host.session.references, &mut batch.references);
        batch
    }

    /// A copy of what the carrier has not taken, unless its memory has been deregistered.
    pub(super) fn unsent(&self) -> Option<Vec<u8>> {
        self.batch.as_ref().map_or(Some(Vec::new()), |batch| batch.unsent().ok())
    }
}
