//! Reads another operator's resource so that no field of it goes unnoticed.
//!
//! A field that a conversion asks for is carried, noted or refused there. Any other is unknown,
//! and is refused at the end.

pub mod claim;
pub mod metadata;
pub mod pod;

use std::cell::RefCell;
use std::collections::BTreeMap;

use quorate_api::{Invalid, suggest};
use serde::de::DeserializeOwned;

use crate::fields::verbatim;
use crate::yaml::{Node, Value};

/// What a conversion leaves beside its resource.
#[derive(Default)]
pub struct Trail {
    /// The fields that were not carried as they are, and why.
    pub notes: Vec<Invalid>,
    /// The user's field behind each of ours.
    origins: BTreeMap<String, String>,
}

impl Trail {
    /// Moves a fault from our field to the one that the user wrote.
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

/// One conversion of one document.
#[derive(Default)]
pub struct Reading {
    trail: RefCell<Trail>,
    sections: RefCell<BTreeMap<String, Keys>>,
}

#[derive(Default)]
struct Keys {
    written: Vec<String>,
    asked: Vec<&'static str>,
}

impl Reading {
    /// The whole document.
    pub fn open<'a>(&'a self, document: &'a Node) -> Result<Section<'a>, Invalid> {
        Field { reading: self, path: String::new(), node: Some(document) }.section()
    }

    /// Refuses a field that nothing asked for: it may be one that protects data.
    pub fn finish(self) -> Result<Trail, Invalid> {
        for (path, Keys { written, asked }) in self.sections.into_inner() {
            if let Some(key) = written.iter().find(|key| !asked.contains(&key.as_str())) {
                let problem = format!("unknown field; {}", suggest(key, &asked));
                return Err(Invalid::new(join(&path, key), problem));
            }
        }
        Ok(self.trail.into_inner())
    }
}

fn join(path: &str, key: &str) -> String {
    if path.is_empty() { key.into() } else { format!("{path}.{key}") }
}

/// A mapping whose keys are fields. An absent one has none.
pub struct Section<'a>(Field<'a>);

impl<'a> Section<'a> {
    /// The field of that name, which from now on is a known one.
    pub fn get(&self, key: &'static str) -> Field<'a> {
        let Field { reading, path, node } = &self.0;
        let mut sections = reading.sections.borrow_mut();
        let asked = &mut sections.entry(path.clone()).or_default().asked;
        if !asked.contains(&key) {
            asked.push(key);
        }
        Field::at(reading, join(path, key), node.and_then(|node| node.get(key)))
    }

    /// Passes over fields that need no word.
    pub fn ignore(&self, keys: &[&'static str]) {
        keys.iter().for_each(|key| drop(self.get(key)));
    }

    /// Notes each of these fields that says something, with its reason.
    pub fn leave(&self, fields: &[(&'static str, &str)]) {
        fields.iter().for_each(|(key, why)| self.get(key).leave(why));
    }

    /// Refuses the first of these fields that says something, with its reason.
    pub fn forbid(&self, fields: &[(&'static str, &str)]) -> Result<(), Invalid> {
        fields.iter().try_for_each(|(key, why)| self.get(key).forbid(why))
    }
}

/// A place in the document. An empty field is the same as an absent one.
#[derive(Clone)]
pub struct Field<'a> {
    reading: &'a Reading,
    path: String,
    node: Option<&'a Node>,
}

impl<'a> Field<'a> {
    fn at(reading: &'a Reading, path: String, node: Option<&'a Node>) -> Self {
        Self { reading, path, node: node.filter(|node| !matches!(node.value, Value::Null)) }
    }

    /// Its fields.
    pub fn section(&self) -> Result<Section<'a>, Invalid> {
        let written = self.entries()?.into_iter().map(|(key, _)| key.to_owned()).collect();
        self.reading.sections.borrow_mut().entry(self.path.clone()).or_default().written = written;
        Ok(Section(self.clone()))
    }

    /// Its entries, where the keys are the user's to choose.
    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>, Invalid> {
        let entry = |(key, node): &'a (String, Node)| {
            (key.as_str(), Self::at(self.reading, join(&self.path, key), Some(node)))
        };
        let entries = self.node.map(Node::mapping).transpose();
        let entries = entries.map_err(|misfit| misfit.at(&self.path))?;
        Ok(entries.unwrap_or_default().iter().map(entry).collect())
    }

    /// One field of a mapping that is carried whole, so that the others need not be known.
    pub fn peek(&self, key: &str) -> Result<Self, Invalid> {
        self.entries()?;
        Ok(Self::at(self.reading, join(&self.path, key), self.node.and_then(|node| node.get(key))))
    }

    /// The items of a list.
    pub fn items(&self) -> Result<Vec<Self>, Invalid> {
        let item =
            |(index, node)| Self::at(self.reading, format!("{}[{index}]", self.path), Some(node));
        let items = self.node.map(Node::list).transpose();
        let items = items.map_err(|misfit| misfit.at(&self.path))?;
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

    /// Its value.
    pub fn read<T: DeserializeOwned>(&self) -> Result<Option<T>, Invalid> {
        self.node.map(T::deserialize).transpose().map_err(|misfit| misfit.at(&self.path))
    }

    /// Its text, unless that is empty.
    pub fn text(&self) -> Result<Option<String>, Invalid> {
        Ok(self.read::<String>()?.filter(|text| !text.is_empty()))
    }

    /// Its text, which must be there.
    pub fn required(&self) -> Result<String, Invalid> {
        self.text()?.ok_or_else(|| self.missing())
    }

    /// Whether it is true.
    pub fn is_on(&self) -> Result<bool, Invalid> {
        Ok(self.read()?.unwrap_or_default())
    }

    /// Its value as kubectl would read it, if it says something.
    pub fn verbatim(&self) -> Result<Option<serde_json::Value>, Invalid> {
        let node = self.node.filter(|_| self.says_something());
        node.map(|node| verbatim(node, &self.path)).transpose()
    }

    /// Whether it is there, even as `{}` or `false`.
    pub fn is_given(&self) -> bool {
        self.node.is_some()
    }

    /// Whether it differs from leaving it out. In Kubernetes false, 0 and "" do not.
    pub fn says_something(&self) -> bool {
        self.node.is_some_and(|node| match &node.value {
            Value::Null => false,
            Value::Bool(value, _) => *value,
            Value::Number(text) | Value::Text(text) => !["", "0", "false"].contains(&text.as_str()),
            Value::List(items) => !items.is_empty(),
            Value::Map(entries) => !entries.is_empty(),
        })
    }

    /// Takes the blame for whatever is later found wrong with that field of ours.
    pub fn becomes(&self, ours: impl Into<String>) -> &Self {
        self.reading.trail.borrow_mut().origins.insert(ours.into(), self.path.clone());
        self
    }

    /// Tells the user something about it.
    pub fn note(&self, text: impl Into<String>) {
        self.reading.trail.borrow_mut().notes.push(self.refusal(text));
    }

    /// Says that it is not carried, if it says something.
    pub fn leave(&self, why: &str) {
        if self.says_something() {
            self.note(format!("not carried: {why}"));
        }
    }

    /// Refuses it, if it says something.
    pub fn forbid(&self, why: &str) -> Result<(), Invalid> {
        if self.says_something() { Err(self.refusal(why)) } else { Ok(()) }
    }

    /// A fault in it.
    pub fn refusal(&self, problem: impl Into<String>) -> Invalid {
        Invalid::new(&self.path, problem)
    }

    /// The fault that it is not there.
    pub fn missing(&self) -> Invalid {
        self.refusal("is required; add it, or check its indentation")
    }
}
