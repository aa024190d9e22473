//! A user's file as text.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::Refusal;

/// What to call it, and one byte more than the limit, so that an endless input is refused too.
pub(super) fn head(path: &Path, limit: u64) -> Result<(String, Vec<u8>), Refusal> {
    let (file, source): (_, io::Result<Box<dyn Read>>) = match path == Path::new("-") {
        true => ("standard input".to_owned(), Ok(Box::new(io::stdin()))),
        false => (path.display().to_string(), File::open(path).map(|it| Box::new(it) as _)),
    };
    let mut bytes = Vec::new();
    match source.and_then(|it| it.take(limit + 1).read_to_end(&mut bytes)) {
        Ok(_) => Ok((file, bytes)),
        Err(error) => Err(Refusal::of_file(&file, None, format!("cannot be read: {error}"))),
    }
}

pub(super) fn decode(file: &str, bytes: &[u8], limit: u64) -> Result<String, Refusal> {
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

/// What to call a file, and its text. `-` is standard input.
pub fn read_text(path: &Path, limit: u64) -> Result<(String, String), Refusal> {
    let (file, bytes) = head(path, limit)?;
    decode(&file, &bytes, limit).map(|text| (file, text))
}
