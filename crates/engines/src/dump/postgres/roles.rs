//! Supplies the owners and grantees that the dump of one database names but does not create.

use postgres_protocol::escape::escape_identifier;

use super::{Load, connect_to_permanent};
use crate::dump::Error;
use crate::dump::tokens::{Statement, position_of};

impl Load<'_> {
    /// Runs a statement. If it names a missing role, the role is created, or replaced by the
    /// database's owner.
    pub(super) async fn run_with_roles(
        &mut self,
        sql: &str,
        statement: &Statement,
    ) -> Result<u64, Error> {
        let connection = &self.loader.connection;
        loop {
            let outcome = connection.run(sql).await;
            let Some(role) = missing_role(&outcome) else {
                return outcome;
            };
            if let Some(owner) = self.application_owner().await?
                && let Some(sql) = with_owner(sql, statement, &owner)
            {
                self.report
                    .note(format!("{owner} owns the database, and so got the objects of"), role);
                return connection.run(&sql).await;
            }
            // The statement may come after SET SESSION AUTHORIZATION, so the role is created on
            // another connection.
            let other = connect_to_permanent(&self.loader.endpoint).await?;
            other.run(&format!("CREATE ROLE {}", escape_identifier(role))).await?;
            self.report.note(
                "These roles are not in the dump, so they were made without a login. \
                 ALTER ROLE … LOGIN PASSWORD … gives one to",
                role,
            );
        }
    }

    /// The owner of the current database, if that is an application's role and no superuser.
    pub(super) async fn application_owner(&self) -> Result<Option<String>, Error> {
        let query = "SELECT rolname FROM pg_catalog.pg_database JOIN pg_catalog.pg_roles r ON r.oid = datdba \
            WHERE datname = pg_catalog.current_database() AND rolcanlogin AND NOT rolsuper";
        Ok(self.loader.connection.values(query).await?.pop())
    }
}

/// The role whose absence made a statement fail.
fn missing_role(outcome: &Result<u64, Error>) -> Option<&str> {
    let Err(Error::Server { message, .. }) = outcome else { return None };
    message.strip_prefix("role \"")?.strip_suffix("\" does not exist")
}

/// The statement with another owner, if it ends with `OWNER TO role`.
pub(super) fn with_owner(sql: &str, statement: &Statement, owner: &str) -> Option<String> {
    let decoded = Statement { sql: sql.into(), ..*statement };
    let tokens = Vec::from_iter(decoded.tokens());
    let ending = &tokens[tokens.len().checked_sub(3)?..];
    position_of(ending, "OWNER TO").filter(|at| *at == 0)?;
    Some(format!("{}{}", sql.get(..ending[2].range().start)?, escape_identifier(owner)))
}
