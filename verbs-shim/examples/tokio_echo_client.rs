//! Has a server return each word: `tokio_echo_client ADDR:PORT WORD...`.

use iwarp::tokio::Connection;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let server = Connection::connect(arguments.next().ok_or("usage: ADDR:PORT WORD...")?).await?;
    for word in arguments {
        server.send(word.as_bytes()).await?;
        let answer = server.recv().await?.ok_or("the server has left")?;
        println!("{}", String::from_utf8_lossy(&answer));
    }
    Ok(server.close().await?)
}
