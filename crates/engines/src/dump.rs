//! Reads dumps, and loads them.
