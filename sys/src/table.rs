//! Declares types and constants, and lists them so that tests can check every one.

use crate::{cm, completion, context, device, memory, queue, work};

/// The layout of a struct or union.
#[derive(Debug)]
pub struct Record {
    pub name: &'static str,
    /// For a type that C reaches through another: `outer.member`.
    pub member_path: Option<&'static str>,
    pub size: usize,
    pub align: usize,
    pub fields: &'static [Field],
}

/// The place of a field in its record.
#[derive(Debug)]
pub struct Field {
    pub name: &'static str,
    /// What C calls it, if that differs.
    pub c_name: Option<&'static str>,
    pub offset: usize,
    pub size: usize,
}

/// A named value.
#[derive(Debug)]
pub struct Constant {
    pub name: &'static str,
    pub value: i64,
}

/// Every struct and union of this crate.
pub fn records() -> impl Iterator<Item = &'static Record> {
    [
        cm::RECORDS,
        completion::RECORDS,
        context::RECORDS,
        device::RECORDS,
        memory::RECORDS,
        queue::RECORDS,
        work::RECORDS,
    ]
    .into_iter()
    .flatten()
}

/// Every constant of this crate.
pub fn constants() -> impl Iterator<Item = &'static Constant> {
    [
        cm::CONSTANTS,
        completion::CONSTANTS,
        device::CONSTANTS,
        memory::CONSTANTS,
        queue::CONSTANTS,
        work::CONSTANTS,
    ]
    .into_iter()
    .flatten()
}

macro_rules! optional {
    () => {
        None
    };
    ($value:literal) => {
        Some($value)
    };
}

/// Declares C structs and unions. Every field's type must be valid when all its bytes are zero.
macro_rules! records {
    ($(
        $(#[$attribute:meta])*
        $kind:ident $name:ident $(as $member_path:literal)? {
            $($field:ident $(as $c_name:literal)?: $type:ty,)*
        }
    )*) => {
        $(
            $(#[$attribute])*
            #[repr(C)]
            #[derive(Clone, Copy)]
            #[allow(missing_docs)]
            pub $kind $name {
                $(pub $field: $type,)*
            }

            impl Default for $name {
                #[inline]
                #[allow(unsafe_code)]
                fn default() -> Self {
                    // SAFETY: records hold only integers, raw pointers, optional function
                    // pointers and aggregates of those, for all of which zero is a value.
                    unsafe { std::mem::zeroed() }
                }
            }

            impl std::fmt::Debug for $name {
                fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                    f.debug_struct(stringify!($name)).finish_non_exhaustive()
                }
            }
        )*

        pub(crate) const RECORDS: &[$crate::table::Record] = &[$($crate::table::Record {
            name: stringify!($name),
            member_path: optional!($($member_path)?),
            size: size_of::<$name>(),
            align: align_of::<$name>(),
            fields: &[$($crate::table::Field {
                name: stringify!($field),
                c_name: optional!($($c_name)?),
                offset: std::mem::offset_of!($name, $field),
                size: size_of::<$type>(),
            },)*],
        },)*];
    };
}

/// Declares constants, in groups of one type.
macro_rules! constants {
    ($($type:ty { $($name:ident = $value:expr,)* })*) => {
        $($(
            #[allow(missing_docs)]
            pub const $name: $type = $value;
        )*)*

        pub(crate) const CONSTANTS: &[$crate::table::Constant] = &[$($($crate::table::Constant {
            name: stringify!($name),
            value: $name as i64,
        },)*)*];
    };
}
