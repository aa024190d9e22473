//! What a `LogicalDatabase` must meet.

use super::{Invalid, names};
use crate::cluster::given;
use crate::{EngineProfile, LogicalDatabase, Password};

impl LogicalDatabase {
    /// Checks what does not depend on its cluster.
    pub fn validate(&self) -> Result<(), Invalid> {
        self.unreadable.clone().map_or(Ok(()), Err)?;
        // The default names follow from the resource's, and would only repeat its fault.
        let name = names::service("metadata.name", &self.metadata.name);
        let is_judged = |field: &Option<String>| name.is_ok() || given(field).is_some();
        let secret = is_judged(&self.spec.secret_name)
            .then(|| names::object("spec.secretName", &self.secret().name));
        // No engine takes longer names.
        let in_sql = is_judged(&self.spec.name).then(|| self.check_names("postgres"));
        let own = [
            name,
            names::metadata(&self.metadata),
            names::cluster("spec.cluster", &self.spec.cluster),
        ];
        Invalid::all(own.into_iter().chain(secret).chain(in_sql))
    }

    fn check_names(&self, engine: &str) -> Result<(), Invalid> {
        let checked = self.tenancy(Password::generate()).validate(engine);
        checked.map_err(|invalid| invalid.moved(|field| format!("spec.{field}")))
    }

    /// Checks that a cluster of that engine can hold it.
    pub fn validate_for(&self, profile: &EngineProfile) -> Result<(), Invalid> {
        if profile.kind.is_self_managed() {
            return Err(Invalid::new(
                "spec.cluster",
                format!("{} has no SQL databases", profile.title),
            ));
        }
        self.validate().and_then(|()| self.check_names(profile.name))
    }

    /// Refuses a change that would leave the data behind.
    pub fn validate_change(&self, stored: &Self) -> Result<(), Invalid> {
        let fixed =
            |it: &Self| [it.spec.cluster.clone(), it.database(), it.owner(), it.secret().name];
        let fields = ["cluster", "name", "owner", "secretName"].into_iter();
        let problem =
            "cannot change; put it back, and make another LogicalDatabase for the new one";
        let values = fixed(self).into_iter().zip(fixed(stored));
        Invalid::all(fields.zip(values).map(|(field, (new, old))| {
            Invalid::when(new != old, &format!("spec.{field}"), problem)
        }))
    }
}
