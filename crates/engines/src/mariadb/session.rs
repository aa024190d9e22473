//! Reads the member's own server, and changes it.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use mysql_async::Row;
use quorate_api::{History, Ordinal, Settings, Source};
use quorate_protocol::{Effects, GroupState, Position};

use super::state::{self, State};
use super::{options, parameters, provider};
use crate::mysql::accounts::is_client;
use crate::mysql::connection::{Connection, column, literal, only};
use crate::mysql::variables::Variables;
use crate::{Error, GroupReading, GroupSession, SettingsSession};

/// Apart from Galera, a session is answered outside a component too, and never waits for the group.
pub(super) const SESSION: &str = "SET NAMES utf8mb4, wsrep_on = OFF, wsrep_sync_wait = 0, \
    autocommit = 1, sql_mode = '', completion_type = 0, max_statement_time = 0, \
    sql_select_limit = 1000000, sql_big_selects = 1, sql_safe_updates = 0, lock_wait_timeout = 1, \
    tx_isolation = 'READ-COMMITTED', wait_timeout = 31536000, long_query_time = 3600";

const VARIABLES: &str = "SELECT @@global.read_only + @@global.tx_read_only AS guards, \
    @@global.wsrep_provider_options AS options";

pub(super) struct Local {
    pub connection: Connection,
    pub state: State,
    pub memory_bytes: Option<u64>,
}

impl Local {
    fn variables(&mut self) -> Variables<'_> {
        let (memory_bytes, defaults) = (self.memory_bytes, options::defaults(self.memory_bytes));
        Variables { connection: &mut self.connection, memory_bytes, defaults }
    }

    async fn tell_provider(&mut self, step: &'static str, list: &str) -> Result<(), Error> {
        let sql = format!("SET GLOBAL {} = {}", provider::OPTION, literal(list));
        self.connection.run(step, &sql).await.map(drop)
    }
}

fn component(rows: &[Row]) -> BTreeMap<Source, Ordinal> {
    let server = |row| {
        let name: String = column(row, "node_name").ok()?;
        let member = Ordinal(name.strip_prefix(options::NODE)?.parse().ok()?);
        Some((Source::Server(column(row, "node_uuid").ok()?), member))
    };
    rows.iter().filter_map(server).collect()
}

#[async_trait(?Send)]
impl GroupSession for Local {
    async fn read(&mut self) -> Result<GroupReading, Error> {
        // Each new list of members is applied like a transaction, and in order with them.
        let queries = [
            "SELECT node_uuid, node_name FROM mysql.wsrep_cluster_members",
            "SHOW GLOBAL STATUS LIKE 'wsrep%'",
            VARIABLES,
        ];
        let [members, status, variables] =
            self.connection.ask("read the server's state", queries).await?;
        let pair =
            |row| Ok((column(row, "Variable_name")?, column::<Option<String>>(row, "Value")?));
        let status: BTreeMap<String, _> = status.iter().map(pair).collect::<Result<_, Error>>()?;
        let said = |name: &str| {
            status.get(&format!("wsrep_{name}")).and_then(Option::as_deref).unwrap_or("")
        };
        let (source, mut component) =
            (Source::Server(said("gcomm_uuid").into()), component(&members));
        let group_state = match (said("cluster_status"), said("local_state")) {
            ("Primary", "4") if component.contains_key(&source) => Some(GroupState::Synced),
            ("Primary", "2") if component.contains_key(&source) => Some(GroupState::Donor),
            ("Primary", _) => Some(GroupState::Joining),
            ("Disconnected", _) => None,
            _ => Some(GroupState::Outside),
        };
        // In state 3 it has given a copy, or got one, and catches up.
        let is_inside =
            said("cluster_status") == "Primary" && ["2", "3", "4"].contains(&said("local_state"));
        if !is_inside || !component.contains_key(&source) {
            component.clear();
        }
        let applied =
            state::parse(&format!("{}:{}", said("local_state_uuid"), said("last_committed")));
        let (variables, applied) = (only(variables)?, applied.unwrap_or_default());
        let guards: u8 = column(&variables, "guards")?;
        let options: Option<String> = column(&variables, "options")?;
        let dropped = said("evs_evict_list");
        let is_dropping = said("evs_state") != "OPERATIONAL";
        let changes_schema = !component.is_empty()
            && state::last(&applied).is_some_and(|(history, _)| !self.state.vouches_for(history));
        Ok(GroupReading {
            changes_schema,
            position: Position { source, applied, received: History::default() },
            version: self.connection.version(),
            state: group_state,
            component,
            has_expelled: !dropped.is_empty() && !is_dropping,
            open: guards == 0,
            closed: guards == 2,
            requests_flow_control: said("flow_control_requested") == "true",
            detect_after: options.as_deref().and_then(provider::detect_after),
        })
    }

    async fn close(&mut self) -> Result<(), Error> {
        const STEP: &str = "close the server to writes";
        self.connection.kill(STEP, &["SET GLOBAL tx_read_only = ON"], is_client).await?;
        // This waits for the commits in progress. A client may have come in meanwhile.
        self.connection.kill(STEP, &["SET GLOBAL read_only = ON"], is_client).await
    }

    async fn open(&mut self) -> Result<(), Error> {
        const STEP: &str = "open the server for writes";
        self.connection.end_read_only_sessions(STEP, "tx_read_only").await?;
        self.connection.run(STEP, "SET GLOBAL read_only = OFF").await.map(drop)
    }

    async fn unblock_applier(&mut self) -> Result<bool, Error> {
        const STEP: &str = "end the sessions that block the applier";
        // Galera renames the state of an applier that has waited for a lock for a second.
        const BLOCKED: &str = "SELECT 1 FROM information_schema.PROCESSLIST \
            WHERE USER = 'system user' AND (STATE LIKE 'Waiting for % lock' OR STATE IN \
            ('Waiting to execute in isolation', 'Waiting for TOI DDL', 'Waiting for table flush'))";
        let is_blocked = !self.connection.run(STEP, BLOCKED).await?.is_empty();
        // Only a plugin that may not be installed could say whose lock it is.
        if is_blocked {
            self.connection.kill(STEP, &[], is_client).await?;
        }
        Ok(is_blocked)
    }

    async fn expel(&mut self, server: &Source) -> Result<(), Error> {
        // With no name it would forget those that it has dropped.
        let id = uuid::Uuid::try_parse(&server.to_string())
            .map_err(|it| Error::Parse(it.to_string()))?;
        self.tell_provider("drop a server from the group", &format!("evs.evict={id}")).await
    }

    async fn forget_expelled(&mut self) -> Result<(), Error> {
        self.tell_provider("forget the dropped servers", "evs.evict=").await
    }

    async fn set_detect_after(&mut self, limit: Duration) -> Result<(), Error> {
        self.tell_provider("set the group's time-outs", &provider::timeouts(limit)).await
    }
}

fn without_list(settings: &Settings) -> Settings {
    settings.clone().into_iter().filter(|(name, _)| !provider::is_list(name)).collect()
}

#[async_trait(?Send)]
impl SettingsSession for Local {
    async fn preview_settings(
        &mut self,
        given: &Settings,
        wanted: &Settings,
    ) -> Result<Effects, Error> {
        let mut effects =
            self.variables().preview_settings(&without_list(given), &without_list(wanted)).await?;
        effects.refusal = effects
            .refusal
            .or(effects.at_restart.iter().find_map(|it| parameters::refuse_change(it)));
        // Few of Galera's options can change while it runs, and none can be reset.
        let list = provider::of_user(wanted);
        if provider::of_user(given) != list {
            effects.at_restart.push(provider::OPTION.to_owned());
            return Ok(effects);
        }
        let shown = self.connection.row("read the settings", VARIABLES).await?;
        let altered = provider::altered(&list, &column::<String>(&shown, "options")?);
        Ok(Effects { refusal: effects.refusal.or(altered), ..effects })
    }

    async fn apply_settings(
        &mut self,
        wanted: &Settings,
        names: &[String],
    ) -> Result<Option<String>, Error> {
        self.variables().apply_settings(wanted, names).await
    }
}
