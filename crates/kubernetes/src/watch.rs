//! A list and a watch as one stream of changes, with nothing missed when the watch breaks.

use std::collections::{HashMap, HashSet};
use std::fmt::Debug;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource, ResourceExt};
use quorate_api::Key;
use serde::de::DeserializeOwned;

/// The timeout of a watch. Only this reveals a connection that has died in silence.
const WATCH_SECONDS: u32 = 25;

/// The pause after a failed watch. It does not back off, because an operator that sees nothing for
/// long after an outage cannot fail over.
const RETRY: Duration = Duration::from_millis(500);

/// The objects in one page of a list, which is held in memory at once.
const PAGE: u32 = 100;

/// What is remembered of each object, so that its deletion can be reported.
pub(crate) struct ObjectId {
    pub uid: String,
    pub name: String,
    pub cluster: Option<Key>,
}

impl ObjectId {
    fn of(object: &impl Resource) -> Self {
        let cluster = crate::names::cluster_of(object.meta());
        Self { uid: object.uid().unwrap_or_default(), name: object.name_any(), cluster }
    }
}

pub(crate) enum Change<K> {
    Exists(K),
    Gone(ObjectId),
    /// The first list is complete.
    Listed,
    /// The first list is forbidden. It is tried again, so `Listed` may yet follow.
    Forbidden,
}

pub(crate) trait Watched:
    Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static
{
}

impl<K: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static> Watched for K {}

/// The objects reported so far, by UID. Any that a later list lacks were deleted meanwhile.
struct Known {
    objects: HashMap<String, ObjectId>,
    relisted: HashSet<String>,
    listed: bool,
}

impl Known {
    fn insert<K: Watched>(&mut self, mut object: K) -> Change<K> {
        // Managed fields are large, and only those of GitOps tools are read.
        let managers = object.meta_mut().managed_fields.iter_mut();
        managers.for_each(|all| all.retain(|entry| crate::gitops::tool(entry).is_some()));
        self.objects.insert(object.uid().unwrap_or_default(), ObjectId::of(&object));
        Change::Exists(object)
    }

    fn changes<K: Watched>(&mut self, event: Event<K>) -> Vec<Change<K>> {
        match event {
            Event::Init => {
                self.relisted.clear();
                Vec::new()
            }
            Event::InitApply(object) => {
                self.relisted.extend(object.uid());
                vec![self.insert(object)]
            }
            Event::InitDone => {
                let relisted = std::mem::take(&mut self.relisted);
                let gone = self.objects.extract_if(|uid, _| !relisted.contains(uid));
                let first = !std::mem::replace(&mut self.listed, true);
                gone.map(|(_, id)| Change::Gone(id))
                    .chain(first.then_some(Change::Listed))
                    .collect()
            }
            Event::Apply(object) => vec![self.insert(object)],
            Event::Delete(object) => {
                self.objects.remove(&object.uid().unwrap_or_default());
                vec![Change::Gone(ObjectId::of(&object))]
            }
        }
    }
}

/// The objects that match `labels`, then each change. It never ends.
pub(crate) fn changes<K: Watched>(api: Api<K>, labels: &str) -> BoxStream<'static, Change<K>> {
    let url = api.resource_url().to_owned();
    let config = watcher::Config::default().labels(labels).timeout(WATCH_SECONDS).page_size(PAGE);
    let mut known = Known { objects: HashMap::new(), relisted: HashSet::new(), listed: false };
    let mut has_warned = false;
    let batches = watcher::watcher(api, config).then(move |event| {
        if let Err(error) = &event
            && !has_warned
        {
            tracing::warn!(url, %error, "cannot watch");
        }
        let failed = event.is_err();
        has_warned = failed;
        let batch = match event {
            Ok(event) => known.changes(event),
            Err(watcher::Error::InitialListFailed(kube::Error::Api(status)))
                if status.code == 403 && !known.listed =>
            {
                vec![Change::Forbidden]
            }
            Err(_) => Vec::new(),
        };
        async move {
            if failed {
                tokio::time::sleep(RETRY).await;
            }
            stream::iter(batch)
        }
    });
    batches.flatten().boxed()
}
