//! What is particular to KubeBlocks in a resource's metadata.

use quorate_api::Invalid;
use uuid::Uuid;

use super::NO_RESTORE;
use crate::foreign::Section;
use crate::foreign::metadata::ForeignOperator;

pub const KUBEBLOCKS: ForeignOperator = ForeignOperator {
    title: "KubeBlocks",
    domain: "kubeblocks.io/",
    refused: &[("kubeblocks.io/restore-from-backup", NO_RESTORE)],
};

/// An operation's name. `generateName` gives a new one each time, as it does with `kubectl create`.
/// Under a fixed name, a second restart would look as if it had already run.
pub fn operation_name(metadata: &Section<'_>) -> Result<String, Invalid> {
    let name = metadata.get("name");
    let prefix = metadata.get("generateName");
    match (name.text()?, prefix.text()?) {
        (None, Some(start)) => {
            prefix.becomes("metadata.name");
            Ok(format!("{start}{:08x}", Uuid::new_v4().as_fields().0))
        }
        _ => name.required(),
    }
}
