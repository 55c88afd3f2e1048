//! A key-value store whose lookups never wake the server's application.
//!
//!     key_value serve ADDR:PORT
//!     key_value put ADDR:PORT KEY VALUE
//!     key_value get ADDR:PORT KEY...
//!
//! The store is a hash table in a region. A put is a message, which the server applies and logs. A
//! get is RDMA Reads alone. It can race with a put, so each slot has a checksum, and a client that
//! reads half of a change reads again.

use std::{
    error::Error,
    process::ExitCode,
    sync::{Arc, Mutex},
    thread,
};

use crc_fast::crc64_nvme;
use iwarp::{
    Access, Region, RemoteRegion,
    blocking::{Connection, Listener},
};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const SLOTS: usize = 4096;
/// A slot is all zeros, or an entry padded with zeros and then its checksum.
const SLOT: usize = 256;
/// An entry is the key's length in one byte, the value's in another, the key, and the value.
const ENTRY: usize = SLOT - size_of::<u64>();
const ATTEMPTS: usize = 100;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let outcome = match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve", address] => serve(address),
        ["put", address, key, value] => put(address, key, value),
        ["get", address, keys @ ..] => get(address, keys),
        _ => Err("usage: key_value serve|put|get ADDR:PORT [KEY [VALUE]]".into()),
    };
    outcome
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// The offsets of the slots in which a key may be, in the order in which they are filled.
fn probes(key: &[u8]) -> impl Iterator<Item = usize> {
    let home = crc64_nvme(key) as usize % SLOTS;
    (home..home + SLOTS).map(|index| index % SLOTS * SLOT)
}

fn split(entry: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&[key_len, value_len], rest) = entry.split_first_chunk()?;
    let (key, rest) = rest.split_at_checked(key_len.into())?;
    Some((key, rest.get(..value_len.into())?))
}

fn serve(address: &str) -> Result {
    let listener = Listener::bind(address)?;
    let table = listener.domain().region(SLOTS * SLOT, Access::REMOTE_READ)?;
    let (remote, table) = (table.remote(), Arc::new(Mutex::new(table)));
    eprintln!("listening on {}", listener.address());
    loop {
        let (client, table) = (listener.accept()?, table.clone());
        thread::spawn(move || {
            client.send(&remote.to_bytes())?;
            while let Some(entry) = client.recv()? {
                let stored = store(&table.lock().expect("no thread panics"), entry);
                client
                    .send(stored.err().map(|why| why.to_string()).unwrap_or_default().as_bytes())?;
            }
            client.close()
        });
    }
}

fn store(table: &Region, mut entry: Vec<u8>) -> Result {
    let key = split(&entry).filter(|_| entry.len() <= ENTRY).ok_or("invalid entry")?.0.to_vec();
    entry.resize(ENTRY, 0);
    entry.extend(crc64_nvme(&entry).to_be_bytes());
    for offset in probes(&key) {
        let mut slot = [0; SLOT];
        table.read(offset, &mut slot)?;
        if slot == [0; SLOT] || split(&slot).is_some_and(|(held, _)| held == key) {
            eprintln!("put {}", key.escape_ascii());
            return Ok(table.write(offset, &entry)?);
        }
    }
    Err("the store is full".into())
}

fn open(address: &str) -> Result<(Connection, RemoteRegion)> {
    let server = Connection::connect(address)?;
    let table = RemoteRegion::from_bytes(&server.recv()?.ok_or("the server has left")?)?;
    Ok((server, table))
}

fn put(address: &str, key: &str, value: &str) -> Result {
    if 2 + key.len() + value.len() > ENTRY {
        return Err(format!("key and value may have {} bytes together", ENTRY - 2).into());
    }
    let (server, _) = open(address)?;
    server.send(
        &[&[key.len() as u8, value.len() as u8], key.as_bytes(), value.as_bytes()].concat(),
    )?;
    let complaint = String::from_utf8(server.recv()?.ok_or("the server has left")?)?;
    if complaint.is_empty() { Ok(server.close()?) } else { Err(complaint.into()) }
}

fn get(address: &str, keys: &[&str]) -> Result {
    let (server, table) = open(address)?;
    for key in keys {
        let value = look_up(&server, table, key.as_bytes())?;
        println!("{}", String::from_utf8_lossy(&value.ok_or(format!("{key}: not found"))?));
    }
    Ok(server.close()?)
}

fn look_up(server: &Connection, table: RemoteRegion, key: &[u8]) -> Result<Option<Vec<u8>>> {
    for offset in probes(key) {
        let slot = table.slice(offset as u64..(offset + SLOT) as u64)?;
        let Some(entry) = read_slot(server, slot)? else { break };
        if let Some((_, value)) = split(&entry).filter(|(held, _)| *held == key) {
            return Ok(Some(value.to_vec()));
        }
    }
    Ok(None)
}

fn read_slot(server: &Connection, slot: RemoteRegion) -> Result<Option<Vec<u8>>> {
    for _ in 0..ATTEMPTS {
        let bytes = server.read(slot)?;
        match bytes.split_at(ENTRY) {
            _ if bytes[..] == [0; SLOT] => return Ok(None),
            (entry, sum) if sum == crc64_nvme(entry).to_be_bytes() => {
                return Ok(Some(entry.to_vec()));
            }
            _ => thread::yield_now(),
        }
    }
    Err("the slot keeps changing".into())
}
