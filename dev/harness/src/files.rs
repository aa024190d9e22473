//! Looking through what is on disk.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

/// Every file below `folder`.
pub fn files_below(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .flat_map(|entry| match entry.file_type() {
            Ok(kind) if kind.is_dir() => files_below(&entry.path()),
            Ok(kind) if kind.is_file() => vec![entry.path()],
            _ => Vec::new(),
        })
        .collect()
}

/// Every file below `folder` that has `text` in it.
pub fn files_holding(folder: &Path, text: &str) -> Vec<PathBuf> {
    let mut files = files_below(folder);
    files.retain(|file| read_text(file).is_ok_and(|content| content.contains(text)));
    files
}

pub(crate) fn read_text(file: &Path) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(file)?).into_owned())
}
