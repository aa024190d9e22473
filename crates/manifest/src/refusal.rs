//! The faults of some manifests, each with its file and line.

use std::fmt;

use quorate_api::Invalid;

use crate::yaml::Node;

/// The most of any one part of a fault that is shown: it may quote a huge value.
const MAX_SHOWN: usize = 400;

/// Why manifests cannot be accepted, and where. It has at least one fault.
#[derive(Debug, thiserror::Error)]
pub struct Refusal(Vec<Fault>);

#[derive(Debug)]
struct Fault {
    file: String,
    line: Option<u64>,
    invalid: Invalid,
}

impl Refusal {
    pub(super) fn of_file(file: &str, line: Option<u64>, problem: impl Into<String>) -> Self {
        Self(vec![Fault { file: file.into(), line, invalid: Invalid::new("", problem) }])
    }

    pub(super) fn of_field(file: &str, document: &Node, invalid: Invalid) -> Self {
        // Finding a line takes a search, which is spared for the faults that are only counted.
        let place = |(at, invalid): (usize, Invalid)| {
            let line = (at < Invalid::MOST_SHOWN).then(|| document.line_of(&invalid.field));
            Fault { file: file.into(), line, invalid }
        };
        let mut faults: Vec<_> = invalid.each().enumerate().map(place).collect();
        faults.sort_by_key(|fault| fault.line.unwrap_or(u64::MAX));
        Self(faults)
    }

    /// Fails with the faults of all these checks.
    pub fn all(checks: impl IntoIterator<Item = Result<(), Self>>) -> Result<(), Self> {
        let refusals = checks.into_iter().filter_map(Result::err);
        let faults: Vec<_> = refusals.flat_map(|refusal| refusal.0).collect();
        if faults.is_empty() { Ok(()) } else { Err(Self(faults)) }
    }

    /// Whether it has more faults than are shown.
    pub(super) fn is_full(&self) -> bool {
        self.0.len() > Invalid::MOST_SHOWN
    }

    /// The line of its first fault.
    pub(super) fn line(&self) -> Option<u64> {
        self.0.first()?.line
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.0.iter().take(Invalid::MOST_SHOWN);
        let mut lines: Vec<_> = shown.map(Fault::to_string).collect();
        if self.is_full() {
            lines.push("There are more faults.".to_owned());
        }
        f.write_str(&lines.join("\n"))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        if !self.invalid.field.is_empty() {
            write!(f, ": {}", shorten(&self.invalid.field).escape_debug())?;
        }
        write!(f, ": {}", shorten(&self.invalid.problem))
    }
}

/// Cuts out the middle, because the fix comes last.
fn shorten(text: &str) -> String {
    if text.len() <= MAX_SHOWN {
        return text.into();
    }
    let head = text.floor_char_boundary(MAX_SHOWN / 4);
    let tail = text.ceil_char_boundary(text.len() - MAX_SHOWN / 2);
    format!("{}…{}", &text[..head], &text[tail..])
}
