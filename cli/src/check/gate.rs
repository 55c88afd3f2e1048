//! Whether a responder waits for the initiator's first FPDU. Only a server that wants to send
//! first can show that, and `ucmatose` does: it sends its messages, then awaits as many.

use iwarp_mpa::Rtr;
use iwarp_rdmap::{Opcode, ReadRequest};

use super::{
    case::{Case, Miss, Outcome},
    link::{Fault, Link, NOWHERE},
    peer::{Offer, Peer},
    setup,
};

/// How many messages `ucmatose` sends unless it is told otherwise.
const MESSAGES: usize = 10;

pub fn cases() -> Vec<Case> {
    let case = |name, rule, offer| {
        Case::new(name, rule, "silent until our first FPDU", move |peer| gate(peer, offer))
    };
    vec![
        case("gate/revision-1", "RFC 5044 §7.1.2", Offer::REVISION_1),
        case("gate/client-server", "RFC 5044 §7.1.2", Offer::CLIENT_SERVER),
        case("gate/rtr-write", "RFC 6581 §5", Offer::rtr(Rtr::Write)),
        case("gate/rtr-read", "RFC 6581 §5", Offer::rtr(Rtr::Read)),
        case("gate/rtr-send", "RFC 6581 §5", Offer::rtr(Rtr::Send)),
    ]
}

fn gate(peer: &mut Peer, offer: Offer) -> Outcome {
    let hold = peer.waits.hold;
    let mut connection = peer.open(offer)?;
    let early = connection.link.speaks_within(hold);
    let early = early.map_err(|fault| Miss::from(fault).in_preparation())?;

    // Whatever the verdict, the server gets to finish, so that it can be restarted.
    let link = &mut connection.link;
    match connection.rtr {
        // Its Response may come anywhere among the Sends.
        Some(Rtr::Read) => {
            link.request_read(ReadRequest { sink: NOWHERE, len: 0, source: NOWHERE })
        }
        Some(Rtr::Send) => link.send(&[]),
        Some(Rtr::Write) | None => link.place(Opcode::Write, NOWHERE, &[]),
    }
    let echoed = echo(link);
    if early {
        return Err(Miss::Fail("it sent first".into()));
    }
    if let Some(kind) = offer.rtr {
        setup::agreed_rtr(&connection, kind)?;
    }
    match echoed {
        Ok(()) => Ok(format!("silent for {hold:?}, then it sent")),
        Err(Fault::Silent(_)) => {
            Err(Miss::Inconclusive(format!("it never sent {MESSAGES} messages; is it ucmatose?")))
        }
        Err(fault) => Err(fault.into()),
    }
}

fn echo(link: &mut Link) -> Result<(), Fault> {
    let mut sends = Vec::new();
    let mut answered = false;
    while sends.len() < MESSAGES {
        let message = link.receive()?;
        match message.opcode {
            Opcode::Send => sends.push(message.payload),
            Opcode::ReadResponse if !answered => answered = true,
            other => return Err(Fault::Wrong(format!("an unexpected {other:?}"))),
        }
    }
    sends.iter().for_each(|payload| link.send(payload));
    Ok(())
}
