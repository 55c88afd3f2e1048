//! Immediate Data (RFC 7306 §6), alone and after a Write.

use iwarp::{Kind, Work};
use iwarp_tests::{connected, device, pattern};

use crate::support::*;

#[test]
fn immediate_data_completes_a_receive_and_leaves_it_empty() {
    let (client, server) = connected();
    if lacks(device().capabilities().immediates, || {
        Ok(client.pair.post(Work::immediate([0; 8]))?)
    }) {
        return;
    }
    for solicited in [false, true] {
        expect(&server, [7]);
        let work = Work::immediate(*b"12345678");
        run(&client, if solicited { work.solicited() } else { work });
        let received = server.received();
        assert_eq!((received.id, received.len, received.solicited), (7, 0, solicited));
        assert_eq!((received.immediate, contents(&received)), (Some(*b"12345678"), vec![]));
    }
}

#[test]
fn a_write_with_immediate_consumes_one_receive_and_reports_its_length() {
    let (client, server) = connected();
    let target = region(&server, &vec![0; MIB]);
    let write =
        |bytes: &[u8]| Work::write_with_immediate(filled(&client, bytes), target.remote(), [9; 8]);
    if lacks(device().capabilities().immediates, || Ok(client.pair.post(write(b"no"))?)) {
        return;
    }
    let lengths = [1, MIB, 0, 70_000];
    expect(&server, lengths.map(|len| len as u64));
    for len in lengths {
        let bytes = pattern(len as u64, len);
        run(&client, Work::write(b"not counted", target.remote()));
        assert_eq!(run(&client, write(&bytes)).kind, Kind::Write);
        let received = server.received();
        assert_eq!((received.id, received.len), (len as u64, len as u32));
        assert_eq!((received.immediate, contents(&received)), (Some([9; 8]), vec![]));
        assert!(target.to_vec()[..len] == bytes);
    }
    ping(&client, &server);
}

#[test]
fn a_send_with_immediate_fills_its_receive_and_brings_32_bits() {
    let (client, server) = connected();
    if !device().is_software() {
        return assert!(lacks(false, || Ok(client
            .pair
            .post(Work::send_with_immediate(b"no", 0))?)));
    }
    for (data, len) in [(0, 0), (u32::MAX, 8), (0x0102_0304, MIB)] {
        let bytes = pattern(data.into(), len);
        server.pair.post_receive(1, server.domain.buffer(MIB).unwrap()).unwrap();
        let work = match len {
            8 => Work::send_with_immediate(&bytes[..], data).solicited(),
            _ => Work::send_with_immediate(filled(&client, &bytes), data),
        };
        assert_eq!(run(&client, work).kind, Kind::Send);
        let got = server.received();
        assert_eq!(
            (got.send_immediate, got.immediate, got.solicited),
            (Some(data), None, len == 8)
        );
        assert!(contents(&got) == bytes);
    }
    ping(&client, &server);
}
