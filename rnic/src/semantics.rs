//! Where the Rust API and libibverbs expect different things of the device.

/// How a queue behaves. The rest of the code asks this, and not who its user is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Semantics {
    /// A wrong lkey or range fails in a completion, when the memory is needed, and not the post.
    pub defers_key_errors: bool,
    /// Arming a CQ also counts what has completed since a post. An adapter takes long enough for a
    /// program to post first and arm afterwards.
    pub arms_retroactively: bool,
    /// A refused connection is dialed again for half a second.
    pub awaits_late_listener: bool,
    /// A disconnect during set-up waits for the connection, as in Linux, and does not abort it.
    pub disconnects_when_up: bool,
    /// A closed connection keeps delivering to a live peer, however long that takes.
    pub outlasts_linger: bool,
    /// A QP that is reset or dropped takes its completions out of its CQs.
    pub withdraws_completions: bool,
}

impl Semantics {
    /// For the crate `iwarp`.
    pub const RUST: Self = Self {
        defers_key_errors: false,
        arms_retroactively: false,
        awaits_late_listener: false,
        disconnects_when_up: false,
        outlasts_linger: false,
        withdraws_completions: false,
    };

    /// For programs that were written for an adapter.
    pub const VERBS: Self = Self {
        defers_key_errors: true,
        arms_retroactively: true,
        awaits_late_listener: true,
        disconnects_when_up: true,
        outlasts_linger: true,
        withdraws_completions: true,
    };
}
