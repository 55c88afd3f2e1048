//! A stream whose host has one region, and records what happens.

use iwarp_rdmap::{
    Atomic, Delivery, Failure, Grant, Host, Operation, Outcome, ReadDepths, Remote, Request,
    Revoked, Source, Stag, Stream, Target, Terminate, ddp::TaggedBuffer,
};

/// The host's region, whose offsets begin at zero.
pub const REGION: Stag = Stag(0xAA);

#[derive(Default)]
pub struct Memory {
    /// `None` once its key is revoked.
    pub region: Option<Vec<u8>>,
    /// Every receive.
    pub receive: [u8; 32],
    /// Each request's buffer, by tag.
    pub buffers: Vec<Vec<u8>>,
    pub deliveries: Vec<Delivery>,
    pub outcomes: Vec<Outcome>,
    pub executed: Vec<usize>,
}

impl Memory {
    fn region_from(&mut self, at: Remote) -> Result<&mut [u8], Revoked> {
        Ok(&mut self.region.as_mut().ok_or(Revoked)?[at.offset as usize..])
    }
}

impl Host for Memory {
    type Tag = usize;

    fn lookup(&mut self, stag: Stag) -> Option<Grant> {
        let len = self.region.as_ref().filter(|_| stag == REGION)?.len() as u64;
        let buffer = TaggedBuffer { base: 0, len, associated: true, writable: true };
        Some(Grant { buffer, readable: true, atomic: true, invalidable: true, shared: false })
    }

    fn receive_capacity(&mut self) -> Option<u32> {
        Some(self.receive.len() as u32)
    }

    fn place(&mut self, target: Target<'_, usize>, bytes: &[u8]) -> Result<(), Revoked> {
        let memory = match target {
            Target::Region(at) => self.region_from(at)?,
            Target::Receive(offset) => &mut self.receive[offset as usize..],
            Target::Request(tag, offset) => &mut self.buffers[*tag][offset as usize..],
        };
        memory[..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn atomic(&mut self, at: Remote, operation: &Atomic) -> Result<u64, Revoked> {
        let word = self.region_from(at)?.first_chunk_mut().unwrap();
        let original = u64::from_ne_bytes(*word);
        *word = operation.apply(original).to_ne_bytes();
        Ok(original)
    }

    fn invalidate(&mut self, _: Stag) {
        self.region = None;
    }

    fn execute(&mut self, tag: &usize) -> Result<(), Revoked> {
        self.executed.push(*tag);
        Ok(())
    }

    fn delivered(&mut self, delivery: Delivery) {
        self.deliveries.push(delivery);
    }

    fn completed(&mut self, request: Request<usize>, outcome: Outcome) {
        assert_eq!(request.tag, self.outcomes.len(), "requests come back once, in order");
        self.outcomes.push(outcome);
    }
}

pub struct Harness {
    pub stream: Stream<usize>,
    pub memory: Memory,
    pub mulpdu: usize,
    position: u64,
}

impl Harness {
    /// Its sink is 0xBB, both read depths are 2, and its region holds the bytes 0 to 15.
    pub fn new() -> Self {
        let mut stream = Stream::new(Stag(0xBB));
        stream.start(ReadDepths { ird: 2, ord: 2 });
        let memory = Memory { region: Some((0..16).collect()), ..Memory::default() };
        Self { stream, memory, mulpdu: 128, position: 0 }
    }

    pub fn post(&mut self, operation: Operation, bytes: &[u8]) {
        self.post_with(operation, bytes, false);
    }

    pub fn post_with(&mut self, operation: Operation, bytes: &[u8], fence: bool) {
        let tag = self.memory.buffers.len();
        self.memory.buffers.push(bytes.to_vec());
        self.stream.post(Request { operation, len: bytes.len() as u32, fence, tag });
    }

    /// The next segment, which the transport has yet to take.
    pub fn frame(&mut self) -> Result<Option<Vec<u8>>, Box<Terminate>> {
        let mut framed = None;
        while framed.is_none() && self.stream.has_output() {
            self.stream.emit(self.mulpdu, &mut self.memory, |memory, segment| {
                let payload = match segment.payload {
                    None => &[][..],
                    Some((Source::Region(at), len)) => &memory.region_from(at)?[..len as usize],
                    Some((Source::Request(tag, offset), len)) => {
                        &memory.buffers[*tag][offset as usize..][..len as usize]
                    }
                };
                self.position += framed.insert([segment.head, payload].concat()).len() as u64;
                Ok(self.position)
            })?;
        }
        Ok(framed)
    }

    /// Every segment that may be sent now; the transport takes each at once.
    pub fn said(&mut self) -> Vec<Vec<u8>> {
        let next = || {
            self.stream.transmitted(self.position, &mut self.memory);
            self.frame().unwrap()
        };
        std::iter::from_fn(next).collect()
    }

    /// The opcodes of what is [said](Self::said).
    pub fn opcodes(&mut self) -> Vec<u8> {
        self.said().iter().map(|segment| segment[1] & 0x0F).collect()
    }

    pub fn hear(&mut self, segment: &[u8]) -> Result<(), Failure> {
        self.stream.receive(segment, &mut self.memory)
    }
}
