//! When requests start and complete (RFC 5040 §5.5, §6.1; RFC 7306 §7).

use hex_literal::hex;
use iwarp_rdmap::{Cause, Failure, Operation, Outcome};

use crate::{ADD, READ, SEND, atomic_request, harness::Harness, read_request};

const EMPTY_RESPONSE: [u8; 14] = hex!("c142 000000bb 0000000000000000");

#[test]
fn a_request_beyond_the_ord_waits_and_so_does_all_behind_it() {
    for (surplus, opcode) in [(READ, 1), (ADD, 10)] {
        let mut it = Harness::new();
        [READ, READ, SEND].into_iter().for_each(|operation| it.post(operation, b""));
        it.post(surplus, &[0; 8]);
        it.post(SEND, b"");
        assert_eq!(it.opcodes(), [1, 1, 3]);
        it.hear(&EMPTY_RESPONSE).unwrap();
        assert_eq!(it.opcodes(), [opcode, 3]);
    }
}

#[test]
fn an_answered_read_frees_its_place_in_the_ird() {
    let mut it = Harness::new();
    (1..=2).for_each(|msn| it.hear(&read_request(msn)).unwrap());
    it.frame().unwrap();
    it.hear(&read_request(3)).unwrap();
    let Err(Failure::Violation(terminate)) = it.hear(&read_request(4)) else { panic!() };
    assert_eq!(terminate.cause, Cause::NO_BUFFER);
}

#[test]
fn a_fence_waits_for_every_earlier_read() {
    let mut it = Harness::new();
    (0..2).for_each(|_| it.post(READ, b""));
    it.post_with(SEND, b"", true);
    assert_eq!(it.opcodes(), [1, 1]);
    it.hear(&EMPTY_RESPONSE).unwrap();
    assert_eq!(it.opcodes(), []);
    it.hear(&EMPTY_RESPONSE).unwrap();
    assert_eq!(it.opcodes(), [3]);
}

#[test]
fn a_fenced_local_operation_waits_until_earlier_requests_are_complete() {
    let mut it = Harness::new();
    it.post(SEND, b"");
    it.post_with(Operation::Local, b"", true);
    while it.frame().unwrap().is_some() {}
    assert_eq!(it.memory.executed, []);
    assert_eq!(it.opcodes(), []);
    assert_eq!(it.memory.executed, [1]);
    assert_eq!(it.memory.outcomes, [Outcome::Done; 2]);
}

#[test]
fn a_send_completes_when_the_transport_has_its_last_byte() {
    let mut it = Harness::new();
    it.post(SEND, b"hi");
    it.frame().unwrap();
    it.stream.transmitted(19, &mut it.memory);
    assert_eq!(it.memory.outcomes, []);
    it.stream.transmitted(20, &mut it.memory);
    assert_eq!(it.memory.outcomes, [Outcome::Done]);
}

#[test]
fn a_send_completes_behind_an_earlier_read() {
    let mut it = Harness::new();
    [READ, SEND].into_iter().for_each(|operation| it.post(operation, b""));
    assert_eq!(it.opcodes(), [1, 3]);
    assert_eq!(it.memory.outcomes, []);
    it.hear(&EMPTY_RESPONSE).unwrap();
    assert_eq!(it.memory.outcomes, [Outcome::Done; 2]);
}

#[test]
fn requests_and_responses_take_turns_by_whole_messages() {
    let mut it = Harness::new();
    it.mulpdu = 19;
    for msn in 1..=2 {
        it.post(SEND, b"hi");
        it.hear(&read_request(msn)).unwrap();
    }
    assert_eq!(it.opcodes(), [2, 3, 3, 2, 3, 3]);
}

#[test]
fn an_atomic_waits_until_an_earlier_reads_data_has_left() {
    let mut it = Harness::new();
    it.hear(&read_request(1)).unwrap();
    it.hear(&atomic_request(2)).unwrap();
    assert_eq!(it.frame().unwrap().unwrap()[14..], hex!("08090a0b"));
    assert_eq!(it.frame().unwrap(), None);
    assert_eq!(it.memory.region.as_ref().unwrap()[8], 8);
    assert_eq!(it.opcodes(), [11]);
}

#[test]
fn a_read_sees_an_earlier_atomic() {
    let mut it = Harness::new();
    it.hear(&atomic_request(1)).unwrap();
    it.hear(&read_request(2)).unwrap();
    assert_eq!(it.said()[1][14..], hex!("f7f6f5f4"));
}

#[test]
fn a_terminate_blames_the_read_that_it_echoes() {
    let mut it = Harness::new();
    [SEND, READ, READ, SEND].into_iter().for_each(|operation| it.post(operation, b""));
    let head = hex!("4147 00000000 00000002 00000001 00000000 0102e000 002e");
    let terminate = [&head[..], &it.said()[2]].concat();
    assert!(matches!(it.hear(&terminate), Err(Failure::Terminated(_))));
    it.stream.flush(&mut it.memory);
    let refused = Outcome::Refused(Cause::ACCESS_RIGHTS);
    assert_eq!(it.memory.outcomes, [Outcome::Done, Outcome::Flushed, refused, Outcome::Flushed]);
}
