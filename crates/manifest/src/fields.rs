//! Deserialises typed resources from a YAML tree, reading each scalar as the type of its field.
//!
//! No message here quotes a value that was read as text, so none can show a password.

use std::str::FromStr;
use std::{fmt, iter, slice};

use quorate_api::{Invalid, Scalar, suggest};
use serde::de::value::StrDeserializer;
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor,
};

use crate::yaml::{Node, Value};

/// An `f64` represents every whole number of up to this many digits exactly.
const EXACT_DIGITS: usize = f64::DIGITS as usize;

/// Reads a `T`. An unknown field is refused, and an empty one is the same as an absent one.
pub fn read<T: DeserializeOwned>(node: &Node) -> Result<T, Invalid> {
    T::deserialize(node).map_err(|error| error.0)
}

/// The JSON of the node at `path`, with each value of the type that it was written in.
pub fn verbatim(node: &Node, path: &str) -> Result<serde_json::Value, Invalid> {
    let octal = |text: &str| u32::from_str_radix(text.strip_prefix('0')?, 8).ok();
    Ok(match &node.value {
        Value::Null => serde_json::Value::Null,
        Value::Bool(value, _) => (*value).into(),
        Value::Text(text) => text.as_str().into(),
        // File modes are written like 0440, and kubectl reads them so.
        Value::Number(text) => match octal(text) {
            Some(mode) => mode.into(),
            None => number(text).map_err(|problem| Invalid::new(path, problem))?.into(),
        },
        Value::List(items) => (items.iter().enumerate())
            .map(|(index, item)| verbatim(item, &format!("{path}.{index}")))
            .collect::<Result<_, _>>()?,
        Value::Map(entries) => (entries.iter())
            .map(|(key, node)| Ok((key, verbatim(node, &format!("{path}.{key}"))?)))
            .collect::<Result<_, _>>()?,
    })
}

/// Types a parameter's value that was written as text.
pub fn scalar(text: String) -> Scalar {
    whole(&text).map_or(Scalar::Text(text), |whole| Scalar::Number(whole.into()))
}

/// The whole number that the text spells. "200" and 200 are the same setting, so that adding quotes
/// does not change a cluster.
fn whole(text: &str) -> Option<i64> {
    text.parse().ok().filter(|whole: &i64| whole.to_string() == text && text.len() <= EXACT_DIGITS)
}

/// Parses a number in JSON's syntax. YAML versions disagree on others, such as 010 and 1_000.
fn number(text: &str) -> Result<serde_json::Number, String> {
    let ambiguous = |_| format!("{text} is ambiguous; write a plain decimal number, or quote it");
    let number: serde_json::Number = text.parse().map_err(ambiguous)?;
    // Kubernetes stores 2.0 as 2, which would later look like somebody else's change.
    let shortest = number.as_f64().filter(|_| number.is_f64()).map(|float| float.to_string());
    let whole = shortest
        .filter(|text| text.len() <= EXACT_DIGITS)
        .and_then(|text| text.parse::<i64>().ok());
    Ok(whole.map_or(number, Into::into))
}

/// A value that does not fit its field. The path grows as the error travels outward.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct FieldError(Invalid);

impl FieldError {
    /// The error with its full path, for a value that was read at `path`.
    pub fn at(self, path: &str) -> Invalid {
        self.within(path).0
    }

    fn within(mut self, key: &str) -> Self {
        let is_key = !self.0.field.is_empty() && !self.0.field.starts_with('[');
        self.0.field.insert_str(0, &format!("{key}{}", if is_key { "." } else { "" }));
        self
    }
}

impl de::Error for FieldError {
    fn custom<T: fmt::Display>(problem: T) -> Self {
        Self(Invalid::new("", problem.to_string()))
    }

    fn missing_field(field: &'static str) -> Self {
        Self(Invalid::new(field, "is required; add it, or check its indentation"))
    }

    fn unknown_field(field: &str, known: &'static [&'static str]) -> Self {
        Self(Invalid::new(field, format!("unknown field; {}", suggest(field, known))))
    }

    fn unknown_variant(word: &str, known: &'static [&'static str]) -> Self {
        Self::custom(format!("unknown value {word:?}; {}", suggest(word, known)))
    }
}

impl Node {
    fn type_error(&self, wanted: &str) -> FieldError {
        de::Error::custom(match self.value {
            Value::Null => format!("has no value; give it {wanted}, or remove it"),
            Value::List(_) => format!("is a list; it must be {wanted}"),
            Value::Map(_) => format!("is a mapping; it must be {wanted}"),
            _ => format!("must be {wanted}"),
        })
    }

    fn written(&self, wanted: &str) -> Result<&str, FieldError> {
        match &self.value {
            Value::Bool(_, text) | Value::Number(text) | Value::Text(text) => Ok(text),
            _ => Err(self.type_error(wanted)),
        }
    }

    fn integer<T: FromStr>(&self, kind: &str) -> Result<T, FieldError> {
        let text = self.written("a whole number")?;
        text.parse()
            .map_err(|_| de::Error::custom(format!("{text:?} is not {kind}; write it like 3")))
    }

    pub fn list(&self) -> Result<&[Node], FieldError> {
        match &self.value {
            Value::List(items) => Ok(items),
            _ => Err(self.type_error("a list, with \"- \" before each item")),
        }
    }

    pub fn mapping(&self) -> Result<&[(String, Node)], FieldError> {
        match &self.value {
            Value::Map(entries) => Ok(entries),
            _ => Err(self.type_error("a mapping of \"key: value\", with a space after the colon")),
        }
    }
}

impl<'de> Deserializer<'de> for &Node {
    type Error = FieldError;

    /// Only parameters and quantities are read without a type, and they are scalars.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, FieldError> {
        match &self.value {
            Value::Bool(value, _) => visitor.visit_bool(*value),
            Value::Text(text) => match whole(text) {
                Some(whole) => visitor.visit_i64(whole),
                None => visitor.visit_str(text),
            },
            Value::Number(text) => {
                let number = number(text).map_err(<FieldError as de::Error>::custom)?;
                number.deserialize_any(visitor).map_err(de::Error::custom)
            }
            _ => Err(self.type_error("a single value: text, a number, true or false")),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, FieldError> {
        visitor.visit_str(self.written("text in quotes")?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, FieldError> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, FieldError> {
        const WANTED: &str = "true or false";
        match &self.value {
            Value::Bool(value, _) => visitor.visit_bool(*value),
            _ => visitor
                .visit_bool(self.written(WANTED)?.parse().map_err(|_| self.type_error(WANTED))?),
        }
    }

    fn deserialize_u16<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, FieldError> {
        visitor.visit_u16(self.integer("a count")?)
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, FieldError> {
        visitor.visit_u32(self.integer("a count")?)
    }

    fn deserialize_i16<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, FieldError> {
        visitor.visit_i16(self.integer("a small whole number")?)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, FieldError> {
        visitor.visit_seq(Items(self.list()?.iter().enumerate()))
    }

    /// `deserialize_struct` skips empty fields, so a value that gets here is present.
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, FieldError> {
        visitor.visit_some(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        words: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, FieldError> {
        let word = self.written(&format!("one of {}", words.join(", ")))?;
        visitor.visit_enum(StrDeserializer::new(word))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, FieldError> {
        visitor.visit_map(Entries { rest: self.mapping()?.iter(), current: None })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, FieldError> {
        let entries = self.mapping()?;
        if let Some((unknown, _)) = entries.iter().find(|(key, _)| !known.contains(&key.as_str())) {
            return Err(de::Error::unknown_field(unknown, known));
        }
        let rest = entries.iter().filter(|(_, node)| !matches!(node.value, Value::Null));
        visitor.visit_map(Entries { rest, current: None })
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, FieldError> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        i8 i32 i64 u8 u64 f32 f64 char bytes byte_buf unit unit_struct newtype_struct tuple
        tuple_struct identifier
    }
}

struct Items<'a>(iter::Enumerate<slice::Iter<'a, Node>>);

impl<'de> SeqAccess<'de> for Items<'_> {
    type Error = FieldError;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, FieldError> {
        let Some((index, node)) = self.0.next() else { return Ok(None) };
        seed.deserialize(node).map(Some).map_err(|error| error.within(&format!("[{index}]")))
    }
}

struct Entries<'a, I> {
    rest: I,
    current: Option<&'a (String, Node)>,
}

impl<'a, 'de, I: Iterator<Item = &'a (String, Node)>> MapAccess<'de> for Entries<'a, I> {
    type Error = FieldError;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, FieldError> {
        self.current = self.rest.next();
        self.current.map(|(key, _)| seed.deserialize(StrDeserializer::new(key))).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(
        &mut self,
        seed: V,
    ) -> Result<V::Value, FieldError> {
        let (key, node) = self.current.ok_or_else(|| de::Error::custom("a value has no key"))?;
        seed.deserialize(node).map_err(|error| error.within(key))
    }
}
