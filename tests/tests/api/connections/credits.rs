//! Credits, and messages in parts.

use std::io::ErrorKind;

use iwarp::{Wait, Work};

use super::*;
use crate::support::{MIB, filled, message, run as perform};

const PART: usize = 64 << 10;

fn long(window: u16, max_message: usize) -> ConnectionOptions {
    let mut options = options(window);
    options.max_message = max_message as u32;
    options
}

#[test]
fn the_whole_window_can_be_sent_ahead_whatever_came_before() {
    run(async {
        for earlier in [0, 1, 7, 8, 15] {
            let (client, server) = connected(16).await;
            for _ in 0..earlier {
                client.send(b"x").await.unwrap();
                server.recv().await.unwrap();
            }
            for _ in 0..16 {
                client.send(b"ahead").await.unwrap();
            }
            assert!(!abandon(client.reserve()));
        }
    });
}

#[test]
fn messages_flow_while_transfers_fill_the_queue() {
    run(async {
        for window in [1, 16] {
            let (client, server) = connected(window).await;
            let region = server.domain().region(100_000, READ_WRITE).unwrap();
            let (remote, mut tasks) = (region.remote(), JoinSet::new());
            for index in 0..200 {
                let client = client.clone();
                tasks.spawn(async move {
                    for _ in 0..2 {
                        match index % 2 {
                            0 => drop(client.read(remote).await.unwrap()),
                            _ => client.write(b"x", remote).await.unwrap(),
                        }
                    }
                });
            }
            let sender = server.clone();
            tasks.spawn(async move {
                for index in 0..100 {
                    sender.send(&[index]).await.unwrap();
                }
            });
            for index in 0..100 {
                assert_eq!(client.recv().await.unwrap().unwrap(), [index]);
            }
            tasks.join_all().await;
        }
    });
}

#[test]
fn long_messages_arrive_whole_and_in_order() {
    let lengths = [0, 1, PART - 1, PART, PART + 1, 3 * PART, 2 * MIB + 1, 5];
    run(async {
        // Only the software device lets a client wait with its receives.
        let longest = if device().is_software() { 1 << 30 } else { 3 * MIB };
        for window in [1, 16] {
            let (client, server) =
                connected_with(&long(window, longest), &long(window, longest)).await;
            for (from, to) in [(&server, &client), (&client, &server)] {
                let sending = async {
                    for len in lengths {
                        from.send(&pattern(len as u64, len)).await.unwrap();
                    }
                };
                let receiving = async {
                    for len in lengths {
                        assert!(
                            to.recv().await.unwrap() == Some(pattern(len as u64, len)),
                            "{len}"
                        );
                    }
                };
                tokio::join!(sending, receiving);
            }
        }
    });
}

#[test]
fn the_window_counts_long_messages_and_not_their_parts() {
    run(async {
        let (client, server) = connected_with(&long(2, MIB), &long(2, 2 * MIB)).await;
        assert_eq!((client.max_message(), server.max_message()), (MIB, MIB));
        for _ in 0..2 {
            client.send(&pattern(0, MIB)).await.unwrap();
        }
        assert!(!abandon(client.reserve()));
    });
}

#[test]
fn a_peer_that_takes_no_parts_gets_one_send() {
    run(async {
        let (raw, server) = with_raw_client(&long(1, MIB), b"iwc1\0\x10\0\0\x01").await;
        raw.pair.post_receive(0, raw.domain.buffer(MIB + 1).unwrap()).unwrap();
        let whole = [pattern(0, MIB), vec![0x80]].concat();
        perform(&raw, Work::send(filled(&raw, &whole)));
        server.send(&whole[..MIB]).await.unwrap();
        assert!(message(&raw) == whole);
        assert!(server.recv().await.unwrap().unwrap() == whole[..MIB]);
    });
}

fn part(len: usize, remaining: u32) -> Vec<u8> {
    [&vec![0; len][..], &remaining.to_be_bytes(), &[0x80]].concat()
}

const IN_PARTS: &[u8] = b"iwc1\0\x10\0\0\x04\x01\x01";

#[test]
fn a_peer_that_breaks_the_rules_ends_its_connection() {
    let cases = [
        (vec![vec![0]], "neither"),
        (vec![vec![1]], "more credits"),
        (vec![vec![0x80]], "without a length"),
        (vec![part(0, 0); 3], "without a credit"),
        (vec![part(PART, MIB as u32)], "too long"),
        (vec![part(PART, u32::MAX)], "too long"),
        (vec![part(1, 1)], "add up"),
        (vec![part(PART, 2), part(1, 0)], "add up"),
    ];
    run(async {
        for (sends, why) in cases {
            let (raw, server) = with_raw_client(&long(2, MIB), IN_PARTS).await;
            raw.pair.post_receive(0, raw.domain.buffer(1).unwrap()).unwrap();
            sends.iter().for_each(|send| raw.pair.post(Work::send(filled(&raw, send))).unwrap());
            let end = server.closed().await;
            assert!(end.to_string().contains(why), "{end}");
            assert_eq!(std::io::Error::from(Error::Ended(end)).kind(), ErrorKind::InvalidData);
        }
    });
}

#[test]
fn a_close_in_mid_message_is_an_error() {
    run(async {
        let (raw, server) = with_raw_client(&long(4, MIB), IN_PARTS).await;
        perform(&raw, Work::send(filled(&raw, &part(PART, 1))));
        raw.pair.disconnect();
        let cut = server.recv().await;
        assert!(matches!(cut, Err(Error::Ended(End::Interrupted(Wait::Frame)))), "{cut:?}");
    });
}
