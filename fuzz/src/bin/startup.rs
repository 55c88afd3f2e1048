//! MPA's Request and Reply frames.
#![no_main]

use iwarp_mpa::{Kind, MAX_PRIVATE_DATA, Parsed, Startup};

const MAX_FRAME: usize = 20 + MAX_PRIVATE_DATA;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for (kind, key) in [(Kind::Request, b"MPA ID Req Frame"), (Kind::Reply, b"MPA ID Rep Frame")] {
        check(kind, input);
        check(kind, &[key, input].concat());
    }
});

fn check(kind: Kind, input: &[u8]) {
    match Startup::parse(kind, input) {
        Ok(Parsed::Frame { frame, len }) => {
            assert!(len <= input.len().min(MAX_FRAME));
            for cut in [0, len / 2, len - 1] {
                let Ok(Parsed::Incomplete { needed }) = Startup::parse(kind, &input[..cut]) else {
                    panic!("the first {cut} bytes of a frame are not its beginning");
                };
                assert!(cut < needed && needed <= len, "a reader would stall or overshoot");
            }
            let encoded = frame.encode(kind).expect("what was parsed can be sent");
            assert_eq!(Startup::parse(kind, &encoded), Ok(Parsed::Frame { frame, len }));
        }
        Ok(Parsed::Incomplete { needed }) => assert!(input.len() < needed && needed <= MAX_FRAME),
        Err(error) => assert_eq!(Startup::parse(kind, &[input, &[0]].concat()), Err(error)),
    }
}
