//! A whole connection, as the initiator.
#![no_main]

use iwarp_cm::Role;

libfuzzer_sys::fuzz_target!(|input: &[u8]| iwarp_fuzz::run(Role::Initiator, input));
