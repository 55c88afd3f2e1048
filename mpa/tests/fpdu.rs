//! FPDUs, markers and the CRC (RFC 5044 §4).

use hex_literal::hex;
use iwarp_mpa::{Deframed, Deframer, Error, Framer, Framing, MAX_FPDU, MAX_MULPDU};

const PLAIN: Framing = Framing { crc: false, markers: false };
const CRC: Framing = Framing { crc: true, markers: false };
const MARKERS: Framing = Framing { crc: false, markers: true };
const BOTH: Framing = Framing { crc: true, markers: true };

fn frame(framing: Framing, ulpdus: &[Vec<u8>]) -> Vec<u8> {
    let (mut framer, mut wire) = (Framer::initiator(framing), Vec::new());
    ulpdus.iter().for_each(|ulpdu| framer.frame(ulpdu, &mut wire));
    assert_eq!(framer.position(), wire.len() as u64);
    wire
}

/// The records of a stream that arrives in `pieces`.
fn deframe<'a>(
    framing: Framing,
    pieces: impl IntoIterator<Item = &'a [u8]>,
) -> Result<Vec<Vec<u8>>, Error> {
    let (mut deframer, mut input, mut ulpdus) = (Deframer::new(framing), Vec::new(), Vec::new());
    let mut promised = 0;
    for piece in pieces {
        input.extend(piece);
        loop {
            let len = input.len();
            match deframer.next(&mut input)? {
                Deframed::Fpdu(fpdu) => {
                    assert!(fpdu.wire_len() >= promised, "it asked for more than the FPDU");
                    ulpdus.push(fpdu.ulpdu().to_vec());
                    let used = fpdu.wire_len();
                    input.drain(..used);
                    promised = 0;
                }
                Deframed::Incomplete { needed } => {
                    assert!(needed > len);
                    promised = needed;
                    break;
                }
            }
        }
    }
    Ok(ulpdus)
}

#[track_caller]
fn check(framing: Framing, ulpdus: &[Vec<u8>], wire: &[u8]) {
    assert_eq!(frame(framing, ulpdus), wire);
    assert_eq!(deframe(framing, [wire]).unwrap(), ulpdus);
}

fn counting(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8 + 1).collect()
}

#[test]
fn figure_5() {
    let ulpdu = [&hex!("4143 00000000 00000000 00000001 00000000")[..], &[0; 24]].concat();
    let wire = [&hex!("00000000 002a")[..], &ulpdu, &hex!("52239983")].concat();
    check(BOTH, &[ulpdu], &wire);
}

#[test]
fn figure_6() {
    let header = hex!("4143 00000000 00000000 00000002 00000000");
    let ulpdus = [counting(482), [&header[..], &[0; 24]].concat()];
    let first = frame(BOTH, &ulpdus[..1]);
    assert_eq!(first.len(), 0x1EC);
    let second = [&hex!("002a")[..], &header, &hex!("00000014"), &[0; 24], &hex!("84925898")];
    check(BOTH, &ulpdus, &[first, second.concat()].concat());
}

#[test]
fn pad_rounds_length_field_and_ulpdu_to_four_bytes() {
    check(PLAIN, &[vec![]], &hex!("0000 0000 00000000"));
    check(PLAIN, &[vec![1]], &hex!("0001 01 00 00000000"));
    check(PLAIN, &[vec![1, 2]], &hex!("0002 0102 00000000"));
    check(PLAIN, &[vec![1, 2, 3]], &hex!("0003 010203 000000 00000000"));
}

#[test]
fn pad_and_an_unused_crc_field_are_ignored() {
    assert_eq!(deframe(PLAIN, [&hex!("0001 01 ff deadbeef")[..]]).unwrap(), [[1]]);
}

#[test]
fn a_marker_between_fpdus_holds_zero_and_joins_the_next() {
    let ulpdus = [vec![7; 502], vec![8; 2]];
    let first = [&hex!("00000000 01f6")[..], &ulpdus[0], &[0; 4]].concat();
    check(MARKERS, &ulpdus, &[&first[..], &hex!("00000000 0002 0808 00000000")].concat());
    assert_eq!(frame(BOTH, &ulpdus)[512..], frame(BOTH, &ulpdus[1..]));
}

#[test]
fn a_marker_after_the_pad_precedes_the_crc_and_is_covered() {
    let ulpdus = [vec![7; 505]];
    let covered = [&hex!("00000000 01f9")[..], &ulpdus[0], &hex!("00 000001fc")].concat();
    check(BOTH, &ulpdus, &[&covered[..], &crc32c::crc32c(&covered).to_le_bytes()].concat());
}

#[test]
fn markers_point_at_the_length_field_from_every_alignment() {
    for lead in (2..520).step_by(4) {
        let ulpdus = [counting(lead), counting(1500)];
        let start = frame(BOTH, &ulpdus[..1]).len();
        let length_at = if start.is_multiple_of(512) { start + 4 } else { start };
        let wire = frame(BOTH, &ulpdus);
        for at in (length_at.next_multiple_of(512)..wire.len()).step_by(512) {
            assert_eq!(wire[at..at + 4], ((at - length_at) as u32).to_be_bytes());
        }
        let unmarked: Vec<u8> = wire.chunks(512).flat_map(|chunk| chunk[4..].to_vec()).collect();
        assert_eq!(deframe(PLAIN, [&unmarked[..]]).unwrap(), ulpdus);
        assert_eq!(deframe(BOTH, [&wire[..]]).unwrap(), ulpdus);
    }
}

#[test]
fn only_a_markers_pointer_is_checked_and_not_its_two_low_bits() {
    let mut wire = frame(MARKERS, &[counting(600)]);
    wire[512..516].copy_from_slice(&hex!("ffff 01ff"));
    assert_eq!(deframe(MARKERS, [&wire[..]]).unwrap(), [counting(600)]);
    wire[512..516].copy_from_slice(&hex!("0000 0200"));
    assert_eq!(deframe(MARKERS, [&wire[..]]), Err(Error::Marker));
}

#[test]
fn a_stream_may_be_cut_at_every_byte() {
    let ulpdus = [502, 0, 1, 491, 1100, 3, 18].map(counting);
    for framing in [PLAIN, CRC, MARKERS, BOTH] {
        let wire = frame(framing, &ulpdus);
        assert_eq!(deframe(framing, wire.chunks(1)).unwrap(), ulpdus);
        for cut in 0..wire.len() {
            assert_eq!(deframe(framing, [&wire[..cut], &wire[cut..]]).unwrap(), ulpdus);
        }
    }
}

#[test]
fn no_flipped_bit_passes_the_crc() {
    let wire = frame(BOTH, &[counting(519)]);
    for bit in 0..wire.len() * 8 {
        let mut damaged = [&wire[..], &[0; MAX_FPDU]].concat();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(Deframer::new(BOTH).next(&mut damaged).err(), Some(Error::Crc));
    }
}

#[test]
fn an_fpdu_of_the_mulpdu_fits_its_segment_wherever_it_starts() {
    assert_eq!([0, 1460, 1463, 1 << 20].map(|emss| CRC.mulpdu(emss)), [128, 1454, 1454, 64768]);
    assert_eq!(BOTH.mulpdu(1460), 1442);
    for emss in [536, 1024, 1025, 1460] {
        for lead in (2..520).step_by(4) {
            let ulpdus = [vec![0; lead], vec![0; BOTH.mulpdu(emss)]];
            assert!(frame(BOTH, &ulpdus).len() - frame(BOTH, &ulpdus[..1]).len() <= emss);
        }
    }
}

#[test]
fn the_longest_records_are_received() {
    for ulpdus in [[counting(MAX_MULPDU)], [counting(65535)]] {
        let wire = frame(BOTH, &ulpdus);
        assert!(wire.len() <= MAX_FPDU);
        assert_eq!(deframe(BOTH, [&wire[..]]).unwrap(), ulpdus);
    }
}

#[test]
fn gathering_and_abandoning_leave_the_same_stream() {
    let (mut framer, mut wire) = (Framer::initiator(CRC), Vec::new());
    let mut abandoned = framer.begin(9, &mut wire);
    abandoned.buffer().extend(b"lost");
    abandoned.abandon();
    let mut fpdu = framer.begin(13, &mut wire);
    fpdu.buffer().extend(b"head");
    let at = fpdu.gather(5, || b"there");
    fpdu.buffer().extend(b"tail");
    assert_eq!(fpdu.finish(), 20);
    wire.splice(at..at, *b"there");
    assert_eq!(wire, frame(CRC, &[b"headtheretail".to_vec()]));
}

#[test]
fn a_record_is_shown_early_only_when_there_is_nothing_to_check() {
    let input = hex!("0005 0102");
    let deframer = Deframer::new(PLAIN);
    let it = deframer.unchecked(&input).unwrap();
    assert_eq!((it.header_len, it.arrived, it.ulpdu_len, it.trailer_len), (2, &[1, 2][..], 5, 5));
    assert!(deframer.unchecked(&input[..1]).is_none());
    assert!([CRC, MARKERS].iter().all(|it| Deframer::new(*it).unchecked(&input).is_none()));
}
