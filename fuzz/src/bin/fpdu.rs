//! FPDUs, with and without CRC and markers: sound ones, damaged ones, and noise.
#![no_main]

use arbitrary::Arbitrary;
use iwarp_mpa::{Deframed, Deframer, Error, Framer, Framing, MAX_FPDU, MAX_MULPDU};

#[derive(Debug, Arbitrary)]
struct Input<'a> {
    crc: bool,
    markers: bool,
    /// Where to damage a byte, and how.
    damage: (u32, u8),
    /// Each record's length, and its first bytes.
    records: [Option<(u16, &'a [u8])>; 4],
    noise: &'a [u8],
}

libfuzzer_sys::fuzz_target!(|input: Input<'_>| {
    let framing = Framing { crc: input.crc, markers: input.markers };
    let (mut framer, mut wire) = (Framer::initiator(framing), Vec::new());
    let (mut records, mut ends) = (Vec::new(), Vec::new());
    for (len, start) in input.records.into_iter().flatten() {
        let mut record = start.to_vec();
        record.resize(usize::from(len).min(MAX_MULPDU), 0xA5);
        framer.frame(&record, &mut wire);
        records.push(record);
        ends.push(wire.len());
    }
    assert_eq!(deframe(framing, wire.clone()), (records.clone(), None));

    let (with_noise, _) = deframe(framing, [&wire, input.noise].concat());
    assert!(with_noise.starts_with(&records));

    if let (at, flips @ 1..) = input.damage
        && let Some(at) = (at as usize).checked_rem(wire.len())
    {
        wire[at] ^= flips;
        let intact = ends.partition_point(|end| *end <= at);
        let (passed, _) = deframe(framing, wire);
        assert!(passed.starts_with(&records[..intact]));
        // A damaged length moves the CRC field, to where the record may hold a forged one.
        let is_caught = passed.get(intact).is_none_or(|it| it.len() != records[intact].len());
        assert!(is_caught || !framing.crc, "a damaged FPDU passed its CRC");
    }
});

/// Offers no more than the deframer asks for, and returns the records up to the first error.
fn deframe(framing: Framing, mut wire: Vec<u8>) -> (Vec<Vec<u8>>, Option<Error>) {
    let mut deframer = Deframer::new(framing);
    let (mut records, mut start, mut offered) = (Vec::new(), 0, 0);
    while let Some(input) = wire.get_mut(start..start + offered) {
        let early = deframer.unchecked(input).map(|it| {
            assert!(!framing.crc && !framing.markers, "a record was released unchecked");
            (it.arrived.to_vec(), it.header_len + it.ulpdu_len + it.trailer_len)
        });
        match deframer.next(input) {
            Ok(Deframed::Fpdu(fpdu)) => {
                assert_eq!(fpdu.wire_len(), offered, "the deframer asked for too much");
                assert!(early.is_none_or(|(it, len)| it == fpdu.ulpdu() && len == offered));
                records.push(fpdu.ulpdu().to_vec());
                (start, offered) = (start + offered, 0);
            }
            Ok(Deframed::Incomplete { needed }) => {
                assert!(offered < needed && needed <= MAX_FPDU);
                offered = needed;
            }
            Err(error) => return (records, Some(error)),
        }
    }
    (records, None)
}
