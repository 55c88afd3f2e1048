//! Returns each message to its sender: `echo_server [ADDR:PORT]`.

use iwarp::blocking::{Connection, Listener};

fn main() -> iwarp::Result<()> {
    let listener = Listener::bind(std::env::args().nth(1).unwrap_or("127.0.0.1:7471".into()))?;
    eprintln!("listening on {}", listener.address());
    loop {
        let client = listener.accept()?;
        std::thread::spawn(move || echo(&client).inspect_err(|error| eprintln!("{error}")));
    }
}

fn echo(client: &Connection) -> iwarp::Result<()> {
    while let Some(message) = client.recv()? {
        client.send(&message)?;
    }
    Ok(())
}
