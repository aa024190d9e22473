//! The rows of the time zone tables, from the tz database that is built into this program.
//!
//! The official images load these tables in their entrypoints, which Quorate does not run.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::{TimeZone, TimeZoneDatabase};

use super::connection::{Connection, literal};
use crate::Error;

const STEP: &str = "load the time zones";

/// A server reads at most 20,000 bytes in a line of a start-up script.
const ROWS_PER_STATEMENT: usize = 400;

/// An offset from UTC in seconds, whether it is summer time, and its abbreviation.
type LocalTime = (i32, bool, String);

/// A zone's rules, over the range of 32-bit times that the official images' tables cover too.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rules {
    /// The local times that the zone uses. The first applies before any transition.
    types: Vec<LocalTime>,
    /// Each time at which the zone changes, and the index of its type from then on.
    transitions: Vec<(i64, usize)>,
}

impl Rules {
    fn of(zone: &TimeZone) -> Self {
        let start = Timestamp::from_second(i32::MIN.into()).unwrap_or_default();
        let local_time = |at| {
            let info = zone.to_offset_info(at);
            (info.offset().seconds(), info.dst().is_dst(), info.abbreviation().to_owned())
        };
        let mut rules = Self { types: vec![local_time(start)], transitions: Vec::new() };
        let changes = zone.following(start).map(|transition| transition.timestamp());
        for at in changes.take_while(|at| at.as_second() <= i32::MAX.into()) {
            let next = local_time(at);
            let index = rules.types.iter().position(|known| *known == next).unwrap_or_else(|| {
                rules.types.push(next);
                rules.types.len() - 1
            });
            rules.transitions.push((at.as_second(), index));
        }
        rules
    }
}

/// The statements that fill the tables. The names come last, so an interrupted load leaves no names
/// and is repeated.
pub(crate) fn statements() -> Vec<String> {
    let database = TimeZoneDatabase::bundled();
    // Many names are aliases, and share one zone's rows.
    let mut names_by_rules = BTreeMap::<Rules, Vec<String>>::new();
    for name in database.available() {
        if let Ok(zone) = database.get(name.as_str()) {
            names_by_rules.entry(Rules::of(&zone)).or_default().push(literal(name.as_str()));
        }
    }
    let [mut zones, mut types, mut transitions, mut names] = [const { Vec::new() }; 4];
    for (id, (rules, aliases)) in (1..).zip(names_by_rules) {
        zones.push(format!("({id},'N')"));
        types.extend(rules.types.iter().enumerate().map(|(index, (offset, is_dst, short))| {
            format!("({id},{index},{offset},{},{})", u8::from(*is_dst), literal(short))
        }));
        transitions
            .extend(rules.transitions.iter().map(|(at, index)| format!("({id},{at},{index})")));
        names.extend(aliases.iter().map(|name| format!("({name},{id})")));
    }
    let mut statements = vec!["BEGIN".to_owned()];
    for (table, rows) in [
        ("time_zone", zones),
        ("time_zone_transition_type", types),
        ("time_zone_transition", transitions),
        ("time_zone_name", names),
    ] {
        statements.push(format!("DELETE FROM mysql.{table}"));
        let insert =
            |rows: &[String]| format!("INSERT INTO mysql.{table} VALUES {}", rows.join(","));
        statements.extend(rows.chunks(ROWS_PER_STATEMENT).map(insert));
    }
    statements.push("COMMIT".to_owned());
    statements
}

/// Whether the server knows no zone by name, as in data from an earlier release.
pub(crate) async fn are_missing(connection: &mut Connection) -> Result<bool, Error> {
    Ok(connection.run(STEP, "SELECT 1 FROM mysql.time_zone_name LIMIT 1").await?.is_empty())
}

/// Fills the tables of a running server.
pub(crate) async fn load(connection: &mut Connection) -> Result<(), Error> {
    for statement in crate::files::spawn_blocking(|| Ok(statements())).await? {
        connection.run(STEP, &statement).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn summer_time_is_spelt_out_until_2037() {
        let rules = Rules::of(&TimeZoneDatabase::bundled().get("Europe/Berlin").unwrap());
        let spring: Timestamp = "2037-03-29T01:00:00Z".parse().unwrap();
        let (_, index) =
            rules.transitions.iter().find(|(at, _)| *at == spring.as_second()).unwrap();
        assert_eq!(rules.types[*index], (7200, true, "CEST".to_owned()));
        assert_eq!(rules.types[0], (3600, false, "CET".to_owned()));
    }

    #[test]
    fn every_statement_fits_a_line_of_a_start_up_script() {
        let statements = statements();
        assert!(statements.iter().any(|statement| statement.contains("'America/New_York'")));
        assert!(statements.iter().all(|statement| statement.len() < 19_000));
    }
}
