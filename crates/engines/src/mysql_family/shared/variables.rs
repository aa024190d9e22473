//! Reads the server's system variables, finds out which can change at run time, and changes them.

use std::collections::{BTreeMap, BTreeSet};

use quorate_api::Settings;
use quorate_protocol::Effects;

use super::connection::{Connection, column};
use super::{options, parameters, values};
use crate::Error;

const MIB: i128 = 1 << 20;

const WRONG_TYPE: u16 = 1232;

/// An assignment that fails with [`WRONG_TYPE`]. The server checks the assignments before it, and
/// applies none of them.
const ALWAYS_REFUSED: &str = "GLOBAL max_connections = 'x'";

/// Values as the server spells them, by the variable that shows them.
type Values = BTreeMap<String, String>;

fn by_variable(settings: &Settings) -> Values {
    settings.iter().map(|(name, value)| (parameters::variable(name), values::text(value))).collect()
}

pub(crate) struct Variables<'a> {
    pub connection: &'a mut Connection,
    pub memory_bytes: Option<u64>,
    /// The option lines that apply unless the user overrides them.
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

    /// The value that `variable` should have. `None` means the server's own default.
    fn target(&self, wanted: &Values, variable: &str) -> Option<String> {
        wanted.get(variable).cloned().or_else(|| options::find(&self.defaults, variable))
    }

    /// Whether `variable` can change at run time. The second assignment always fails, so nothing is
    /// set. Any other error comes from the first assignment.
    async fn is_dynamic(&mut self, variable: &str) -> Result<bool, Error> {
        let sql = format!("SET GLOBAL {variable} = @@GLOBAL.{variable}, {ALWAYS_REFUSED}");
        Ok(self.connection.error_code_of("ask about a setting", &sql).await? == Some(WRONG_TYPE))
    }

    /// Whether `target` is a buffer pool larger than the memory. A running server accepts any size,
    /// and may then run out of memory while it grows the pool. At start-up it fails cleanly
    /// instead.
    fn is_beyond_memory(&self, variable: &str, target: Option<&str>) -> bool {
        let machine_memory = || {
            let machine = rustix::system::sysinfo();
            machine.totalram.saturating_mul(machine.mem_unit.into())
        };
        let size =
            target.and_then(values::integer).filter(|_| variable == "innodb_buffer_pool_size");
        size.is_some_and(|size| size > self.memory_bytes.unwrap_or_else(machine_memory).into())
    }

    pub async fn preview_settings(
        &mut self,
        given: &Settings,
        wanted: &Settings,
    ) -> Result<Effects, Error> {
        let spellings: BTreeMap<_, _> = given
            .keys()
            .chain(wanted.keys())
            .map(|name| (parameters::variable(name), name))
            .collect();
        let (given, wanted, shown) = (by_variable(given), by_variable(wanted), self.read().await?);
        let (mut effects, mut refusals) = (Effects::default(), Vec::new());
        let all = &shown;
        for (variable, name) in spellings {
            let (old, new) = (given.get(&variable), wanted.get(&variable));
            let changed = !old.zip(new).is_some_and(|(old, new)| values::same(old, new));
            if parameters::is_fixed(name) {
                continue;
            }
            // An option that has no system variable can be set only at start-up.
            let Some(shown) = shown.get(&variable) else {
                let switch =
                    parameters::switched(&variable).filter(|name| shown.contains_key(*name));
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
            // A list that shows extra items may have been extended by hand, so it is set again if
            // it can be.
            if !self.is_beyond_memory(&variable, target.as_deref())
                && !parameters::is_read_at_start(&variable)
                && self.is_dynamic(&variable).await?
            {
                effects.at_once.push(name.clone());
            } else if changed {
                effects.at_restart.push(name.clone());
            } else if let Some(target) = target.filter(|target| !values::shows(shown, target)) {
                refusals.push(mismatch(name, &target, shown));
            }
        }
        Ok(Effects { refusal: join_messages(refusals), ..effects })
    }

    pub async fn apply_settings(
        &mut self,
        wanted: &Settings,
        names: &[String],
    ) -> Result<Option<String>, Error> {
        let (wanted, before) = (by_variable(wanted), self.read().await?);
        let variables: BTreeSet<_> = names.iter().map(|name| parameters::variable(name)).collect();
        // Only names that the server itself has listed go into SQL, so a setting's name cannot
        // inject any.
        let changes: Vec<_> = (before.iter().filter(|(variable, _)| variables.contains(*variable)))
            .map(|(variable, shown)| (variable, shown, self.target(&wanted, variable)))
            .collect();
        let assignments = changes.iter().map(|(variable, shown, target)| {
            let value =
                target.as_ref().map_or("DEFAULT".to_owned(), |target| values::sql(target, shown));
            format!("GLOBAL {variable} = {value}")
        });
        let assignments: Vec<_> = assignments.collect();
        // In a strict session the server refuses a number that it would otherwise clamp.
        self.connection.run("begin a change", "SET SESSION sql_mode = 'STRICT_ALL_TABLES'").await?;
        let outcome = self.assign(&assignments).await;
        self.connection.run("end a change", "SET SESSION sql_mode = ''").await?;
        outcome?;
        let after = self.read().await?;
        let not_applied = changes.iter().filter_map(|(variable, _, target)| {
            let (target, shown) = (target.as_ref()?, after.get(*variable)?);
            let is_applied = values::shows(shown, target) || is_in_effect(variable, target, &after);
            (!is_applied).then(|| mismatch(variable, target, shown))
        });
        Ok(join_messages(not_applied.collect()))
    }

    /// Applies all of the assignments or none. An error names each one that the server refuses.
    async fn assign(&mut self, assignments: &[String]) -> Result<(), Error> {
        const STEP: &str = "change the settings";
        let sql = format!("SET {}", assignments.join(", "));
        // Run it twice, because the server may limit one variable by the old value of another.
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

/// Whether the server runs with `target`. It rounds the buffer pool down to whole mebibytes, and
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

/// Whether the variable is only a minimum, which the server has raised because it needs more.
fn was_raised(variable: &str, target: &str, shown: &str) -> bool {
    let numbers = values::integer(target).zip(values::integer(shown));
    variable == "open_files_limit" && numbers.is_some_and(|(target, shown)| shown >= target)
}

fn join_messages(refusals: Vec<String>) -> Option<String> {
    (!refusals.is_empty()).then(|| refusals.join("; "))
}

/// The message for a setting that reads back as another value.
pub(crate) fn mismatch(name: &str, given: &str, shown: &str) -> String {
    format!("the server was given {name} = {given:?}, and made it {shown:?}")
}
