//! A client of Solr, and a load that notes what it was told.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::Certificate;
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};

use super::{Cluster, Platform};
use crate::Login;

/// Leaves the processor to the servers.
const PACE: Duration = Duration::from_millis(25);

static NEXT_ID: AtomicU64 = AtomicU64::new(0);

/// A Solr client that logs in as the administrator. Each request has its own connection, and one try.
#[derive(Clone)]
pub struct Search {
    http: Client,
    base: String,
    login: Login,
}

impl<P: Platform> Cluster<'_, P> {
    /// A client of a Solr cluster's read-write endpoint.
    pub fn search(&self) -> Result<Search> {
        self.search_at(self.read_write()?)
    }

    /// A Solr client of the address in `login`.
    pub fn search_at(&self, login: Login) -> Result<Search> {
        let authority = self.run("credentials", &["--ca"])?;
        let http =
            client().tls_certs_only([Certificate::from_pem(authority.as_bytes())?]).build()?;
        let scheme = if self.resource()?.spec.requires_tls() { "https" } else { "http" };
        Ok(Search { http, base: format!("{scheme}://{}/solr", login.address), login })
    }
}

pub(crate) fn client() -> reqwest::blocking::ClientBuilder {
    Client::builder().no_proxy().pool_max_idle_per_host(0).timeout(crate::WAIT_LIMIT)
}

impl Search {
    fn send(&self, request: RequestBuilder) -> Result<Value> {
        let response =
            request.basic_auth(&self.login.username, Some(&self.login.password)).send()?;
        let (status, text) = (response.status(), response.text()?);
        ensure!(status.is_success(), "{status}: {text}");
        Ok(serde_json::from_str(&text)?)
    }

    /// The answer to a request for that path below `/solr`, if it succeeds.
    pub fn get(&self, path: &str) -> Result<Value> {
        self.send(self.http.get(format!("{}/{path}", self.base)))
    }

    /// The HTTP status of a request for that path with no login.
    pub fn status_without_login(&self, path: &str) -> Result<u16> {
        Ok(self.http.get(format!("{}/{path}", self.base)).send()?.status().as_u16())
    }

    /// A request to the Collections API.
    pub fn admin(&self, action: &str) -> Result<Value> {
        self.get(&format!("admin/collections?action={action}"))
    }

    /// Makes a collection.
    pub fn create(&self, name: &str, shards: u8, replicas: u8) -> Result<()> {
        let shape =
            format!("numShards={shards}&replicationFactor={replicas}&waitForFinalState=true");
        self.admin(&format!("CREATE&name={name}&{shape}")).map(drop)
    }

    /// Adds so many new documents, without a commit, and gives their IDs.
    pub fn add(&self, collection: &str, count: usize) -> Result<BTreeSet<String>> {
        let ids: BTreeSet<_> =
            (0..count).map(|_| NEXT_ID.fetch_add(1, Ordering::Relaxed).to_string()).collect();
        let documents: Value = ids.iter().map(|id| json!({"id": id})).collect();
        let request = self.http.post(format!("{}/{collection}/update", self.base));
        self.send(request.header("content-type", "application/json").body(documents.to_string()))?;
        Ok(ids)
    }

    /// How many documents a query of every shard finds.
    pub fn count(&self, collection: &str) -> Result<u64> {
        let answer = self.get(&format!("{collection}/select?q=*:*&rows=1"))?;
        answer["response"]["numFound"].as_u64().context("there is no count")
    }

    /// Commits, and gives the ID of every document.
    pub fn ids(&self, collection: &str) -> Result<BTreeSet<String>> {
        self.get(&format!("{collection}/update?commit=true"))?;
        let answer = self.get(&format!("{collection}/select?q=*:*&fl=id&rows=1000000"))?;
        let documents = answer["response"]["docs"].as_array().context("there are no documents")?;
        Ok(documents
            .iter()
            .filter_map(|document| document["id"].as_str().map(str::to_owned))
            .collect())
    }

    /// The node of each replica, by shard. It fails unless all are active.
    pub fn layout(&self) -> Result<BTreeMap<String, Vec<String>>> {
        self.layout_in(&["active"])
    }

    /// The node of each replica, by shard. It fails unless all are in one of `states`.
    pub fn layout_in(&self, states: &[&str]) -> Result<BTreeMap<String, Vec<String>>> {
        let (state, mut layout) = (self.admin("CLUSTERSTATUS")?, BTreeMap::<_, Vec<_>>::new());
        let each = |all: &Value| all.as_object().cloned().unwrap_or_default();
        for (name, collection) in each(&state["cluster"]["collections"]) {
            for (shard_name, shard) in each(&collection["shards"]) {
                for (_, replica) in each(&shard["replicas"]) {
                    ensure!(
                        states.iter().any(|state| replica["state"] == *state),
                        "{replica} is not in {states:?}"
                    );
                    let node = replica["node_name"].as_str().unwrap_or_default().to_owned();
                    layout.entry(format!("{name}/{shard_name}")).or_default().push(node);
                }
            }
        }
        Ok(layout)
    }

    /// Fills each collection a little, and then indexes into and queries them until the load is finished.
    pub fn load(&self, collections: &'static [&'static str]) -> Result<Load> {
        const FIRST: usize = 200;
        let mut acknowledged = Vec::new();
        for collection in collections {
            self.add(collection, FIRST)?;
            acknowledged.push(self.ids(collection)?);
        }
        let first_counts = Vec::from_iter(acknowledged.iter().map(BTreeSet::len));
        let stop = Arc::new(AtomicBool::new(false));
        let until_stopped = || {
            let stop = stop.clone();
            let turns = collections.iter().enumerate().cycle().inspect(|_| thread::sleep(PACE));
            turns.take_while(move |_| !stop.load(Ordering::Relaxed))
        };

        let updating = Arc::new(Mutex::new(()));
        let (search, turns, lock) = (self.clone(), until_stopped(), updating.clone());
        let indexer = thread::spawn(move || {
            let add = |(index, name): (usize, &&str)| {
                let _updating = lock.lock();
                search.add(name, 3).map(|ids| acknowledged[index].extend(ids))
            };
            let outcomes = turns.map(add).collect();
            (acknowledged, outcomes)
        });

        let (search, turns) = (self.clone(), until_stopped());
        let query = move |(index, name): (usize, &&str)| {
            let count = search.count(name)?;
            ensure!(count >= first_counts[index] as u64, "{name} had only {count} documents");
            Ok(())
        };
        let reader = thread::spawn(move || turns.map(query).collect());
        Ok(Load { search: self.clone(), collections, _stop: Stop(stop), updating, indexer, reader })
    }
}

struct Stop(Arc<AtomicBool>);

impl Drop for Stop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

type Outcomes = Vec<Result<()>>;

/// Indexing and queries that go on until it is finished or dropped.
pub struct Load {
    search: Search,
    collections: &'static [&'static str],
    _stop: Stop,
    /// The indexer holds this during each update.
    updating: Arc<Mutex<()>>,
    indexer: JoinHandle<(Vec<BTreeSet<String>>, Outcomes)>,
    reader: JoinHandle<Outcomes>,
}

impl Load {
    /// Waits for the update in flight, and sends no other until the guard is dropped. Queries go on.
    pub fn pause_updates(&self) -> MutexGuard<'_, ()> {
        self.updating.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Checks that no query failed, and that every acknowledged document is there.
    pub fn finish(self) -> Result<()> {
        let Self { search, collections, _stop: stop, indexer, reader, .. } = self;
        drop(stop);
        let (acknowledged, updates) =
            indexer.join().map_err(|_| anyhow!("the indexer panicked"))?;
        let queries = reader.join().map_err(|_| anyhow!("the reader panicked"))?;
        let failures = |all: &Outcomes| {
            Vec::from_iter(
                all.iter().filter_map(|outcome| Some(format!("{:#}", outcome.as_ref().err()?))),
            )
        };
        let (refused, failed) = (failures(&updates), failures(&queries));
        eprintln!(
            "{} of {} updates and {} of {} queries failed: {refused:#?}",
            refused.len(),
            updates.len(),
            failed.len(),
            queries.len()
        );
        ensure!(refused.len() < updates.len() && !queries.is_empty(), "there was no load");
        ensure!(failed.is_empty(), "queries failed: {failed:#?}");
        for (collection, ids) in collections.iter().zip(acknowledged) {
            let lost = &ids - &search.ids(collection)?;
            ensure!(lost.is_empty(), "{collection} has lost {lost:?}");
        }
        Ok(())
    }
}
