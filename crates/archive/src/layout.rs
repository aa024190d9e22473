//! The names of an archive's files and folders. The crate's documentation says what each holds.

pub const OWNER: &str = "archive.json";
pub const HEAD: &str = "head.json";

pub const BACKUP_MANIFESTS: &str = "backups";
pub const BACKUP_DATA: &str = "data";
pub const LOG_MANIFESTS: &str = "logs";
pub const LOG_DATA: &str = "log-data";

pub const FOLDERS: [&str; 4] = [BACKUP_MANIFESTS, BACKUP_DATA, LOG_MANIFESTS, LOG_DATA];
