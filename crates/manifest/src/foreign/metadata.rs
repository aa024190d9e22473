//! A converted resource's name, labels and annotations.

use std::collections::BTreeMap;

use quorate_api::{Invalid, Metadata};

use super::{Field, Section};
use crate::Namespaces;
use crate::kinds::{LAST_APPLIED, Naming, SET_BY_STORE};

/// The operator that a resource was written for.
pub struct Origin {
    /// Its name in a sentence.
    pub title: &'static str,
    /// What the keys of its own labels and annotations hold.
    pub domain: &'static str,
    /// Those of them that cannot be honoured, each with the reason.
    pub refused: &'static [(&'static str, &'static str)],
}

impl Origin {
    /// The metadata of a resource of that name.
    pub fn metadata(
        &self,
        metadata: &Section<'_>,
        name: String,
        namespaces: Namespaces<'_>,
    ) -> Result<Metadata, Invalid> {
        metadata.ignore(&SET_BY_STORE);
        metadata.ignore(&["generateName"]);
        metadata.get("ownerReferences").leave("nothing owns the converted resource");
        let naming = Naming {
            name,
            namespace: metadata.get("namespace").text()?.unwrap_or_default(),
            labels: self.users_own(&metadata.get("labels"))?,
            annotations: self.users_own(&metadata.get("annotations"))?,
        };
        naming.placed(namespaces)
    }

    /// Labels or annotations, without those that speak to that operator or to kubectl.
    pub fn users_own(&self, field: &Field<'_>) -> Result<BTreeMap<String, String>, Invalid> {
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
