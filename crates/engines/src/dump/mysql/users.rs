//! Creates a dump's users, and gives each the privileges that the administrator can grant.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use super::accounts::{Account, Change, Level};
use super::connection::Connection;
use super::grant::{DENIED, GRANT_OPTION, Grant, all_privileges};
use super::statement::quote;
use crate::dump::{Error, Report, some_of};
use crate::mysql_family::shared::connection::literal;
use crate::mysql_family::shared::privileges::{WRITES, database_pattern};

fn is_write(privilege: &str) -> bool {
    WRITES.split(", ").any(|write| privilege.eq_ignore_ascii_case(write))
}

pub(super) struct Users {
    administrator: String,
    /// The application's account that owns the database which the user chose.
    owner: Option<Account>,
    /// The accounts that were there before the load.
    existing: BTreeSet<Account>,
    /// The existing accounts that are locked and have no password. A dump may complete these.
    incomplete: BTreeSet<Account>,
    created: BTreeSet<Account>,
    /// The locked accounts that were made for definers, each with the databases that it may use.
    placeholders: BTreeMap<Account, BTreeSet<String>>,
    /// Whether `_` and `%` in a grant's database are ordinary characters.
    grants_literally: bool,
    /// For each account, the privileges that the administrator could not grant.
    withheld: BTreeMap<Account, BTreeSet<String>>,
    /// For each account, those of [`WRITES`] that it had globally and has not been given yet.
    writers: BTreeMap<Account, Vec<String>>,
}

impl Users {
    pub async fn read(
        connection: &mut Connection,
        administrator: &str,
        chosen: Option<&str>,
    ) -> Result<Self, Error> {
        let query = if connection.is_mariadb() {
            "SELECT User, Host, IFNULL(JSON_VALUE(Priv, '$.account_locked') IN ('1', 'true') \
             AND JSON_VALUE(Priv, '$.authentication_string') = '', 0) FROM mysql.global_priv"
        } else {
            "SELECT User, Host, IFNULL(account_locked = 'Y' AND authentication_string = '', 0) \
             FROM mysql.user"
        };
        let (mut existing, mut incomplete) = (BTreeSet::new(), BTreeSet::new());
        for (user, host, is_incomplete) in connection.query::<(String, String, bool)>(query).await?
        {
            let account = Account::new(user, host);
            incomplete.extend(is_incomplete.then(|| account.clone()));
            existing.insert(account);
        }
        let literally =
            connection.query::<bool>("SELECT /*!80016 @@partial_revokes + */ 0").await?;
        let grants = "SELECT REPLACE(Db, CHAR(92 USING utf8mb4), ''), User, Host FROM mysql.db \
            WHERE Create_priv = 'Y' AND Drop_priv = 'Y' AND Trigger_priv = 'Y'";
        let grants = connection.query::<(String, String, String)>(grants).await?.into_iter();
        let mut owners = grants
            .filter(|(database, ..)| Some(database.as_str()) == chosen)
            .map(|(_, user, host)| Account::new(user, host))
            .filter(|account| !account.is_reserved(administrator) && !incomplete.contains(account));
        let owner = owners.next().filter(|_| owners.next().is_none());
        Ok(Self {
            owner,
            administrator: administrator.to_owned(),
            existing,
            incomplete,
            created: BTreeSet::new(),
            placeholders: BTreeMap::new(),
            grants_literally: literally == [true],
            withheld: BTreeMap::new(),
            writers: BTreeMap::new(),
        })
    }

    /// The definer to write for an object in `database`, as SQL. An object whose definer does
    /// not exist cannot be used, so a missing one is made: locked, and limited to that database.
    pub async fn definer(
        &mut self,
        connection: &mut Connection,
        definer: &Account,
        database: &str,
        report: &mut Report,
    ) -> Result<String, Error> {
        // The owner can replace what such an object reads, and would then act as its definer.
        if let Some(owner) = &self.owner {
            if owner != definer {
                report.note(
                    format!("{owner} has the database, and now defines the objects of"),
                    definer,
                );
            }
            return Ok(owner.quoted());
        }
        if definer.is_reserved(&self.administrator) {
            if definer.user != self.administrator {
                report.note("The administrator now defines the objects of", definer);
            }
            return Ok("CURRENT_USER".to_owned());
        }
        let is_missing = !self.existing.contains(definer) && !self.created.contains(definer);
        let may_be_role = definer.host.is_empty();
        if may_be_role && is_missing {
            return Ok(definer.quoted());
        }
        if is_missing && !self.placeholders.contains_key(definer) {
            connection.run(format!("CREATE USER {} ACCOUNT LOCK", definer.quoted())).await?;
        }
        if is_missing
            && self.placeholders.entry(definer.clone()).or_default().insert(database.into())
        {
            let pattern = database_pattern(database, self.grants_literally);
            connection.run(format!("GRANT ALL ON {pattern}.* TO {}", definer.quoted())).await?;
        }
        Ok(definer.quoted())
    }

    /// Applies the changes. A change that the server refuses is left out, and noted in the report.
    pub async fn apply(
        &mut self,
        connection: &mut Connection,
        changes: &[Change],
        report: &mut Report,
    ) -> Result<(), Error> {
        for change in changes {
            let mut accounts = change.accounts().iter();
            if let Some(reserved) =
                accounts.find(|account| account.is_reserved(&self.administrator))
            {
                if matches!(change, Change::CreateUser { .. }) && !reserved.user.contains('.') {
                    report.note(
                        "Left out the accounts of the server and its administrator",
                        reserved,
                    );
                }
                continue;
            }
            match change {
                Change::CreateUser { account, clauses } => {
                    self.create_user(connection, account, clauses, report).await?;
                }
                Change::CreateRole(role) if role.user != "PUBLIC" && !self.is_kept(role) => {
                    connection.run(format!("CREATE ROLE IF NOT EXISTS {}", role.quoted())).await?;
                    self.created.insert(role.clone());
                    report.users.insert(role.to_string());
                }
                Change::CreateRole(_) => {}
                Change::Grant { account, privileges, level } => {
                    self.grant(connection, account, privileges, level, report).await?;
                }
                Change::Restrict { account, privileges, database } => {
                    self.restrict(connection, account, privileges, database).await?;
                }
                Change::Other { accounts, alters: true, .. }
                    if accounts.iter().any(|account| self.is_kept(account)) => {}
                Change::Other { accounts, sql, .. } => {
                    if let Some(refusal) = connection.attempt(sql).await? {
                        note_refusal(sql, accounts, &refusal, report);
                    }
                }
            }
        }
        self.grant_writes(connection, report).await
    }

    /// Reports the privileges that were withheld and the placeholder accounts that remain.
    pub fn finish(self, report: &mut Report) {
        for (account, privileges) in self.withheld {
            let explanation = format!("The administrator cannot grant these, so {account} lacks");
            privileges.iter().for_each(|privilege| report.note(&explanation, privilege));
        }
        for account in self.placeholders.keys() {
            report.note(
                "These definers are not in the dump, so each was made as a locked account with \
                 all privileges on its objects' database",
                account,
            );
        }
    }

    /// Whether the account was there before, and so keeps its password and settings.
    fn is_kept(&self, account: &Account) -> bool {
        let on_any_host = Account::new(&account.user, "%");
        let is_there = |account: &Account| self.existing.contains(account);
        !self.created.contains(account)
            && (is_there(account) || (account.host.is_empty() && is_there(&on_any_host)))
    }

    async fn create_user(
        &mut self,
        connection: &mut Connection,
        account: &Account,
        clauses: &str,
        report: &mut Report,
    ) -> Result<(), Error> {
        if self.created.contains(account) {
            return Ok(());
        }
        let name = account.quoted();
        let is_placeholder = self.placeholders.remove(account).is_some();
        if is_placeholder {
            connection.run(format!("REVOKE ALL PRIVILEGES, GRANT OPTION FROM {name}")).await?;
        }
        let is_there = is_placeholder || self.incomplete.contains(account);
        if !is_there && self.is_kept(account) {
            report.note("These users exist, and keep their passwords", account);
            return Ok(());
        }
        let verb = if is_there { "ALTER" } else { "CREATE" };
        if let Some(refusal) = connection.attempt(format!("{verb} USER {name} {clauses}")).await? {
            connection.run(format!("CREATE USER IF NOT EXISTS {name} ACCOUNT LOCK")).await?;
            let advice = if refusal.has_code(&["1524"]) {
                "Turn that plugin on with \"quorate set\" and load the dump again, or run"
            } else {
                "Run"
            };
            let explanation = format!(
                "These users are locked and have no password, because the server refused theirs: \
                 {refusal}. {advice} ALTER USER … IDENTIFIED BY … ACCOUNT UNLOCK for"
            );
            report.note(explanation, account);
        } else if is_there && !clauses.to_uppercase().contains("ACCOUNT LOCK") {
            connection.run(format!("ALTER USER {name} ACCOUNT UNLOCK")).await?;
        }
        self.created.insert(account.clone());
        report.users.insert(account.to_string());
        Ok(())
    }

    async fn grant(
        &mut self,
        connection: &mut Connection,
        account: &Account,
        privileges: &[String],
        level: &Level,
        report: &mut Report,
    ) -> Result<(), Error> {
        let is_option = |privilege: &&String| privilege.eq_ignore_ascii_case(GRANT_OPTION);
        let has_option = privileges.iter().any(|privilege| is_option(&privilege));
        let mut privileges =
            Vec::from_iter(privileges.iter().filter(|name| !is_option(name)).cloned());
        if privileges.is_empty() && !has_option {
            return Ok(());
        }
        match privileges.first().map(|first| first.to_uppercase()).as_deref() {
            None => privileges.push("USAGE".to_owned()),
            Some("ALL" | "ALL PRIVILEGES") if *level == Level::Global => {
                privileges = all_privileges(connection).await?;
            }
            Some(_) => {}
        }
        let mut withheld = Vec::new();
        for target in self.targets(connection, level, report).await? {
            let grant = Grant { account, target: &target, has_option };
            for privilege in grant.give(connection, &privileges, report).await? {
                if *level != Level::Global {
                    withheld.push(format!("{privilege} ON {target}"));
                } else if is_write(privilege) && !self.grants_literally {
                    self.writers.entry(account.clone()).or_default().push(privilege.clone());
                } else {
                    withheld.push(privilege.clone());
                }
            }
        }
        if !withheld.is_empty() {
            self.withheld.entry(account.clone()).or_default().extend(withheld);
        }
        Ok(())
    }

    /// Replaces global write privileges with grants on every database but `mysql`, which is all
    /// that the administrator can pass on.
    ///
    /// The server uses only an account's most specific database grant. So a grant on `mysql` keeps
    /// the pattern `%` from covering it, and each of the account's other database grants needs
    /// these privileges too.
    async fn grant_writes(
        &mut self,
        connection: &mut Connection,
        report: &mut Report,
    ) -> Result<(), Error> {
        for (account, privileges) in mem::take(&mut self.writers) {
            connection.run(format!("GRANT SHOW VIEW ON mysql.* TO {}", account.quoted())).await?;
            let patterns = format!(
                "SELECT Db FROM mysql.db WHERE User = {} AND Host = {} AND Db NOT IN ('mysql', '%')",
                literal(&account.user),
                literal(&account.host)
            );
            let patterns: Vec<String> = connection.query(&patterns).await?;
            for pattern in patterns.iter().map(String::as_str).chain(["%"]) {
                let target = format!("{}.*", quote(pattern));
                let grant = Grant { account: &account, target: &target, has_option: false };
                for privilege in grant.give(connection, &privileges, report).await? {
                    self.withheld
                        .entry(account.clone())
                        .or_default()
                        .insert(format!("{privilege} ON {target}"));
                }
            }
            report.note("These accounts may write to every database except mysql", account);
        }
        Ok(())
    }

    /// What to write after `ON`. Where the server has no patterns, each match gets its own grant.
    async fn targets(
        &self,
        connection: &mut Connection,
        level: &Level,
        report: &mut Report,
    ) -> Result<Vec<String>, Error> {
        let databases = match level {
            Level::Global => return Ok(vec!["*.*".to_owned()]),
            Level::Object(object) => return Ok(vec![object.clone()]),
            Level::Databases(pattern) if !self.grants_literally => vec![pattern.clone()],
            Level::Databases(pattern) if pattern.replace("\\%", "").contains('%') => {
                let explanation = "This server has no patterns in grants, so only the databases \
                                   that exist now are covered by";
                report.note(explanation, pattern);
                connection.query(&format!("SHOW DATABASES LIKE {}", literal(pattern))).await?
            }
            Level::Databases(name) => vec![name.replace("\\_", "_").replace("\\%", "%")],
        };
        Ok(databases.iter().map(|database| format!("{}.*", quote(database))).collect())
    }

    /// Where the server cannot take a privilege away for one database, it is taken away for all,
    /// so that no user gets more than the dump gives.
    async fn restrict(
        &mut self,
        connection: &mut Connection,
        account: &Account,
        privileges: &[String],
        database: &str,
    ) -> Result<(), Error> {
        let (list, target) = (privileges.join(", "), quote(database));
        let revoke = format!("REVOKE {list} ON {target}.* FROM {}", account.quoted());
        // No account that the administrator makes can write to `mysql` in the first place.
        if database == "mysql" && privileges.iter().all(|privilege| is_write(privilege)) {
            return Ok(());
        }
        if !self.grants_literally || connection.attempt(revoke).await?.is_some() {
            // This fails for a privilege that was never granted, and that failure can be ignored.
            for privilege in privileges {
                connection
                    .attempt(format!("REVOKE {privilege} ON *.* FROM {}", account.quoted()))
                    .await?;
            }
            self.writers
                .entry(account.clone())
                .or_default()
                .retain(|write| !privileges.contains(write));
            self.writers.retain(|_, writes| !writes.is_empty());
            self.withheld.entry(account.clone()).or_default().extend(privileges.iter().cloned());
        }
        Ok(())
    }
}

/// Says that a statement was left out, without repeating one that could hold a password.
fn note_refusal(sql: &str, accounts: &[Account], refusal: &Error, report: &mut Report) {
    if sql.starts_with("SET DEFAULT ROLE") && refusal.has_code(&DENIED) {
        let explanation = "On MariaDB only the superuser sets other users' default roles. \
                           Run these with \"quorate connect NAME --superuser\"";
        return report.note(explanation, sql);
    }
    let is_keyword = |word: &&str| word.bytes().all(|byte| byte.is_ascii_alphabetic());
    let verb = Vec::from_iter(sql.split(' ').take(2).take_while(is_keyword)).join(" ");
    report.note(format!("Left out {verb} ({refusal}) for"), some_of(accounts.first()));
}
