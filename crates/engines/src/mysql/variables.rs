//! Asks the server which settings it runs on and which it can change, and changes those.

use std::collections::{BTreeMap, BTreeSet};

use quorate_api::Settings;
use quorate_protocol::Effects;

use super::connection::{Connection, column};
use super::{options, parameters, values};
use crate::Error;

const MIB: i128 = 1 << 20;

const WRONG_TYPE: u16 = 1232;

/// An assignment that fails with [`WRONG_TYPE`], so that those before it are checked and not made.
const ALWAYS_REFUSED: &str = "GLOBAL max_connections = 'x'";

/// Values as the server spells them, by the variable that shows them.
type Values = BTreeMap<String, String>;

fn by_variable(settings: &Settings) -> Values {
    settings.iter().map(|(name, value)| (parameters::variable(name), values::text(value))).collect()
}

pub(crate) struct Variables<'a> {
    pub connection: &'a mut Connection,
    pub memory_bytes: Option<u64>,
    /// The lines of the option file that count unless the user sets their options.
    pub defaults: String,
}

impl Variables<'_> {
    async fn read(&mut self) -> Result<Values, Error> {
        let rows = self.connection.run("read the settings", "SHOW GLOBAL VARIABLES").await?;
        let pair = |row| {
            let value = column::<Option<String>>(row, "Value")?;
            Ok((column(row, "Variable_name")?, value.unwrap_or_default()))
        };
        rows.iter().map(pair).collect()
    }

    /// With none, the server's own default is meant.
    fn target(&self, wanted: &Values, variable: &str) -> Option<String> {
        wanted.get(variable).cloned().or_else(|| options::find(&self.defaults, variable))
    }

    /// The second half always fails, so nothing is set. Any other error is that of the first.
    async fn is_dynamic(&mut self, variable: &str) -> Result<bool, Error> {
        let sql = format!("SET GLOBAL {variable} = @@GLOBAL.{variable}, {ALWAYS_REFUSED}");
        Ok(self.connection.error_of("ask about a setting", &sql).await? == Some(WRONG_TYPE))
    }

    /// A running server takes any size for its pool, and may then run out of memory in growing it.
    /// One that starts fails cleanly.
    fn is_beyond_memory(&self, variable: &str, target: Option<&str>) -> bool {
        let of_machine = || {
            let machine = rustix::system::sysinfo();
            machine.totalram.saturating_mul(machine.mem_unit.into())
        };
        let size =
            target.and_then(values::integer).filter(|_| variable == "innodb_buffer_pool_size");
        size.is_some_and(|size| size > self.memory_bytes.unwrap_or_else(of_machine).into())
    }

    pub async fn preview_settings(
        &mut self,
        given: &Settings,
        wanted: &Settings,
    ) -> Result<Effects, Error> {
        let spelt: BTreeMap<_, _> = given
            .keys()
            .chain(wanted.keys())
            .map(|name| (parameters::variable(name), name))
            .collect();
        let (given, wanted, shown) = (by_variable(given), by_variable(wanted), self.read().await?);
        let (mut effects, mut refusals) = (Effects::default(), Vec::new());
        let all = &shown;
        for (variable, name) in spelt {
            let (old, new) = (given.get(&variable), wanted.get(&variable));
            let changed = !old.zip(new).is_some_and(|(old, new)| values::same(old, new));
            if parameters::is_fixed(name) {
                continue;
            }
            // An option that is no variable can only be given at a start.
            let Some(shown) = shown.get(&variable) else {
                let switch = parameters::switched(&variable).filter(|it| shown.contains_key(*it));
                if let Some(switch) = switch.filter(|_| new.is_some()) {
                    refusals.push(format!("{name} cannot be read back; set {switch} instead"));
                }
                effects.at_restart.extend(changed.then(|| name.clone()));
                continue;
            };
            let target = self.target(&wanted, &variable);
            if target.as_ref().is_some_and(|target| is_in_effect(&variable, target, all)) {
                continue;
            }
            if !changed
                && target.as_ref().is_some_and(|target| was_raised(&variable, target, shown))
            {
                continue;
            }
            // A list that shows more may have been added to by hand, so it is set again if it can be.
            if !self.is_beyond_memory(&variable, target.as_deref())
                && !parameters::is_read_at_start(&variable)
                && self.is_dynamic(&variable).await?
            {
                effects.at_once.push(name.clone());
            } else if changed {
                effects.at_restart.push(name.clone());
            } else if let Some(target) = target.filter(|target| !values::shows(shown, target)) {
                refusals.push(altered(name, &target, shown));
            }
        }
        Ok(Effects { refusal: all_of(refusals), ..effects })
    }

    pub async fn apply_settings(
        &mut self,
        wanted: &Settings,
        names: &[String],
    ) -> Result<Option<String>, Error> {
        let (wanted, before) = (by_variable(wanted), self.read().await?);
        let variables: BTreeSet<_> = names.iter().map(|name| parameters::variable(name)).collect();
        // Only the server's own names for its variables go into SQL.
        let changes: Vec<_> = (before.iter().filter(|(variable, _)| variables.contains(*variable)))
            .map(|(variable, shown)| (variable, shown, self.target(&wanted, variable)))
            .collect();
        let assignments = changes.iter().map(|(variable, shown, target)| {
            let value = target.as_ref().map_or("DEFAULT".to_owned(), |it| values::sql(it, shown));
            format!("GLOBAL {variable} = {value}")
        });
        let assignments: Vec<_> = assignments.collect();
        // In a strict session the server refuses a number that it would otherwise clamp.
        self.connection.run("begin a change", "SET SESSION sql_mode = 'STRICT_ALL_TABLES'").await?;
        let outcome = self.assign(&assignments).await;
        self.connection.run("end a change", "SET SESSION sql_mode = ''").await?;
        outcome?;
        let after = self.read().await?;
        let not_taken = changes.iter().filter_map(|(variable, _, target)| {
            let (target, shown) = (target.as_ref()?, after.get(*variable)?);
            let is_taken = values::shows(shown, target) || is_in_effect(variable, target, &after);
            (!is_taken).then(|| altered(variable, target, shown))
        });
        Ok(all_of(not_taken.collect()))
    }

    /// Makes all of these assignments or none. A failure names each one that the server refuses.
    async fn assign(&mut self, assignments: &[String]) -> Result<(), Error> {
        const STEP: &str = "change the settings";
        let sql = format!("SET {}", assignments.join(", "));
        // Twice, because one may be held to the earlier value of another.
        let first = match self.connection.run(STEP, &format!("{sql};\n{sql}")).await {
            Err(Error::Statement { message, .. }) => message,
            outcome => return outcome.map(drop),
        };
        let mut refusals = vec![first];
        for assignment in assignments {
            let alone = format!("SET {assignment}, {ALWAYS_REFUSED}");
            if let Err(Error::Statement { message, .. }) = self.connection.run(STEP, &alone).await
                && !message.contains("type to variable 'max_connections'")
                && !refusals.contains(&message)
            {
                refusals.push(message);
            }
        }
        Err(Error::Statement { step: STEP, message: refusals.join("; ") })
    }
}

/// Whether the server runs on that value. It rounds the buffer pool down to whole mebibytes, and
/// then up to whole chunks.
fn is_in_effect(variable: &str, target: &str, shown: &Values) -> bool {
    let number = |variable: &str| values::integer(shown.get(variable)?);
    let rounded = || {
        let instances = number("innodb_buffer_pool_instances").unwrap_or(1);
        let unit = number("innodb_buffer_pool_chunk_size")?.checked_mul(instances)?;
        let excess = number(variable)?.checked_sub(values::integer(target)?)?;
        // MariaDB no longer has chunks, and rounds to at most 8 MiB.
        Some((1 - MIB..unit.max(8 * MIB)).contains(&excess))
    };
    shown.get(variable).is_some_and(|shown| values::same(shown, target))
        || variable == "innodb_buffer_pool_size" && rounded() == Some(true)
}

/// Whether the value is only a minimum, and the server has found that it needs more.
fn was_raised(variable: &str, target: &str, shown: &str) -> bool {
    let numbers = values::integer(target).zip(values::integer(shown));
    variable == "open_files_limit" && numbers.is_some_and(|(target, shown)| shown >= target)
}

fn all_of(refusals: Vec<String>) -> Option<String> {
    (!refusals.is_empty()).then(|| refusals.join("; "))
}

fn altered(name: &str, given: &str, shown: &str) -> String {
    format!("the server was given {name} = {given:?}, and made it {shown:?}")
}
