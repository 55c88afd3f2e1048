//! A host made of vectors. It panics when a connection breaks its contract: by touching a byte
//! that was not granted, or by reporting events out of order.

use std::collections::{BTreeMap, VecDeque};

use iwarp_cm::{Agreement, End};
use iwarp_mpa::FpduWriter;
use iwarp_rdmap::{
    Atomic, Delivery, Grant, Operation, Outcome, Remote, Request, Revoked, Source, Stag, Target,
    ddp::TaggedBuffer,
};

/// The tagged offset of every region's first byte.
pub const BASE: u64 = 0x1_0000_0000;

pub struct Region {
    pub grant: Grant,
    pub bytes: Vec<u8>,
}

#[derive(Default)]
pub struct ModelHost {
    pub regions: BTreeMap<u32, Region>,
    pub receives: VecDeque<Vec<u8>>,
    /// Each request's local buffer, by tag; `None` once it is deregistered.
    pub buffers: Vec<Option<Vec<u8>>>,
    /// The output beyond which no further FPDU is framed.
    pub batch: usize,
    pub agreement: Option<Agreement>,
    pub deliveries: Vec<(Delivery, Vec<u8>)>,
    /// By tag, which is also the order of posting.
    pub outcomes: Vec<Outcome>,
    pub end: Option<End>,
    /// Whether the test expects held messages to outlive the connection.
    pub takes_late_deliveries: bool,
}

impl ModelHost {
    /// Registers `bytes` with every right.
    pub fn register(&mut self, stag: Stag, bytes: Vec<u8>) -> &mut Grant {
        let len = bytes.len() as u64;
        let buffer = TaggedBuffer { base: BASE, len, associated: true, writable: true };
        let grant =
            Grant { buffer, readable: true, atomic: true, invalidable: true, shared: false };
        &mut self.regions.entry(stag.0).insert_entry(Region { grant, bytes }).into_mut().grant
    }

    pub fn request(&mut self, operation: Operation, bytes: Vec<u8>, fence: bool) -> Request<usize> {
        let request =
            Request { operation, len: bytes.len() as u32, fence, tag: self.buffers.len() };
        self.buffers.push(Some(bytes));
        request
    }

    /// The memory that `target` names.
    pub fn target(&mut self, target: Target<'_, usize>, len: usize) -> Result<&mut [u8], Revoked> {
        match target {
            Target::Region(at) => self.region(at, len, |grant| grant.buffer.writable),
            Target::Receive(offset) => Ok(&mut self.receives[0][offset as usize..][..len]),
            Target::Request(tag, offset) => self.buffer(*tag, offset, len),
        }
    }

    fn region(
        &mut self,
        at: Remote,
        len: usize,
        allows: fn(&Grant) -> bool,
    ) -> Result<&mut [u8], Revoked> {
        assert!(self.end.is_none(), "memory was used after the end");
        let region = self.regions.get_mut(&at.stag.0).ok_or(Revoked)?;
        assert!(region.grant.buffer.associated && allows(&region.grant), "{at:?} is not granted");
        Ok(&mut region.bytes[(at.offset - BASE) as usize..][..len])
    }

    fn buffer(&mut self, tag: usize, offset: u32, len: usize) -> Result<&mut [u8], Revoked> {
        assert!(tag >= self.outcomes.len(), "buffer {tag} was used after it came back");
        Ok(&mut self.buffers[tag].as_mut().ok_or(Revoked)?[offset as usize..][..len])
    }
}

impl iwarp_rdmap::Host for ModelHost {
    type Tag = usize;

    fn lookup(&mut self, stag: Stag) -> Option<Grant> {
        self.regions.get(&stag.0).map(|region| region.grant)
    }

    fn receive_capacity(&mut self) -> Option<u32> {
        self.receives.front().map(|receive| receive.len() as u32)
    }

    fn place(&mut self, target: Target<'_, usize>, bytes: &[u8]) -> Result<(), Revoked> {
        self.target(target, bytes.len()).map(|memory| memory.copy_from_slice(bytes))
    }

    fn atomic(&mut self, at: Remote, operation: &Atomic) -> Result<u64, Revoked> {
        assert!(at.offset.is_multiple_of(8), "{at:?} is not aligned");
        Ok(apply(operation, self.region(at, 8, |grant| grant.atomic)?))
    }

    fn invalidate(&mut self, stag: Stag) {
        let grant = self.regions.remove(&stag.0).expect("the key is valid").grant;
        assert!(grant.buffer.associated && grant.invalidable && !grant.shared);
    }

    fn execute(&mut self, tag: &usize) -> Result<(), Revoked> {
        self.buffer(*tag, 0, 0).map(drop)
    }

    fn delivered(&mut self, delivery: Delivery) {
        assert!(self.agreement.is_some(), "a delivery preceded ESTABLISHED");
        assert!(self.end.is_none() || self.takes_late_deliveries, "a delivery followed the end");
        let receive = self.receives.pop_front().expect("a receive is current");
        let len = if delivery.immediate.is_some() { 0 } else { delivery.len as usize };
        self.deliveries.push((delivery, receive[..len].to_vec()));
    }

    fn completed(&mut self, request: Request<usize>, outcome: Outcome) {
        assert_eq!(request.tag, self.outcomes.len(), "requests come back once, in order");
        let has_failed = self.outcomes.last().is_some_and(|last| *last != Outcome::Done);
        assert!(!has_failed || outcome != Outcome::Done, "a success followed a failure");
        self.outcomes.push(outcome);
    }
}

impl iwarp_cm::Host for ModelHost {
    fn has_room(&self, buffered: usize) -> bool {
        buffered <= self.batch
    }

    fn fill(
        &mut self,
        source: Source<'_, usize>,
        len: u32,
        fpdu: &mut FpduWriter<'_>,
    ) -> Result<(), Revoked> {
        fpdu.buffer().extend_from_slice(match source {
            Source::Region(at) => self.region(at, len as usize, |grant| grant.readable)?,
            Source::Request(tag, offset) => self.buffer(*tag, offset, len as usize)?,
        });
        Ok(())
    }

    fn established(&mut self, agreement: &Agreement) {
        assert!(self.end.is_none(), "ESTABLISHED followed the end");
        assert!(self.agreement.replace(agreement.clone()).is_none(), "established twice");
    }

    fn ended(&mut self, end: &End, was_established: bool) {
        assert_eq!(was_established, self.agreement.is_some());
        assert_eq!(self.outcomes.len(), self.buffers.len(), "the end preceded a completion");
        assert!(self.end.replace(end.clone()).is_none(), "ended twice");
    }
}

/// Applies `operation` to eight bytes of memory, and returns their old value.
pub fn apply(operation: &Atomic, word: &mut [u8]) -> u64 {
    let original = u64::from_ne_bytes((&*word).try_into().expect("a word has eight bytes"));
    word.copy_from_slice(&operation.apply(original).to_ne_bytes());
    original
}
