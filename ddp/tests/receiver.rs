//! Every check of RFC 5041 §7.1, from both sides of its limit.

use iwarp_ddp::{Error, Msn, QueueNumber, Receiver, Stag, Tagged, TaggedBuffer, Untagged};

const BUFFER: TaggedBuffer =
    TaggedBuffer { base: 1000, len: 100, associated: true, writable: true };
const WRITE: Tagged = Tagged { last: true, ulp_control: 0, stag: Stag(1), offset: 1000 };

fn tagged(buffer: Option<TaggedBuffer>, offset: u64, len: u32) -> Result<(u64, u32), Error> {
    let range = Receiver::<1>::new().tagged(&Tagged { offset, ..WRITE }, len, || buffer)?;
    Ok((range.offset(), range.len()))
}

fn segment(queue: u32, msn: u32, offset: u32, last: bool) -> Untagged {
    Untagged { last, ulp_control: 0, ulp_data: 0, queue: QueueNumber(queue), msn: Msn(msn), offset }
}

/// The first segment on a stream with two queues, for a buffer of 100 bytes.
fn untagged(queue: u32, msn: u32, offset: u32, len: u32) -> Result<(u64, u32), Error> {
    let range =
        Receiver::<2>::new().untagged(&segment(queue, msn, offset, false), len, Some(100))?;
    Ok((range.offset(), range.len()))
}

#[test]
fn untagged_1_queue() {
    assert_eq!(untagged(1, 1, 0, 1), Ok((0, 1)));
    assert_eq!(untagged(2, 1, 0, 1), Err(Error::InvalidQueue));
    assert_eq!(untagged(u32::MAX, 1, 0, 1), Err(Error::InvalidQueue));
}

#[test]
fn untagged_2_buffer_even_for_an_empty_message() {
    for len in [0, 1] {
        let result = Receiver::<1>::new().untagged(&segment(0, 1, 0, true), len, None);
        assert_eq!(result, Err(Error::NoBuffer));
    }
}

#[test]
fn untagged_3_offset() {
    assert_eq!(untagged(0, 1, 99, 1), Ok((99, 1)));
    assert_eq!(untagged(0, 1, 101, 1), Err(Error::InvalidOffset));
    assert_eq!(untagged(0, 1, u32::MAX, 2), Err(Error::InvalidOffset));
}

#[test]
fn untagged_4_end() {
    assert_eq!(untagged(0, 1, 0, 100), Ok((0, 100)));
    assert_eq!(untagged(0, 1, 1, 100), Err(Error::TooLong));
    assert_eq!(untagged(0, 1, 2, u32::MAX), Err(Error::TooLong));
}

#[test]
fn untagged_5_msn_advances_per_queue_with_each_last_segment() {
    assert_eq!(untagged(0, 0, 0, 1), Err(Error::InvalidMsn));
    assert_eq!(untagged(0, 2, 0, 1), Err(Error::InvalidMsn));
    let mut receiver = Receiver::<2>::new();
    for (queue, msn, last) in [(0, 1, false), (1, 1, true), (0, 1, true), (0, 2, true)] {
        receiver.untagged(&segment(queue, msn, 0, last), 0, Some(0)).unwrap();
    }
    assert_eq!(receiver.untagged(&segment(0, 2, 0, true), 0, Some(0)), Err(Error::InvalidMsn));
}

/// RFC 5041 §5.3, §5.4.
#[test]
fn untagged_segments_may_come_in_any_order_but_none_may_be_missing() {
    let mut receiver = Receiver::<1>::new();
    for (msn, offset, last) in [(1, 10, false), (1, 0, false), (1, 20, true), (2, 0, false)] {
        receiver.untagged(&segment(0, msn, offset, last), 10, Some(30)).unwrap();
    }
    let result = receiver.untagged(&segment(0, 2, 20, true), 10, Some(30));
    assert_eq!(result, Err(Error::InvalidOffset));
}

#[test]
fn tagged_1_stag() {
    assert_eq!(tagged(None, 1000, 1), Err(Error::InvalidStag));
    for writable in [true, false] {
        let foreign = TaggedBuffer { associated: false, writable, ..BUFFER };
        assert_eq!(tagged(Some(foreign), 1000, 1), Err(Error::NotAssociated));
    }
}

#[test]
fn tagged_2_rights() {
    let read_only = TaggedBuffer { writable: false, ..BUFFER };
    assert_eq!(tagged(Some(read_only), 1000, 1), Err(Error::InvalidStag));
}

#[test]
fn tagged_3_offset() {
    assert_eq!(tagged(Some(BUFFER), 999, 2), Err(Error::Bounds));
    assert_eq!(tagged(Some(BUFFER), 1099, 1), Ok((99, 1)));
    assert_eq!(tagged(Some(BUFFER), 1100, 1), Err(Error::Bounds));
}

#[test]
fn tagged_4_end() {
    assert_eq!(tagged(Some(BUFFER), 1000, 100), Ok((0, 100)));
    assert_eq!(tagged(Some(BUFFER), 1000, 101), Err(Error::Bounds));
}

#[test]
fn tagged_5_wrap() {
    let top = TaggedBuffer { base: u64::MAX - 10, ..BUFFER };
    assert_eq!(tagged(Some(top), u64::MAX - 10, 10), Ok((0, 10)));
    assert_eq!(tagged(Some(top), u64::MAX - 10, 11), Err(Error::OffsetWrap));
}

/// RFC 5041 §5.2.
#[test]
fn an_empty_tagged_segment_is_not_checked() {
    assert_eq!(tagged(None, u64::MAX, 0), Ok((0, 0)));
}

#[test]
fn after_one_error_every_segment_is_refused() {
    let mut receiver = Receiver::<1>::new();
    receiver.tagged(&WRITE, 1, || None).unwrap_err();
    assert_eq!(receiver.tagged(&WRITE, 1, || Some(BUFFER)), Err(Error::StreamFailed));
    assert_eq!(receiver.untagged(&segment(0, 1, 0, true), 1, Some(1)), Err(Error::StreamFailed));
}
