//! Returns each message to its sender: `tokio_echo_server [ADDR:PORT]`.

use iwarp::tokio::{Connection, Listener};

#[tokio::main(flavor = "current_thread")]
async fn main() -> iwarp::Result<()> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:7471".into());
    let listener = Listener::bind(address).await?;
    eprintln!("listening on {}", listener.address());
    loop {
        let client = listener.accept().await?;
        tokio::spawn(async { echo(client).await.inspect_err(|error| eprintln!("{error}")) });
    }
}

async fn echo(client: Connection) -> iwarp::Result<()> {
    while let Some(message) = client.recv().await? {
        client.send(&message).await?;
    }
    Ok(())
}
