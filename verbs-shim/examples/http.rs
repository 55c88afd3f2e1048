//! HTTP with hyper, over a byte stream.
//!
//!     http serve ADDR:PORT
//!     http get ADDR:PORT PATH
//!
//! Under `iwarp run` and librdmacm's `librspreload`, an ordinary HTTP client can be its peer too.

use std::{convert::Infallible, error::Error};

use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Full};
use hyper::{Request, Response, body::Incoming, client, header::HOST, server, service::service_fn};
use hyper_util::rt::TokioIo;
use iwarp::tokio::{Stream, StreamListener};

type Result = std::result::Result<(), Box<dyn Error>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve", address] => serve(address).await,
        ["get", address, path] => get(address, path).await,
        _ => Err("usage: http serve|get ADDR:PORT [PATH]".into()),
    }
}

async fn greet(
    request: Request<Incoming>,
) -> std::result::Result<Response<Full<Bytes>>, Infallible> {
    Ok(Response::new(format!("{} over RDMA\n", request.uri().path()).into()))
}

async fn serve(address: &str) -> Result {
    let listener = StreamListener::bind(address).await?;
    eprintln!("listening on {}", listener.address());
    loop {
        let client = TokioIo::new(listener.accept().await?);
        let serving =
            server::conn::http1::Builder::new().serve_connection(client, service_fn(greet));
        tokio::spawn(async { serving.await.unwrap_or_else(|error| eprintln!("{error}")) });
    }
}

async fn get(address: &str, path: &str) -> Result {
    let server = TokioIo::new(Stream::connect(address).await?);
    let (mut sender, connection) = client::conn::http1::handshake(server).await?;
    tokio::spawn(connection);
    let request = Request::get(path).header(HOST, address).body(Empty::<Bytes>::new())?;
    let body = sender.send_request(request).await?.collect().await?.to_bytes();
    print!("{}", String::from_utf8_lossy(&body));
    Ok(())
}
