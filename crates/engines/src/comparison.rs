//! Compares the members' data.
