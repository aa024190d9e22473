//! What one run of a command knows: its options, and how to find its target.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use quorate_api::{DatabaseCluster, Key, Ordinal, Secret, suggest};
use quorate_operator::Store;

use crate::arguments::Globals;
use crate::error::Error;
use crate::{Kubernetes, Machine, StateFolder, Target};

/// Where a resource is when nothing names a namespace.
pub const DEFAULT_NAMESPACE: &str = "default";

const DEFAULT_FOLDER: &str = ".quorate";

/// One run of a command.
pub struct Session<'a> {
    /// Opens state folders and installs servers.
    pub machine: &'a dyn Machine,
    /// Where the state folder is, or would be.
    pub dir: PathBuf,
    kubeconfig: Option<PathBuf>,
    context: Option<String>,
    /// The namespace that `-n` gave.
    pub namespace: Option<String>,
    /// Whether questions are answered already.
    pub yes: bool,
}

impl<'a> Session<'a> {
    /// An empty `QUORATE_DIR` is the same as none.
    pub fn new(machine: &'a dyn Machine, globals: Globals) -> Self {
        let Globals { dir, kubeconfig, context, namespace, yes } = globals;
        let dir = dir.filter(|dir| !dir.is_empty()).unwrap_or(DEFAULT_FOLDER.into()).into();
        Self { machine, dir, kubeconfig, context, namespace, yes }
    }

    /// The Kubernetes cluster that the options lead to.
    pub async fn kubernetes(&self) -> Result<Box<dyn Kubernetes>, Error> {
        let (context, namespace) = (self.context.as_deref(), self.namespace.as_deref());
        Ok(self.machine.kubernetes(self.kubeconfig.as_deref(), context, namespace).await?)
    }

    /// The state folder, which must exist.
    pub fn folder(&self) -> Result<Arc<dyn StateFolder>, Error> {
        self.machine.open(&self.dir)?.ok_or_else(|| Error::Failed(self.no_folder()))
    }

    /// The target, if there is one.
    pub fn find_target(&self) -> Result<Option<Arc<dyn Target>>, Error> {
        Ok(self.machine.open(&self.dir)?.map(|folder| folder as _))
    }

    /// The target, which must exist.
    pub fn target(&self) -> Result<Arc<dyn Target>, Error> {
        self.find_target()?.ok_or_else(|| Error::Failed(self.no_folder()))
    }

    /// Says that there is no state folder, and how to get one.
    pub fn no_folder(&self) -> String {
        format!(
            "no state folder was found at {}. Make one with {}, or name another with --dir.",
            self.dir.display(),
            self.quote("up FILE"),
        )
    }

    /// Says that no operator is running, and how to start one.
    pub fn no_operator(&self, target: &dyn Target) -> String {
        format!("no operator is running in {}. Start one with {}.", target.name(), self.quote("up"))
    }

    /// Fails unless somebody would carry a change out.
    pub async fn require_operator(&self, target: &dyn Target) -> Result<(), Error> {
        if target.has_operator().await {
            return Ok(());
        }
        Err(Error::Failed(self.no_operator(target)).advise("Nothing was changed."))
    }

    /// The target, and its cluster of that name.
    pub async fn cluster(&self, name: &str) -> Result<(Arc<dyn Target>, DatabaseCluster), Error> {
        let target = self.target()?;
        let cluster = self.cluster_in(&*target, name).await?;
        Ok((target, cluster))
    }

    /// The cluster of that name, which must exist.
    pub async fn cluster_in(
        &self,
        target: &dyn Target,
        name: &str,
    ) -> Result<DatabaseCluster, Error> {
        if let Some(cluster) = target.store().cluster(&self.key(name)).await? {
            return Ok(cluster);
        }
        let clusters = target.store().clusters().await?;
        let names: Vec<_> = clusters.iter().map(|cluster| cluster.metadata.name.as_str()).collect();
        let fix = if names.is_empty() { "it has none".into() } else { suggest(name, &names) };
        Err(Error::Failed(format!("there is no cluster {name:?} in {}; {fix}", target.name())))
    }

    /// The key for a name given on the command line.
    pub fn key(&self, name: &str) -> Key {
        let namespace = self.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE);
        Key { namespace: namespace.into(), name: name.into() }
    }

    /// A command that the user can paste, aimed at the same target.
    pub fn command(&self, words: &str) -> String {
        if self.dir == Path::new(DEFAULT_FOLDER) {
            return format!("quorate {words}");
        }
        let dir = self.dir.to_string_lossy();
        format!("quorate {words} --dir {}", shlex::try_quote(&dir).unwrap_or_default())
    }

    /// The same, for the middle of a sentence.
    pub fn quote(&self, words: &str) -> String {
        format!("\"{}\"", self.command(words))
    }
}

/// The ordinal of one of the cluster's members, or else why `name` is not one.
pub fn member(cluster: &DatabaseCluster, name: &str) -> Result<Ordinal, String> {
    let own = &cluster.metadata.name;
    let mut names: Vec<_> = (0..cluster.spec.members).map(|n| Ordinal(n).name(own)).collect();
    for member in cluster.status.iter().flat_map(|status| &status.members) {
        if !names.contains(&member.name) {
            names.push(member.name.clone());
        }
    }
    let found = Ordinal::of(own, name).filter(|_| names.iter().any(|known| known == name));
    found.ok_or_else(|| {
        format!("{name:?} is not a member of {own}; use one of: {}", names.join(", "))
    })
}

/// The Secret with the administrator's password, which must exist.
pub async fn admin_secret(store: &dyn Store, cluster: &DatabaseCluster) -> Result<Secret, Error> {
    let key = cluster.admin_secret();
    store.secret(&key).await?.ok_or_else(|| {
        Error::Failed(format!(
            "{} has no password yet: the Secret {} does not exist. Its status says why.",
            cluster.metadata.name, key.name
        ))
    })
}
