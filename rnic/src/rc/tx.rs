//! From the protocol to the carrier, in batches of FPDUs.

use std::{io, mem};

use iwarp_cm::Stage;

use crate::{
    carrier::{
        Carrier,
        stream::{MIN_EMSS, Stream, would_block},
    },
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

    #[inline]
    fn frame<T>(
        &mut self,
        carrier: &Carrier,
        protocol: &mut Protocol<T>,
        host: &mut Host<T>,
    ) -> Box<Batch> {
        if self.emss == 0 && protocol.stage() != Stage::Connecting {
            self.emss = carrier.path().segment_size();
        }
        let mut batch = BATCHES.take();
        let emss = if self.emss == 0 { MIN_EMSS } else { self.emss };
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
