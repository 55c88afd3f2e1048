//! Headers and segmentation (RFC 5041 §4, §5.2).

use std::iter;

use hex_literal::hex;
use iwarp_ddp::{Error, Header, Message, Msn, QueueNumber, Sender, Stag};

/// Each segment's header bytes, offset and length.
fn cut(mut message: Message, mulpdu: usize) -> Vec<(Vec<u8>, u32, u32)> {
    iter::from_fn(|| message.next_segment(mulpdu))
        .inspect(|it| assert_eq!(Header::parse(&it.header.encode()), Ok(it.header)))
        .map(|it| (it.header.encode().to_vec(), it.offset, it.len))
        .collect()
}

/// The two examples of RFC 5041 §5.2.
#[test]
fn a_message_of_2048_bytes_at_a_mulpdu_of_1500() {
    assert_eq!(
        cut(Message::tagged(Stag(0x0102_0304), 16384, 0xAB, 2048), 1500),
        [
            (hex!("81ab 01020304 0000000000004000").to_vec(), 0, 1486),
            (hex!("c1ab 01020304 00000000000045ce").to_vec(), 1486, 562),
        ]
    );
    assert_eq!(
        cut(Sender::<3>::new().untagged(QueueNumber(2), 0xAB, 0x0102_0304, 2048), 1500),
        [
            (hex!("01ab 01020304 00000002 00000001 00000000").to_vec(), 0, 1482),
            (hex!("41ab 01020304 00000002 00000001 000005ca").to_vec(), 1482, 566),
        ]
    );
}

#[test]
fn an_empty_message_has_one_segment_and_an_exact_fit_no_extra() {
    let count = |len| cut(Message::tagged(Stag(1), 0, 0, len), 128).len();
    assert_eq!([0, 1, 114, 115, 228].map(count), [1, 1, 1, 2, 2]);
}

#[test]
fn the_longest_message_is_cut_without_overflow() {
    let segments = cut(Message::tagged(Stag(1), u64::MAX, 0, u32::MAX), 64768);
    assert_eq!(segments.iter().map(|(.., len)| *len).sum::<u32>(), u32::MAX);
}

#[test]
fn each_queue_counts_from_one_and_wraps_to_zero() {
    let mut sender = Sender::<2>::new();
    let msn = |queue| cut(sender.untagged(QueueNumber(queue), 0, 0, 0), 128)[0].0[13];
    assert_eq!([0, 0, 1, 0, 1].map(msn), [1, 2, 1, 3, 2]);
    assert_eq!(Msn(u32::MAX).next(), Msn(0));
}

#[test]
fn parsing_checks_length_and_version_but_not_reserved_bits() {
    for (control, len, error) in
        [(0xC0, 14, Error::TaggedVersion), (0x40, 18, Error::UntaggedVersion)]
    {
        let header = |bits: u8| [&[control | bits][..], &[5; 17][..len - 1]].concat();
        assert_eq!(Header::parse(&header(0x3D)).unwrap().encode()[..], header(1));
        assert_eq!([0, 2, 3].map(|version| Header::parse(&header(version))), [Err(error); 3]);
        assert!((0..len).all(|cut| Header::parse(&header(1)[..cut]) == Err(Error::Truncated)));
    }
}

#[test]
fn no_aligned_word_is_cut_in_two() {
    for address in 0..8 {
        let segments = cut(Message::tagged(Stag(1), 0, 0, 1000).in_whole_words(address), 128);
        assert!(segments[1..].iter().all(|(_, offset, _)| (address + u64::from(*offset)) % 8 == 0));
        assert_eq!(segments.iter().map(|(_, _, len)| len).sum::<u32>(), 1000);
    }
}
