//! What may cross threads. A private field can break these promises unnoticed.

use iwarp::{tokio, tokio::Connection, *};

fn shared<T: Send + Sync + 'static>() {}

#[test]
fn handles_memory_and_errors_are_send_and_sync() {
    shared::<(Device, ProtectionDomain, CompletionQueue, QueuePair, SharedReceiveQueue)>();
    shared::<(Listener, ConnectRequest, Events, Event, ConnectionOptions)>();
    shared::<(Buffer, Buffers, Pool, Region, Slice, Window, Work<'static>, Completion)>();
    shared::<(blocking::Connection, blocking::Listener, Connection, tokio::Listener)>();
    shared::<(Error, PostError, End)>();
}

/// It only has to compile.
fn _futures_are_send(
    it: &Connection,
    far: RemoteRegion,
    sink: Buffer,
    source: Buffer,
) -> impl Send {
    let listening = async { tokio::Listener::bind("").await?.accept().await };
    let messages = (Connection::connect(""), it.send(b""), it.recv(), it.close());
    let reads = (it.read(far), it.read_into(sink, far));
    let writes = (it.write(b"", far), it.write_from(source, far));
    (listening, messages, reads, writes, it.fetch_add(far, 1), it.compare_swap(far, 1, 2))
}
