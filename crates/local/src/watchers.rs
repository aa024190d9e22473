//! Tells the operator which cluster's processes or endpoints have changed.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::stream::{self, BoxStream};
use quorate_api::Key;

use crate::locked;

#[derive(Clone, Default)]
pub struct Watchers(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    senders: Vec<UnboundedSender<Key>>,
    /// The key of each registered cluster, by name. An adopted agent knows only the name.
    keys: BTreeMap<String, Key>,
}

impl Watchers {
    /// The key of each registered cluster that changes from now on. The stream never ends.
    pub fn subscribe(&self) -> BoxStream<'static, Key> {
        let (sender, receiver) = unbounded();
        locked(&self.0).senders.push(sender);
        receiver.chain(stream::pending()).boxed()
    }

    /// Starts to report changes to this cluster.
    pub fn register(&self, cluster: Key) {
        locked(&self.0).keys.insert(cluster.name.clone(), cluster);
    }

    /// The key of the registered cluster with this name.
    pub fn key(&self, cluster: &str) -> Option<Key> {
        locked(&self.0).keys.get(cluster).cloned()
    }

    /// Reports a change to a cluster, if it is registered.
    pub fn notify(&self, cluster: &str) {
        let State { senders, keys } = &mut *locked(&self.0);
        if let Some(key) = keys.get(cluster) {
            senders.retain(|sender| sender.unbounded_send(key.clone()).is_ok());
        }
    }

    /// A function that reports a change to this cluster.
    pub fn notifier(&self, cluster: &str) -> impl Fn() + Clone + Send + Sync + use<> {
        let (watchers, cluster) = (self.clone(), cluster.to_owned());
        move || watchers.notify(&cluster)
    }
}
