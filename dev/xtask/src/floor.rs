//! The floor: a script promotes one of three plain servers. It knows when the primary dies and
//! tells the writer where to go, so it pays for no detection, no record and no route. Galera has nobody
//! to promote, so it is measured beside itself, on its default time-outs.

pub mod galera;
pub mod mysql;
pub mod postgres;

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use quorate_api::Address;
use quorate_harness::{Cluster, Engine, Folder, Login, Platform, Running};

pub const HOST: &str = "127.0.0.1";

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind((HOST, 0))?.local_addr()?.port())
}

/// The user of all plain servers.
pub const USER: &str = "floor";

/// The data that plain servers start from. Each round copies it, because a crashed primary cannot
/// simply rejoin.
pub struct Seed<'a> {
    pub folder: &'a Folder,
    /// The server's program.
    pub program: PathBuf,
    pub password: String,
    /// The sizes of the buffers and logs, as the cluster's members have them.
    pub sizes: Vec<(&'static str, String)>,
}

impl<'a> Seed<'a> {
    /// Creates data for servers like those of a MySQL or PostgreSQL cluster.
    pub fn like(cluster: &Cluster<'a>, mix_bytes: Option<u64>) -> Result<Self> {
        let folder = cluster.platform();
        let names = folder.engine().pick(
            ["innodb_buffer_pool_size", "innodb_redo_log_capacity"],
            ["shared_buffers", "max_wal_size"],
        );
        let mut session = cluster.read_write()?.connect()?;
        let sizes = names.into_iter().map(|name| Ok((name, session.variable(name)?)));
        let seed = Self {
            folder,
            program: cluster.server(&cluster.primary()?)?.program()?,
            password: uuid::Uuid::new_v4().simple().to_string(),
            sizes: sizes.collect::<Result<_>>()?,
        };
        if folder.engine() == Engine::MySql {
            mysql::create_seed(&seed, mix_bytes)?;
        } else {
            postgres::create_seed(&seed, mix_bytes)?;
        }
        Ok(seed)
    }

    fn data(&self) -> PathBuf {
        self.folder.file("seed")
    }

    /// Copies the data to a new folder. The copy is flushed, or that would slow the round down.
    pub fn copy_to(&self, data: &Path) -> Result<()> {
        let mut copy = Command::new("cp");
        Running::start(copy.arg("--archive").arg(self.data()).arg(data))?.finish()?.success()?;
        Ok(rustix::fs::syncfs(std::fs::File::open(data)?)?)
    }

    /// The login to a server that is yet to start, on a free port.
    pub fn new_login(&self) -> Result<Login> {
        Ok(Login {
            engine: self.folder.engine(),
            address: Address { host: HOST.into(), port: free_port()? },
            username: USER.into(),
            password: self.password.clone(),
        })
    }
}

/// Runs `work` on the primary of three plain servers with the vendor's defaults for synchronous
/// replication.
pub fn with_vendor_defaults<T>(seed: &Seed, work: impl FnOnce(&Login) -> Result<T>) -> Result<T> {
    if seed.folder.engine() == Engine::MySql {
        mysql::with_servers(seed, &[], |servers| work(&servers[0].login))
    } else {
        postgres::with_servers(seed, |primary, _| work(&primary.login))
    }
}
