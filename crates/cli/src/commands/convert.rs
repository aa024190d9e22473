//! `convert`: print our resources for another operator's.

use std::path::PathBuf;

use crate::error::Error;
use crate::session::Session;
use crate::terminal::{note, print};
use quorate_manifest::{Document, Manifest, Namespaces};

pub fn convert(session: &Session<'_>, files: &[PathBuf]) -> Result<(), Error> {
    // No target is asked: names are per namespace, and a resource that names none gets none.
    let namespaces = Namespaces { flag: session.namespace.as_deref(), fallback: Some("") };
    let manifest = Manifest::read(files, namespaces, note)?;
    let documents: Result<Vec<_>, _> = manifest.documents.iter().map(Document::yaml).collect();
    let documents =
        documents.map_err(|error| Error::Failed(format!("cannot write YAML: {error}")))?;
    // So that the output of several runs can be joined.
    documents.iter().try_for_each(|yaml| print(format!("---\n{}", yaml.trim_end_matches('\n'))))
}
