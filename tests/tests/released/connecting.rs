//! Setting a queue pair's connection up, and ending it.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    path::Path,
    sync::Arc,
};

use iwarp::{
    Config, ConnectRequest, Device, End, Error, Established, Event, ReadDepths, Revision, Rtr,
    Stage, Status, Wait, Work,
};

use crate::support::{
    ANY_PORT, MOMENT, Outcome, PATIENCE, READ_WRITE, Side, assert_is, is_readable, join, listen,
    pattern,
};

#[test]
fn set_up() -> Outcome {
    let (client, server, listener) = (Side::new()?, Side::new()?, listen(&Config::default())?);
    assert!(client.pair.stage() == Stage::Idle && client.pair.end().is_none());
    assert!(client.pair.wait_established().is_err() && client.pair.events().try_next().is_none());
    assert!(client.pair.number() != server.pair.number());
    assert!(listener.requests().next_timeout(MOMENT).is_none());
    client.pair.post(Work::send(client.pair.domain().buffer_from(b"early")?))?;
    client.pair.connect(listener.address(), &Config::default(), b"knock")?;
    assert_eq!(client.pair.stage(), Stage::Connecting);

    assert!(is_readable(listener.requests().descriptor()?, PATIENCE));
    let mut request = listener.requests().try_next().ok_or("no request")?;
    assert!(request.device().is_software() && request.private_data() == b"knock");
    assert_eq!(request.read_depths(), Some(ReadDepths { ird: 64, ord: 64 }));
    request.config_mut().read_depths.ird = 4;
    server.pair.post_receive(0, server.domain.buffer(8)?)?;
    assert_is!(server.pair.accept(&mut request, &[0; 600]), Err(Error::Limit { .. }));
    server.pair.accept(&mut request, b"come in")?;

    let info = client.pair.wait_established()?;
    assert_eq!((info.local, info.peer), (request.peer(), listener.address()));
    assert!(info.private_data == b"come in" && !info.peer_must_send_first);
    assert_eq!((info.read_depths.ord, client.pair.stage()), (4, Stage::Established));
    let wire = info.wire.as_ref().ok_or("no agreement")?;
    assert!(wire.crc && !wire.sends_markers && !wire.receives_markers && wire.rtr.is_some());
    assert_eq!((wire.revision, wire.peer_read_depths.map(|it| it.ird)), (Revision::Two, Some(4)));
    assert_is!(client.pair.events().next(), Event::Established(it) if it == info);
    assert_is!(server.pair.events().next(), Event::Established(it) if it.private_data == b"knock");
    assert_eq!(&server.queue.wait()?.into_buffer()?[..], b"early");
    assert!(client.pair.connect(listener.address(), &Config::default(), &[]).is_err());

    server.pair.post_receive(5, server.domain.buffer(8)?)?;
    client.pair.disconnect();
    assert_is!(client.pair.stage(), Stage::Closing | Stage::Closed);
    assert!(is_readable(server.pair.events().descriptor()?, PATIENCE));
    assert_is!(server.pair.events().try_next(), Some(Event::Disconnected(End::Closed)));
    let flushed = server.queue.poll().ok_or("not flushed")?;
    assert_eq!(
        (flushed.id, flushed.status, flushed.buffers.iter().count()),
        (5, Status::Flushed, 1)
    );
    assert_is!(flushed.into_buffer(), Err(Error::Failed(Status::Flushed)));
    assert!(client.pair.wait_ended().is_orderly() && server.pair.drain().is_orderly());
    assert_is!((client.pair.stage(), client.pair.end()), (Stage::Closed, Some(End::Closed)));
    Ok(())
}

#[test]
fn wire_options() -> Outcome {
    let recording = std::env::temp_dir().join(format!("iwarp-compat-{}.pcap", std::process::id()));
    let mut configs = [(); 5].map(|()| Config::default());
    (configs[0].crc, configs[0].large_frames) = (false, true);
    (configs[1].markers, configs[1].rtr) = (true, Rtr::Read.into());
    (configs[2].revision, configs[2].established) = (Revision::One, Established::FirstFrame);
    (configs[3].rtr, configs[3].timeouts.linger) = (Rtr::Send.into(), PATIENCE);
    configs[4].pcap = Some(Arc::<Path>::from(recording.as_path()));
    for config in configs {
        let (client, server, data) = (Side::new()?, Side::new()?, pattern(100_000));
        let [info, _] = join(&client.pair, &server.pair, &config)?;
        let wire = info.wire.ok_or("no agreement")?;
        assert_eq!((wire.crc, wire.sends_markers), (config.crc, config.markers));
        assert!(
            wire.revision == config.revision && wire.rtr.is_none_or(|it| config.rtr.contains(it))
        );
        let region = server.domain.region(data.len(), READ_WRITE)?;
        client.perform(Work::write(client.domain.buffer_from(&data)?, region.remote()))?;
        assert!(client.fetch(region.remote())?[..] == data);
    }
    assert!(std::fs::metadata(&recording)?.len() > 200_000);
    Ok(std::fs::remove_file(recording)?)
}

#[test]
fn failed_set_up() -> Outcome {
    let (config, client) = (Config::default(), Side::new()?);
    let listener = listen(&config)?;
    let taken = listener.address();
    assert_is!(
        Device::software().listen(taken, &config),
        Err(Error::Listen { address, cause, .. })
            if address == taken && cause.kind() == std::io::ErrorKind::AddrInUse
    );

    client.pair.connect(taken, &config, &[])?;
    listener.requests().next().reject(b"too old")?;
    assert_is!(
        client.pair.wait_established(),
        Err(Error::Connect { peer, end: End::Rejected { private_data, read_depths: _, .. }, .. })
            if peer == Some(taken) && private_data == b"too old"
    );
    assert_is!(client.pair.events().next(), Event::ConnectFailed(End::Rejected { .. }));

    let client = Side::new()?;
    client.pair.connect(taken, &config, &[])?;
    drop(listener.requests().next());
    assert_is!(client.pair.wait_ended(), End::Rejected { .. });

    let (plain, client, mut hasty) = (TcpListener::bind(ANY_PORT)?, Side::new()?, config.clone());
    client.pair.connect(plain.local_addr()?, &config, &[])?;
    let (mut stream, _) = plain.accept()?;
    stream.write_all(b"this server speaks another protocol\n")?;
    assert_is!(client.pair.wait_ended(), End::Mpa { reason, .. } if !reason.is_empty());

    let client = Side::new()?;
    hasty.timeouts.handshake = 5 * MOMENT;
    client.pair.connect(plain.local_addr()?, &hasty, &[])?;
    assert_is!(client.pair.wait_ended(), End::TimedOut(Wait::Reply));

    // The local port of a connected socket is ours, and nothing listens on it.
    let (dialed, client) = (TcpStream::connect(plain.local_addr()?)?, Side::new()?);
    client.pair.connect(dialed.local_addr()?, &config, &[])?;
    assert_is!(
        client.pair.wait_ended(),
        End::Transport(error) if error.kind() == std::io::ErrorKind::ConnectionRefused
    );
    Ok(())
}

#[test]
fn existing_streams() -> Outcome {
    let (plain, client, server) = (TcpListener::bind(ANY_PORT)?, Side::new()?, Side::new()?);
    let (mut near, (mut far, _)) = (TcpStream::connect(plain.local_addr()?)?, plain.accept()?);
    near.write_all(b"upgrade")?;
    far.read_exact(&mut [0; 7])?;
    client.pair.connect_on_stream(near, &Config::default(), b"now")?;
    let mut request = ConnectRequest::on_stream(far, &Config::default())?;
    assert_eq!(request.private_data(), b"now");
    server.pair.accept(&mut request, &[])?;
    client.pair.post_receive(0, client.domain.buffer(8)?)?;
    server.pair.post(Work::send(b"upgraded"))?;
    assert_eq!(&client.next()?.into_buffer()?[..], b"upgraded");
    Ok(())
}
