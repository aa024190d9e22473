//! A user's file as text.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::refusal::Refusal;

/// Returns the file's name for messages, and its bytes. Reads at most one byte more than `limit`, so
/// that an endless input is refused too.
pub fn read_limited(path: &Path, limit: u64) -> Result<(String, Vec<u8>), Refusal> {
    let is_stdin = path == Path::new("-");
    let name = if is_stdin { "standard input".to_owned() } else { path.display().to_string() };
    let mut bytes = Vec::new();
    let outcome = if is_stdin {
        io::stdin().take(limit + 1).read_to_end(&mut bytes)
    } else {
        File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
    };
    match outcome {
        Ok(_) => Ok((name, bytes)),
        Err(error) => Err(Refusal::of_file(&name, None, format!("cannot be read: {error}"))),
    }
}

/// Decodes UTF-8, or UTF-16 with a byte order mark. Refuses more than `limit` bytes.
pub fn decode(file: &str, bytes: &[u8], limit: u64) -> Result<String, Refusal> {
    if bytes.len() as u64 > limit {
        return Err(Refusal::of_file(
            file,
            None,
            format!("is too large; the limit is {} MiB", limit >> 20),
        ));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed {
        let index = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER));
        let line = index.map(|index| index as u64 + 1);
        return Err(Refusal::of_file(file, line, "is not UTF-8 text; save the file as UTF-8"));
    }
    Ok(text.into_owned())
}

/// Returns the file's name for messages, and its text. `-` is standard input.
pub fn read_text(path: &Path, limit: u64) -> Result<(String, String), Refusal> {
    let (file, bytes) = read_limited(path, limit)?;
    decode(&file, &bytes, limit).map(|text| (file, text))
}
