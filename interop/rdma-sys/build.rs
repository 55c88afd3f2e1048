//! Writes a comparison for each record, field and constant that `iwarp-sys` lists.

use std::{env, fmt::Write, fs, path::Path};

use iwarp_sys::table;

/// Our name for a record or field, and that of rdma-sys where it differs.
const RENAMED: &[(&str, &str)] = &[
    ("rdma_cm_event_param", "param_t"),
    ("ibv_send_wr_remote", "wr_t"),
    ("ibv_send_wr_rdma", "rdma_t"),
    ("ibv_send_wr_atomic", "atomic_t"),
    ("ibv_send_wr_ud", "ud_t"),
    ("ibv_send_wr_bind_mw", "bind_mw_t"),
    ("rdma_addr.src_storage", "src_addr_union"),
    ("rdma_addr.dst_storage", "dst_addr_union"),
    ("rdma_addr.ibaddr", "addr"),
    ("ibv_wc.imm_data", "imm_data_invalidated_rkey_union"),
    ("ibv_send_wr.imm_data", "imm_data_invalidated_rkey_union"),
    ("ibv_send_wr.bind_mw", "bind_mw_tso_union"),
];

fn theirs<'a>(key: &str, ours: &'a str) -> &'a str {
    RENAMED.iter().find(|(name, _)| *name == key).map_or(ours, |(_, other)| other)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut code = String::from("records! {\n");
    for record in table::records() {
        let name = theirs(record.name, record.name);
        writeln!(code, "{name} {} {} {{", record.size, record.align)?;
        for field in record.fields {
            let member = theirs(&format!("{}.{}", record.name, field.name), field.name);
            writeln!(code, "    [{member}] {}", field.offset)?;
        }
        code += "}\n";
    }
    code += "}\nconstants! {\n";
    for constant in table::constants() {
        writeln!(code, "{} = {},", constant.name, constant.value)?;
    }
    code += "}\n";
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("table.rs"), code)?)
}
