//! What a case is, and how it ends.

use super::{link::Fault, peer::Peer};

/// Which end of each connection the checker is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Initiator,
    Responder,
}

/// What was observed, if it is what was expected.
pub type Outcome = Result<String, Miss>;

/// What was observed in a case that does not pass.
#[derive(Debug, Clone)]
pub enum Miss {
    Fail(String),
    /// The peer declined something that it need not do.
    Unsupported(String),
    /// The case never got to its question.
    Inconclusive(String),
}

impl Miss {
    /// For a step that only prepares the case's question.
    pub fn in_preparation(self) -> Self {
        let (Self::Fail(why) | Self::Unsupported(why) | Self::Inconclusive(why)) = self;
        Self::Inconclusive(format!("before the test: {why}"))
    }
}

impl From<Fault> for Miss {
    fn from(fault: Fault) -> Self {
        Self::Fail(fault.to_string())
    }
}

pub struct Case {
    pub name: &'static str,
    /// The RFC and section that set the rule.
    pub rule: &'static str,
    pub expected: String,
    pub run: Box<dyn Fn(&mut Peer) -> Outcome>,
}

impl Case {
    pub fn new(
        name: &'static str,
        rule: &'static str,
        expected: &str,
        run: impl Fn(&mut Peer) -> Outcome + 'static,
    ) -> Self {
        Self { name, rule, expected: expected.into(), run: Box::new(run) }
    }
}

pub fn verdict(passes: bool, observed: String) -> Outcome {
    if passes { Ok(observed) } else { Err(Miss::Fail(observed)) }
}
