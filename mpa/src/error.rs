/// A violation of MPA. Each one ends the connection (RFC 5044 §8).
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The stream does not begin with the expected startup frame's key.
    #[error("the peer does not speak iWARP: its first bytes are not the expected MPA key")]
    Key,
    /// The startup frame names a revision that cannot be used here.
    #[error("MPA revision {0} is not supported on this connection")]
    Revision(u8),
    /// The private data is longer than a startup frame allows.
    #[error("{len} bytes of private data exceed MPA's limit of {max}")]
    PrivateDataTooLong {
        /// The length given.
        len: usize,
        /// The most that fits.
        max: usize,
    },
    /// An enhanced startup frame lacks its four bytes of parameters, or was not asked for.
    #[error("the MPA startup frame misuses enhanced connection setup")]
    Enhanced,
    /// An FPDU's checksum is wrong.
    #[error("an FPDU has a wrong CRC")]
    Crc,
    /// A marker does not point at the start of its FPDU.
    #[error("a marker disagrees with its FPDU's length")]
    Marker,
}
