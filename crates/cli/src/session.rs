//! One run of a command: its global options, and the target that they lead to.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use quorate_api::{DatabaseCluster, Key};
use quorate_kubernetes::Connection;
use quorate_local::Folder;
use quorate_manifest::Namespaces;
use tokio::sync::OnceCell;

use crate::arguments::{Globals, program};
use crate::error::Error;
use crate::lookup::cluster_in;
use crate::render;
use crate::target::{Target, kubernetes, local};

/// Where a resource is when nothing names a namespace.
pub const DEFAULT_NAMESPACE: &str = "default";

const DEFAULT_FOLDER: &str = ".quorate";

const NO_KUBECONFIG: &str = "no kubeconfig was found; name one with --kubeconfig or KUBECONFIG";

/// One run of a command.
pub struct Session {
    /// Where the state folder is, or would be.
    pub dir: PathBuf,
    /// Whether the target is the state folder, and not Kubernetes.
    pub is_local: bool,
    /// Whether `--dir` or `QUORATE_DIR` named the state folder.
    pub names_folder: bool,
    kubeconfig: Option<PathBuf>,
    context: Option<String>,
    kubernetes: OnceCell<Option<Connection>>,
    /// The namespace that `-n` gave.
    pub namespace: Option<String>,
    /// Whether `--yes` was given.
    pub yes: bool,
}

impl Session {
    /// Chooses the target. An empty `QUORATE_DIR` is the same as none.
    pub fn new(globals: Globals, only_local: bool) -> Result<Self, Error> {
        let Globals { dir, kubeconfig, context, namespace, yes } = globals;
        let dir = dir.filter(|dir| !dir.is_empty());
        let names_folder = dir.is_some();
        let names_kubernetes = kubeconfig.is_some() || context.is_some();
        if names_kubernetes && only_local {
            return Err(Error::Refused(format!(
                "up and down work on this machine only; leave out --context and --kubeconfig. \
                 On Kubernetes, use \"{} apply -f FILE\".",
                program()
            )));
        }
        if names_kubernetes && names_folder {
            return Err(Error::Refused(
                "--dir or QUORATE_DIR names a state folder, and --context or --kubeconfig \
                 names Kubernetes; drop one of them"
                    .into(),
            ));
        }
        let is_local =
            !names_kubernetes && (only_local || names_folder || Path::new(DEFAULT_FOLDER).exists());
        Ok(Self {
            dir: dir.unwrap_or(DEFAULT_FOLDER.into()).into(),
            is_local,
            names_folder,
            kubeconfig,
            context,
            kubernetes: OnceCell::new(),
            namespace,
            yes,
        })
    }

    /// Finds a Kubernetes cluster as kubectl would, if there is a kubeconfig. It sends no request.
    async fn find_kubernetes(&self) -> Result<Option<&Connection>, Error> {
        let find = || {
            Connection::find(
                self.kubeconfig.as_deref(),
                self.context.as_deref(),
                self.namespace.as_deref(),
            )
        };
        Ok(self.kubernetes.get_or_try_init(find).await.map_err(Error::failed)?.as_ref())
    }

    /// The Kubernetes cluster that the options lead to.
    pub async fn kubernetes(&self) -> Result<&Connection, Error> {
        self.find_kubernetes().await?.ok_or_else(|| Error::Failed(NO_KUBECONFIG.into()))
    }

    /// The state folder, which must exist.
    pub fn folder(&self) -> Result<Folder, Error> {
        local::open(&self.dir)?.ok_or_else(|| Error::Failed(self.no_target()))
    }

    /// The namespaces for resources that name none: that of `-n`, and that of the kubeconfig.
    pub async fn namespaces(&self) -> Result<Namespaces<'_>, Error> {
        let kubernetes = if self.is_local { None } else { self.find_kubernetes().await? };
        let fallback = kubernetes.map(|kubernetes| kubernetes.namespace());
        Ok(Namespaces { flag: self.namespace.as_deref(), fallback })
    }

    /// The target, if there is one. On Kubernetes it covers `namespaces`, or all if that is empty.
    pub async fn find_target(
        &self,
        namespaces: Vec<String>,
    ) -> Result<Option<Arc<dyn Target>>, Error> {
        if self.is_local {
            return Ok(local::open(&self.dir)?.map(|folder| Arc::new(folder) as _));
        }
        let Some(connection) = self.find_kubernetes().await? else { return Ok(None) };
        Ok(Some(Arc::new(kubernetes::open(connection, namespaces).await?)))
    }

    /// Like [`Self::find_target`], but fails if there is no target.
    pub async fn target_of(&self, namespaces: Vec<String>) -> Result<Arc<dyn Target>, Error> {
        self.find_target(namespaces).await?.ok_or_else(|| Error::Failed(self.no_target()))
    }

    /// The target for the namespace that names on the command line are in.
    pub async fn target(&self) -> Result<Arc<dyn Target>, Error> {
        self.target_of(vec![self.key("").await?.namespace]).await
    }

    /// Says that there is no target, and how to get one.
    pub fn no_target(&self) -> String {
        if self.context.is_some() {
            return NO_KUBECONFIG.into();
        }
        let no_folder = format!(
            "no state folder was found at {}. Make one with {}, or name another with --dir.",
            self.dir.display(),
            self.quote("up FILE"),
        );
        if self.is_local {
            no_folder
        } else {
            format!("{no_folder} For Kubernetes, {NO_KUBECONFIG}.")
        }
    }

    /// Says that no operator is running, and how to start one.
    pub fn no_operator(&self, target: &dyn Target) -> String {
        let fix = if self.is_local {
            format!("Start one with {}.", self.quote("up"))
        } else {
            "Check that the Deployment quorate-operator has a ready pod, and that its \
             --watch-namespaces leaves none of these out."
                .into()
        };
        format!("no operator is running in {}. {fix}", target.name())
    }

    /// Fails unless an operator is running to carry a change out.
    pub async fn require_operator(&self, target: &dyn Target) -> Result<(), Error> {
        if target.has_operator().await {
            return Ok(());
        }
        Err(Error::Failed(self.no_operator(target)).advise("Nothing was changed."))
    }

    /// Fails unless an operator would act on `cluster` now. A request that is stored while none
    /// does would run unexpectedly later.
    pub async fn require_reconciled(
        &self,
        target: &dyn Target,
        cluster: &DatabaseCluster,
    ) -> Result<(), Error> {
        if cluster.is_paused() {
            return Err(Error::Failed(render::paused(cluster)).advise("Nothing was changed."));
        }
        self.require_operator(target).await
    }

    /// The target, and its cluster of that name.
    pub async fn cluster(&self, name: &str) -> Result<(Arc<dyn Target>, DatabaseCluster), Error> {
        let target = self.target().await?;
        let cluster = cluster_in(&*target, &self.key(name).await?).await?;
        Ok((target, cluster))
    }

    /// The key for a name given on the command line.
    pub async fn key(&self, name: &str) -> Result<Key, Error> {
        let Namespaces { flag, fallback } = self.namespaces().await?;
        Ok(Key {
            namespace: flag.or(fallback).unwrap_or(DEFAULT_NAMESPACE).into(),
            name: name.into(),
        })
    }

    /// A command that the user can paste, aimed at the same target and at `namespace`.
    pub fn command(&self, words: &str, namespace: Option<&str>) -> String {
        let flags = [
            ("--dir", Some(self.dir.to_string_lossy()).filter(|dir| dir != DEFAULT_FOLDER)),
            ("--kubeconfig", self.kubeconfig.as_deref().map(Path::to_string_lossy)),
            ("--context", self.context.as_deref().map(Into::into)),
            ("-n", namespace.filter(|_| !self.is_local).map(Into::into)),
        ];
        let flags = flags.into_iter().filter_map(|(flag, value)| {
            Some(format!(" {flag} {}", shlex::try_quote(&value?).unwrap_or_default()))
        });
        format!("{} {words}{}", program(), flags.collect::<String>())
    }

    /// A command that the user can paste, in quotes for use inside a sentence.
    pub fn quote(&self, words: &str) -> String {
        format!("\"{}\"", self.command(words, self.namespace.as_deref()))
    }
}
