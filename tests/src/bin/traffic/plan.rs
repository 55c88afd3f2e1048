//! What the two ends of a connection agree on, and the bytes that follow from it.

use std::{iter, sync::LazyLock};

use fastrand::Rng;
use iwarp::RemoteRegion;

use crate::Result;

/// The longest transfer: several FPDUs, even on loopback.
pub const LONGEST: usize = 1 << 17;

/// What happens when the requests have been posted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// Each side disconnects when both have finished, so nothing may be lost.
    Agreed,
    /// The initiator disconnects while the responder is still posting.
    Early,
    /// The connection idles.
    Never,
}

impl Ending {
    const ALL: [Self; 3] = [Self::Agreed, Self::Early, Self::Never];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| format!("{it:?}").eq_ignore_ascii_case(name))
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Plan {
    pub seed: u64,
    /// How many each side posts.
    pub requests: u64,
    pub ending: Ending,
}

impl Plan {
    /// The private data of a Request.
    pub fn to_bytes(self, memory: RemoteRegion) -> Vec<u8> {
        let words = [self.seed, self.requests, self.ending as u64].map(u64::to_be_bytes);
        [words.as_flattened(), &memory.to_bytes()].concat()
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<(Self, RemoteRegion)> {
        let (words, memory) = bytes.split_at_checked(24).ok_or("the Request holds no plan")?;
        let [seed, requests, ending] =
            [0, 1, 2].map(|index| u64::from_be_bytes(words.as_chunks().0[index]));
        let ending = *Ending::ALL.get(ending as usize).ok_or("the plan has no ending")?;
        Ok((Self { seed, requests, ending }, RemoteRegion::from_bytes(memory)?))
    }
}

/// The contents of one direction's message, which its receiver can thus predict.
pub fn message(seed: u64, number: u64) -> &'static [u8] {
    noise(&mut Rng::with_seed(Rng::with_seed(seed).u64(..) ^ number))
}

/// Random bytes, with each order of magnitude as likely as any other for their length.
pub fn noise(rng: &mut Rng) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut rng = Rng::with_seed(0);
        iter::repeat_with(|| rng.u64(..).to_ne_bytes()).take(LONGEST / 4).flatten().collect()
    });
    let limit = LONGEST >> rng.u32(..=LONGEST.ilog2());
    &NOISE[rng.usize(..LONGEST)..][..rng.usize(..=limit)]
}
