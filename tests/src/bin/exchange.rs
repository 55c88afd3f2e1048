//! One end of a `Connection`, which checks the other end's terms, credits and `RemoteRegion`s.
//!
//! `exchange listen|connect ADDR:PORT`. This file is also built against the released library, so
//! it may use only that version's API, and no other crate.

use std::{env, time::Duration};

use iwarp::{
    Access, ConnectionOptions, Error, RemoteRegion,
    blocking::{Connection, Listener},
};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "usage: exchange listen|connect ADDR:PORT";
/// The server's longest message. The client's is longer, so it has to learn this one.
const LONGEST: usize = 1000;
/// A small odd window and the largest one, so that each end has to learn the other's.
const SERVER_WINDOW: u16 = 3;
const CLIENT_WINDOW: u16 = 127;
/// No two bytes of these are alike, so that a change of order shows.
const REGION_ADDRESS: u64 = 0x0102_0304_0506_0708;
const REGION_LEN: usize = 0x01_0203;
const WORD: u64 = 0x1112_1314_1516_1718;
/// The client writes behind the word that its atomics change.
const WRITTEN_FROM: usize = size_of::<u64>();

fn main() -> Outcome {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [role, address] = &arguments[..] else { return Err(USAGE.into()) };
    let mut options = ConnectionOptions::default();
    // A Send that had no credit then ends the connection, instead of waiting for a receive.
    options.config.timeouts.no_receive = Duration::ZERO;
    match role.as_str() {
        "listen" => {
            (options.window, options.max_message) = (SERVER_WINDOW, LONGEST as u32);
            let listener = Listener::bind_with(address, &options)?;
            println!("listening on {}", listener.address());
            serve(&listener.accept()?)?;
        }
        "connect" => {
            options.window = CLIENT_WINDOW;
            call(&Connection::connect_with(address, &options)?)?;
        }
        _ => return Err(USAGE.into()),
    }
    println!("all checked");
    Ok(())
}

fn serve(client: &Connection) -> Outcome {
    check_limit(client);
    // While messages go one way, credits return in Sends of their own.
    messages().try_for_each(|message| expect(client, &message))?;
    messages().try_for_each(|message| client.send(&message))?;
    // Here they return with the answers.
    for message in messages() {
        expect(client, &message)?;
        client.send(&message)?;
    }
    offer_region(client)?;
    assert_eq!(client.recv()?, None);
    Ok(client.close()?)
}

fn call(server: &Connection) -> Outcome {
    check_limit(server);
    messages().try_for_each(|message| server.send(&message))?;
    messages().try_for_each(|message| expect(server, &message))?;
    for message in messages() {
        server.send(&message)?;
        expect(server, &message)?;
    }
    use_region(server)?;
    Ok(server.close()?)
}

fn check_limit(peer: &Connection) {
    let refused = peer.send(&[0; LONGEST + 1]);
    let is_right = matches!(refused, Err(Error::Limit { limit, .. }) if limit == LONGEST as u64);
    assert!(is_right, "the longest message is not {LONGEST} bytes: {refused:?}");
}

fn offer_region(client: &Connection) -> Outcome {
    let access = Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
    let region = client.domain().region_at(REGION_ADDRESS, REGION_LEN, access)?;
    region.write(0, &pattern(REGION_LEN))?;
    region.store_u64(0, WORD)?;
    client.send(&region.remote().to_bytes())?;

    let written = RemoteRegion::from_bytes(&next(client)?)?;
    assert_eq!(written, region.remote().slice(WRITTEN_FROM as u64..)?);
    assert!(region.to_vec()[WRITTEN_FROM..] == pattern(written.len as usize), "wrong Write");
    assert_eq!(region.load_u64(0)?, !WORD);
    Ok(())
}

fn use_region(server: &Connection) -> Outcome {
    let whole = RemoteRegion::from_bytes(&next(server)?)?;
    assert_eq!((whole.address, whole.len), (REGION_ADDRESS, REGION_LEN as u64));
    let tail = whole.slice(WRITTEN_FROM as u64..)?;
    assert!(server.read(tail)?[..] == pattern(REGION_LEN)[WRITTEN_FROM..], "wrong Read");
    server.write(&pattern(tail.len as usize), tail)?;
    assert_eq!(server.fetch_add(whole, 1)?, WORD);
    assert_eq!(server.compare_swap(whole, WORD + 1, !WORD)?, WORD + 1);
    Ok(server.send(&tail.to_bytes())?)
}

/// One of each length, which fill either window several times.
fn messages() -> impl Iterator<Item = Vec<u8>> {
    (0..=LONGEST).map(pattern)
}

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251) as u8).collect()
}

fn next(peer: &Connection) -> Outcome<Vec<u8>> {
    Ok(peer.recv()?.ok_or("the peer has closed the connection")?)
}

fn expect(peer: &Connection, message: &[u8]) -> Outcome {
    assert_eq!(next(peer)?, message);
    Ok(())
}
