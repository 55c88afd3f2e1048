//! The commands, as a user runs them.

use std::{
    io::{BufRead, BufReader},
    net::{SocketAddr, TcpListener},
    process::{Child, Command, Output, Stdio},
};

use serde_json::Value;

fn iwarp(line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_iwarp"));
    command.args(line.split_whitespace());
    command
}

#[track_caller]
fn json(command: &mut Command) -> Value {
    let output = command.arg("--json").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
fn failure(command: &mut Command, status: i32) -> String {
    let Output { status: found, stdout, stderr } = command.output().unwrap();
    let message = String::from_utf8(stderr).unwrap();
    assert_eq!((found.code(), &stdout[..]), (Some(status), &[][..]), "{message}");
    message
}

/// A server for one client, and its address.
fn server(command: &str, address: &str) -> (Child, String) {
    let mut command = iwarp(&format!("{command} --listen {address} --connections 1"));
    let mut child = command.stderr(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
    (child, line.trim().strip_prefix("listening on ").expect(&line).into())
}

#[test]
fn ping_runs_both_ends_with_the_defaults() {
    let report = json(&mut iwarp("ping"));
    let wire = serde_json::json!({"mpa_rev": 2, "crc": true, "markers": false, "rtr": "write"});
    assert_eq!((&report["wire"], &report["count"]), (&wire, &10.into()));
}

#[test]
fn options_override_variables() {
    let mut command = iwarp("ping --crc 0 --rtr read --size 1MiB --count 2");
    let report = json(command.env("IWARP_CRC", "nonsense").env("IWARP_MARKERS", "ON"));
    let wire = serde_json::json!({"mpa_rev": 2, "crc": false, "markers": true, "rtr": "read"});
    assert_eq!((&report["wire"], &report["size"]), (&wire, &1048576.into()));
}

#[test]
fn an_empty_variable_counts_as_unset() {
    let empty = ["IWARP_CRC", "IWARP_DEVICE", "IWARP_LOG", "IWARP_PCAP"].map(|name| (name, ""));
    assert_eq!(json(iwarp("ping --count 1").envs(empty))["device"], "iwarp0");
}

#[test]
fn a_variable_that_is_not_text_is_refused() {
    use std::{ffi::OsStr, os::unix::ffi::OsStrExt};
    let output = iwarp("ping").env("IWARP_PCAP", OsStr::from_bytes(b"\xff.pcap")).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8(output.stderr).unwrap().contains("IWARP_PCAP: expected UTF-8 text"));
}

#[test]
fn ping_reaches_a_server_by_name_or_ipv6() {
    for (listen, host) in [("127.0.0.1:0", "localhost"), ("[::1]:0", "[::1]")] {
        let (mut server, address) = server("ping", listen);
        let port = address.parse::<SocketAddr>().unwrap().port();
        assert_eq!(json(&mut iwarp(&format!("ping {host}:{port} --size 1")))["peer"], address);
        assert!(server.wait().unwrap().success());
    }
}

#[test]
fn perf_measures_each_operation_beside_bare_tcp() {
    let (mut server, address) = server("perf", "127.0.0.1:0");
    for line in [format!("perf {address}"), "perf".into()] {
        let report = json(&mut iwarp(&format!("{line} --size 1,100K --rounds 1 --time 5ms")));
        let results = report["results"].as_array().unwrap();
        assert_eq!(results.len(), 2 * 2 * 3);
        assert!(results.iter().all(|row| row["ratio"].as_f64().unwrap() > 0.0), "{report}");
    }
    assert!(server.wait().unwrap().success());
}

#[test]
fn devices_lists_the_software_device_first() {
    assert_eq!(json(&mut iwarp("devices"))["devices"][0]["name"], "iwarp0");
}

#[test]
fn a_refused_connection_or_a_busy_port_gives_one_line() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let busy = taken.local_addr().unwrap();
    // A connected socket's port has no listener, and nobody else can take it.
    let holder = std::net::TcpStream::connect(busy).unwrap();
    let closed = holder.local_addr().unwrap();
    for command in ["ping", "perf"] {
        for (arguments, address, why) in [("--listen", busy, "in use"), ("", closed, "refused")] {
            let message = failure(&mut iwarp(&format!("{command} {arguments} {address}")), 1);
            assert!(message.contains(&address.to_string()) && message.contains(why), "{message}");
            assert_eq!(message.lines().count(), 1, "{message}");
        }
    }
}

#[test]
fn wrong_usage_names_the_option_and_the_choices() {
    assert!(failure(&mut iwarp("ping --crc maybe"), 2).contains("--crc: expected on|off"));
    assert!(failure(iwarp("ping").env("IWARP_MPA_REV", "3"), 2).contains("REV: expected 1|2"));
    assert!(failure(&mut iwarp("ping --size 0"), 2).contains("--size"));
    assert!(failure(&mut iwarp("ping localhost"), 2).contains("HOST:PORT"));
    assert!(failure(&mut iwarp("ping --device nope"), 1).contains("iwarp0"));
}

#[test]
fn completions_know_the_commands_and_their_options() {
    for shell in ["bash", "zsh", "fish"] {
        let script = iwarp(&format!("completions {shell}")).output().unwrap().stdout;
        let script = String::from_utf8(script).unwrap();
        assert!(["check", "mpa-rev", "print-env"].iter().all(|it| script.contains(it)), "{shell}");
    }
}

#[test]
fn stat_and_fault_reach_a_running_process() {
    let (mut server, address) = server("ping", "127.0.0.1:0");
    let pid = server.id();
    let own = |line: &str| {
        let report = json(&mut iwarp(line));
        report["processes"].as_array().unwrap().iter().find(|it| it["pid"] == pid).unwrap().clone()
    };
    assert_eq!(own("stat")["listeners"][0]["address"], address);
    let order =
        |rest: &str| assert!(iwarp(&format!("fault {pid} {rest}")).status().unwrap().success());
    order("reject");
    assert!(failure(&mut iwarp(&format!("ping {address}")), 1).contains("rejected"));
    let report = own(&format!("stat {pid}"));
    assert_eq!(report["faults"], serde_json::json!([{"spec": "reject", "fired": 1}]));
    let text = String::from_utf8(iwarp(&format!("stat {pid}")).output().unwrap().stdout).unwrap();
    assert!(
        text.contains(&format!("Listener {address}")) && text.contains("reject fires"),
        "{text}"
    );

    order("--clear");
    json(&mut iwarp(&format!("ping {address}")));
    assert!(server.wait().unwrap().success());
    assert!(failure(&mut iwarp(&format!("stat {pid}")), 1).contains("no process"));
}

#[test]
fn a_watch_gives_rates_and_ends_with_its_reader() {
    let (mut server, address) = server("ping", "127.0.0.1:0");
    let mut client = iwarp(&format!("ping {address} --count 4000000000")).spawn().unwrap();
    let mut watch = iwarp(&format!("stat {} --watch --interval 20ms --json", server.id()));
    let mut watch = watch.stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(watch.stdout.take().unwrap()).lines().take(1000);
    let mut reports = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let rate = |report: Value| report["processes"][0]["rates"][0]["sent"]["messages"].as_u64();
    let has_rate = reports.any(|report| rate(report) > Some(0));
    drop(reports);
    let status = watch.wait().unwrap();
    for end in [&mut client, &mut server] {
        end.kill().unwrap();
        end.wait().unwrap();
    }
    assert!(has_rate && status.success());
}

#[test]
fn a_fault_fails_a_ping_and_a_wrong_one_starts_nothing() {
    let message = failure(&mut iwarp("ping --size 64K --count 99 --fault corrupt:after=1MiB"), 1);
    assert!(
        message.contains("fault corrupt:after=1MiB fires") && message.contains("CRC"),
        "{message}"
    );
    assert!(failure(iwarp("ping").env("IWARP_FAULT", "reject"), 1).contains("refused"));
    for line in ["run --fault melt echo started", "ping --fault melt", "fault 1 melt"] {
        assert!(failure(&mut iwarp(line), 2).contains("reset, stall, delay"), "{line}");
    }
    assert!(
        failure(iwarp("run echo started").env("IWARP_FAULT", "delay"), 2).contains("IWARP_FAULT")
    );
}
