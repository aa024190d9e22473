//! The built binary against real servers: on this machine, where it installs them by itself on
//! first use, and on Kubernetes.
//!
//! Each SQL engine's module includes all of `conformance`, and `replicated` if the engine is of that
//! kind, and adds what is particular to the engine. `local` and `kubernetes` test a platform, on
//! whichever engine suits.
//!
//! A test here has `#[tier(..)]` in place of `#[test]`. See [`runner::Tier`].

#![allow(clippy::unwrap_used, reason = "clippy allows it in tests, but knows only #[test]")]

#[macro_use]
extern crate quorate_tier_macro;

mod kubernetes;
mod local;
mod mariadb;
mod mysql;
mod postgres;
mod runner;
mod solr;
mod steps;
mod zookeeper;

const BINARY: &str = env!("CARGO_BIN_EXE_quorate");

fn main() -> std::process::ExitCode {
    runner::main()
}
