//! Our own extensions, against segments spelled out from `docs/extensions.md`.

use hex_literal::hex;
use iwarp_rdmap::{Cause, Failure, Operation, Outcome, WINDOW};

use crate::{READ, SEND, THERE, harness::Harness, read_request};

const SEND_HI: [u8; 20] = hex!("4143 00000000 00000000 00000001 00000000 6869");

fn acknowledging() -> Harness {
    let mut it = Harness::new();
    it.stream.acknowledge();
    it
}

fn acknowledgement(accepted: u64) -> Vec<u8> {
    [&hex!("c16f 00000007")[..], &accepted.to_be_bytes()].concat()
}

/// A Terminate that finds `segment` too long.
fn refusal(segment: &[u8]) -> Vec<u8> {
    [&hex!("4147 00000000 00000002 00000001 00000000 12054000 0000"), &segment[..18]].concat()
}

fn violation(outcome: Result<(), Failure>) -> Cause {
    let Err(Failure::Violation(terminate)) = outcome else { panic!("{outcome:?}") };
    terminate.cause
}

#[test]
fn a_send_with_immediate_has_the_experimental_opcode() {
    for (solicited, control) in [(false, 0x6F), (true, 0x7F)] {
        let mut segment = hex!("4100 01020304 00000000 00000001 00000000 6869");
        segment[1] = control;
        let mut it = acknowledging();
        it.post(Operation::SendImmediate { data: 0x0102_0304, solicited }, b"hi");
        assert_eq!(it.said(), [segment]);
        it.hear(&segment).unwrap();
        let got = it.memory.deliveries[0];
        assert_eq!((got.len, got.send_immediate, got.solicited), (2, Some(0x0102_0304), solicited));
        assert_eq!((got.invalidated, got.immediate), (None, None));
    }
    let mut of_another_experiment = SEND_HI;
    of_another_experiment[1] = 0x4F;
    assert_eq!(violation(Harness::new().hear(&of_another_experiment)), Cause::UNEXPECTED_OPCODE);
}

#[test]
fn a_request_completes_when_its_last_byte_is_acknowledged() {
    let mut it = acknowledging();
    it.post(SEND, b"hi");
    it.post(Operation::ConfirmedWrite(THERE), b"hi");
    assert_eq!(it.opcodes(), [3, 0]);
    for (accepted, completed) in [(19, 0), (20, 1), (35, 1), (36, 2)] {
        it.hear(&acknowledgement(accepted)).unwrap();
        assert_eq!(it.memory.outcomes, vec![Outcome::Done; completed]);
    }
    assert!(it.said().is_empty(), "an acknowledgement is not acknowledged");
}

#[test]
fn one_acknowledgement_covers_all_that_has_been_accepted() {
    let mut it = acknowledging();
    it.hear(&SEND_HI).unwrap();
    it.hear(&read_request(1)).unwrap();
    assert_eq!(it.said()[0], acknowledgement(20 + 46));
    it.stream.set_rnr_retry(2);
    assert_eq!(it.said(), [hex!("c16f 00000002 0000000000000042")]);
}

#[test]
fn a_false_acknowledgement_ends_the_stream() {
    for wrong in [9, 21] {
        let mut it = acknowledging();
        it.post(SEND, b"hi");
        it.said();
        it.hear(&acknowledgement(10)).unwrap();
        assert_eq!(violation(it.hear(&acknowledgement(wrong))), Cause::STREAM_CATASTROPHE);
    }
    assert_eq!(violation(Harness::new().hear(&acknowledgement(0))), Cause::UNEXPECTED_OPCODE);
}

#[test]
fn a_message_pauses_at_the_window_and_lets_responses_pass() {
    let mut it = acknowledging();
    it.mulpdu = 1 << 16;
    it.post(SEND, &vec![0; WINDOW as usize + (1 << 17)]);
    let sent: usize = it.said().iter().map(Vec::len).sum();
    assert!((WINDOW..WINDOW + (1 << 16)).contains(&(sent as u64)), "{sent}");
    it.hear(&read_request(1)).unwrap();
    assert_eq!(it.opcodes(), [0xF, 2]);
    it.hear(&acknowledgement(sent as u64)).unwrap();
    let rest = it.said();
    assert_eq!((rest[0][1], rest[0][13], rest.last().unwrap()[0]), (0x43, 1, 0x41));
}

#[test]
fn a_terminate_fails_the_first_request_that_was_not_accepted() {
    let mut it = acknowledging();
    [SEND, READ, SEND, SEND].into_iter().for_each(|operation| it.post(operation, b"hi"));
    let said = it.said();
    it.hear(&acknowledgement(20 + 46)).unwrap();
    it.hear(&refusal(&said[2])).unwrap_err();
    it.stream.flush(&mut it.memory);
    let refused = Outcome::Refused(Cause::MESSAGE_TOO_LONG);
    assert_eq!(it.memory.outcomes, [Outcome::Done, Outcome::Flushed, refused, Outcome::Flushed]);
}
