//! Runs Quorate for its tests.

pub mod fakes;
