//! The tables and the transaction of pgbench's default mix, in SQL that every engine takes.

use std::ops::Range;

use super::{ClientError, DrillClient};

const ACCOUNTS: &str = "quorate_drill.accounts";
const TELLERS: &str = "quorate_drill.tellers";
const BRANCHES: &str = "quorate_drill.branches";
const HISTORY: &str = "quorate_drill.history";

const WITH_BALANCE: &str = "id BIGINT PRIMARY KEY, balance BIGINT NOT NULL, filler TEXT";

/// Each table with its columns.
pub(super) const TABLES: [(&str, &str); 4] = [
    (ACCOUNTS, WITH_BALANCE),
    (TELLERS, WITH_BALANCE),
    (BRANCHES, WITH_BALANCE),
    (
        HISTORY,
        "id BIGINT PRIMARY KEY, teller BIGINT, branch BIGINT, account BIGINT, amount INT, at TIMESTAMP NULL",
    ),
];

/// pgbench has one branch for each 15 MB, and ten tellers for each branch.
const ACCOUNTS_PER_BRANCH: u64 = 15_000;
const TELLERS_PER_BRANCH: u64 = 10;

fn branches(accounts: u64) -> u64 {
    accounts.div_ceil(ACCOUNTS_PER_BRANCH)
}

impl DrillClient {
    /// The size of an account's row. It is ten times pgbench's, so that the table fills sooner.
    pub const ACCOUNT_BYTES: u64 = 1000;

    /// Creates the mix's tables for so many accounts, with all rows but the accounts'.
    pub async fn create_mix(&mut self, accounts: u64) -> Result<(), ClientError> {
        for (name, columns) in TABLES {
            self.run(&format!("CREATE TABLE {name} ({columns})")).await?;
        }
        self.add_rows(BRANCHES, 0..branches(accounts), 0).await?;
        self.add_rows(TELLERS, 0..branches(accounts) * TELLERS_PER_BRANCH, 0).await
    }

    /// Adds the accounts with these IDs.
    pub async fn add_accounts(&mut self, ids: Range<u64>) -> Result<(), ClientError> {
        self.add_rows(ACCOUNTS, ids, Self::ACCOUNT_BYTES - 50).await
    }

    async fn add_rows(
        &mut self,
        table: &str,
        ids: Range<u64>,
        filler: u64,
    ) -> Result<(), ClientError> {
        let rows = Vec::from_iter(ids.map(|id| format!("({id}, 0, REPEAT('x', {filler}))")));
        self.run(&format!("INSERT INTO {table} VALUES {}", rows.join(", "))).await.map(drop)
    }

    /// Runs one transaction on random rows. As in pgbench, each statement is a round trip.
    pub async fn transfer(&mut self, accounts: u64) -> Result<(), ClientError> {
        let account = rand::random_range(0..accounts);
        let branch = rand::random_range(0..branches(accounts));
        let teller = rand::random_range(0..branches(accounts) * TELLERS_PER_BRANCH);
        let amount = rand::random_range(-5000..=5000);
        // pgbench's history has no primary key, which some servers are set to require.
        let id: i64 = rand::random();
        let credit = |table: &str, id: u64| {
            format!("UPDATE {table} SET balance = balance + {amount} WHERE id = {id}")
        };
        for statement in [
            "BEGIN".to_owned(),
            credit(ACCOUNTS, account),
            format!("SELECT balance FROM {ACCOUNTS} WHERE id = {account}"),
            credit(TELLERS, teller),
            credit(BRANCHES, branch),
            format!(
                "INSERT INTO {HISTORY} VALUES ({id}, {teller}, {branch}, {account}, {amount}, NOW())"
            ),
            "COMMIT".to_owned(),
        ] {
            self.run(&statement).await?;
        }
        Ok(())
    }
}
