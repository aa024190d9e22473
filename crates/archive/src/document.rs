//! The archive's JSON files. Each has the format's version, and a checksum of the rest.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Error;

/// The layout that this build writes.
const FORMAT: u64 = 1;

const CHECKSUM: &str = "sha256";

pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes))
}

/// The SHA-256 of a document's compact form, with sorted keys.
fn checksum(document: &mut Value) -> String {
    document.sort_all_objects();
    sha256(document.to_string().as_bytes())
}

pub(crate) fn encode(content: &impl Serialize) -> Vec<u8> {
    let mut document = serde_json::json!(content);
    document["format"] = FORMAT.into();
    document[CHECKSUM] = checksum(&mut document).into();
    format!("{document:#}\n").into_bytes()
}

pub(crate) fn decode<T: DeserializeOwned>(name: String, bytes: &[u8]) -> Result<T, Error> {
    let unreadable = |error: serde_json::Error| Error::Unreadable(name.clone(), error.to_string());
    let mut document: Value = serde_json::from_slice(bytes).map_err(unreadable)?;
    if let Some(format) = document["format"].as_u64().filter(|format| *format > FORMAT) {
        return Err(Error::Newer(name, format));
    }
    let written = document.as_object_mut().and_then(|fields| fields.remove(CHECKSUM));
    if written != Some(checksum(&mut document).into()) {
        return Err(Error::Altered(name));
    }
    serde_json::from_value(document).map_err(unreadable)
}
