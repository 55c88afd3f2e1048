//! A pcap file to which any number of connections and processes add.

use std::{
    fs::File,
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, BufReader, Read, Write},
    net::SocketAddr,
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use iwarp_cm::Config;

use crate::os::{descriptor::Private, file_lock::try_lock_byte};

/// Little-endian pcap 2.4 with microseconds, packets of up to 256 KiB, and no link layer.
const HEADER: [u8; 24] =
    [0xd4, 0xc3, 0xb2, 0xa1, 2, 0, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 4, 0, 101, 0, 0, 0];
const RECORD_HEADER: usize = 16;
/// The longest packet that we make: the longest IPv6 payload, and its header.
const MAX_PACKET: u32 = u16::MAX as u32 + 40;

/// Identifies the file that this process mended last, so that not every connection reads it.
static MENDED: AtomicU64 = AtomicU64::new(0);

#[derive(Debug)]
pub(crate) struct CaptureFile {
    file: Private<File>,
    path: Arc<Path>,
}

impl CaptureFile {
    /// Makes sure that the file of `config`, if it names one, can take a recording.
    pub(crate) fn prepare(config: &Config) -> io::Result<()> {
        config.pcap.as_ref().map_or(Ok(()), |path| Self::open(path).map(drop))
    }

    pub(super) fn open(path: &Arc<Path>) -> io::Result<Self> {
        let mut options = File::options();
        // It will hold the application's data.
        options.read(true).append(true).create(true).mode(0o600).custom_flags(libc::O_NONBLOCK);
        let file = Private::open(|| options.open(path)).map_err(|error| named(path, &error))?;
        let capture = Self { file, path: path.clone() };
        capture.locked(begin)?;
        Ok(capture)
    }

    /// Returns whether nobody else records the connection between `ends` here.
    ///
    /// The claim is a lock on one byte, which the kernel lifts when this is dropped or killed.
    pub(super) fn claim(&self, ends: [SocketAddr; 2]) -> io::Result<bool> {
        try_lock_byte(&self.file, hash(ends)).map_err(|error| named(&self.path, &error))
    }

    /// Adds all of `records`, or none.
    pub(super) fn append(&self, records: &[u8]) -> io::Result<()> {
        self.locked(|mut file| {
            let len = file.metadata()?.len();
            file.write_all(records).or_else(|error| file.set_len(len).and(Err(error)))
        })
    }

    fn locked(&self, work: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
        let lock = loop {
            match self.file.lock() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                other => break other,
            }
        };
        lock.and_then(|()| work(&self.file).and(self.file.unlock()))
            .map_err(|error| named(&self.path, &error))
    }
}

/// Leaves `file` ready for the next record.
fn begin(mut file: &File) -> io::Result<()> {
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.len() == 0 {
        return file.write_all(&HEADER);
    }
    let mut header = [0; HEADER.len()];
    if file.read_exact_at(&mut header, 0).is_err() || header != HEADER {
        return Err(foreign());
    }
    let identity = hash((metadata.dev(), metadata.ino()));
    if MENDED.load(Ordering::Relaxed) != identity {
        mend(file, metadata.len())?;
        MENDED.store(identity, Ordering::Relaxed);
    }
    Ok(())
}

/// Removes a last record that a kill has cut short, which would hide all that follow it.
fn mend(file: &File, len: u64) -> io::Result<()> {
    let (mut reader, mut end) = (BufReader::new(file), HEADER.len() as u64);
    reader.seek_relative(HEADER.len() as i64)?;
    while end + RECORD_HEADER as u64 <= len {
        let mut fields = [[0; 4]; RECORD_HEADER / 4];
        reader.read_exact(fields.as_flattened_mut())?;
        let [_, _, kept, whole] = fields.map(u32::from_le_bytes);
        if kept != whole || kept > MAX_PACKET {
            return Err(foreign());
        }
        let next = end + RECORD_HEADER as u64 + u64::from(kept);
        if next > len {
            break;
        }
        reader.seek_relative(kept.into())?;
        end = next;
    }
    if end < len { file.set_len(end) } else { Ok(()) }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn foreign() -> io::Error {
    io::Error::other("it exists, and is not an intact capture made by iwarp; name another file")
}

fn named(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot record to {}: {error}", path.display()))
}
