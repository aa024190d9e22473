//! Validation of a `LogicalDatabase`.

use super::{Invalid, names};
use crate::text::non_empty;
use crate::{EngineProfile, LogicalDatabase, Password, SqlRules};

impl LogicalDatabase {
    /// Checks the resource without knowing its cluster. The SQL names are held to the rules of the
    /// engine in `profiles` that allows the longest ones.
    pub fn validate(&self, profiles: &[&EngineProfile]) -> Result<(), Invalid> {
        self.unreadable.clone().map_or(Ok(()), Err)?;
        let name = names::service("metadata.name", &self.metadata.name);
        // A default name is derived from the resource's name, and would only repeat its error.
        let needs_check = |field: &Option<String>| name.is_ok() || non_empty(field).is_some();
        let secret_name = needs_check(&self.spec.secret_name)
            .then(|| names::object("spec.secretName", &self.secret().name));
        let all_rules = profiles.iter().filter_map(|profile| profile.sql);
        let most_lenient = all_rules.max_by_key(|rules| rules.max_user_bytes);
        let sql_names = most_lenient
            .filter(|_| needs_check(&self.spec.name))
            .map(|rules| self.check_sql_names(rules));
        let checks = [
            name,
            names::metadata(&self.metadata),
            names::cluster("spec.cluster", &self.spec.cluster),
        ];
        Invalid::all(checks.into_iter().chain(secret_name).chain(sql_names))
    }

    fn check_sql_names(&self, rules: &SqlRules) -> Result<(), Invalid> {
        let checked = self.database_and_owner(Password::generate()).validate(rules);
        checked.map_err(|invalid| invalid.moved(|field| format!("spec.{field}")))
    }

    /// Checks that a cluster of this engine can host the database, and returns the engine's rules.
    pub fn validate_for(&self, profile: &EngineProfile) -> Result<&'static SqlRules, Invalid> {
        let rules = profile.sql.ok_or_else(|| {
            Invalid::new("spec.cluster", format!("{} has no SQL databases", profile.title))
        })?;
        self.validate(&[profile])?;
        Ok(rules)
    }

    /// Refuses a change that would orphan the existing database.
    pub fn validate_change(&self, stored: &Self) -> Result<(), Invalid> {
        let immutable_values = |database: &Self| {
            [
                database.spec.cluster.clone(),
                database.database(),
                database.owner(),
                database.secret().name,
            ]
        };
        let fields = ["cluster", "name", "owner", "secretName"].into_iter();
        let problem =
            "cannot change; put it back, and make another LogicalDatabase for the new one";
        let values = immutable_values(self).into_iter().zip(immutable_values(stored));
        Invalid::all(fields.zip(values).map(|(field, (new, old))| {
            Invalid::when(new != old, &format!("spec.{field}"), problem)
        }))
    }
}
