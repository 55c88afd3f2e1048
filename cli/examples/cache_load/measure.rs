//! Clients that each make one call after another, as tasks of one thread.

use std::{
    io,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use tokio::task::{JoinSet, LocalSet};

use crate::client::Client;

const KEYS: u8 = 16;
const WARM_UP: Duration = Duration::from_millis(500);
const TRIAL: Duration = Duration::from_secs(1);

pub trait Cache: Sized + 'static {
    async fn connect(address: &str) -> io::Result<Self>;
    async fn put(&mut self, key: &[u8], value: &[u8]) -> io::Result<()>;
    async fn get(&mut self, key: &[u8]) -> io::Result<Option<&[u8]>>;
}

impl Cache for Client {
    async fn connect(address: &str) -> io::Result<Self> {
        Self::connect(address).await
    }

    async fn put(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        self.put(key, value).await
    }

    async fn get(&mut self, key: &[u8]) -> io::Result<Option<&[u8]>> {
        self.get(key).await
    }
}

#[derive(Clone, Copy)]
pub struct Load {
    pub puts: bool,
    pub clients: usize,
    pub size: usize,
}

impl Load {
    /// Prints the calls of a second, as JSON.
    pub async fn measure<C: Cache>(self, address: &str) -> Result<()> {
        let (value, mut clients) = (&*vec![7; self.size].leak(), Vec::new());
        for _ in 0..self.clients {
            clients.push(C::connect(address).await?);
        }
        for key in 0..KEYS {
            clients[0].put(&[key], value).await?;
        }
        let (tasks, mut calls, start) = (LocalSet::new(), JoinSet::new(), Instant::now() + WARM_UP);
        for client in clients {
            calls.spawn_local_on(self.count_calls(client, value, start), &tasks);
        }
        let calls = tasks.run_until(calls.join_all()).await.into_iter().sum::<Result<u64>>()?;
        let rate = calls as f64 / TRIAL.as_secs_f64();
        println!("{}", serde_json::json!({ "calls_per_second": rate }));
        Ok(())
    }

    async fn count_calls(
        self,
        mut client: impl Cache,
        value: &[u8],
        start: Instant,
    ) -> Result<u64> {
        let mut calls = 0;
        for key in (0..KEYS).cycle() {
            if self.puts {
                client.put(&[key], value).await?;
            } else {
                let found = client.get(&[key]).await?.map(|it| (it.len(), it.last()));
                ensure!(found == Some((value.len(), value.last())), "a value is wrong");
            }
            match Instant::now().checked_duration_since(start) {
                Some(time) if time >= TRIAL => break,
                time => calls += u64::from(time.is_some()),
            }
        }
        Ok(calls)
    }
}
