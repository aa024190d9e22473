//! A converted resource's name, labels and annotations.

use std::collections::BTreeMap;

use quorate_api::{Invalid, Metadata};

use super::{Field, Section};

use crate::metadata::{LAST_APPLIED, Namespaces, SET_BY_STORE, UserMetadata};

/// The operator that a resource was written for.
pub struct ForeignOperator {
    /// The operator's name, as a message uses it.
    pub title: &'static str,
    /// The domain in the keys of the operator's own labels and annotations.
    pub domain: &'static str,
    /// The operator's labels and annotations that cannot be honoured, each with the reason.
    pub refused: &'static [(&'static str, &'static str)],
}

impl ForeignOperator {
    /// Converts the metadata of a resource, and gives it `name`.
    pub fn metadata(
        &self,
        metadata: &Section<'_>,
        name: String,
        namespaces: Namespaces<'_>,
    ) -> Result<Metadata, Invalid> {
        metadata.ignore(&SET_BY_STORE);
        metadata.ignore(&["generateName"]);
        metadata.get("ownerReferences").drop_with_note("nothing owns the converted resource");
        let written_metadata = UserMetadata {
            name,
            namespace: metadata.get("namespace").text()?.unwrap_or_default(),
            labels: self.without_operator_keys(&metadata.get("labels"))?,
            annotations: self.without_operator_keys(&metadata.get("annotations"))?,
        };
        written_metadata.with_namespace(namespaces)
    }

    /// The user's own labels or annotations, without those that are meant for the operator or
    /// kubectl.
    pub fn without_operator_keys(
        &self,
        field: &Field<'_>,
    ) -> Result<BTreeMap<String, String>, Invalid> {
        let mut own = BTreeMap::new();
        for (key, value) in field.entries()? {
            if let Some((_, why)) = self.refused.iter().find(|(refused, _)| *refused == key) {
                value.forbid(why)?;
            } else if key.contains(self.domain) {
                value.note(format!("not carried: only {} reads it", self.title));
            } else if key != LAST_APPLIED {
                own.insert(key.to_owned(), value.read()?.unwrap_or_default());
            }
        }
        Ok(own)
    }
}
