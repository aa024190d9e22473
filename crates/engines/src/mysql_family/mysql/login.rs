//! The logins that only MySQL has.

use quorate_api::{Address, Password};

use crate::mysql_family::shared::accounts::PROBE;
use crate::mysql_family::shared::connection::Connection;
use crate::{Error, Setup};

/// The first statement of the agent's sessions on MySQL. It overrides the global settings that
/// would change what Quorate's statements do.
pub(super) const SESSION: &str = "SET NAMES utf8mb4, autocommit = 1, sql_mode = '', completion_type = 0, \
    transaction_read_only = OFF, max_execution_time = 0, sql_select_limit = 1000000, \
    sql_big_selects = 1, sql_safe_updates = 0, lock_wait_timeout = 1, \
    wait_timeout = 31536000, long_query_time = 3600";

/// Logs in over the network with the probe account.
pub(super) async fn as_probe(
    address: &Address,
    password: &Password,
    setup: &Setup,
) -> Result<Connection, Error> {
    Connection::as_client(address, PROBE, password, SESSION, setup).await
}
