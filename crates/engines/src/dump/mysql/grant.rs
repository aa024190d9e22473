//! Grants as many of a list of privileges as the administrator can.

use super::accounts::Account;
use super::connection::Connection;
use crate::dump::{Error, Report};

pub(super) const GRANT_OPTION: &str = "GRANT OPTION";

/// The server's codes for a privilege that the administrator lacks.
pub(super) const DENIED: [&str; 7] = ["1044", "1045", "1142", "1143", "1227", "1370", "1698"];

/// The server's codes for a privilege that it does not know.
const UNKNOWN_PRIVILEGE: [&str; 3] = ["1064", "1149", "3619"];

/// The parts of a `GRANT` other than its privileges.
pub(super) struct Grant<'a> {
    pub account: &'a Account,
    pub target: &'a str,
    pub has_option: bool,
}

impl Grant<'_> {
    /// Grants those privileges that the administrator can, and returns the others.
    pub(super) async fn give<'p>(
        &self,
        connection: &mut Connection,
        privileges: &'p [String],
        report: &mut Report,
    ) -> Result<Vec<&'p String>, Error> {
        let Self { account, target, has_option } = self;
        let option = if *has_option { " WITH GRANT OPTION" } else { "" };
        // Bisecting the list finds the few refused privileges in few statements.
        let (mut lists, mut refused) = (vec![privileges], Vec::new());
        while let Some(list) = lists.pop() {
            let sql =
                format!("GRANT {} ON {target} TO {}{option}", list.join(", "), account.quoted());
            let Some(refusal) = connection.attempt(sql).await? else { continue };
            if !refusal.has_code(&DENIED) && !refusal.has_code(&UNKNOWN_PRIVILEGE) {
                report.note(format!("Left out a grant on {target} ({refusal}) for"), account);
            } else if let [privilege] = list {
                refused.push(privilege);
            } else {
                lists.extend(<[_; 2]>::from(list.split_at(list.len() / 2)));
            }
        }
        Ok(refused)
    }
}

/// What `ALL` means at the global level, which the administrator cannot grant as a whole.
pub(super) async fn all_privileges(connection: &mut Connection) -> Result<Vec<String>, Error> {
    let listed: Vec<(String, String, String)> = connection.query("SHOW PRIVILEGES").await?;
    let names = listed.into_iter().map(|(name, ..)| name.to_uppercase());
    Ok(names.filter(|name| ![GRANT_OPTION, "PROXY", "USAGE"].contains(&name.as_str())).collect())
}
