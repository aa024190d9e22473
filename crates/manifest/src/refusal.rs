//! The errors in manifests, each with its file and line.

use std::fmt;

use quorate_api::Invalid;

use crate::yaml::Node;

/// The most bytes shown of a field's name or a problem, either of which may quote a huge value.
const MAX_SHOWN: usize = 400;

/// Why manifests cannot be accepted, and where. A refusal has at least one error.
#[derive(Debug, thiserror::Error)]
pub struct Refusal(Vec<LocatedError>);

#[derive(Debug)]
struct LocatedError {
    file: String,
    line: Option<u64>,
    invalid: Invalid,
}

impl Refusal {
    pub(crate) fn of_file(file: &str, line: Option<u64>, problem: impl Into<String>) -> Self {
        Self(vec![LocatedError { file: file.into(), line, invalid: Invalid::new("", problem) }])
    }

    pub(crate) fn of_field(file: &str, document: &Node, invalid: Invalid) -> Self {
        // Finding a line takes a search, so it is skipped for errors that will not be shown.
        let locate = |(index, invalid): (usize, Invalid)| {
            let line = (index < Invalid::MAX_SHOWN).then(|| document.line_of(&invalid.field));
            LocatedError { file: file.into(), line, invalid }
        };
        let mut errors: Vec<_> = invalid.each().enumerate().map(locate).collect();
        errors.sort_by_key(|error| error.line.unwrap_or(u64::MAX));
        Self(errors)
    }

    /// Fails with the errors of all these checks.
    pub fn all(checks: impl IntoIterator<Item = Result<(), Self>>) -> Result<(), Self> {
        let refusals = checks.into_iter().filter_map(Result::err);
        let errors: Vec<_> = refusals.flat_map(|refusal| refusal.0).collect();
        if errors.is_empty() { Ok(()) } else { Err(Self(errors)) }
    }

    /// Whether there are more errors than are shown.
    pub(crate) fn has_hidden_errors(&self) -> bool {
        self.0.len() > Invalid::MAX_SHOWN
    }

    /// The line of the first error.
    pub(crate) fn line(&self) -> Option<u64> {
        self.0.first()?.line
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.0.iter().take(Invalid::MAX_SHOWN);
        let mut lines: Vec<_> = shown.map(LocatedError::to_string).collect();
        if self.has_hidden_errors() {
            lines.push("There are more errors.".to_owned());
        }
        f.write_str(&lines.join("\n"))
    }
}

impl fmt::Display for LocatedError {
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

/// Shortens a long text by cutting out its middle, because the fix comes last.
fn shorten(text: &str) -> String {
    if text.len() <= MAX_SHOWN {
        return text.into();
    }
    let head = text.floor_char_boundary(MAX_SHOWN / 4);
    let tail = text.ceil_char_boundary(text.len() - MAX_SHOWN / 2);
    format!("{}…{}", &text[..head], &text[tail..])
}
