//! Other people's manifests, and dumps of whole clusters. They are far larger than ours, and are
//! read as kubectl reads them.

use std::path::Path;

use serde_json::Value;

use crate::yaml::{self, Broken, Limits};
use crate::{Refusal, read_text};

const LIMITS: Limits =
    Limits { depth: 100, documents: 200_000, values: 10_000_000, text_bytes: 128 << 20 };

/// Gives each document to `take`, which says how many objects were in it.
pub fn read_dump(path: &Path, take: impl FnMut(Value) -> usize) -> Result<(), Refusal> {
    let (file, text) = read_text(path, LIMITS.text_bytes as u64)?;
    let documents = yaml::parse_within::<Value>(&text, LIMITS);
    let documents =
        documents.map_err(|Broken { line, problem }| Refusal::of_file(&file, line, problem))?;
    // That is what kubectl prints when it finds nothing.
    let is_empty_list = documents.iter().any(|it| it["items"] == Value::Array(Vec::new()));
    match documents.into_iter().map(take).sum::<usize>() {
        0 if !is_empty_list => Err(Refusal::of_file(
            &file,
            None,
            "holds no Kubernetes object; a dump takes \"kubectl get … -o yaml\"",
        )),
        _ => Ok(()),
    }
}
