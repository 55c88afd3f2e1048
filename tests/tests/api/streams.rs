//! Byte streams, blocking and async.

use std::{
    io::{self, ErrorKind, Read, Write},
    net::Shutdown,
    sync::Arc,
    thread,
    time::Duration,
};

use fastrand::Rng;
use iwarp::{
    Access, End, Error, RemoteRegion, Stag, StreamOptions, Work,
    blocking::{Stream, StreamListener},
};
use iwarp_rsocket::{Place, Terms, Word};
use iwarp_tests::{Endpoint, PATIENCE, any_port, default_config, device, pattern};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::{MIB, expect, listen};

const SMALL: usize = 4096;

/// A Send that finds no receive ends the connection at once, on any device.
fn options(buffers: usize) -> StreamOptions {
    let mut options = StreamOptions::default();
    (options.config, options.device) = (default_config(), Some(device()));
    options.config.timeouts.no_receive = Duration::ZERO;
    (options.receive_buffer, options.send_buffer) = (buffers, buffers);
    options
}

fn listener(options: &StreamOptions) -> StreamListener {
    let listener = StreamListener::bind_with(any_port(), options).unwrap();
    listener.set_timeout(Some(PATIENCE));
    listener
}

fn patient(stream: iwarp::Result<Stream>) -> Stream {
    stream.inspect(|stream| stream.set_timeout(Some(PATIENCE))).unwrap()
}

fn connected(buffers: usize) -> (Stream, Stream) {
    let listener = listener(&options(buffers));
    (
        patient(Stream::connect_with(listener.address(), &options(buffers))),
        patient(listener.accept()),
    )
}

fn rest(mut stream: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).map(|_| bytes)
}

#[test]
fn bytes_cross_both_ways_at_once_in_any_pieces() {
    for (seed, buffers) in [(1, SMALL + 1), (2, 100_000), (3, MIB)] {
        let (client, server) = connected(buffers);
        assert_eq!((client.peer(), client.local_addr()), (server.local_addr(), server.peer()));
        let bytes = &pattern(seed, 3 * buffers + 50_000);
        thread::scope(|scope| {
            for mut end in [&client, &server] {
                scope.spawn(move || {
                    let (mut rng, mut rest) = (Rng::with_seed(seed), &bytes[..]);
                    while !rest.is_empty() {
                        let longest = rng.choice([4, 200, buffers]).unwrap().min(rest.len());
                        let (first, second) = rest[..rng.usize(1..=longest)].split_at(1);
                        rest = &rest[end
                            .write_vectored(&[first, &[], second].map(io::IoSlice::new))
                            .unwrap()..];
                    }
                    end.shutdown(Shutdown::Write);
                });
                scope.spawn(move || assert!(rest(end).unwrap() == *bytes));
            }
        });
    }
}

#[test]
fn a_reader_that_stops_holds_the_writer_to_its_buffer() {
    let (mut client, mut server) = connected(SMALL);
    // Far more Writes than there are credits.
    (0..SMALL / 4).for_each(|_| client.write_all(b"four").unwrap());
    client.set_timeout(Some(Duration::from_millis(20)));
    assert_eq!(client.write(b"x").unwrap_err().kind(), ErrorKind::TimedOut);
    client.set_timeout(Some(PATIENCE));
    server.read_exact(&mut [0; SMALL / 2]).unwrap();
    assert_eq!(client.write(&[0; SMALL]).unwrap(), SMALL / 2);
}

#[test]
fn what_is_written_before_a_drop_arrives() {
    let (mut client, mut server) = connected(MIB);
    client.write_all(&pattern(0, MIB)).unwrap();
    drop(client);
    assert!(rest(&server).unwrap() == pattern(0, MIB));
    assert_eq!(server.write(b"x").unwrap_err().kind(), ErrorKind::BrokenPipe);

    // A server may not even wait for the connection to be up.
    let listener = listener(&options(SMALL));
    thread::scope(|scope| {
        scope.spawn(|| listener.accept().unwrap().write_all(b"busy").unwrap());
        assert_eq!(
            rest(patient(Stream::connect_with(listener.address(), &options(SMALL)))).unwrap(),
            b"busy"
        );
    });
}

#[test]
fn clients_beyond_the_backlog_wait_their_turn() {
    let mut own = options(SMALL);
    own.backlog = 1;
    let listener = listener(&own);
    thread::scope(|scope| {
        let (own, address) = (&own, listener.address());
        for index in 0..5 {
            scope.spawn(move || {
                patient(Stream::connect_with(address, own)).write_all(&[index]).unwrap()
            });
        }
        let mut heard: Vec<_> =
            (0..5).flat_map(|_| rest(patient(listener.accept())).unwrap()).collect();
        heard.sort();
        assert_eq!(heard, [0, 1, 2, 3, 4]);
    });
}

#[test]
fn a_peer_of_another_kind_and_a_wrong_size_are_clear_errors() {
    let (own, stranger) = (listener(&options(SMALL)), Endpoint::default());
    stranger.pair.connect(own.address(), &default_config(), b"hello").unwrap();
    assert!(matches!(stranger.pair.wait_ended(), End::Rejected { .. }));

    let (other, stranger) = (listen(), Endpoint::default());
    thread::scope(|scope| {
        scope.spawn(|| stranger.pair.accept(&mut other.requests().next(), b"hello").unwrap());
        let refused = Stream::connect_with(other.address(), &options(SMALL)).unwrap_err();
        assert!(refused.to_string().contains("not an rsocket"), "{refused}");
    });
    assert!(matches!(Stream::connect_with(own.address(), &options(100)), Err(Error::Invalid(_))));
    assert!(matches!(
        Stream::connect_with(own.address(), &options(1 << 30)),
        Err(Error::Limit { .. })
    ));
}

#[test]
fn a_peer_that_lies_ends_its_own_stream_and_no_other() {
    let listener = listener(&options(SMALL));
    let mut honest = patient(Stream::connect_with(listener.address(), &options(SMALL)));
    let bystander = patient(listener.accept());
    let remote =
        |it: Place| RemoteRegion { address: it.address, len: MIB as u64, key: Stag(it.key) };
    for lie in 0..5 {
        let liar = Endpoint::default();
        let memory = liar.domain.region(SMALL, Access::REMOTE_WRITE).unwrap();
        let RemoteRegion { address, key: Stag(key), .. } = memory.remote();
        let place = Place { address, key, len: SMALL as u32 };
        expect(&liar, 0..8);
        liar.pair
            .connect(
                listener.address(),
                &default_config(),
                &Terms::new(16, 0, place, place).encode(),
            )
            .unwrap();
        let victim = patient(listener.accept());
        let ring = remote(
            Terms::parse(&liar.pair.wait_established().unwrap().private_data).unwrap().first_buffer,
        );
        let say = |word: Word| liar.pair.post(Work::send(&word.encode())).unwrap();
        liar.pair.post(Work::write(b"true", ring)).unwrap();
        say(Word::Data(4));
        match lie {
            0 => say(Word::Data(SMALL as u32)),
            1 => say(Word::Credits(1000)),
            2 => say(Word::Mapped(u16::MAX)),
            3 => liar.pair.post(Work::send(b"too long")).unwrap(),
            _ => {
                liar.pair.post(Work::write(b"astray", ring.slice(SMALL as u64..).unwrap())).unwrap()
            }
        }
        let mut heard = Vec::new();
        let outcome = (&victim).read_to_end(&mut heard);
        // siw may report a Terminate of its own as a close.
        assert!(
            outcome.is_err() || lie >= 3 && !device().capabilities().terminate_causes,
            "lie {lie}"
        );
        assert_eq!(heard, b"true");
    }
    honest.write_all(b"unharmed").unwrap();
    drop(honest);
    assert_eq!(rest(bystander).unwrap(), b"unharmed");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_halves_of_a_stream_serve_two_tasks() {
    use iwarp::tokio::{Stream, StreamListener};
    let echo = async {
        let listener = StreamListener::bind_with(any_port(), &options(20_000)).await?;
        let (mut reader, mut writer) =
            Stream::connect_with(listener.address(), &options(20_000)).await?.into_split();
        let (mut from, mut to) = tokio::io::split(listener.accept().await?);
        let echoing = tokio::spawn(async move {
            tokio::io::copy(&mut from, &mut to).await.and(to.shutdown().await)
        });
        // A read that is cancelled takes nothing, and dropping the other half ends writing.
        assert!(tokio::time::timeout(Duration::from_millis(5), reader.read_u8()).await.is_err());
        let writing = tokio::spawn(async move { writer.write_all(&pattern(0, 300_000)).await });
        let mut echoed = Vec::new();
        reader.read_to_end(&mut echoed).await?;
        assert!(echoed == pattern(0, 300_000));
        writing.await?.and(echoing.await?)
    };
    tokio::select! {
        biased;
        () = tokio::time::sleep(PATIENCE) => panic!("it has stalled"),
        outcome = echo => outcome.unwrap(),
    }
}

#[test]
fn rustls_runs_over_a_stream() {
    let identity = rcgen::generate_simple_self_signed(["server".into()]).unwrap();
    let (certificate, mut roots) = (identity.cert.der(), RootCertStore::empty());
    roots.add(certificate.clone()).unwrap();
    #[allow(deprecated, reason = "the other provider takes minutes to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let key = identity.signing_key.serialize_der().try_into().unwrap();
    let serving = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.clone()], key);
    let trusting = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();

    let (client, server) = connected(20_000);
    let mut server =
        StreamOwned::new(ServerConnection::new(Arc::new(serving.unwrap())).unwrap(), server);
    let name = "server".try_into().unwrap();
    let mut client =
        StreamOwned::new(ClientConnection::new(Arc::new(trusting), name).unwrap(), client);
    thread::scope(|scope| {
        scope.spawn(|| {
            client.write_all(&pattern(0, 100_000)).unwrap();
            client.conn.send_close_notify();
            client.flush().unwrap();
        });
        assert!(rest(&mut server).unwrap() == pattern(0, 100_000));
    });
}
