//! Buffers, pools and regions.

use std::{ptr::NonNull, sync::Arc};

use iwarp::{Access, Buffers, Device, Error, Slice};

use crate::support::{Outcome, READ_WRITE, assert_is, connected, pattern};

#[test]
fn buffers_and_pools() -> Outcome {
    let domain = Device::software().protection_domain()?;
    let mut buffer = domain.buffer(8)?;
    assert_eq!((&buffer[..], buffer.capacity()), (&[0; 8][..], 8));
    buffer.set(b"hello")?;
    buffer[0] = b'j';
    buffer.set_len(4)?;
    assert_eq!(AsRef::<[u8]>::as_ref(&buffer), b"jell");
    assert_is!(buffer.set_len(9), Err(Error::Limit { what: _, asked: 9, limit: 8, .. }));
    assert!(buffer.set(&[0; 9]).is_err() && domain.buffer(0)?.is_empty());

    let frozen: Slice = buffer.freeze();
    assert_eq!((frozen.len(), frozen.slice(1..3)?.len()), (4, 2));
    assert!(frozen.slice(4..)?.is_empty() && frozen.slice(..5).is_err());

    let pool = domain.pool(2, 16)?;
    let both = [pool.take().ok_or("empty")?, pool.clone().take().ok_or("empty")?];
    assert!(pool.take().is_none() && pool.available() == 0 && both[0].len() == 16);
    let mut list = Buffers::from(both);
    list.push(frozen.clone());
    list.push(vec![domain.buffer_from(b"abc")?]);
    list.push(());
    list.iter_mut().for_each(|buffer| buffer.fill(7));
    assert!(list.iter().map(|buffer| buffer.len()).eq([16, 16, 3]));
    let list: Buffers = list.into_buffers().collect();
    assert!(list.iter().all(|buffer| buffer[0] == 7));
    drop(list);
    assert_eq!(pool.available(), 2);
    assert_eq!(Buffers::from(frozen).iter().count() + Buffers::default().iter().count(), 0);
    Ok(())
}

#[test]
fn regions() -> Outcome {
    let domain = Device::software().protection_domain()?;
    let region = domain.region(24, READ_WRITE)?;
    region.write(1, b"abc")?;
    region.clone().store_u64(8, 42)?;
    let mut part = [9; 4];
    region.read(0, &mut part)?;
    assert_eq!((&part, region.load_u8(2)?, region.load_u64(8)?), (b"\0abc", b'b', 42));
    assert_eq!(region.to_vec()[8..16], 42u64.to_ne_bytes());
    assert_eq!((region.len(), region.remote().len, region.slice(4..)?.len()), (24, 24, 20));
    assert!(region.write(22, b"abc").is_err() && region.read(24, &mut part).is_err());
    assert!(region.load_u64(4).is_err() && region.store_u64(24, 0).is_err());
    assert!(domain.region(0, Access::empty())?.is_empty() && !region.is_empty());
    assert_eq!(domain.region_at(0x1000, 8, READ_WRITE)?.remote().address, 0x1000);
    Ok(())
}

#[test]
#[allow(unsafe_code)]
fn foreign_memory() -> Outcome {
    let ((client, server), mut bytes, alive) = (connected()?, pattern(5000), Arc::new(()));
    let (start, len) = (NonNull::new(bytes.as_mut_ptr()).ok_or("null")?, bytes.len());
    // SAFETY: the vector's memory does not move, and only its owner has it.
    let region = unsafe { server.domain.register(start, len, READ_WRITE, (bytes, alive.clone())) }?;
    assert_eq!(client.fetch(region.remote())?[..], pattern(5000));
    let slice = region.slice(..)?;
    drop(region);
    assert_eq!(Arc::strong_count(&alive), 2);
    drop(slice);
    assert_eq!(Arc::strong_count(&alive), 1);
    Ok(())
}
