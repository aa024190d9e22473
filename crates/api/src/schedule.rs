//! The cron schedule of a cluster's backups.

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::text::non_empty;
use crate::{BackupPolicy, Invalid};

/// When backups are taken.
pub struct Schedule {
    cron: Cron,
    zone: TimeZone,
}

impl Schedule {
    /// The first scheduled time that is later than `after`.
    pub fn next(&self, after: Timestamp) -> Option<Timestamp> {
        let after = Timestamp::from_second(after.as_second()).ok()?;
        let after = after.to_zoned_datetime(self.zone.clone());
        self.cron.find_next_occurrence(&after, false).ok().map(|next| next.timestamp())
    }
}

impl BackupPolicy {
    /// The schedule if the spec has none. There has to be one, because without new backups each
    /// restore would have more logs to replay than the last.
    const DEFAULT_SCHEDULE: &str = "0 3 * * *";

    /// Whether the spec leaves the schedule to Quorate.
    pub fn has_default_schedule(&self) -> bool {
        non_empty(&self.schedule).is_none()
    }

    /// The schedule in force.
    pub fn schedule(&self) -> Result<Schedule, Invalid> {
        let zone = self.zone();
        let schedule = self.schedule_in(zone.clone().unwrap_or(TimeZone::UTC));
        Invalid::all(
            [zone.err(), schedule.as_ref().err().cloned()].into_iter().flatten().map(Err),
        )?;
        schedule
    }

    fn zone(&self) -> Result<TimeZone, Invalid> {
        let name = non_empty(&self.time_zone).unwrap_or("UTC");
        TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
            let problem =
                format!("{name:?} is not a time zone; write it like Europe/Berlin or UTC");
            Invalid::new("spec.backup.timeZone", problem)
        })
    }

    fn schedule_in(&self, zone: TimeZone) -> Result<Schedule, Invalid> {
        const MAX_LENGTH: usize = 256;
        let text = non_empty(&self.schedule).unwrap_or(Self::DEFAULT_SCHEDULE);
        let refuse = |why: &str| Invalid::new("spec.backup.schedule", why);
        if text.len() > MAX_LENGTH || !text.is_ascii() {
            return Err(refuse(&format!("write it in at most {MAX_LENGTH} ASCII characters")));
        }
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed);
        let cron = parser.sloppy_ranges(true).build().parse(text).map_err(|_| {
            refuse(&format!(
                "{text:?} is not a schedule; write minute, hour, day, month and weekday, like \
                 \"0 3 * * *\""
            ))
        })?;
        let schedule = Schedule { cron, zone };
        match schedule.next(Timestamp::UNIX_EPOCH) {
            Some(_) => Ok(schedule),
            None => Err(refuse(&format!("{text:?} matches no date"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(text: &str, zone: &str) -> Result<Schedule, Invalid> {
        let (schedule, time_zone) = (Some(text.into()), Some(zone.into()));
        BackupPolicy { destination: Default::default(), schedule, time_zone, retention: None }
            .schedule()
    }

    fn times(text: &str, from: &str) -> Vec<String> {
        let schedule = schedule(text, "Europe/Berlin").unwrap();
        let all = std::iter::successors(from.parse().ok(), |last| schedule.next(*last));
        all.skip(1).take(3).map(|time| time.to_string()).collect()
    }

    #[test]
    fn a_daily_backup_is_taken_once_on_the_days_that_the_clocks_change() {
        assert_eq!(
            times("30 2 * * *", "2027-03-27T00:00:00.5Z"),
            ["2027-03-27T01:30:00Z", "2027-03-28T01:00:00Z", "2027-03-29T00:30:00Z"]
        );
        assert_eq!(
            times("30 2 * * *", "2027-10-30T00:00:00Z"),
            ["2027-10-30T00:30:00Z", "2027-10-31T00:30:00Z", "2027-11-01T01:30:00Z"]
        );
    }

    #[test]
    fn a_schedule_that_could_be_misread_or_never_runs_is_refused() {
        assert!(schedule("@daily", "").is_ok() && schedule("0/15 * * * MON-FRI", "UTC").is_ok());
        for text in ["0 0 3 * * *", "0 3 * *", "61 * * * *", "0 3 30 2 *", "*/0 * * * *"] {
            assert!(schedule(text, "UTC").is_err(), "{text}");
        }
        assert!(schedule("0 3 * * *", "Berlin").is_err());
    }

    #[test]
    fn a_destination_without_a_schedule_is_backed_up_each_night_in_its_zone() {
        assert_eq!(
            times("", "2027-01-01T12:00:00Z"),
            ["2027-01-02T02:00:00Z", "2027-01-03T02:00:00Z", "2027-01-04T02:00:00Z"]
        );
    }
}
