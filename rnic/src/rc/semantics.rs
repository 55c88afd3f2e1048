//! Where the Rust API, libibverbs and programs for InfiniBand expect different things of a QP.

use std::time::Duration;

use iwarp_cm::Config;
use iwarp_rdmap::RNR_RETRY_FOR_EVER;

/// How a queue behaves. The rest of the code asks this, and not who its user is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Semantics {
    /// A wrong lkey or range fails in a completion, when the memory is needed, and not the post.
    pub defers_key_errors: bool,
    /// A request succeeds if all that it could do is over: the bind of a window or to a region that
    /// has been dropped, and the invalidation of a key that is invalid.
    pub(crate) forgives_revoked_keys: bool,
    /// Arming a CQ also counts what has completed since a post. An adapter takes long enough for a
    /// program to post first and arm afterwards.
    pub arms_retroactively: bool,
    /// A refused connection is dialed again for half a second.
    pub awaits_late_listener: bool,
    /// A disconnect during set-up waits for the connection, as in Linux, and does not abort it.
    pub disconnects_when_up: bool,
    /// A closed connection keeps delivering to a live peer, however long that takes.
    pub extends_linger: bool,
    /// A QP that is reset or dropped takes its completions out of its CQs.
    pub withdraws_completions: bool,
    /// A Send waits for its receive for ever if the program's `rnr_retry` says so.
    pub obeys_rnr_retry: bool,
    /// The program's `timeout` and `retry_cnt` say how long a request waits for an absent peer.
    pub(crate) obeys_retry_cnt: bool,
    /// A signaled Write completes only once it is placed, even if the peer acknowledges nothing.
    pub(crate) confirms_writes: bool,
    /// When the peer goes away, receives stay posted. The end is reported once a send has failed.
    pub(crate) defers_peer_loss: bool,
    /// It is as unforgiving as any adapter, in the ways that the methods below say.
    pub(crate) is_strict: bool,
    /// The program takes the device for a RoCE adapter.
    pub(crate) mimics_roce: bool,
}

impl Semantics {
    /// For the crate `iwarp`.
    pub const RUST: Self = Self {
        defers_key_errors: false,
        forgives_revoked_keys: true,
        arms_retroactively: false,
        awaits_late_listener: false,
        disconnects_when_up: false,
        extends_linger: false,
        withdraws_completions: false,
        obeys_rnr_retry: false,
        obeys_retry_cnt: false,
        confirms_writes: false,
        defers_peer_loss: false,
        is_strict: false,
        mimics_roce: false,
    };

    /// For programs that were written for an adapter.
    pub const VERBS: Self = Self {
        defers_key_errors: true,
        forgives_revoked_keys: false,
        arms_retroactively: true,
        awaits_late_listener: true,
        disconnects_when_up: true,
        extends_linger: true,
        withdraws_completions: true,
        obeys_rnr_retry: true,
        obeys_retry_cnt: true,
        confirms_writes: false,
        defers_peer_loss: false,
        is_strict: false,
        mimics_roce: false,
    };

    /// With InfiniBand's rules or without. A QP that is connected by `ibv_modify_qp` has them.
    pub(crate) fn with_infiniband(self, is_on: bool) -> Self {
        Self { confirms_writes: is_on, defers_peer_loss: is_on, ..self }
    }

    pub(crate) fn is_infiniband(self) -> bool {
        self == self.with_infiniband(true)
    }

    /// Whether a queue is made larger than asked for, as on most adapters.
    pub fn rounds_sizes_up(self) -> bool {
        !self.is_strict
    }

    /// Whether an unsignaled request that has finished keeps its slot until a later completion has
    /// been polled, and is flushed if the connection ends before there is one.
    #[inline]
    pub(crate) fn keeps_unsignaled(self) -> bool {
        self.is_strict
    }

    /// Whether the rules of `rc/strict` apply. They are iWARP's, and not InfiniBand's.
    #[inline]
    pub(crate) fn is_strict_iwarp(self) -> bool {
        self.is_strict && !self.is_infiniband() && !self.mimics_roce
    }

    /// Fits `config` to a program that has given this `rnr_retry`, or none.
    pub fn apply_rnr_retry(self, config: &mut Config, rnr_retry: Option<u8>) {
        if self.obeys_rnr_retry && rnr_retry.is_none_or(|count| count >= RNR_RETRY_FOR_EVER) {
            config.timeouts.no_receive = Duration::MAX;
        }
    }
}
