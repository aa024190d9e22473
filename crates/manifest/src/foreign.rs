//! Reads another operator's resource so that no field of it goes unnoticed.
//!
//! A conversion asks for each field that it knows, and then carries it over, notes that it is
//! dropped, or refuses it. Any field that it never asked for is unknown, and is refused at the end.

pub mod claim;
pub mod metadata;
pub mod pod;

use std::cell::RefCell;
use std::collections::BTreeMap;

use quorate_api::{Invalid, suggest};
use serde::de::DeserializeOwned;

use crate::fields::verbatim;
use crate::yaml::{Node, Value};

/// What a conversion recorded about the user's fields.
#[derive(Default)]
pub struct Provenance {
    /// The fields that were dropped or changed, each with the reason.
    pub notes: Vec<Invalid>,
    /// For each field of Quorate's resource, the user's field that it came from.
    origins: BTreeMap<String, String>,
}

impl Provenance {
    /// Moves an error from a field of Quorate's resource to the field that the user wrote.
    pub fn trace(&self, invalid: Invalid) -> Invalid {
        invalid.moved(|field| {
            // Of the paths that lead to the field, the longest sorts last.
            let traced = self.origins.iter().rev().find_map(|(ours, theirs)| {
                let rest = field.strip_prefix(ours.as_str())?;
                (rest.is_empty() || rest.starts_with('.')).then(|| format!("{theirs}{rest}"))
            });
            traced.unwrap_or_else(|| field.to_owned())
        })
    }
}

/// The state of one document's conversion.
#[derive(Default)]
pub struct Conversion {
    provenance: RefCell<Provenance>,
    sections: RefCell<BTreeMap<String, Keys>>,
}

#[derive(Default)]
struct Keys {
    written: Vec<String>,
    asked: Vec<&'static str>,
}

impl Conversion {
    /// Opens the document's top-level mapping.
    pub fn open<'a>(&'a self, document: &'a Node) -> Result<Section<'a>, Invalid> {
        Field { conversion: self, path: String::new(), node: Some(document) }.section()
    }

    /// Ends the conversion. Refuses any field that nothing asked for, because it may be one that
    /// protects data.
    pub fn finish(self) -> Result<Provenance, Invalid> {
        for (path, Keys { written, asked }) in self.sections.into_inner() {
            if let Some(key) = written.iter().find(|key| !asked.contains(&key.as_str())) {
                let problem = format!("unknown field; {}", suggest(key, &asked));
                return Err(Invalid::new(join(&path, key), problem));
            }
        }
        Ok(self.provenance.into_inner())
    }
}

fn join(path: &str, key: &str) -> String {
    if path.is_empty() { key.into() } else { format!("{path}.{key}") }
}

/// A mapping whose keys are field names. An absent mapping has no fields.
pub struct Section<'a>(Field<'a>);

impl<'a> Section<'a> {
    /// Returns the field of that name, and marks it as known.
    pub fn get(&self, key: &'static str) -> Field<'a> {
        let Field { conversion, path, node } = &self.0;
        let mut sections = conversion.sections.borrow_mut();
        let asked = &mut sections.entry(path.clone()).or_default().asked;
        if !asked.contains(&key) {
            asked.push(key);
        }
        Field::at(conversion, join(path, key), node.and_then(|node| node.get(key)))
    }

    /// Marks these fields as known, and drops them without a note.
    pub fn ignore(&self, keys: &[&'static str]) {
        keys.iter().for_each(|key| drop(self.get(key)));
    }

    /// Drops these fields, with a note and its reason for each one that has an effect.
    pub fn drop_with_note(&self, fields: &[(&'static str, &str)]) {
        fields.iter().for_each(|(key, why)| self.get(key).drop_with_note(why));
    }

    /// Refuses the first of these fields that has an effect, with its reason.
    pub fn forbid(&self, fields: &[(&'static str, &str)]) -> Result<(), Invalid> {
        fields.iter().try_for_each(|(key, why)| self.get(key).forbid(why))
    }
}

/// A place in the document. An empty field is the same as an absent one.
#[derive(Clone)]
pub struct Field<'a> {
    conversion: &'a Conversion,
    path: String,
    node: Option<&'a Node>,
}

impl<'a> Field<'a> {
    fn at(conversion: &'a Conversion, path: String, node: Option<&'a Node>) -> Self {
        Self { conversion, path, node: node.filter(|node| !matches!(node.value, Value::Null)) }
    }

    /// Opens this field as a mapping, all of whose keys must be asked for.
    pub fn section(&self) -> Result<Section<'a>, Invalid> {
        let written = self.entries()?.into_iter().map(|(key, _)| key.to_owned()).collect();
        self.conversion.sections.borrow_mut().entry(self.path.clone()).or_default().written =
            written;
        Ok(Section(self.clone()))
    }

    /// The entries of a mapping whose keys the user chooses, such as labels.
    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>, Invalid> {
        let entry = |(key, node): &'a (String, Node)| {
            (key.as_str(), Self::at(self.conversion, join(&self.path, key), Some(node)))
        };
        let entries = self.node.map(Node::mapping).transpose();
        let entries = entries.map_err(|error| error.at(&self.path))?;
        Ok(entries.unwrap_or_default().iter().map(entry).collect())
    }

    /// Looks at one key of a mapping that is carried over whole, so its other keys need not be
    /// known.
    pub fn peek(&self, key: &str) -> Result<Self, Invalid> {
        self.entries()?;
        Ok(Self::at(
            self.conversion,
            join(&self.path, key),
            self.node.and_then(|node| node.get(key)),
        ))
    }

    /// The items of a list.
    pub fn items(&self) -> Result<Vec<Self>, Invalid> {
        let item = |(index, node)| {
            Self::at(self.conversion, format!("{}[{index}]", self.path), Some(node))
        };
        let items = self.node.map(Node::list).transpose();
        let items = items.map_err(|error| error.at(&self.path))?;
        Ok(items.unwrap_or_default().iter().enumerate().map(item).collect())
    }

    /// The item of a list that must have exactly one.
    pub fn only_item(&self, why: &str) -> Result<Self, Invalid> {
        match self.items()?.as_slice() {
            [] => Err(self.missing()),
            [only] => Ok(only.clone()),
            [_, second, ..] => Err(second.refusal(why)),
        }
    }

    /// Deserialises the field, if it is present.
    pub fn read<T: DeserializeOwned>(&self) -> Result<Option<T>, Invalid> {
        self.node.map(T::deserialize).transpose().map_err(|error| error.at(&self.path))
    }

    /// The field's text, unless that is absent or empty.
    pub fn text(&self) -> Result<Option<String>, Invalid> {
        Ok(self.read::<String>()?.filter(|text| !text.is_empty()))
    }

    /// The field's text, which must be present.
    pub fn required(&self) -> Result<String, Invalid> {
        self.text()?.ok_or_else(|| self.missing())
    }

    /// Whether the field is present and true.
    pub fn is_on(&self) -> Result<bool, Invalid> {
        Ok(self.read()?.unwrap_or_default())
    }

    /// The field's value as kubectl would read it, if the field has an effect.
    pub fn verbatim(&self) -> Result<Option<serde_json::Value>, Invalid> {
        let node = self.node.filter(|_| self.has_effect());
        node.map(|node| verbatim(node, &self.path)).transpose()
    }

    /// Whether the field is present, even as `{}` or `false`.
    pub fn is_given(&self) -> bool {
        self.node.is_some()
    }

    /// Whether writing the field differs from leaving it out. In Kubernetes, false, 0 and "" do
    /// not.
    pub fn has_effect(&self) -> bool {
        self.node.is_some_and(|node| match &node.value {
            Value::Null => false,
            Value::Bool(value, _) => *value,
            Value::Number(text) | Value::Text(text) => !["", "0", "false"].contains(&text.as_str()),
            Value::List(items) => !items.is_empty(),
            Value::Map(entries) => !entries.is_empty(),
        })
    }

    /// Records that this field becomes the field `ours`, so that a later error there is reported
    /// here.
    pub fn becomes(&self, ours: impl Into<String>) -> &Self {
        self.conversion.provenance.borrow_mut().origins.insert(ours.into(), self.path.clone());
        self
    }

    /// Adds a note about this field for the user.
    pub fn note(&self, text: impl Into<String>) {
        self.conversion.provenance.borrow_mut().notes.push(self.refusal(text));
    }

    /// Notes that the field is dropped, if it has an effect.
    pub fn drop_with_note(&self, why: &str) {
        if self.has_effect() {
            self.note(format!("not carried: {why}"));
        }
    }

    /// Refuses the field, if it has an effect.
    pub fn forbid(&self, why: &str) -> Result<(), Invalid> {
        if self.has_effect() { Err(self.refusal(why)) } else { Ok(()) }
    }

    /// An error in this field.
    pub fn refusal(&self, problem: impl Into<String>) -> Invalid {
        Invalid::new(&self.path, problem)
    }

    /// The error that this field is required and absent.
    pub fn missing(&self) -> Invalid {
        self.refusal("is required; add it, or check its indentation")
    }
}
