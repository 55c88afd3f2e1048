//! The receiving direction of an open connection: whole FPDUs, or payload as it arrives.

use iwarp_mpa::{self as mpa, Deframed, Deframer, Framing, UncheckedFpdu};
use iwarp_rdmap::{Arriving, Failure, Host, Stream, Target};

/// A shorter remainder is not worth placing ahead of the rest of its FPDU.
const MIN_EARLY_PAYLOAD: usize = 1024;

#[derive(Debug)]
pub(crate) struct Receiver {
    deframer: Deframer,
    partial: Option<Partial>,
}

/// An FPDU whose header has been consumed.
#[derive(Debug)]
struct Partial {
    arriving: Arriving,
    trailer_len: usize,
}

/// What became of the front of the input.
pub(crate) enum Step {
    /// An FPDU ended after this many bytes.
    Finished(usize),
    /// The input ran out.
    Starved { consumed: usize, needed: usize },
}

impl Receiver {
    pub(crate) fn new(framing: Framing) -> Self {
        Self { deframer: Deframer::new(framing), partial: None }
    }

    pub(crate) fn bare() -> Self {
        Self { deframer: Deframer::bare(), partial: None }
    }

    pub(crate) fn is_placing(&self) -> bool {
        self.partial.is_some()
    }

    #[inline]
    pub(crate) fn deframe<'a>(&mut self, input: &'a mut [u8]) -> Result<Deframed<'a>, mpa::Error> {
        self.deframer.next(input)
    }

    /// Starts to place the incomplete FPDU at the front of `input`, if MPA has nothing to check
    /// and RDMAP admits its header. Returns the bytes of header that it consumed.
    pub(crate) fn begin_placing<H: Host>(
        &mut self,
        input: &[u8],
        stream: &mut Stream<H::Tag>,
        host: &mut H,
    ) -> Result<Option<usize>, Failure> {
        let Some(fpdu) = self.deframer.unchecked(input) else { return Ok(None) };
        if fpdu.ulpdu_len - fpdu.arrived.len() < MIN_EARLY_PAYLOAD {
            return Ok(None);
        }
        self.admit(&fpdu, stream, host)
    }

    /// The same for any FPDU.
    pub(crate) fn admit<H: Host>(
        &mut self,
        fpdu: &UncheckedFpdu<'_>,
        stream: &mut Stream<H::Tag>,
        host: &mut H,
    ) -> Result<Option<usize>, Failure> {
        let Some(arriving) = stream.begin(fpdu.arrived, fpdu.ulpdu_len, host)? else {
            return Ok(None);
        };
        let consumed = fpdu.header_len + arriving.header_len();
        self.partial = Some(Partial { arriving, trailer_len: fpdu.trailer_len });
        Ok(Some(consumed))
    }

    /// Places what `input` holds of the FPDU in progress, if there is one.
    ///
    /// The last word waits for the end of the FPDU: programs spin on it, so it has to be stored
    /// whole and after all the others, by the host's own hand.
    #[inline]
    pub(crate) fn continue_placing<H: Host>(
        &mut self,
        input: &[u8],
        stream: &mut Stream<H::Tag>,
        host: &mut H,
    ) -> Result<Option<Step>, Failure> {
        let Some(mut partial) = self.partial.take() else { return Ok(None) };
        let remaining = partial.arriving.remaining();
        let rest_of_fpdu = remaining + partial.trailer_len;
        if input.len() >= rest_of_fpdu {
            stream.place(&mut partial.arriving, &input[..remaining], host)?;
            stream.finish(partial.arriving, host)?;
            return Ok(Some(Step::Finished(rest_of_fpdu)));
        }
        let consumed = input.len().min(partial.arriving.before_last_word());
        stream.place(&mut partial.arriving, &input[..consumed], host)?;
        self.partial = Some(partial);
        Ok(Some(Step::Starved { consumed, needed: rest_of_fpdu - consumed }))
    }

    pub(crate) fn direct_target<'a, T>(
        &self,
        stream: &'a Stream<T>,
    ) -> Option<(Target<'a, T>, usize)> {
        let arriving = &self.partial.as_ref()?.arriving;
        let len = arriving.before_last_word();
        Some((stream.target(arriving).filter(|_| len > 0)?, len))
    }

    pub(crate) fn placed(&mut self, len: usize) {
        if let Some(partial) = &mut self.partial {
            assert!(len <= partial.arriving.before_last_word());
            partial.arriving.advance(len);
        }
    }
}
