//! One resource of a manifest, with the place where it was written.

use quorate_api::{Invalid, Resource};

use crate::foreign::Provenance;
use crate::kinds;
use crate::printing::to_yaml;
use crate::refusal::Refusal;
use crate::yaml::Node;

/// A valid resource, and where it was read.
pub struct Document {
    /// The resource. For a state folder its namespace is empty, unless the document or `-n` names
    /// one, and the store then chooses it.
    pub resource: Resource,
    pub(crate) file: String,
    /// The document as it was written, which may be as another operator's resource.
    pub(crate) node: Node,
    pub(crate) provenance: Provenance,
}

impl Document {
    /// The resource's name as kubectl prints it, such as `databasecluster/shop`.
    pub fn title(&self) -> String {
        let (kind, metadata) = kinds::identify(&self.resource);
        format!("{}/{}", kind.to_lowercase(), metadata.name)
    }

    /// The resource as one YAML document. A Secret's values are included, as they were written.
    pub fn yaml(&self) -> Result<String, serde_saphyr::ser::Error> {
        to_yaml(&self.resource, &self.node)
    }

    /// Turns an error in the resource into one that names the user's file, line and field.
    pub fn refuse(&self, invalid: Invalid) -> Refusal {
        Refusal::of_field(&self.file, &self.node, self.provenance.trace(invalid))
    }

    /// Refuses the values of a Secret, at whichever field holds them.
    pub fn refuse_values(&self, problem: String) -> Refusal {
        let field = if self.node.get("stringData").is_some() { "stringData" } else { "data" };
        self.refuse(Invalid::new(field, problem))
    }

    /// One line for each field that the conversion of this document dropped or changed.
    pub(crate) fn notes(&self) -> Vec<String> {
        conversion_notes(&self.file, &self.node, &self.provenance)
    }
}

/// One line for each field that a conversion dropped or changed, in the order of the file.
pub fn conversion_notes(file: &str, node: &Node, provenance: &Provenance) -> Vec<String> {
    let locate = |note: &Invalid| Refusal::of_field(file, node, note.clone());
    let mut notes: Vec<_> = provenance.notes.iter().map(locate).collect();
    notes.sort_by_key(Refusal::line);
    notes.iter().map(|note| format!("note: {note}")).collect()
}
