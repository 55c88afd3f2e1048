//! Cases in which everything sent is legal, though much of it is unusual.

use iwarp_rdmap::{Opcode, Remote};

use super::{
    case::{Case, Role},
    link::{Fault, Link, NOWHERE, Style, UNGRANTED},
    rping::{self, SIZE},
};

const INTACT: &str = "data intact";

pub fn cases(role: Role) -> Vec<Case> {
    let plain = Style::PLAIN;
    let cut = |segment| Style { segment, ..plain };
    let styled = |name, rule, style| rounds(name, rule, style, &[SIZE]);
    let solicited = Style { send: Opcode::SendSolicited, ..plain };
    let mut cases = vec![
        styled("data/send-read-write", "RFC 5040 §5", plain),
        rounds("data/sequence-numbers", "RFC 5041 §4.3", plain, &[SIZE; 8]),
        styled("data/solicited-send", "RFC 5040 §5.3", solicited),
        styled("data/reserved-bits", "RFC 5041 §4.1", Style { reserved_bits: true, ..plain }),
        empty("empty/write", "RFC 5040 §5.1", write, NOWHERE),
        empty("empty/write-any-stag", "RFC 5041 §5.2", write, UNGRANTED),
        empty("empty/read", "RFC 5040 §5.2.1", read, NOWHERE),
        empty("empty/read-any-stag", "RFC 5040 §5.2.1", read, UNGRANTED),
        styled("segments/one-byte", "RFC 5041 §5.2", cut(1)),
        styled("segments/pad-1", "RFC 5044 §4.1", cut(7)),
        styled("segments/pad-2", "RFC 5044 §4.1", cut(6)),
        styled("segments/pad-3", "RFC 5044 §4.1", cut(5)),
        styled("segments/empty-last", "RFC 5041 §5.2", Style { empty_last: true, ..plain }),
        styled("tcp/packed-fpdus", "RFC 5044 §5.1", Style { packed: true, ..cut(4) }),
        styled("tcp/split-at-words", "RFC 5044 §6", Style { trickle: Some(4), ..plain }),
        styled("tcp/split-at-bytes", "RFC 5044 §6", Style { trickle: Some(1), ..plain }),
    ];
    if role == Role::Initiator {
        cases.push(rounds("data/odd-sizes", "RFC 5044 §4.1", plain, &[1, 2, 3, 4, 61, 62, 63]));
    }
    cases
}

fn rounds(name: &'static str, rule: &'static str, style: Style, sizes: &'static [usize]) -> Case {
    Case::new(name, rule, INTACT, move |peer| {
        let mut connection = peer.established()?;
        connection.link.style = style;
        rping::rounds(&mut connection, sizes)?;
        Ok(INTACT.into())
    })
}

/// An empty operation, and then a round.
fn empty(
    name: &'static str,
    rule: &'static str,
    operation: fn(&mut Link, Remote) -> Result<(), Fault>,
    at: Remote,
) -> Case {
    Case::new(name, rule, "accepted", move |peer| {
        let mut connection = peer.established()?;
        let link = &mut connection.link;
        if connection.role == Role::Initiator {
            operation(link, at)?;
            rping::rounds(&mut connection, &[SIZE])?;
        } else {
            let source = rping::hear(link)?;
            operation(link, at)?;
            rping::serve(link, source)?;
        }
        Ok("accepted".into())
    })
}

fn write(link: &mut Link, at: Remote) -> Result<(), Fault> {
    link.place(Opcode::Write, at, &[]);
    Ok(())
}

fn read(link: &mut Link, at: Remote) -> Result<(), Fault> {
    link.read(at, 0).map(drop)
}
