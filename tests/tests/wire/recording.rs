//! `Config::pcap` through the API. What Wireshark makes of a recording is tested in `interop`.

use std::{fs, path::Path};

use iwarp_tests::{
    Endpoint, PATIENCE, any_port, device,
    peer::{Peer, Startup},
};

use crate::support::*;

#[test]
fn a_file_that_cannot_be_written_fails_the_call_and_changes_nothing() {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("missing/file.pcap");
    let config = config(|it| it.pcap = Some(path.into()));
    let (client, listener) = (Endpoint::default(), Peer::listener_with_mss(1460));
    let address = listener.local_addr().unwrap();
    let errors = [
        device().listen(any_port(), &config).unwrap_err(),
        client.pair.connect(address, &config, &[]).unwrap_err(),
    ];
    for error in errors {
        assert!(format!("{error:?}").contains("cannot record to"), "{error:?}");
    }
    client.pair.connect(address, &patient(), &[]).unwrap();
    assert_eq!(Peer::accept(&listener).startup().revision, 2);
}

#[test]
fn a_rejection_is_recorded() {
    let name = format!("rejection-{}.pcap", std::process::id());
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let config = config(|it| it.pcap = Some(path.as_path().into()));
    let listener = device().listen(any_port(), &config).unwrap();
    let mut peer = Peer::dial(listener.address());
    peer.send_startup(&Startup::basic());
    listener.requests().next_timeout(PATIENCE).unwrap().reject(b"not today").unwrap();
    let reply = peer.startup();
    assert_eq!((&reply.private_data[..], peer.rest()), (&b"not today"[..], vec![]));

    let recording = fs::read(&path).unwrap();
    fs::remove_file(&path).unwrap();
    for frame in [Startup::basic().encode(), reply.encode()] {
        assert_eq!(recording.windows(frame.len()).filter(|bytes| *bytes == frame).count(), 1);
    }
}
