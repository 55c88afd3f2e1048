//! Has a server return each word: `echo_client ADDR:PORT WORD...`.

use iwarp::blocking::Connection;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let server = Connection::connect(arguments.next().ok_or("usage: ADDR:PORT WORD...")?)?;
    for word in arguments {
        server.send(word.as_bytes())?;
        let answer = server.recv()?.ok_or("the server has left")?;
        println!("{}", String::from_utf8_lossy(&answer));
    }
    Ok(server.close()?)
}
