//! Lengths of time and points in time, as users write them.

use std::str::FromStr;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A length of time such as `2s`, `500ms`, `1m30s` or `7d`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
#[schemars(inline)]
pub struct Period {
    text: String,
    duration: Duration,
}

impl Period {
    /// The parsed length of time.
    pub fn duration(&self) -> Duration {
        self.duration
    }
}

impl From<Period> for String {
    fn from(period: Period) -> Self {
        period.text
    }
}

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let length = |span: Span| span.to_duration(SpanRelativeTo::days_are_24_hours());
        match text.parse().and_then(length).and_then(Duration::try_from) {
            Ok(duration) => Ok(Self { text, duration }),
            Err(_) => {
                Err(format!("{text:?} is not a length of time; write it like 2s, 500ms or 7d"))
            }
        }
    }
}

/// A point in time, written with a UTC offset. Without an offset, its meaning would depend on the
/// machine's time zone.
pub struct Moment(pub Timestamp);

impl FromStr for Moment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.trim().parse().map(Self).map_err(|_| {
            format!(
                "{text:?} is not a time with an offset; write it like 2026-12-24T10:00:00Z or \
                 2026-12-24T11:00:00+01:00"
            )
        })
    }
}
