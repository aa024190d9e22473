//! The Solr operator's schedules, which are those of Go's robfig/cron, as five cron fields.

use jiff::SignedDuration;
use quorate_api::Invalid;

use crate::foreign::Field;

/// Returns the five cron fields, and the time zone if the schedule names one.
pub fn convert(field: &Field<'_>) -> Result<(String, Option<String>), Invalid> {
    let text = field.required()?;
    let mut words: Vec<_> = text.split_whitespace().collect();
    let zone =
        words.first().and_then(|word| word.strip_prefix("CRON_TZ=").or(word.strip_prefix("TZ=")));
    if zone.is_some() {
        words.remove(0);
    }
    let schedule = match words[..] {
        [] => return Err(field.refusal("names no time; write it like \"0 3 * * *\"")),
        ["@yearly" | "@annually"] => "0 0 1 1 *".into(),
        ["@monthly"] => "0 0 1 * *".into(),
        ["@weekly"] => "0 0 * * 0".into(),
        ["@daily" | "@midnight"] => "0 0 * * *".into(),
        ["@hourly"] => "0 * * * *".into(),
        ["@every", interval] => {
            let problem = "only an interval that divides an hour or a day fits a schedule; write \
                           it like \"@every 6h\" or \"0 3 * * *\"";
            let schedule = every(interval).ok_or_else(|| field.refusal(problem))?;
            field.note(format!("becomes {schedule:?}: by the clock, not from the last backup"));
            schedule
        }
        _ => words.join(" ").replace('?', "*"),
    };
    Ok((schedule, zone.map(str::to_owned)))
}

fn every(interval: &str) -> Option<String> {
    let interval: SignedDuration = interval.parse().ok()?;
    let minutes = interval.as_mins();
    let hours = interval.as_hours();
    match minutes {
        _ if interval != SignedDuration::from_mins(minutes) => None,
        1..60 if 60 % minutes == 0 => Some(format!("*/{minutes} * * * *")),
        60..1440 if minutes % 60 == 0 && 24 % hours == 0 => Some(format!("0 */{hours} * * *")),
        1440 => Some("0 0 * * *".into()),
        _ => None,
    }
}
