//! The models keep members in vectors, and the planner names them by ordinal.

use quorate_api::Ordinal;

pub const MAX_MEMBERS: usize = 9;

pub fn ordinal(member: usize) -> Ordinal {
    Ordinal(member as u16)
}

pub fn index(member: Ordinal) -> usize {
    member.0.into()
}
