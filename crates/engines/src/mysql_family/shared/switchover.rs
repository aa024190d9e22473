//! What MySQL and MariaDB do before a switchover.

use std::collections::BTreeSet;

use async_trait::async_trait;

use super::connection::{Connection, column};
use crate::{Error, SwitchoverSession};

/// A transaction that has only read has no ID of its own, so its start is added. One without a
/// thread is a prepared XA transaction, which outlasts a switchover.
const OPEN_TRANSACTIONS: &str = "SELECT CONCAT(trx_id, ' ', trx_started) AS id \
    FROM information_schema.INNODB_TRX WHERE trx_mysql_thread_id <> 0";

#[async_trait(?Send)]
impl SwitchoverSession for Connection {
    /// These servers hand over without a shutdown.
    async fn checkpoint(&mut self) -> Result<(), Error> {
        Ok(())
    }

    async fn open_transactions(&mut self) -> Result<BTreeSet<String>, Error> {
        let rows = self.run("list the open transactions", OPEN_TRANSACTIONS).await?;
        rows.iter().map(|row| column(row, "id")).collect()
    }
}
