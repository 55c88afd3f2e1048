//! Has the C compiler check every size, alignment, offset and constant against rdma-core's headers.

use std::env;
use std::io::{Write, stderr};
use std::process::{Command, Output, Stdio};

use iwarp_sys::table::{self, Record};

const HEADERS: &str = "#include <infiniband/verbs.h>\n#include <rdma/rdma_cma.h>\n";

/// Later releases of rdma-core add to these, and tell the library which size a program knows.
const GROWING: [&str; 4] = ["ibv_device_attr_ex", "ibv_port_attr", "ibv_qp_ex", "verbs_context"];

fn compile(body: &str) -> Output {
    let mut compiler = Command::new(env::var_os("CC").unwrap_or("cc".into()))
        .args(["-fsyntax-only", "-xc", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("a C compiler");
    let mut input = compiler.stdin.take().unwrap();
    // A compiler that stops reading says why in its output.
    std::thread::scope(|scope| {
        scope.spawn(move || write!(input, "{HEADERS}{body}"));
        compiler.wait_with_output().unwrap()
    })
}

fn equal(expression: &str, value: impl std::fmt::Display) -> String {
    format!("_Static_assert((long long)({expression}) == {value}, \"{expression} is {value}\");\n")
}

fn record_checks(record: &Record) -> String {
    let name = record.name;
    let c_type = match record.member_path.and_then(|path| path.split_once('.')) {
        Some((outer, member)) => format!("__typeof__(((struct {outer} *)0)->{member})"),
        None => format!("struct {name}"),
    };
    let mut checks = equal(&format!("_Alignof({c_type})"), record.align);
    let size = format!("sizeof({c_type})");
    checks += &match GROWING.contains(&name) {
        true => equal(&format!("NEWER ? {size} >= {0} : {size} == {0}", record.size), 1),
        false => equal(&size, record.size),
    };
    for field in record.fields {
        let member = field.c_name.unwrap_or(field.name);
        let offset = format!("offsetof({c_type}, {member})");
        checks += &match name {
            // It grows at the front, so its fields keep their distance from the end.
            "verbs_context" => equal(&format!("{size} - {offset}"), record.size - field.offset),
            _ => equal(&offset, field.offset),
        };
        checks += &equal(&format!("sizeof((({c_type} *)0)->{member})"), field.size);
    }
    checks
}

#[test]
fn declarations_match_the_headers() {
    // The declarations follow rdma-core 44, which added the first name and lacks the second.
    if !compile("int known = IBV_WR_ATOMIC_WRITE;").status.success() {
        let missing = "needs the headers of libibverbs-dev and librdmacm-dev, 44 or later";
        assert!(env::var("CI").as_deref() != Ok("true"), "{missing}");
        // Not `eprintln!`, which the test runner hides.
        writeln!(stderr(), "NOT CHECKED: the C layout test {missing}").unwrap();
        return;
    }
    let newer = compile("int known = IBV_WR_FLUSH;").status.success();

    let mut checks = format!("#define NEWER {}\n", u8::from(newer));
    checks.extend(table::records().map(record_checks));
    checks.extend(table::constants().map(|constant| equal(constant.name, constant.value)));
    let output = compile(&checks);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let wrong = compile(&equal("sizeof(struct ibv_sge)", 15));
    assert!(!wrong.status.success(), "the compiler accepts a false claim");
}
