//! What version 0.1.0 of the command gave its users: C symbols, options, variables and JSON fields.
//!
//! The lists come from that version's binary. Later versions may add to what they name, but must
//! keep all of it, so a failure here is never mended by changing a list.

mod json;
mod options;
mod settings;
mod support;
mod symbols;
mod variables;
