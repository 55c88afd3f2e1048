//! DDP's headers, and RDMAP's Read, atomic and Terminate payloads.
#![no_main]

use iwarp_rdmap::{
    AtomicRequest, AtomicResponse, Opcode, ReadRequest, Terminate, ddp::Header, describe,
};

libfuzzer_sys::fuzz_target!(|segment: &[u8]| {
    assert!(!describe(segment, 0).to_string().is_empty());
    let Ok(header) = Header::parse(segment) else { return };
    let (head, payload) = segment.split_at(header.wire_len());
    assert_eq!(Header::parse(&header.encode()), Ok(header));
    // Only the first byte has reserved bits.
    assert_eq!(header.encode()[1..], head[1..]);
    if let Ok(opcode) = Opcode::parse(header.ulp_control()) {
        assert_eq!(opcode.control(), header.ulp_control() & 0xCF);
    }

    let read = ReadRequest::parse(payload).map(|it| it.encode());
    assert_eq!(read.as_ref(), payload.first_chunk());
    let response = AtomicResponse::parse(payload).map(|it| it.encode());
    assert_eq!(response.as_ref(), payload.first_chunk());
    if let Ok(request) = AtomicRequest::parse(payload) {
        assert!(payload.len() >= AtomicRequest::LEN);
        assert_eq!(AtomicRequest::parse(&request.encode()), Ok(request));
    }
    match Terminate::parse(payload) {
        Some(terminate) => check_terminate(&terminate),
        None => assert!(payload.len() < 4, "a Terminate's cause was lost"),
    }
});

fn check_terminate(terminate: &Terminate) {
    assert!(!terminate.to_string().is_empty());
    let again = Terminate::parse(&terminate.encode()).expect("what was sent can be parsed");
    assert_eq!(again.offender, terminate.offender);
    assert_eq!(again.offending_header(), terminate.offending_header());
    // A Read Request is echoed only behind its DDP header.
    assert_eq!(again.read, terminate.read.filter(|_| terminate.offender.is_some()));
    // An unknown cause without flags may be taken for one of siw's.
    assert!(again.cause == terminate.cause || again.misencoded && again.offender.is_none());
}
