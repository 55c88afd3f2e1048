//! Copies a file by RDMA Read.
//!
//!     file_transfer serve ADDR:PORT FILE
//!     file_transfer fetch ADDR:PORT NEW_FILE
//!
//! The server sends each client one message: where the file is in its memory, and its checksum.
//! The client then pulls the bytes at its own pace, with no help from the server's application.

use std::{
    error::Error,
    fs::{self, File},
    io::{Read, Write},
    process::ExitCode,
    thread,
};

use crc_fast::{CrcAlgorithm, Digest};
use indicatif::{ProgressBar, ProgressStyle};
use iwarp::{
    Access, RemoteRegion,
    blocking::{Connection, Listener},
};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const CHUNK: usize = 4 << 20;
const CHECKSUM: CrcAlgorithm = CrcAlgorithm::Crc64Nvme;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let outcome = match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve", address, path] => serve(address, path),
        ["fetch", address, path] => fetch(address, path),
        _ => Err("usage: file_transfer serve|fetch ADDR:PORT FILE".into()),
    };
    outcome
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn serve(address: &str, path: &str) -> Result {
    let mut file = File::open(path).map_err(|error| format!("cannot open {path}: {error}"))?;
    let listener = Listener::bind(address)?;
    let region =
        listener.domain().region(file.metadata()?.len().try_into()?, Access::REMOTE_READ)?;
    let (mut digest, mut chunk) = (Digest::new(CHECKSUM), vec![0; CHUNK]);
    for offset in (0..region.len()).step_by(CHUNK) {
        let chunk = &mut chunk[..CHUNK.min(region.len() - offset)];
        file.read_exact(chunk)?;
        digest.update(chunk);
        region.write(offset, chunk)?;
    }
    let offer = [&digest.finalize().to_be_bytes()[..], &region.remote().to_bytes()].concat();
    eprintln!("listening on {}", listener.address());
    loop {
        let (client, offer) = (listener.accept()?, offer.clone());
        // The connection has to last until the client has read enough, and leaves.
        thread::spawn(move || client.send(&offer).and_then(|()| client.recv()));
    }
}

fn fetch(address: &str, path: &str) -> Result {
    let server = Connection::connect(address)?;
    let offer = server.recv()?.ok_or("the server has left")?;
    let (checksum, source) = offer.split_first_chunk().ok_or("the server offers no file")?;
    let (checksum, source) = (u64::from_be_bytes(*checksum), RemoteRegion::from_bytes(source)?);
    let file = File::create_new(path).map_err(|error| format!("cannot create {path}: {error}"))?;
    copy(&server, source, checksum, file).inspect_err(|_| _ = fs::remove_file(path))?;
    println!("{path}: {} bytes, checksum {checksum:016x} verified", source.len);
    Ok(server.close()?)
}

fn copy(server: &Connection, source: RemoteRegion, checksum: u64, mut file: File) -> Result {
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec}")?;
    let progress = ProgressBar::new(source.len).with_style(style);
    let (mut digest, mut chunk) = (Digest::new(CHECKSUM), server.domain().buffer(CHUNK)?);
    for offset in (0..source.len).step_by(CHUNK) {
        let rest = source.slice(offset..)?;
        chunk.set_len(rest.len.min(CHUNK as u64) as usize)?;
        chunk = server.read_into(chunk, rest)?;
        digest.update(&chunk);
        file.write_all(&chunk)?;
        progress.inc(chunk.len() as u64);
    }
    progress.finish_and_clear();
    if digest.finalize() == checksum { Ok(()) } else { Err("the checksum is wrong".into()) }
}
