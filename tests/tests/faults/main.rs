//! Faults on order, and the figures of `Device::stats`. Both concern the whole process, so the
//! tests take turns.

mod calls;
mod closing;
mod connections;
mod device;
mod links;
mod requests;
mod schedules;
mod stats;
mod support;

#[test]
fn all_of_these_pass_over_tcp_too() {
    iwarp_tests::repeat_over_tcp("all_of_these_pass_over_tcp_too");
}
