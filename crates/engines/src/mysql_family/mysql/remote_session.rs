//! Reads the state of another member's server.

use std::time::Duration;

use async_trait::async_trait;
use quorate_api::DiskId;

use super::{gtid, reading};
use crate::mysql_family::shared::connection::{Connection, column, only};
use crate::{Error, LogOffset, Offer, Probe, RemoteSession};

const CHANNEL: &str =
    "FROM performance_schema.replication_connection_status WHERE CHANNEL_NAME = ''";

pub(super) struct MySqlRemote(pub(super) Connection);

#[async_trait(?Send)]
impl RemoteSession for MySqlRemote {
    async fn probe(&mut self, hold: Duration) -> Result<Probe, Error> {
        let sql = format!(
            "DO SLEEP({:.3});\nSELECT NOT (@@read_only OR @@offline_mode) AS writable, \
             @@global.gtid_purged AS purged, @@global.gtid_executed AS applied, @@server_uuid AS uuid, \
             (SELECT SOURCE_UUID {CHANNEL} AND SERVICE_STATE = 'ON') AS follows",
            hold.as_secs_f64()
        );
        let row = self.0.row("probe a member", &sql).await?;
        let follows = column::<Option<String>>(&row, "follows")?;
        let own = gtid::source(&column::<String>(&row, "uuid")?);
        let last = reading::history(&row, "applied")?.last(&own);
        Ok(Probe {
            last_write: (last > 0).then_some((own, last)),
            writable: column(&row, "writable")?,
            follows: follows.as_deref().map(gtid::source),
            purged: reading::history(&row, "purged")?,
        })
    }

    async fn received_offset(&mut self) -> Result<Option<LogOffset>, Error> {
        let channels = self.0.run("read how far a replica is", "SHOW REPLICA STATUS").await?;
        let Some(row) = reading::own_channel(channels) else { return Ok(None) };
        let name: String = column(&row, "Source_Log_File")?;
        let file = name.rsplit('.').next().and_then(|number| number.parse().ok());
        let bytes = column(&row, "Read_Source_Log_Pos")?;
        Ok(file.map(|file| LogOffset { file, bytes }))
    }

    async fn offer(&mut self, disk: DiskId) -> Result<Offer, Error> {
        // A transaction moves from received or owned to executed. Reading executed last means that
        // none is missed.
        let queries = [
            &format!("SELECT RECEIVED_TRANSACTION_SET AS received {CHANNEL}"),
            "SELECT @@global.gtid_owned AS owned",
            "SELECT @@global.gtid_executed AS applied, @@global.gtid_purged AS purged, \
             @@server_uuid AS uuid, NOT @@read_only AS leads",
            reading::ACCOUNTS,
        ];
        let [mut channel, owned, row, accounts] =
            self.0.query_each("read the source's history", queries).await?;
        // A commit that waits for an acknowledgement is in the source's log, so this replica may
        // have it already.
        let owned = gtid::parse_owned(&column::<String>(&only(owned)?, "owned")?)?;
        let row = only(row)?;
        let own = gtid::source(&column::<String>(&row, "uuid")?);
        let in_flight = match channel.pop() {
            // A GTID that the source's applier owns may be only partly received, so count only the
            // source's own.
            Some(channel) => {
                reading::history(&channel, "received")?.union(&owned.only(|source| *source == own))
            }
            None => owned,
        };
        Ok(Offer {
            held: reading::history(&row, "applied")?.union(&in_flight),
            purged: reading::history(&row, "purged")?,
            is_primary: column(&row, "leads")?,
            admitted: reading::disks(&accounts).contains(&disk),
        })
    }
}
