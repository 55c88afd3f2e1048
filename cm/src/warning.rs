use std::fmt;

/// Something that the user should hear of, apart from the end of the connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Warning {
    /// Requests have waited long behind the gate.
    HeldAtGate,
    /// A message has waited long for a receive.
    NoReceive,
    /// A message has found no receive, and [`Config::strict`](crate::Config::strict) is set.
    NoReceiveWhenStrict,
    /// The peer has left, and messages that it had sent found no receive in time.
    HeldMessagesDropped,
    /// InfiniBand's rules call for acknowledgements, and the peer does not know them.
    NoAcknowledgements,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::HeldAtGate => {
                "sends are held because the client has sent nothing yet, and an iWARP server must \
                 not send first (RFC 5044 section 7.1.2); let the client speak first, or turn on \
                 peer-to-peer mode there"
            }
            Self::NoReceive => {
                "a message has been waiting for a receive for 30 s, and holds up those behind it; \
                 post a receive, or set --receive-timeout to end such a connection"
            }
            Self::NoReceiveWhenStrict => {
                "strict: a message has found no receive, which ends an iWARP connection; post \
                 receives before connecting or accepting, and let the peer send only as many \
                 messages as it knows to be posted"
            }
            Self::NoAcknowledgements => {
                "the peer's iwarp is too old to acknowledge requests, so a Send succeeds once TCP has \
                 taken it, and rnr_retry has no effect; upgrade that side"
            }
            Self::HeldMessagesDropped => {
                "the peer has left, and its last messages found no receive in time; post receives \
                 sooner, or raise --receive-timeout"
            }
        })
    }
}
