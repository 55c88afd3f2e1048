//! The report of `iwarp stat`, for people.

use std::fmt;

use iwarp_rnic::{
    stats::{Connection, Dropped, Negotiated, Queue, Stats, Traffic},
    units::{rough_size, rough_time},
};

use super::report::{Process, Rates, Report};
use crate::output::plain;

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.processes.is_empty() {
            return f.write_str("No process of this user has the device open.");
        }
        self.processes.iter().try_for_each(|process| {
            process_lines(process).iter().try_for_each(|line| writeln!(f, "{}", plain(line)))?;
            writeln!(f)
        })
    }
}

fn process_lines(Process { pid, program, error, stats, rates }: &Process) -> Vec<String> {
    let error = error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
    let mut lines = vec![format!("Process {pid} ({program}){error}")];
    for (index, connection) in stats.connections.iter().enumerate() {
        lines.push(format!("  {}", heading(connection)));
        lines.extend(details(connection, rates.get(index)).iter().map(|it| format!("    {it}")));
    }
    lines.extend(other_objects(stats).iter().map(|line| format!("  {line}")));
    lines
}

fn heading(Connection { qp, local, peer, state, carrier, .. }: &Connection) -> String {
    let ends = local.zip(*peer).map(|(local, peer)| format!(", {local} with {peer}"));
    let carrier = carrier.as_ref().map(|carrier| format!(" over {carrier}"));
    format!("QP {qp}: {state}{}{}", ends.unwrap_or_default(), carrier.unwrap_or_default())
}

fn details(it: &Connection, rates: Option<&Rates>) -> Vec<String> {
    let mut lines = Vec::from_iter(it.negotiated.as_ref().map(negotiated));
    lines.push(format!("Sent {}", traffic(&it.sent, rates.map(|it| &it.sent))));
    lines.push(format!("Received {}", traffic(&it.received, rates.map(|it| &it.received))));
    let fill = |Queue { depth, fill, .. }: &Queue| format!("{fill} of {depth}");
    let receives = match &it.receive_queue {
        Some(queue) => format!("RQ {}", fill(queue)),
        None => format!("SRQ {}", it.srq.unwrap_or_default()),
    };
    let Connection { send_cq, receive_cq, held_sends, .. } = it;
    lines.push(format!(
        "SQ {}, into CQ {send_cq}; {receives}, into CQ {receive_cq}; {} held",
        fill(&it.send_queue),
        counted(*held_sends, "Send")
    ));
    lines.extend(it.tcp.as_ref().map(|tcp| {
        let again = counted(tcp.retransmissions, "retransmission");
        format!("TCP: round trip {}, {again}", rough_time(tcp.rtt))
    }));
    lines.extend(it.waiting.iter().map(|wait| format!("Waiting: {wait}")));
    lines.extend(it.end.as_ref().map(|end| format!("Ended: {end}")));
    lines
}

fn negotiated(
    Negotiated { role, mpa_rev, crc, markers, rtr, ird, ord, .. }: &Negotiated,
) -> String {
    let [crc, markers] = [crc, markers].map(|is_on| if *is_on { "on" } else { "off" });
    let rtr = rtr.as_deref().unwrap_or("none");
    format!("MPA {mpa_rev} {role}, CRC {crc}, markers {markers}, RTR {rtr}, IRD {ird}, ORD {ord}")
}

fn traffic(total: &Traffic, rate: Option<&Traffic>) -> String {
    let rate = rate.map(|it| format!("; {}/s, {} messages/s", rough_size(it.bytes), it.messages));
    let messages = counted(total.messages, "message");
    format!("{} in {messages}{}", rough_size(total.bytes), rate.unwrap_or_default())
}

fn other_objects(stats: &Stats) -> Vec<String> {
    let mut lines = Vec::new();
    lines.extend(stats.datagram_qps.iter().map(|it| {
        let Dropped { malformed, stray, too_long, no_receive, .. } = it.dropped;
        let (sent, received) = (traffic(&it.sent, None), traffic(&it.received, None));
        format!(
            "UD QP {}: {}; sent {sent}; received {received}; dropped {malformed} malformed, {stray} \
             stray, {too_long} too long, {no_receive} without a receive",
            it.qp, it.state
        )
    }));
    lines.extend(stats.listeners.iter().map(|it| {
        let (handshakes, requests) =
            (counted(it.handshakes, "handshake"), counted(it.undecided, "request"));
        format!("Listener {}: {handshakes} unfinished, {requests} undecided", it.address)
    }));
    lines.extend(stats.completion_queues.iter().map(|it| {
        let armed = if it.armed { "armed" } else { "not armed" };
        format!("CQ {}: {} of {}, {armed}", it.id, it.fill, it.depth)
    }));
    let srqs = stats.shared_receive_queues.iter();
    lines.extend(srqs.map(|it| format!("SRQ {}: {} of {}", it.id, it.fill, it.depth)));
    lines.extend(stats.regions.iter().map(|it| {
        let access = if it.access.is_empty() { "local-read".into() } else { it.access.join(", ") };
        format!("{}, {} in all: {access}", counted(it.count, "region"), rough_size(it.bytes))
    }));
    lines.extend((stats.windows > 0).then(|| counted(stats.windows, "window")));
    lines.extend(
        stats
            .faults
            .iter()
            .map(|it| format!("Fault {}: has fired {}", it.spec, counted(it.fired, "time"))),
    );
    lines.extend(stats.failures.iter().map(|it| {
        let peer = it.peer.map(|peer| format!(", with {peer}")).unwrap_or_default();
        format!("Failure {} ago{peer}: {}", rough_time(it.age), it.text)
    }));
    lines
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
