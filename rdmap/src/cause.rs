//! Every layer's error codes (RFC 5040 §4.8, RFC 5041 §7.2, RFC 5044 §8, RFC 6581 §8).

use std::fmt;

use iwarp_ddp as ddp;

/// The layer, error type and error code of a Terminate message. It displays in words.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Cause {
    layer: u8,
    error_type: u8,
    code: u8,
}

macro_rules! causes {
    ($($name:ident = $layer:literal / $error_type:literal / $code:literal, $text:literal;)*) => {
        impl Cause {
            $(
                #[doc = concat!($layer, "/", $error_type, "/", $code, ": ", $text, ".")]
                pub const $name: Self = Self::new($layer, $error_type, $code);
            )*

            pub(crate) fn text(self) -> Option<&'static str> {
                match self {
                    $(Self::$name => Some($text),)*
                    _ => None,
                }
            }
        }
    };
}

causes! {
    LOCAL_CATASTROPHE = 0 / 0 / 0, "the sender of the Terminate failed locally";
    INVALID_STAG = 0 / 1 / 0, "invalid STag";
    BOUNDS = 0 / 1 / 1, "base or bounds violation";
    ACCESS_RIGHTS = 0 / 1 / 2, "access rights violation";
    NOT_ASSOCIATED = 0 / 1 / 3, "STag not associated with this stream";
    OFFSET_WRAP = 0 / 1 / 4, "tagged offset wraps";
    CANNOT_INVALIDATE = 0 / 1 / 9, "STag cannot be invalidated";
    UNSPECIFIED_PROTECTION = 0 / 1 / 255, "unspecified";
    RDMAP_VERSION = 0 / 2 / 5, "invalid RDMAP version";
    UNEXPECTED_OPCODE = 0 / 2 / 6, "unexpected opcode";
    STREAM_CATASTROPHE = 0 / 2 / 7, "catastrophic error on this stream";
    GLOBAL_CATASTROPHE = 0 / 2 / 8, "global catastrophic error";
    OPERATION_CANNOT_INVALIDATE = 0 / 2 / 9, "STag cannot be invalidated";
    UNSPECIFIED_OPERATION = 0 / 2 / 255, "unspecified";
    DDP_CATASTROPHE = 1 / 0 / 0, "the segment cannot be processed";
    TAGGED_INVALID_STAG = 1 / 1 / 0, "invalid STag";
    TAGGED_BOUNDS = 1 / 1 / 1, "base or bounds violation";
    TAGGED_NOT_ASSOCIATED = 1 / 1 / 2, "STag not associated with this stream";
    TAGGED_OFFSET_WRAP = 1 / 1 / 3, "tagged offset wraps";
    TAGGED_VERSION = 1 / 1 / 4, "invalid DDP version";
    INVALID_QUEUE = 1 / 2 / 1, "invalid queue number";
    NO_BUFFER = 1 / 2 / 2, "no buffer available";
    INVALID_MSN = 1 / 2 / 3, "MSN out of range";
    INVALID_MESSAGE_OFFSET = 1 / 2 / 4, "invalid message offset";
    MESSAGE_TOO_LONG = 1 / 2 / 5, "message too long for the buffer";
    UNTAGGED_VERSION = 1 / 2 / 6, "invalid DDP version";
    CONNECTION_LOST = 2 / 0 / 1, "TCP connection closed or lost";
    CRC = 2 / 0 / 2, "wrong CRC";
    MARKER = 2 / 0 / 3, "marker and length disagree";
    INVALID_STARTUP = 2 / 0 / 4, "invalid Request or Reply";
    MPA_CATASTROPHE = 2 / 0 / 5, "the sender of the Terminate failed locally";
    INSUFFICIENT_IRD = 2 / 0 / 6, "insufficient IRD resources";
    NO_MATCHING_RTR = 2 / 0 / 7, "no matching RTR option";
}

impl Cause {
    /// The cause with these numbers. Layer and type have four bits each.
    pub const fn new(layer: u8, error_type: u8, code: u8) -> Self {
        Self { layer: layer & 0x0F, error_type: error_type & 0x0F, code }
    }

    /// Layer, error type and error code.
    pub const fn numbers(self) -> (u8, u8, u8) {
        (self.layer, self.error_type, self.code)
    }

    /// Whether the offender named memory that it was not granted.
    pub fn is_protection_error(self) -> bool {
        matches!((self.layer, self.error_type), (0 | 1, 1))
    }

    /// A range check that failed for RDMAP, which has its own codes for DDP's findings.
    pub(crate) fn protection(error: ddp::Error) -> Self {
        match error {
            ddp::Error::NotAssociated => Self::NOT_ASSOCIATED,
            ddp::Error::OffsetWrap => Self::OFFSET_WRAP,
            ddp::Error::Bounds => Self::BOUNDS,
            _ => Self::UNSPECIFIED_PROTECTION,
        }
    }
}

impl From<ddp::Error> for Cause {
    fn from(error: ddp::Error) -> Self {
        match error {
            ddp::Error::TaggedVersion => Self::TAGGED_VERSION,
            ddp::Error::InvalidStag => Self::TAGGED_INVALID_STAG,
            ddp::Error::NotAssociated => Self::TAGGED_NOT_ASSOCIATED,
            ddp::Error::Bounds => Self::TAGGED_BOUNDS,
            ddp::Error::OffsetWrap => Self::TAGGED_OFFSET_WRAP,
            ddp::Error::UntaggedVersion => Self::UNTAGGED_VERSION,
            ddp::Error::InvalidQueue => Self::INVALID_QUEUE,
            ddp::Error::NoBuffer => Self::NO_BUFFER,
            ddp::Error::InvalidMsn => Self::INVALID_MSN,
            ddp::Error::InvalidOffset => Self::INVALID_MESSAGE_OFFSET,
            ddp::Error::TooLong => Self::MESSAGE_TOO_LONG,
            _ => Self::DDP_CATASTROPHE,
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { layer, error_type, code } = *self;
        let kind = match (layer, error_type) {
            (0, 0) => "RDMAP local catastrophic error",
            (0, 1) => "RDMAP remote protection error",
            (0, 2) => "RDMAP remote operation error",
            (1, 0) => "DDP local catastrophic error",
            (1, 1) => "DDP tagged buffer error",
            (1, 2) => "DDP untagged buffer error",
            (2, 0) => "MPA error",
            _ => "unknown error",
        };
        write!(f, "{kind}: {} ({layer}/{error_type}/{code})", self.text().unwrap_or("unknown code"))
    }
}

impl fmt::Debug for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
