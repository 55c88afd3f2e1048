//! Other implementations' traffic, decoded and replayed.
//!
//! The Wireshark wiki's sample captures are not part of the project. To test with them, unpack
//! `iwarp_connect`, `iwarp_send_recv` and `iwarp_rdma` into folders of those names, put the
//! SMB Direct sample in `smb_direct`, name every file `*.pcap`, and run
//!
//! ```text
//! IWARP_CAPTURES=FOLDER cargo test -p iwarp-cm --test captures -- --ignored
//! ```

mod capture;
#[expect(dead_code, reason = "the simulation uses the rest")]
#[path = "../sim/endpoint.rs"]
mod endpoint;
#[expect(dead_code, reason = "the simulation uses the rest")]
#[path = "../sim/host.rs"]
mod host;
mod siw;
mod wireshark;
