//! Cases that break one rule each, and expect the Terminate that names it.

use iwarp_rdmap::{
    Cause, Opcode, ReadRequest, Remote, Terminate,
    ddp::{Header, Msn, QueueNumber, Untagged},
};

use super::{
    case::{Case, Miss, Outcome, Role, verdict},
    link::{self, Fault, Link, NOWHERE, UNGRANTED},
    rping::{self, SIZE},
};
use crate::advert::Advert;

const DDP: &str = "RFC 5041 §7.2";
const RDMAP: &str = "RFC 5040 §7.2";
const PAYLOAD: [u8; Advert::LEN] = [0; Advert::LEN];

pub fn cases(role: Role) -> Vec<Case> {
    use Cause as C;
    let mut cases = vec![
        case("terminate/crc", "RFC 5044 §8", &[C::CRC], |link, _| {
            let send = Header::Untagged(link.untagged(Opcode::Send));
            let output = link.frame(&[&send.encode()[..], &PAYLOAD].concat());
            output[output.len() - 1] ^= 1;
            Ok(())
        }),
        case("terminate/untagged-version", DDP, &[C::UNTAGGED_VERSION], |link, _| {
            let send = Header::Untagged(link.untagged(Opcode::Send));
            wrong_ddp_version(link, send, &PAYLOAD)
        }),
        case("terminate/tagged-version", DDP, &[C::TAGGED_VERSION], |link, _| {
            wrong_ddp_version(link, Header::Tagged(link::tagged(Opcode::Write, NOWHERE)), &[])
        }),
        bad_send("terminate/queue", DDP, &[C::INVALID_QUEUE], |it| it.queue = QueueNumber(9)),
        bad_send("terminate/msn", DDP, &[C::INVALID_MSN, C::NO_BUFFER], |it| it.msn = Msn(1 << 30)),
        bad_send("terminate/message-offset", DDP, &[C::INVALID_MESSAGE_OFFSET], |it| {
            it.offset = 1 << 20;
        }),
        case("terminate/send-too-long", DDP, &[C::MESSAGE_TOO_LONG], |link, _| {
            link.send(&[0; 4 * Advert::LEN]);
            Ok(())
        }),
        bad_send("terminate/rdmap-version", RDMAP, &[C::RDMAP_VERSION], |it| {
            it.ulp_control |= 0xC0
        }),
        bad_send("terminate/opcode", RDMAP, &[C::UNEXPECTED_OPCODE], |it| it.ulp_control |= 0x0F),
        bad_send(
            "terminate/invalidate-stag",
            RDMAP,
            &[C::CANNOT_INVALIDATE, C::OPERATION_CANNOT_INVALIDATE, C::INVALID_STAG],
            |it| {
                (it.ulp_control, it.ulp_data) = (Opcode::SendInvalidate.control(), UNGRANTED.stag.0)
            },
        ),
        case("terminate/write-stag", DDP, &[C::TAGGED_INVALID_STAG], |link, _| {
            place(link, Opcode::Write, UNGRANTED)
        }),
        case("terminate/read-stag", RDMAP, &[C::INVALID_STAG], |link, _| read(link, UNGRANTED)),
        case(
            "terminate/unasked-response",
            RDMAP,
            &[C::UNEXPECTED_OPCODE, C::TAGGED_INVALID_STAG],
            |link, _| place(link, Opcode::ReadResponse, UNGRANTED),
        ),
    ];
    // Only a client grants memory, and only a server Reads.
    cases.extend(match role {
        Role::Initiator => {
            vec![case("terminate/response-bounds", DDP, &[C::TAGGED_BOUNDS], |link, _| {
                let sink = rping::provoke_read(link, SIZE)?;
                place(link, Opcode::ReadResponse, beyond(Advert { at: sink, len: 1 << 30 }))
            })]
        }
        Role::Responder => vec![
            case("terminate/read-bounds", RDMAP, &[C::BOUNDS], |link, source| {
                read(link, beyond(source))
            }),
            case("terminate/read-wrap", RDMAP, &[C::OFFSET_WRAP, C::BOUNDS], |link, source| {
                read(link, wrapping(source))
            }),
            case("terminate/write-bounds", DDP, &[C::TAGGED_BOUNDS], |link, source| {
                let sink = rping::provoke_sink(link, source)?;
                place(link, Opcode::Write, beyond(sink))
            }),
            case(
                "terminate/write-wrap",
                DDP,
                &[C::TAGGED_OFFSET_WRAP, C::TAGGED_BOUNDS],
                |link, source| {
                    let sink = rping::provoke_sink(link, source)?;
                    place(link, Opcode::Write, wrapping(sink))
                },
            ),
        ],
    });
    cases
}

/// `offend` runs after a good round, and is given the source that a client has advertised next.
/// Any of `causes` passes: the RFCs do not say in which order the checks are made.
fn case(
    name: &'static str,
    rule: &'static str,
    causes: &'static [Cause],
    offend: impl Fn(&mut Link, Advert) -> Result<(), Fault> + 'static,
) -> Case {
    let numbers = causes.iter().map(|it| it.numbers()).map(|(l, t, c)| format!("{l}/{t}/{c}"));
    let expected = format!("Terminate {}", numbers.collect::<Vec<_>>().join(" or "));
    Case::new(name, rule, &expected, move |peer| {
        let mut connection = peer.established()?;
        let prepared = rping::rounds(&mut connection, &[SIZE]).and_then(|source| {
            offend(&mut connection.link, source.unwrap_or(Advert { at: NOWHERE, len: 0 }))
        });
        prepared.map_err(|fault| Miss::from(fault).in_preparation())?;
        match connection.link.receive() {
            Err(Fault::Terminate(terminate)) => judge(terminate, causes),
            Err(Fault::Closed) => Err(Miss::Fail("it closed without a Terminate".into())),
            Err(fault) => Err(fault.into()),
            Ok(message) => Err(Miss::Fail(format!("it went on with a {:?}", message.opcode))),
        }
    })
}

fn judge(mut terminate: Terminate, causes: &[Cause]) -> Outcome {
    // Without flags, siw's 0/2/5 is a valid 2/0/5. Only knowing the offence tells them apart.
    let (layer, error_type, code) = terminate.cause.numbers();
    let swapped = Cause::new(error_type, layer, code);
    if !terminate.misencoded && !causes.contains(&terminate.cause) && causes.contains(&swapped) {
        (terminate.cause, terminate.misencoded) = (swapped, true);
    }
    let passes = !terminate.misencoded && causes.contains(&terminate.cause);
    verdict(passes, Fault::Terminate(terminate).to_string())
}

fn bad_send(
    name: &'static str,
    rule: &'static str,
    causes: &'static [Cause],
    spoil: fn(&mut Untagged),
) -> Case {
    case(name, rule, causes, move |link, _| {
        let mut header = link.untagged(Opcode::Send);
        spoil(&mut header);
        link.segment(Header::Untagged(header), &PAYLOAD);
        Ok(())
    })
}

fn wrong_ddp_version(link: &mut Link, header: Header, payload: &[u8]) -> Result<(), Fault> {
    let mut ulpdu = [&header.encode()[..], payload].concat();
    ulpdu[0] |= 0x03;
    link.frame(&ulpdu);
    Ok(())
}

fn place(link: &mut Link, opcode: Opcode, at: Remote) -> Result<(), Fault> {
    link.place(opcode, at, &PAYLOAD);
    Ok(())
}

fn read(link: &mut Link, source: Remote) -> Result<(), Fault> {
    link.request_read(ReadRequest { sink: NOWHERE, len: PAYLOAD.len() as u32, source });
    Ok(())
}

fn beyond(buffer: Advert) -> Remote {
    Remote { offset: buffer.at.offset.wrapping_add(buffer.len.into()), ..buffer.at }
}

fn wrapping(buffer: Advert) -> Remote {
    Remote { offset: u64::MAX - 1, ..buffer.at }
}
