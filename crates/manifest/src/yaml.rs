//! Turns YAML or JSON into a tree that remembers lines, and how each scalar was written.

use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeOwned, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::granit_parser::ErrorKind;
use serde_saphyr::{Error, ExternalMessageSource, NonFiniteFloatPolicy, Spanned};

/// How much one file may hold. The last two count what aliases expand to as well.
#[derive(Clone, Copy)]
pub struct Limits {
    pub depth: usize,
    pub documents: usize,
    pub values: usize,
    pub text_bytes: usize,
}

const MANIFEST_LIMITS: Limits =
    Limits { depth: 32, documents: 1000, values: 100_000, text_bytes: 4 << 20 };

/// A value, and the line on which it or its key stands.
#[derive(Clone, Debug)]
pub struct Node {
    pub line: u64,
    pub value: Value,
}

/// A YAML value. Booleans and numbers keep their spelling, because `8.10` is not `8.1` in a field
/// that takes text.
#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Bool(bool, String),
    Number(String),
    Text(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    pub fn entries(&self) -> &[(String, Node)] {
        match &self.value {
            Value::Map(entries) => entries,
            _ => &[],
        }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries().iter().find(|(name, _)| name == key).map(|(_, node)| node)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Node> {
        let Value::Map(entries) = &mut self.value else { return None };
        entries.iter_mut().find(|(name, _)| name == key).map(|(_, node)| node)
    }

    /// The number of values in this node, itself included.
    pub fn size(&self) -> usize {
        let items = self.list().unwrap_or_default().iter();
        1 + items.chain(self.entries().iter().map(|(_, node)| node)).map(Self::size).sum::<usize>()
    }

    /// The position and the value of the child that a path like `a.b[0].c` leads through, and the
    /// rest of the path. Keys may hold dots.
    fn step<'p>(&self, path: &'p str) -> Option<(usize, &Node, &'p str)> {
        let path = path.strip_prefix('.').unwrap_or(path);
        if let Ok(items) = self.list() {
            let (index, rest) = path.strip_prefix('[')?.split_once(']')?;
            let index = index.parse().ok()?;
            return Some((index, items.get::<usize>(index)?, rest));
        }
        let leading = self.entries().iter().enumerate().filter_map(|(index, (key, node))| {
            let rest = path.strip_prefix(key.as_str())?;
            (rest.is_empty() || rest.starts_with(['.', '['])).then_some((index, node, rest))
        });
        leading.min_by_key(|(.., rest)| rest.len())
    }

    /// The deepest existing node on a path, and the rest of the path.
    fn follow<'p>(&self, path: &'p str) -> (&Node, &'p str) {
        let step = self.step(path).filter(|_| !path.is_empty());
        step.map_or((self, path), |(_, node, rest)| node.follow(rest))
    }

    /// The line of the deepest existing node on a path.
    pub fn line_of(&self, path: &str) -> u64 {
        self.follow(path).0.line
    }

    /// The longest prefix of a path that exists in the document.
    pub fn written_part<'p>(&self, path: &'p str) -> &'p str {
        &path[..path.len() - self.follow(path).1.len()]
    }

    /// Removes the deepest existing key on a path, and returns that key's path. A list item is
    /// removed only with its whole list, so that no other item changes its index.
    pub fn remove(&mut self, path: &str) -> Option<String> {
        let (index, _, rest) = self.step(path).filter(|_| !path.is_empty())?;
        let own = &path[..path.len() - rest.len()];
        match &mut self.value {
            Value::List(items) => Some(format!("{own}{}", items[index].remove(rest)?)),
            Value::Map(entries) => {
                let below = entries[index].1.remove(rest);
                if below.is_none() {
                    entries.remove(index);
                }
                Some(format!("{own}{}", below.unwrap_or_default()))
            }
            _ => None,
        }
    }
}

/// Text that is not YAML, or is past a limit.
pub struct ParseError {
    pub line: Option<u64>,
    pub problem: String,
}

/// Parses every document that is not empty, within the limits for a manifest.
pub fn parse(text: &str) -> Result<Vec<Node>, ParseError> {
    Ok(parse_within(text, MANIFEST_LIMITS)?
        .into_iter()
        .map(|parsed| with_spelling(parsed, text))
        .collect())
}

/// Parses every document that is not empty as a `T`, within these limits.
pub fn parse_within<T: DeserializeOwned>(text: &str, limits: Limits) -> Result<Vec<T>, ParseError> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        emit_comments: false,
        legacy_octal_numbers: true,
        reject_unsupported_tags: true,
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        budget: serde_saphyr::budget! {
            max_depth: limits.depth,
            max_documents: limits.documents,
            max_nodes: limits.values,
            max_events: limits.values * 10,
            max_total_scalar_bytes: limits.text_bytes,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        let line = error.location().map(|location| location.line());
        let problem = explain(error.original_error(), limits);
        line.and_then(|line| paste_error(text, line)).unwrap_or(ParseError { line, problem })
    })
}

/// Recognises what copying from a web page leaves behind. The parser fails on that line or on the
/// next.
fn paste_error(text: &str, failed_line: u64) -> Option<ParseError> {
    let mut near =
        (1..=failed_line).zip(text.lines()).filter(|(number, _)| number + 1 >= failed_line);
    near.find_map(|(number, line)| {
        let cause = match line {
            _ if line.starts_with("```") => "a Markdown fence; remove the lines with ```",
            _ if line.contains('\u{a0}') => "a no-break space; type an ordinary space instead",
            _ => return None,
        };
        Some(ParseError { line: Some(number), problem: format!("not valid YAML: {cause}") })
    })
}

/// Explains a parser's error. The parser's own messages may quote the input, which may be a
/// password, so only those that are known not to are passed on.
fn explain(error: &Error, Limits { depth, documents, values, text_bytes }: Limits) -> String {
    const QUOTE: &str = "put quotes around a value that starts with a symbol or holds \": \"";
    let too_deep = || format!("nested too deeply; the limit is {depth} levels");
    match error {
        Error::DuplicateMappingKey { key, .. } => {
            let key = key.as_deref().unwrap_or_default();
            let fix = match key {
                "apiVersion" | "kind" => "put a line with \"---\" between resources",
                _ => "keep one of them",
            };
            format!("duplicate key {key:?}; {fix}")
        }
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => too_deep(),
        Error::Budget { breach: BudgetBreach::Documents { .. }, .. } => {
            format!("too many documents; the limit is {documents} in a file")
        }
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => format!(
            "too much once aliases are expanded; the limit is {values} values and {} MiB",
            text_bytes >> 20
        ),
        Error::UnknownAnchor { .. } => format!("an alias (*) has no anchor (&); {QUOTE}"),
        Error::UnsupportedTag { .. } => {
            format!("a value starts with \"!\", as a tag does; {QUOTE}")
        }
        Error::MergeValueNotMapOrSeqOfMaps { .. } => "\"<<\" can merge only mappings".into(),
        Error::ExternalMessage { source, .. } => match source.as_ref() {
            ExternalMessageSource::Parser(scan) => match scan.kind() {
                ErrorKind::RecursionLimitExceeded => too_deep(),
                ErrorKind::UnexpectedCharacter { .. } => {
                    format!("not valid YAML: unexpected character; {QUOTE}")
                }
                _ => format!(
                    "not valid YAML: {}; check the indentation (spaces only), and {QUOTE}",
                    scan.info()
                ),
            },
            _ => "not valid YAML".into(),
        },
        _ => format!("a key or value cannot be read; {QUOTE}"),
    }
}

/// What the parser produces: types and positions, without the original spelling.
enum Parsed {
    Null,
    Bool(bool),
    Number,
    Text(String),
    List(Vec<Spanned<Parsed>>),
    Map(Vec<(Spanned<String>, Spanned<Parsed>)>),
}

fn with_spelling(parsed: Spanned<Parsed>, source: &str) -> Node {
    let written = || {
        let span = parsed.defined.span();
        let start = span.byte_offset().unwrap_or_default() as usize;
        let end = start + span.byte_len().unwrap_or_default() as usize;
        source.get(start..end).unwrap_or_default().to_owned()
    };
    let entry = |(key, value): (Spanned<String>, _)| {
        (key.value, Node { line: key.defined.line(), ..with_spelling(value, source) })
    };
    let value = match parsed.value {
        Parsed::Null => Value::Null,
        Parsed::Bool(value) => Value::Bool(value, written()),
        Parsed::Number => Value::Number(written()),
        Parsed::Text(text) => Value::Text(text),
        Parsed::List(items) => {
            Value::List(items.into_iter().map(|item| with_spelling(item, source)).collect())
        }
        Parsed::Map(entries) => Value::Map(entries.into_iter().map(entry).collect()),
    };
    Node { line: parsed.referenced.line(), value }
}

impl<'de> Deserialize<'de> for Parsed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

macro_rules! visit_numbers {
    ($($method:ident($number:ty)),*) => {
        $(fn $method<E>(self, _: $number) -> Result<Parsed, E> {
            Ok(Parsed::Number)
        })*
    };
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Parsed;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    visit_numbers!(
        visit_i64(i64),
        visit_u64(u64),
        visit_i128(i128),
        visit_u128(u128),
        visit_f64(f64)
    );

    fn visit_unit<E>(self) -> Result<Parsed, E> {
        Ok(Parsed::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Parsed, E> {
        Ok(Parsed::Bool(value))
    }

    fn visit_str<E>(self, text: &str) -> Result<Parsed, E> {
        Ok(Parsed::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Parsed, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<_, _>>().map(Parsed::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Parsed, A::Error> {
        let entries = std::iter::from_fn(|| entries.next_entry().transpose());
        entries.collect::<Result<_, _>>().map(Parsed::Map)
    }
}
