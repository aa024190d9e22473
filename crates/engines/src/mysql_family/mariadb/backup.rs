//! MariaDB's backups. A backup is the stream that `mariadb-backup` writes.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use async_trait::async_trait;
use quorate_api::Settings;
use quorate_protocol::TableCheck;

use super::state::GaleraFolder;
use super::{Galera, accounts};
use crate::files::spawn_blocking;
use crate::mysql_family::shared::check_tables::check_tables;
use crate::mysql_family::shared::events;
use crate::mysql_family::shared::programs::path_option;
use crate::unpack::check_relative;
use crate::{Backups, Error, LogExporter, RecoveryTarget, Runner};

const PROGRAM: &str = "mariadb-backup";

/// The option file in a backup that describes the layout of InnoDB's files.
const LAYOUT: &str = "backup-my.cnf";

/// These tables list the old group's members. The server creates them again.
const DROP_GALERA_TABLES: &str = "DROP TABLE IF EXISTS mysql.wsrep_cluster, \
    mysql.wsrep_cluster_members, mysql.wsrep_streaming_log, mysql.wsrep_allowlist;\n";

/// The error in a line from `mariadb-backup`. Its progress lines have the same format, so errors
/// are recognised by their words.
pub(super) fn parse_error(line: &str) -> Option<&str> {
    let is_error = ["FATAL ERROR: ", " Error: ", " error: ", " Failed "]
        .iter()
        .any(|word| line.contains(word));
    let message = line.strip_prefix('[')?.split_once("] ")?.1;
    is_error.then(|| message.trim_start_matches(|c: char| c.is_ascii_digit() || "-: ".contains(c)))
}

/// Copies a backup stream, and fails at the first path that points outside the folder. `mbstream`
/// itself would follow any path.
fn copy_checked_stream(input: &mut impl Read, output: &mut impl Write) -> Result<(), Error> {
    fn take<const N: usize>(input: &mut impl Read, head: &mut Vec<u8>) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        input.read_exact(&mut bytes)?;
        head.extend(bytes);
        Ok(bytes)
    }
    fn path(input: &mut impl Read, head: &mut Vec<u8>) -> Result<(), Error> {
        let (length, start) = (u32::from_le_bytes(take(input, head)?), head.len());
        input.take(length.min(4096).into()).read_to_end(head)?;
        if head.len() - start != length as usize || head[start..].contains(&0) {
            return Err(unknown());
        }
        check_relative(Path::new(OsStr::from_bytes(&head[start..]))).map(drop)
    }
    fn unknown() -> Error {
        Error::Unsound(format!("the backup is not a stream of {PROGRAM}"))
    }
    loop {
        // A chunk begins with a magic word, its flags and its type.
        let mut head = Vec::new();
        input.take(10).read_to_end(&mut head)?;
        let kind = match head.strip_prefix(b"XBSTCK01") {
            _ if head.is_empty() => return Ok(()),
            Some(&[_, kind]) => kind,
            _ => return Err(unknown()),
        };
        path(input, &mut head)?;
        let payload = match kind {
            b'E' | b'D' => 0,
            b'R' => path(input, &mut head).map(|()| 0)?,
            b'S' => take::<8>(input, &mut head).map(|_| 0)?,
            // A payload has its length, then its offset in the file and its checksum.
            b'P' => u64::from_le_bytes(take(input, &mut head)?).saturating_add(12),
            _ => return Err(unknown()),
        };
        output.write_all(&head)?;
        io::copy(&mut input.take(payload), output)?;
    }
}

/// Removes the options and link files that would point InnoDB at files outside `data`.
fn remove_outside_paths(data: &Path) -> Result<(), Error> {
    let layout = fs::read_to_string(data.join(LAYOUT))?;
    let lines = layout.lines().filter(|line| {
        line.starts_with("innodb_") && !line.contains(['/', '\\']) && !line.contains("..")
    });
    fs::write(
        data.join(LAYOUT),
        lines.fold("[mysqld]\n".to_owned(), |all, line| all + line + "\n"),
    )?;
    for schema in fs::read_dir(data)? {
        let schema = schema?;
        let files = fs::read_dir(schema.path()).into_iter().flatten();
        for file in files.chain([Ok(schema)]) {
            let file = file?.path();
            match file.extension().and_then(OsStr::to_str) {
                Some("isl") => fs::remove_file(file)?,
                // A `.ren` file holds the path that a table is to be renamed to.
                Some("ren") => drop(check_relative(Path::new(&fs::read_to_string(file)?))?),
                _ => {}
            }
        }
    }
    Ok(())
}

#[async_trait(?Send)]
impl Backups for Galera {
    async fn back_up(
        &self,
        runner: &dyn Runner,
        data: &Path,
        scratch: &Path,
        output: PipeWriter,
    ) -> Result<(), Error> {
        events::wait_until_recorded(data, &self.setup).await;
        fs::create_dir(scratch)?;
        let mut command = self.command(PROGRAM, &GaleraFolder::of(data).backup_login(), data)?;
        command.args(["--backup", "--stream=mbstream"]).current_dir(data);
        command.args(["--target-dir=", "--tmpdir="].map(|option| path_option(option, scratch)));
        runner.pipe(command, output).await
    }

    fn needs_room(&self) -> bool {
        false
    }

    /// Galera's transactions are not replayed from logs.
    fn log_exporter(&self) -> Option<LogExporter> {
        None
    }

    async fn unpack(
        &self,
        runner: &dyn Runner,
        mut input: PipeReader,
        into: &Path,
    ) -> Result<(), Error> {
        DirBuilder::new().mode(0o700).create(into)?;
        let (reader, mut writer) = io::pipe()?;
        let mut command = self.program("mbstream")?;
        command.arg("--extract").arg(path_option("--directory=", into));
        let extract = runner.run(command, Some(File::from(OwnedFd::from(reader))));
        match tokio::join!(
            spawn_blocking(move || copy_checked_stream(&mut input, &mut writer)),
            extract
        ) {
            (Err(refusal @ Error::Unsound(_)), _) => Err(refusal),
            (checked, extracted) => extracted.and(checked),
        }
    }

    async fn restore(
        &self,
        runner: &dyn Runner,
        data: &Path,
        settings: &Settings,
        _: PipeReader,
        _: &RecoveryTarget,
    ) -> Result<(), Error> {
        remove_outside_paths(data)?;
        let mut prepare = self.program(PROGRAM)?;
        prepare.arg(path_option("--defaults-file=", &data.join(LAYOUT))).arg("--prepare");
        prepare.arg(path_option("--target-dir=", data));
        runner.run(prepare, None).await?;
        for entry in fs::read_dir(data)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_backup_metadata = ["xtrabackup_", "mariadb_backup_", LAYOUT]
                .iter()
                .any(|prefix| name.starts_with(prefix));
            if is_backup_metadata && entry.file_type()?.is_file() {
                fs::remove_file(entry.path())?;
            }
        }
        let script = accounts::replace_accounts(&self.setup)? + DROP_GALERA_TABLES;
        self.run_offline(runner, data, settings, &script).await
    }

    async fn check_tables(&self, data: &Path) -> Result<TableCheck, Error> {
        check_tables(self.local(data).await?.connection).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chunk(kind: u8, paths: &[&str], rest: &[u8]) -> Vec<u8> {
        let paths =
            paths.iter().map(|path| [&(path.len() as u32).to_le_bytes(), path.as_bytes()].concat());
        [b"XBSTCK01\0".to_vec(), vec![kind], paths.flatten().collect(), rest.to_vec()].concat()
    }

    #[test]
    fn no_table_is_renamed_out_of_the_data_folder() {
        let data = tempfile::TempDir::new().unwrap();
        fs::create_dir(data.path().join("shop")).unwrap();
        fs::write(data.path().join(LAYOUT), "").unwrap();
        for (target, is_accepted) in [("shop/b", true), ("../../b", false)] {
            fs::write(data.path().join("shop/a.ren"), target).unwrap();
            assert_eq!(remove_outside_paths(data.path()).is_ok(), is_accepted);
        }
    }

    #[test]
    fn no_path_in_a_stream_leads_out_of_the_data_folder() {
        let payload = [&2_u64.to_le_bytes()[..], &[0; 12], b".."].concat();
        let valid =
            [chunk(b'P', &["shop/a.ibd"], &payload), chunk(b'R', &["a", "./b"], &[])].concat();
        for (last, is_accepted) in [
            (chunk(b'E', &["shop/a.ibd"], &[]), true),
            (chunk(b'P', &["../a"], &payload), false),
            (chunk(b'D', &["/a"], &[]), false),
            (chunk(b'D', &["..\0a"], &[]), false),
            (chunk(b'R', &["a", "b/../../c"], &[]), false),
            (chunk(b'?', &["a"], &[]), false),
        ] {
            let (stream, mut passed) = ([&valid[..], &last].concat(), Vec::new());
            assert_eq!(copy_checked_stream(&mut &stream[..], &mut passed).is_ok(), is_accepted);
            assert_eq!(passed, if is_accepted { &stream[..] } else { &valid });
        }
    }
}
