//! What the driver reads and writes directly in ZooKeeper, because Solr has no request for it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use quorate_api::ShardId;
use serde::Deserialize;
use serde_json::{Map, Value};
use zookeeper_client::Error::{BadVersion, NoAuth, NoNode, NodeExists};
use zookeeper_client::{Acls, Client, CreateMode};

use crate::zookeeper::{Session, Tunnel};
use crate::{Error, Setup};

/// A session with the ensemble that keeps the cluster's state.
pub(super) struct Ensemble {
    pub session: Session,
    pub hosts: String,
    /// The path below which the cluster's nodes are. It is empty if the connection string has none.
    pub root: String,
}

/// When a replica starts to recover, Solr gives it the highest term, and keeps the term that it
/// really had under the replica's key with this suffix. A replica with such a key may not lead.
const RECOVERING: &str = "_recovering";

/// Solr's shard terms: a counter for each replica, by its key.
///
/// Before the leader acknowledges a write that a replica has missed, it raises the terms of all
/// others. So the terms show that a replica is behind before that replica's state does.
#[derive(Default, Deserialize)]
pub(super) struct Terms(BTreeMap<String, i64>);

impl Terms {
    /// The node that holds a shard's terms.
    pub fn path(shard: &ShardId) -> String {
        format!("collections/{}/terms/{}", shard.collection, shard.name)
    }

    /// The keys of the replicas whose term is lower than that replica's.
    pub fn below(&self, replica: &str) -> Vec<&String> {
        let term =
            |replica: &str| self.0.get(&format!("{replica}{RECOVERING}")).or(self.0.get(replica));
        self.0.keys().filter(|other| term(other) < term(replica)).collect()
    }

    /// Whether that replica has every acknowledged write.
    pub fn has_all(&self, replica: &str) -> bool {
        self.is_highest(replica) && !self.0.contains_key(&format!("{replica}{RECOVERING}"))
    }

    fn is_highest(&self, replica: &str) -> bool {
        self.0.get(replica) == self.0.values().max()
    }

    /// Whether that replica has the highest term only because it has started to recover.
    pub fn is_recovering_at_highest(&self, replica: &str) -> bool {
        self.is_highest(replica) && self.is_behind(replica)
    }

    /// The new terms that put the replicas with every acknowledged write ahead of that recovering
    /// replica. There are none if its term is already lower.
    ///
    /// Solr makes the same change when a recovering replica misses a write. It does not change which
    /// replicas may lead. Lowering the recovering replica's term instead would be unsafe, because a
    /// replica does not start to recover twice for the same term.
    pub fn raised_above(&self, replica: &str) -> Vec<(String, i64)> {
        if !self.is_recovering_at_highest(replica) {
            return Vec::new();
        }
        let complete =
            self.0.iter().filter(|(key, _)| !key.ends_with(RECOVERING) && self.has_all(key));
        complete.map(|(key, term)| (key.clone(), term.saturating_add(1))).collect()
    }

    /// Whether Solr keeps that replica from leading. Solr does not hold back a replica that has no
    /// term yet.
    pub fn is_behind(&self, replica: &str) -> bool {
        self.0.contains_key(replica) && !self.has_all(replica)
    }
}

impl Ensemble {
    /// Prepares a session for that connection string. An ensemble with TLS is reached through a
    /// tunnel, which is kept in `last_tunnel` for the server's next start.
    pub async fn open(
        connection: &str,
        setup: &Setup,
        last_tunnel: &RefCell<Option<Arc<Tunnel>>>,
    ) -> io::Result<Self> {
        let (hosts, root) = connection.split_at(connection.find('/').unwrap_or(connection.len()));
        let keys = setup.keys();
        let session = if keys.ensemble_authority.is_some() {
            let tunnel = match last_tunnel.take().filter(|tunnel| tunnel.ensemble_hosts == hosts) {
                Some(tunnel) => tunnel,
                None => Tunnel::open(hosts, setup).await?.into(),
            };
            last_tunnel.replace(Some(tunnel.clone()));
            Session::through(tunnel)
        } else {
            Session::new(keys.ensemble.clone().unwrap_or_default())
        };
        Ok(Self { session, hosts: hosts.to_owned(), root: root.to_owned() })
    }

    /// The connection string that the server is started with.
    pub fn connection_string(&self) -> String {
        let tunnel = self.session.tunnel.as_ref();
        format!("{}{}", tunnel.map_or(&self.hosts, |tunnel| &tunnel.local_hosts), self.root)
    }

    /// Changes the JSON object in a node by compare-and-swap, and creates the node if it is
    /// missing. Every member may do so at once.
    pub async fn update_json(
        &self,
        name: &str,
        change: impl Fn(&mut Map<String, Value>),
    ) -> Result<(), Error> {
        let path = format!("{}/{name}", self.root);
        let rights = [self.session.all_rights()];
        let options = CreateMode::Persistent.with_acls(Acls::new(&rights));
        let attempt = async |client: &Client| {
            let (bytes, version) = match client.get_data(&path).await {
                Ok((bytes, stat)) => (bytes, Some(stat.version)),
                Err(NoNode) => (Vec::new(), None),
                Err(error) => return Err(error),
            };
            // Solr's parser accepts more than strict JSON. A node that does not parse here may be a
            // user's valid file, so it is left alone.
            let Ok(old) =
                serde_json::from_slice::<Map<_, _>>(if bytes.is_empty() { b"{}" } else { &bytes })
            else {
                return Ok(());
            };
            let mut new = old.clone();
            change(&mut new);
            let text = Value::from(new.clone()).to_string();
            match version {
                _ if new == old => Ok(()),
                Some(_) => client.set_data(&path, text.as_bytes(), version).await.map(drop),
                None if self.root.is_empty() => {
                    client.create(&path, text.as_bytes(), &options).await.map(drop)
                }
                None => {
                    client.mkdir(&self.root, &options).await?;
                    client.create(&path, text.as_bytes(), &options).await.map(drop)
                }
            }
        };
        let work = async |client: &Client| loop {
            match attempt(client).await {
                Err(BadVersion | NodeExists) => {}
                Err(NoAuth) => return Ok(false),
                outcome => return outcome.map(|()| true),
            }
        };
        let is_allowed = self.session.run(&self.hosts, "write to the ensemble", work).await?;
        if !is_allowed {
            return Err(Error::Configure(format!(
                "the ensemble does not let this cluster's login write {path}; give that login \
                 the rights there, or name a Secret with a login that has them in \
                 spec.solr.zookeeper.secretName"
            )));
        }
        Ok(())
    }

    /// Makes the servers reach each other by `http` or `https`.
    ///
    /// Each replica's URL is stored with its scheme, and no server corrects that. The cluster
    /// property is written last, so that the next start finishes an interrupted change.
    pub async fn use_scheme(&self, scheme: &str) -> Result<(), Error> {
        const PROPERTIES: &str = "clusterprops.json";
        if self.read(PROPERTIES).await?["urlScheme"] == scheme {
            return Ok(());
        }
        for collection in self.children("collections").await? {
            let change = |state: &mut Map<_, _>| {
                state.values_mut().for_each(|collection| set_url_scheme(collection, scheme))
            };
            self.update_json(&format!("collections/{collection}/state.json"), change).await?;
        }
        self.update_json(PROPERTIES, |properties| {
            drop(properties.insert("urlScheme".into(), scheme.into()))
        })
        .await
    }

    /// The names of a node's children. A missing node has none.
    pub async fn children(&self, name: &str) -> Result<Vec<String>, Error> {
        let path = format!("{}/{name}", self.root);
        let list = async |client: &Client| match client.list_children(&path).await {
            Err(NoNode) => Ok(Vec::new()),
            found => found,
        };
        self.session.run(&self.hosts, "read the ensemble", list).await
    }

    /// The JSON in a node, or null if there is none.
    pub async fn read(&self, name: &str) -> Result<Value, Error> {
        let work =
            async |client: &Client| match client.get_data(&format!("{}/{name}", self.root)).await {
                Err(NoNode) => Ok(Value::Null),
                found => found.map(|(bytes, _)| serde_json::from_slice(&bytes).unwrap_or_default()),
            };
        self.session.run(&self.hosts, "read the ensemble", work).await
    }

    /// The name of the Solr node that is the overseer, which leads the cluster as a whole.
    pub async fn overseer(&self) -> Result<Option<String>, Error> {
        Ok(self.read("overseer_elect/leader").await?["id"]
            .as_str()
            .and_then(node_of_candidate)
            .map(Into::into))
    }

    pub async fn terms(&self, shard: &ShardId) -> Result<Terms, Error> {
        let terms = self.read(&Terms::path(shard)).await?;
        Ok(serde_json::from_value(terms).unwrap_or_default())
    }

    /// Applies [`Terms::raised_above`] to the shard's terms.
    pub async fn raise_terms_above(&self, shard: &ShardId, replica: &str) -> Result<(), Error> {
        let raise = |stored: &mut Map<String, Value>| {
            let terms: Terms = serde_json::from_value(stored.clone().into()).unwrap_or_default();
            let raised = terms.raised_above(replica).into_iter();
            stored.extend(raised.map(|(key, term)| (key, term.into())));
        };
        self.update_json(&Terms::path(shard), raise).await
    }

    /// Takes a Solr node off the list of live nodes.
    pub async fn remove_live_node(&self, node: &str) -> Result<(), Error> {
        let path = format!("{}/live_nodes/{node}", self.root);
        self.session
            .run(&self.hosts, "withdraw", async |client: &Client| client.delete(&path, None).await)
            .await
    }
}

fn set_url_scheme(state: &mut Value, scheme: &str) {
    for (key, value) in state.as_object_mut().into_iter().flatten() {
        match value.as_str().and_then(|url| url.split_once("://")) {
            Some((_, rest)) if key == "base_url" => *value = format!("{scheme}://{rest}").into(),
            _ => set_url_scheme(value, scheme),
        }
    }
}

/// The node name in a candidate's ID, `SESSION-NODE-n_NUMBER`. The session's number may be
/// negative.
fn node_of_candidate(id: &str) -> Option<&str> {
    Some(id.trim_start_matches('-').split_once('-')?.1.rsplit_once("-n_")?.0)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::Terms;

    #[test]
    fn only_complete_replicas_are_raised_above_a_recovering_one() {
        let raised =
            |terms: Value| serde_json::from_value::<Terms>(terms).unwrap().raised_above("r");
        let mixed =
            json!({"a": 5, "b": 5, "old": 4, "r": 5, "r_recovering": 3, "s": 5, "s_recovering": 5});
        assert_eq!(raised(mixed), [("a".into(), 6), ("b".into(), 6)]);
        assert_eq!(raised(json!({"a": 6, "r": 5, "r_recovering": 3})), []);
        assert_eq!(raised(json!({"a": 5, "r": 5})), []);
        assert_eq!(raised(json!({"old": 4, "r": 5, "r_recovering": 3})), []);
    }

    #[test]
    fn a_node_with_dashes_is_found_in_a_candidacy() {
        assert_eq!(
            super::node_of_candidate("-72-a-0.b-c:8983_solr-n_0000000002"),
            Some("a-0.b-c:8983_solr")
        );
    }
}
