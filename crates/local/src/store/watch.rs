//! Turns commits, by this process or any other, into a stream of watch events.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::stream::BoxStream;
use quorate_operator::{Object, ResourceKind, WatchEvent, Watched};
use rusqlite::Connection;

use super::database::{Database, Outcome};
use super::rows;

/// How often to check for other processes' commits. A check reads one counter from shared memory.
const POLL: Duration = Duration::from_millis(50);

/// The pause after a failed check.
const RETRY: Duration = Duration::from_secs(1);

pub fn events(database: Arc<Database>) -> BoxStream<'static, WatchEvent> {
    let (sender, receiver) = unbounded();
    std::thread::spawn(move || follow(&database, &sender));
    receiver.boxed()
}

fn follow(database: &Database, sender: &UnboundedSender<WatchEvent>) {
    let mut seen = Seen::default();
    let mut commits = 0;
    while !sender.is_closed() {
        let pause = match database.read_now(|db| seen.catch_up(db, sender)) {
            Ok(()) => POLL,
            Err(error) => {
                tracing::warn!("cannot watch the store: {error}");
                RETRY
            }
        };
        commits = database.wait_for_commit(commits, pause);
    }
}

/// What has been sent to one watcher.
#[derive(Default)]
struct Seen {
    /// SQLite's counter of commits by other connections, at the last check.
    data_version: Option<i64>,
    by_kind: BTreeMap<&'static str, Versions>,
}

/// The UID and resource version for each name.
type Versions = BTreeMap<String, (String, i64)>;

impl Seen {
    fn catch_up(&mut self, db: &Connection, sender: &UnboundedSender<WatchEvent>) -> Outcome<()> {
        let version = db.prepare_cached("PRAGMA data_version")?.query_row([], |row| row.get(0))?;
        if self.data_version == Some(version) {
            return Ok(());
        }
        for &kind in ResourceKind::ALL {
            // A failed send means that the watcher has gone, which the loop notices.
            let send = |state| drop(sender.unbounded_send(WatchEvent { kind, state }));
            send_changes(db, kind.name, self.by_kind.entry(kind.name).or_default(), send)?;
        }
        self.data_version = Some(version);
        Ok(())
    }
}

/// Sends how the resources of one kind differ from `sent`, in the order of their creation.
fn send_changes(
    db: &Connection,
    kind: &str,
    sent: &mut Versions,
    send: impl Fn(Watched<Object>),
) -> Outcome<()> {
    let query = "SELECT name, version FROM resources WHERE kind = ? ORDER BY position";
    let mut statement = db.prepare_cached(query)?;
    let stored = statement.query_map([kind], |row| Ok((row.get(0)?, row.get(1)?)))?;
    let stored: Vec<(String, i64)> = stored.collect::<Result<_, _>>()?;

    let removed = sent.extract_if(.., |name, _| stored.iter().all(|(kept, _)| kept != name));
    removed.for_each(|(_, (uid, _))| send(Watched::Gone(uid)));
    for (name, version) in stored {
        if sent.get(&name).is_some_and(|(_, known)| *known == version) {
            continue;
        }
        let Some(object) = rows::named::<Object>(db, kind, &name)? else { continue };
        let uid = &object.metadata.uid;
        if let Some((earlier, _)) = sent.insert(name, (uid.clone(), version))
            && earlier != *uid
        {
            send(Watched::Gone(earlier));
        }
        send(Watched::Exists(object));
    }
    Ok(())
}
