//! `convert`: prints Quorate's resources for the manifests of another operator.

use std::path::PathBuf;

use quorate_manifest::{Document, Manifest, Namespaces};

use crate::error::Error;
use crate::session::Session;
use crate::terminal::{note, print};

pub fn convert(session: &Session, files: &[PathBuf]) -> Result<(), Error> {
    // No target is contacted, so a resource that names no namespace gets none.
    let namespaces = Namespaces { flag: session.namespace.as_deref(), fallback: Some("") };
    let manifest = Manifest::read(files, namespaces, note)?;
    let documents: Result<Vec<_>, _> = manifest.documents.iter().map(Document::yaml).collect();
    let documents =
        documents.map_err(|error| Error::Failed(format!("cannot write YAML: {error}")))?;
    // Every document starts with a separator, so that the output of several runs can be joined.
    documents.iter().try_for_each(|yaml| print(format!("---\n{}", yaml.trim_end_matches('\n'))))
}
