//! Faults that a user can order, to see how a program copes.

pub(crate) mod names;
pub(crate) mod spec;
mod syntax;

pub use self::{
    names::{Call, Op, Status},
    spec::{Fault, InvalidFault},
};
