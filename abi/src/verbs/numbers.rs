//! The numbers of this process's queue pairs.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
};

use super::Qp;
use crate::{
    call::{Errno, Result},
    object::lock,
    process::PerProcess,
};

/// 0 and 1 are InfiniBand's management queue pairs.
const FIRST: u32 = 2;
const END: u32 = 1 << 18;
pub(super) const MAX_QPS: u32 = END - FIRST;

#[derive(Default)]
struct Table {
    pairs: HashMap<u32, Weak<Qp>>,
    issued: u32,
}

static TABLE: PerProcess<Mutex<Table>> = PerProcess::new();

/// Gives `create` a number that has not been used lately, and records the result under it.
pub(super) fn issue(create: impl FnOnce(u32) -> Result<Arc<Qp>>) -> Result<Arc<Qp>> {
    let mut table = lock(TABLE.get());
    if table.pairs.len() >= MAX_QPS as usize {
        return Err(Errno(libc::ENOMEM));
    }
    let number = loop {
        let candidate = FIRST + table.issued;
        table.issued = (table.issued + 1) % MAX_QPS;
        if !table.pairs.contains_key(&candidate) {
            break candidate;
        }
    };
    let qp = create(number)?;
    table.pairs.insert(number, Arc::downgrade(&qp));
    Ok(qp)
}

pub(super) fn find(number: u32) -> Option<Arc<Qp>> {
    lock(TABLE.get()).pairs.get(&number)?.upgrade()
}

pub(super) fn release(number: u32) {
    lock(TABLE.get()).pairs.remove(&number);
}
