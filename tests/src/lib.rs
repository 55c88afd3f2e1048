//! What the tests of the whole stack share.

mod endpoint;

pub use endpoint::{Endpoint, PATIENCE, any_port, connected, connected_with, device, pattern};
