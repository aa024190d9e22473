//! Flushes the definitions that MariaDB writes and never flushes: a database's `db.opt`, and the
//! `.par` file of a partitioned table. After a power loss they would be empty, and such a table could
//! not be opened.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::files::unless_absent;

/// Flushes the definitions that have changed since that time.
pub(super) fn flush(data: &Path, since: SystemTime) -> io::Result<()> {
    // A file may be dropped at any moment.
    let flush = |file| unless_absent(File::open(file).and_then(|open| open.sync_all()));
    changed(data, since)?.iter().try_for_each(flush)
}

fn changed(data: &Path, since: SystemTime) -> io::Result<Vec<PathBuf>> {
    let is_new = |path: &Path| {
        fs::metadata(path).and_then(|file| file.modified()).is_ok_and(|time| time >= since)
    };
    let mut files = Vec::new();
    for database in fs::read_dir(data)? {
        let database = database?.path();
        files.push(database.join("db.opt"));
        // A folder can have very many tables, so it is listed only after it has changed.
        if is_new(&database) {
            let tables = fs::read_dir(database).into_iter().flatten().flatten();
            let paths = tables.map(|entry| entry.path());
            files.extend(
                paths.filter(|path| path.extension().is_some_and(|ending| ending == "par")),
            );
        }
    }
    files.retain(|file| is_new(file));
    Ok(files)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn only_new_files_of_the_two_kinds_are_flushed() {
        let data = tempfile::tempdir().unwrap();
        fs::create_dir(data.path().join("app")).unwrap();
        let create = |name| File::create(data.path().join(name)).unwrap();
        drop(["ibdata1", "app/db.opt", "app/new.par", "app/new.ibd"].map(create));
        create("app/old.par").set_modified(SystemTime::UNIX_EPOCH).unwrap();
        let since = SystemTime::now() - Duration::from_secs(60);
        let expected = ["app/db.opt", "app/new.par"].map(|name| data.path().join(name));
        assert_eq!(changed(data.path(), since).unwrap(), expected);
    }
}
