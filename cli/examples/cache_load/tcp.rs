//! The same cache on tokio's TCP: a request and a reply for each call, each behind its length.
//!
//! It is written for speed: one system call each way, and no copy of a value outside the kernel.

use std::{
    io::{self, IoSlice},
    pin::pin,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use crate::{
    measure::Cache,
    protocol::{MAX_MESSAGE, Reply, Request, invalid},
    store::Store,
};

struct Framed(BufReader<TcpStream>);

impl Framed {
    fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true).map(|()| Self(BufReader::new(stream)))
    }

    async fn send(&mut self, head: &[u8], value: &[u8]) -> io::Result<()> {
        let len = ((head.len() + value.len()) as u32).to_be_bytes();
        let mut rest = &mut [&len, head, value].map(IoSlice::new)[..];
        while !rest.is_empty() {
            let written = self.0.write_vectored(rest).await?;
            IoSlice::advance_slices(&mut rest, written);
        }
        Ok(())
    }

    async fn recv(&mut self, message: &mut Vec<u8>) -> io::Result<()> {
        let len = self.0.read_u32().await? as usize;
        if len > MAX_MESSAGE {
            return Err(invalid("the message is too long"));
        }
        message.clear();
        message.reserve_exact(len);
        while message.len() < len {
            if (&mut self.0).take((len - message.len()) as u64).read_buf(message).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(())
    }
}

pub async fn serve(
    address: &str,
    capacity: usize,
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    let (listener, mut stop) = (TcpListener::bind(address).await?, pin!(stop));
    let store = Arc::new(Mutex::new(Store::new(capacity)));
    println!("{}", listener.local_addr()?);
    loop {
        tokio::select! {
            client = listener.accept() => tokio::spawn(session(Framed::new(client?.0)?, store.clone())),
            () = &mut stop => return Ok(()),
        };
    }
}

async fn session(mut client: Framed, store: Arc<Mutex<Store<Bytes>>>) -> io::Result<()> {
    let store = || store.lock().expect("no session has panicked");
    loop {
        let mut message = Vec::new();
        client.recv(&mut message).await?;
        let message = Bytes::from(message);
        let (head, value) = match Request::parse(&message)? {
            Request::Find { key } => match store().get_mut(key) {
                Some(value) => (Reply::Value(&[]), value.clone()),
                None => (Reply::Missing, Bytes::new()),
            },
            Request::Put { key, value } => {
                store().put(key.to_vec(), message.slice_ref(value), value.len());
                (Reply::Stored, Bytes::new())
            }
        };
        client.send(&head.encode(), &value).await?;
    }
}

pub struct Client {
    server: Framed,
    reply: Vec<u8>,
}

impl Client {
    async fn ask(&mut self, head: Request<'_>, value: &[u8]) -> io::Result<Reply<'_>> {
        self.server.send(&head.encode()?, value).await?;
        self.server.recv(&mut self.reply).await?;
        Reply::parse(&self.reply)
    }
}

impl Cache for Client {
    async fn connect(address: &str) -> io::Result<Self> {
        Ok(Self { server: Framed::new(TcpStream::connect(address).await?)?, reply: Vec::new() })
    }

    async fn put(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        self.ask(Request::Put { key, value: &[] }, value).await.map(drop)
    }

    async fn get(&mut self, key: &[u8]) -> io::Result<Option<&[u8]>> {
        match self.ask(Request::Find { key }, &[]).await? {
            Reply::Value(value) => Ok(Some(value)),
            _ => Ok(None),
        }
    }
}
