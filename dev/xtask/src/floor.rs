//! The floor: a script promotes one of three plain servers. It knows when the primary dies and
//! tells the writer where to go, so it pays for no detection, no record and no route. Galera has nobody
//! to promote, so it is measured beside itself, on its default time-outs.

pub mod galera;
pub mod mysql;
pub mod postgres;

use std::net::TcpListener;

pub const HOST: &str = "127.0.0.1";

pub fn free_port() -> anyhow::Result<u16> {
    Ok(TcpListener::bind((HOST, 0))?.local_addr()?.port())
}
