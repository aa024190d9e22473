//! A backup is the stream that `mariadb-backup` writes.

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

use super::state::State;
use super::{Galera, accounts};
use crate::files::spawn_blocking;
use crate::mysql::check_tables::check_tables;
use crate::mysql::{events, path_option};
use crate::unpack::confine;
use crate::{Backups, Error, LogExporter, RecoveryTarget, Runner};

const PROGRAM: &str = "mariadb-backup";

/// The layout of InnoDB's files, which a backup comes with.
const LAYOUT: &str = "backup-my.cnf";

/// They list the old group's members. The server makes them anew.
const DROP_GALERA_TABLES: &str = "DROP TABLE IF EXISTS mysql.wsrep_cluster, \
    mysql.wsrep_cluster_members, mysql.wsrep_streaming_log, mysql.wsrep_allowlist;\n";

/// `mariadb-backup` names each file that it copies, in lines of the same form.
pub(super) fn parse_error(line: &str) -> Option<&str> {
    let is_fault =
        ["FATAL ERROR: ", " Error: ", " error: ", " Failed "].iter().any(|it| line.contains(it));
    let message = line.strip_prefix('[')?.split_once("] ")?.1;
    is_fault
        .then(|| message.trim_start_matches(|it: char| it.is_ascii_digit() || "-: ".contains(it)))
}

/// Passes the stream on, as far as its paths stay in the folder. `mbstream` would follow any.
fn vet(input: &mut impl Read, output: &mut impl Write) -> Result<(), Error> {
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
        confine(Path::new(OsStr::from_bytes(&head[start..]))).map(drop)
    }
    fn unknown() -> Error {
        Error::Unsound(format!("the backup is not a stream of {PROGRAM}"))
    }
    loop {
        // A chunk begins with a magic word, its flags and its kind.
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
            // Its length, then its place in the file and its checksum.
            b'P' => u64::from_le_bytes(take(input, &mut head)?).saturating_add(12),
            _ => return Err(unknown()),
        };
        output.write_all(&head)?;
        io::copy(&mut input.take(payload), output)?;
    }
}

/// Takes out what would point InnoDB at files in other places.
fn confine_layout(data: &Path) -> Result<(), Error> {
    let layout = fs::read_to_string(data.join(LAYOUT))?;
    let lines = layout
        .lines()
        .filter(|it| it.starts_with("innodb_") && !it.contains(['/', '\\']) && !it.contains(".."));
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
                // It holds the name that a table is to be moved to.
                Some("ren") => drop(confine(Path::new(&fs::read_to_string(file)?))?),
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
        let mut command = self.command(PROGRAM, &State::of(data).backup_login(), data)?;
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
        match tokio::join!(spawn_blocking(move || vet(&mut input, &mut writer)), extract) {
            (Err(refusal @ Error::Unsound(_)), _) => Err(refusal),
            (vetted, extracted) => extracted.and(vetted),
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
        confine_layout(data)?;
        let mut prepare = self.program(PROGRAM)?;
        prepare.arg(path_option("--defaults-file=", &data.join(LAYOUT))).arg("--prepare");
        prepare.arg(path_option("--target-dir=", data));
        runner.run(prepare, None).await?;
        for entry in fs::read_dir(data)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_a_note =
                ["xtrabackup_", "mariadb_backup_", LAYOUT].iter().any(|it| name.starts_with(it));
            if is_a_note && entry.file_type()?.is_file() {
                fs::remove_file(entry.path())?;
            }
        }
        let script = accounts::take_over(&self.setup)? + DROP_GALERA_TABLES;
        self.run_alone(runner, data, settings, &script).await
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
            paths.iter().map(|it| [&(it.len() as u32).to_le_bytes(), it.as_bytes()].concat());
        [b"XBSTCK01\0".to_vec(), vec![kind], paths.flatten().collect(), rest.to_vec()].concat()
    }

    #[test]
    fn no_table_is_renamed_out_of_the_data_folder() {
        let data = tempfile::TempDir::new().unwrap();
        fs::create_dir(data.path().join("shop")).unwrap();
        fs::write(data.path().join(LAYOUT), "").unwrap();
        for (target, is_taken) in [("shop/b", true), ("../../b", false)] {
            fs::write(data.path().join("shop/a.ren"), target).unwrap();
            assert_eq!(confine_layout(data.path()).is_ok(), is_taken);
        }
    }

    #[test]
    fn no_path_in_a_stream_leads_out_of_the_data_folder() {
        let payload = [&2_u64.to_le_bytes()[..], &[0; 12], b".."].concat();
        let sound =
            [chunk(b'P', &["shop/a.ibd"], &payload), chunk(b'R', &["a", "./b"], &[])].concat();
        for (last, is_taken) in [
            (chunk(b'E', &["shop/a.ibd"], &[]), true),
            (chunk(b'P', &["../a"], &payload), false),
            (chunk(b'D', &["/a"], &[]), false),
            (chunk(b'D', &["..\0a"], &[]), false),
            (chunk(b'R', &["a", "b/../../c"], &[]), false),
            (chunk(b'?', &["a"], &[]), false),
        ] {
            let (stream, mut passed) = ([&sound[..], &last].concat(), Vec::new());
            assert_eq!(vet(&mut &stream[..], &mut passed).is_ok(), is_taken);
            assert_eq!(passed, if is_taken { &stream[..] } else { &sound });
        }
    }
}
