//! Reads the server's settings, finds out which can change at run time, and changes them.

use std::collections::BTreeMap;

use quorate_api::{Settings, parameter_key};
use quorate_protocol::Effects;

use super::PostgresSession;
use crate::Error;
use crate::postgres::connection::{Connection, literal};
use crate::postgres::rows::{column, flag, optional};
use crate::postgres::values::{self, Shown};
use crate::postgres::{hba, parameters, preload, programs};

const SETTINGS: &str = "SELECT lower(name) AS name, setting, unit, vartype, \
    context = 'postmaster' AS static, source IN ('client', 'override') AND context <> 'postmaster' AS hidden FROM pg_settings";

struct Variable {
    shown: Shown,
    is_static: bool,
    /// Whether the agent's session overrides the setting, which hides the server's value.
    is_hidden: bool,
}

async fn read(connection: &Connection) -> Result<BTreeMap<String, Variable>, Error> {
    let rows = connection.run("read the settings", SETTINGS).await?;
    let variable = |row| {
        let name: String = column(row, "name")?;
        let mut value: String = optional(row, "setting").unwrap_or_default();
        if name == preload::PARAMETER {
            value = preload::users_part(&value).to_owned();
        }
        let variable = Variable {
            shown: Shown { value, unit: optional(row, "unit"), kind: column(row, "vartype")? },
            is_static: flag(row, "static"),
            is_hidden: flag(row, "hidden"),
        };
        Ok((name, variable))
    };
    rows.iter().map(variable).collect()
}

fn by_key(settings: &Settings) -> BTreeMap<String, String> {
    let effective =
        settings.iter().filter(|(name, value)| !parameters::has_fixed_value(name, value));
    effective.map(|(name, value)| (parameter_key(name), values::text(value))).collect()
}

pub(super) async fn preview_settings(
    local: &PostgresSession,
    given: &Settings,
    wanted: &Settings,
) -> Result<Effects, Error> {
    let mut spellings: BTreeMap<_, _> = parameters::LIMITS
        .iter()
        .map(|limit| (limit.name.to_owned(), limit.name.to_owned()))
        .collect();
    spellings
        .extend(given.keys().chain(wanted.keys()).map(|name| (parameter_key(name), name.clone())));
    let (given, wanted, defaults) = (by_key(given), by_key(wanted), local.config.defaults());
    let (variables, mut effects) = (read(&local.connection).await?, Effects::default());
    for (key, name) in spellings {
        let changed = given.get(&key) != wanted.get(&key);
        // The server does not list `pg_hba`, or the options of a library that is not loaded.
        let Some(Variable { shown, is_static, is_hidden }) = variables.get(&key) else {
            effects.at_once.extend(changed.then_some(name));
            continue;
        };
        let limit = parameters::LIMITS.iter().find(|limit| limit.name == key);
        let target = wanted.get(&key).or(defaults.get(&key)).cloned();
        let target = target.or(limit.map(|limit| limit.default.to_string()));
        let is_in_effect = !is_hidden && target.as_ref().is_some_and(|target| shown.means(target));
        let is_raised_to_minimum = || {
            let minimums = programs::control(&local.config.setup, &local.data)?.limits;
            let asked = target.as_deref().and_then(values::count);
            Ok::<_, Error>(asked.is_some_and(|asked| Some(&asked) < minimums.get(key.as_str())))
        };
        if is_in_effect {
            // The file may still need the new value, and a reload is enough for that.
            effects.at_once.extend(changed.then_some(name));
        } else if limit.is_some() && is_raised_to_minimum()? {
            effects.primary_first.push(name);
        } else if *is_static && (changed || limit.is_some()) {
            effects.at_restart.push(name);
        } else if changed {
            effects.at_once.push(name);
        }
        // Otherwise the server has adjusted the value, or a role or a database overrides it.
    }
    Ok(effects)
}

pub(super) async fn apply_settings(
    local: &PostgresSession,
    wanted: &Settings,
    names: &[String],
) -> Result<(), Error> {
    const STEP: &str = "change the settings";
    let keys: Vec<_> = names.iter().map(|name| parameter_key(name)).collect();
    let is_named = |name: &String| keys.contains(&parameter_key(name));
    let named: Settings = wanted.clone().into_iter().filter(|(name, _)| is_named(name)).collect();
    let listed: Vec<_> = keys.iter().map(|key| literal(key)).collect();
    // These views parse the files as they are now. On a reload, the server would only log and skip
    // what it cannot use.
    let faults = format!(
        "SELECT '{}: ' || error AS fault FROM pg_hba_file_rules WHERE error IS NOT NULL UNION ALL \
         SELECT name || ' = ' || setting || ': ' || error FROM pg_file_settings \
         WHERE error IS NOT NULL AND lower(name) IN ({})",
        hba::PARAMETER,
        listed.join(", ")
    );
    let edit = |state: &mut crate::postgres::config::ConfigState| {
        state.settings.retain(|name, _| !is_named(name));
        state.settings.extend(named.clone());
    };
    local.change_checked(STEP, Some(&faults), edit).await
}
