//! What the driver reads and writes in the cluster's ensemble, where Solr has no request for it.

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

pub(super) struct Ensemble {
    pub session: Session,
    pub hosts: String,
    /// The cluster's own part of the tree.
    pub root: String,
}

/// How far each replica of a shard has come. One that misses a write is left behind here before
/// the write is acknowledged, and says only later that it is not active.
#[derive(Default, Deserialize)]
pub(super) struct Terms(BTreeMap<String, i64>);

impl Terms {
    /// Where the ensemble keeps those of a shard.
    pub fn path(shard: &ShardId) -> String {
        format!("collections/{}/terms/{}", shard.collection, shard.name)
    }

    /// The replicas with a lower term than that one.
    pub fn below(&self, replica: &str) -> Vec<&String> {
        // The term of a replica that recovers is raised at the start. The one that it had is kept apart.
        let term =
            |replica: &str| self.0.get(&format!("{replica}_recovering")).or(self.0.get(replica));
        self.0.keys().filter(|other| term(other) < term(replica)).collect()
    }

    /// Whether that replica has every acknowledged write.
    pub fn has_all(&self, replica: &str) -> bool {
        self.0.get(replica) == self.0.values().max()
            && !self.0.contains_key(&format!("{replica}_recovering"))
    }

    /// Whether Solr keeps that replica from leading. It does not judge one that has no term yet.
    pub fn is_behind(&self, replica: &str) -> bool {
        self.0.contains_key(replica) && !self.has_all(replica)
    }
}

impl Ensemble {
    /// The ensemble at that connection string. One that speaks TLS is reached through a tunnel, which
    /// is kept in `kept` for the server's next start.
    pub async fn open(
        connection: &str,
        setup: &Setup,
        kept: &RefCell<Option<Arc<Tunnel>>>,
    ) -> io::Result<Self> {
        let (hosts, root) = connection.split_at(connection.find('/').unwrap_or(connection.len()));
        let keys = setup.keys();
        let session = if keys.ensemble_authority.is_some() {
            let tunnel = match kept.take().filter(|tunnel| tunnel.leads_to == hosts) {
                Some(tunnel) => tunnel,
                None => Tunnel::open(hosts, setup).await?.into(),
            };
            kept.replace(Some(tunnel.clone()));
            Session::through(tunnel)
        } else {
            Session::new(keys.ensemble.clone().unwrap_or_default())
        };
        Ok(Self { session, hosts: hosts.to_owned(), root: root.to_owned() })
    }

    /// The connection string that the server is started with.
    pub fn connection(&self) -> String {
        let tunnel = self.session.tunnel.as_ref();
        format!("{}{}", tunnel.map_or(&self.hosts, |tunnel| &tunnel.hosts), self.root)
    }

    /// Changes a JSON object, and makes it if it is not there. Every member may do so at once.
    pub async fn amend(
        &self,
        name: &str,
        change: impl Fn(&mut Map<String, Value>),
    ) -> Result<(), Error> {
        let (path, rights) = (format!("{}/{name}", self.root), [self.session.all_rights()]);
        let options = CreateMode::Persistent.with_acls(Acls::new(&rights));
        let attempt = async |client: &Client| {
            let (bytes, version) = match client.get_data(&path).await {
                Ok((bytes, stat)) => (bytes, Some(stat.version)),
                Err(NoNode) => (Vec::new(), None),
                Err(error) => return Err(error),
            };
            // Solr reads more than JSON, so what we cannot read may still be a user's own.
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
        match self.session.run(&self.hosts, "write to its ensemble", work).await? {
            true => Ok(()),
            false => Err(Error::Configure(format!(
                "the ensemble does not let this cluster's login write {path}; give that login \
                 the rights there, or name a Secret with a login that has them in \
                 spec.solr.zookeeper.secretName"
            ))),
        }
    }

    /// Has the servers reach each other by `http` or `https`. A replica's address is stored with its
    /// scheme, and no server corrects that. The property goes last, so that a next start finishes it.
    pub async fn use_scheme(&self, scheme: &str) -> Result<(), Error> {
        const PROPERTIES: &str = "clusterprops.json";
        if self.read(PROPERTIES).await?["urlScheme"] == scheme {
            return Ok(());
        }
        for collection in self.children("collections").await? {
            let change =
                |state: &mut Map<_, _>| state.values_mut().for_each(|it| readdress(it, scheme));
            self.amend(&format!("collections/{collection}/state.json"), change).await?;
        }
        self.amend(PROPERTIES, |it| drop(it.insert("urlScheme".into(), scheme.into()))).await
    }

    /// The names of the nodes below one. There are none below a node that is not there.
    pub async fn children(&self, name: &str) -> Result<Vec<String>, Error> {
        let path = format!("{}/{name}", self.root);
        let list = async |client: &Client| match client.list_children(&path).await {
            Err(NoNode) => Ok(Vec::new()),
            found => found,
        };
        self.session.run(&self.hosts, "read its ensemble", list).await
    }

    /// The JSON in a node, or null if there is none.
    pub async fn read(&self, name: &str) -> Result<Value, Error> {
        let work =
            async |client: &Client| match client.get_data(&format!("{}/{name}", self.root)).await {
                Err(NoNode) => Ok(Value::Null),
                found => found.map(|(bytes, _)| serde_json::from_slice(&bytes).unwrap_or_default()),
            };
        self.session.run(&self.hosts, "read its ensemble", work).await
    }

    /// The node that leads the cluster.
    pub async fn overseer(&self) -> Result<Option<String>, Error> {
        Ok(self.read("overseer_elect/leader").await?["id"]
            .as_str()
            .and_then(candidate)
            .map(Into::into))
    }

    pub async fn terms(&self, shard: &ShardId) -> Result<Terms, Error> {
        let terms = self.read(&Terms::path(shard)).await?;
        Ok(serde_json::from_value(terms).unwrap_or_default())
    }

    /// Takes a node off the list of those that are live.
    pub async fn strike_off(&self, node: &str) -> Result<(), Error> {
        let path = format!("{}/live_nodes/{node}", self.root);
        self.session
            .run(&self.hosts, "withdraw", async |client: &Client| client.delete(&path, None).await)
            .await
    }
}

fn readdress(state: &mut Value, scheme: &str) {
    for (key, value) in state.as_object_mut().into_iter().flatten() {
        match value.as_str().and_then(|it| it.split_once("://")) {
            Some((_, rest)) if key == "base_url" => *value = format!("{scheme}://{rest}").into(),
            _ => readdress(value, scheme),
        }
    }
}

/// The node in `SESSION-NODE-n_NUMBER`. A session's number may be negative.
fn candidate(id: &str) -> Option<&str> {
    Some(id.trim_start_matches('-').split_once('-')?.1.rsplit_once("-n_")?.0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_node_with_dashes_is_found_in_a_candidacy() {
        assert_eq!(
            super::candidate("-72-a-0.b-c:8983_solr-n_0000000002"),
            Some("a-0.b-c:8983_solr")
        );
    }
}
