//! A copy of what no manifest or volume could bring back if the SQLite file were lost: the Secrets,
//! which open the volumes, and the ports, by which clients and servers know each other.
//!
//! Specs and operations are left out, because acting on an outdated one could delete data.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use quorate_operator::StoreError;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::database::Outcome;
use super::rows::{self, SECRET, SecretRow};
use crate::layout::private_file;

/// The file's contents. It is part of the state folder's format.
#[derive(Serialize, Deserialize)]
struct Recovery {
    secrets: Vec<SecretRow>,
    /// The rows of the table `ports`.
    ports: Vec<(u16, String, String)>,
}

fn file(database: &Path) -> PathBuf {
    database.with_file_name("recovery.json")
}

/// Writes the copy. The caller's transaction keeps other processes from doing so meanwhile.
pub(super) fn save(db: &Connection, database: &Path) -> Outcome<()> {
    let mut query = db.prepare("SELECT port, cluster, purpose FROM ports")?;
    let ports = query.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
    let json = serde_json::to_vec(&Recovery { secrets: rows::all(db, SECRET)?, ports })?;
    // The draft has a fixed name, so that the next save replaces one that a kill has left.
    let draft = file(database).with_extension("draft");
    let mut open = private_file().truncate(true).open(&draft)?;
    open.write_all(&json)?;
    open.sync_all()?;
    fs::rename(draft, file(database))?;
    Ok(File::open(database.with_file_name("."))?.sync_all()?)
}

/// Fills a new database from the copy, if there is one.
pub(super) fn restore(db: &Connection, database: &Path) -> Outcome<()> {
    let file = file(database);
    let json = match fs::read(&file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        read => read?,
    };
    // The parser's message is left out, because it could quote a password.
    let Recovery { secrets, ports } = serde_json::from_slice(&json).map_err(|_| {
        StoreError::Refused(format!(
            "{} is new or empty, and {} is damaged. Restore one of them, and keep the volumes.",
            database.display(),
            file.display()
        ))
    })?;
    for mut secret in secrets {
        rows::save(db, SECRET, &mut secret)?;
    }
    for port in ports {
        db.execute("INSERT INTO ports VALUES (?, ?, ?)", port)?;
    }
    Ok(())
}
