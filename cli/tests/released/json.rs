//! The fields of the JSON reports.

use std::{
    collections::BTreeSet,
    io::{self, BufRead, BufReader},
    process::{Child, Stdio},
    thread,
};

use serde_json::Value;

use crate::support::{User, sections, stdout};

/// Adds the lines that `json.txt` could have for `value`: those with its type, and for a string
/// also those with its text.
fn describe(path: &str, value: &Value, lines: &mut BTreeSet<String>) {
    let kind = match value {
        Value::Object(fields) => {
            return fields
                .iter()
                .for_each(|(key, it)| describe(&format!("{path}.{key}"), it, lines));
        }
        Value::Array(items) => {
            return items.iter().for_each(|it| describe(&format!("{path}[]"), it, lines));
        }
        Value::String(_) => {
            lines.insert(format!("{path} {value}"));
            "string"
        }
        Value::Number(number) if number.is_f64() => "float",
        Value::Number(_) => "integer",
        Value::Bool(_) => "boolean",
        Value::Null => "null",
    };
    lines.insert(format!("{path} {kind}"));
}

/// `iwarp ping --listen`, until it is dropped.
struct Server {
    child: Child,
    address: String,
}

impl Server {
    fn start(user: &User, options: &str) -> Self {
        let mut command = user.iwarp(&format!("ping --listen 127.0.0.1:0 {options}"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut errors, mut line) = (BufReader::new(child.stderr.take().unwrap()), String::new());
        errors.read_line(&mut line).unwrap();
        thread::spawn(move || io::copy(&mut errors, &mut io::sink()));
        Self { child, address: line.trim().strip_prefix("listening on ").expect(&line).into() }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// What the command in a heading of the list prints.
fn report(user: &User, heading: &str) -> String {
    if heading == "ping --listen" {
        let mut server = Server::start(user, "--connections 1 --json");
        stdout(user.iwarp("ping").arg(&server.address));
        return io::read_to_string(server.child.stdout.take().unwrap()).unwrap();
    }
    let server = heading.starts_with("check").then(|| Server::start(user, "--crc off"));
    stdout(user.iwarp(heading).args(server.as_ref().map(|it| &it.address)).arg("--json"))
}

#[test]
fn each_report_keeps_its_fields() {
    let user = User::new();
    for (heading, released) in sections(include_str!("json.txt")) {
        let (report, mut found) = (report(&user, heading), BTreeSet::new());
        assert_eq!(report.lines().count(), 1, "`{heading}` printed {report}");
        describe("", &serde_json::from_str(&report).unwrap(), &mut found);
        let lost: Vec<_> = released.into_iter().filter(|line| !found.contains(*line)).collect();
        assert!(lost.is_empty(), "`{heading}` has lost:\n{}\nfrom {report}", lost.join("\n"));
    }
}
