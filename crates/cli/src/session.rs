//! What one run of a command knows: its options, and how to find its target.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use quorate_api::{DatabaseCluster, Key};
use tokio::sync::OnceCell;

use crate::arguments::{Globals, program};
use crate::error::Error;
use crate::lookup::cluster_in;
use crate::{Kubernetes, Machine, StateFolder, Target};
use quorate_manifest::Namespaces;

/// Where a resource is when nothing names a namespace.
pub const DEFAULT_NAMESPACE: &str = "default";

const DEFAULT_FOLDER: &str = ".quorate";

const NO_KUBECONFIG: &str = "no kubeconfig was found; name one with --kubeconfig or KUBECONFIG";

/// One run of a command.
pub struct Session<'a> {
    /// Opens state folders and installs servers.
    pub machine: &'a dyn Machine,
    /// Where the state folder is, or would be.
    pub dir: PathBuf,
    /// Whether the target is the state folder, and not Kubernetes.
    pub is_local: bool,
    /// Whether it was named, and not merely found.
    pub names_folder: bool,
    kubeconfig: Option<PathBuf>,
    context: Option<String>,
    kubernetes: OnceCell<Option<Box<dyn Kubernetes>>>,
    /// The namespace that `-n` gave.
    pub namespace: Option<String>,
    /// Whether questions are answered already.
    pub yes: bool,
}

impl<'a> Session<'a> {
    /// Chooses the target. An empty `QUORATE_DIR` is the same as none.
    pub fn new(
        machine: &'a dyn Machine,
        globals: Globals,
        only_local: bool,
    ) -> Result<Self, Error> {
        let Globals { dir, kubeconfig, context, namespace, yes } = globals;
        let dir = dir.filter(|dir| !dir.is_empty());
        let is_local = match (kubeconfig.is_some() || context.is_some(), dir.is_some()) {
            (true, _) if only_local => {
                return Err(Error::Refused(format!(
                    "up and down work on this machine only; leave out --context and --kubeconfig. \
                     On Kubernetes, use \"{} apply -f FILE\".",
                    program()
                )));
            }
            (true, true) => {
                return Err(Error::Refused(
                    "--dir or QUORATE_DIR names a state folder, and --context or --kubeconfig \
                     names Kubernetes; drop one of them"
                        .into(),
                ));
            }
            (true, false) => false,
            (false, has_dir) => only_local || has_dir || Path::new(DEFAULT_FOLDER).exists(),
        };
        let names_folder = dir.is_some();
        let (dir, kubernetes) = (dir.unwrap_or(DEFAULT_FOLDER.into()).into(), OnceCell::new());
        Ok(Self {
            machine,
            dir,
            is_local,
            names_folder,
            kubeconfig,
            context,
            kubernetes,
            namespace,
            yes,
        })
    }

    async fn find_kubernetes(&self) -> Result<Option<&dyn Kubernetes>, Error> {
        let (context, namespace) = (self.context.as_deref(), self.namespace.as_deref());
        let find = || self.machine.kubernetes(self.kubeconfig.as_deref(), context, namespace);
        Ok(self.kubernetes.get_or_try_init(find).await?.as_deref())
    }

    /// The Kubernetes cluster that the options lead to.
    pub async fn kubernetes(&self) -> Result<&dyn Kubernetes, Error> {
        self.find_kubernetes().await?.ok_or_else(|| Error::Failed(NO_KUBECONFIG.into()))
    }

    /// The state folder, which must exist.
    pub fn folder(&self) -> Result<Arc<dyn StateFolder>, Error> {
        self.machine.open(&self.dir)?.ok_or_else(|| Error::Failed(self.no_target()))
    }

    /// How names are placed in namespaces.
    pub async fn namespaces(&self) -> Result<Namespaces<'_>, Error> {
        let kubernetes = if self.is_local { None } else { self.find_kubernetes().await? };
        let fallback = kubernetes.map(|kubernetes| kubernetes.namespace());
        Ok(Namespaces { flag: self.namespace.as_deref(), fallback })
    }

    /// The target, if there is one. On Kubernetes it is these namespaces, or with none all.
    pub async fn find_target(
        &self,
        namespaces: Vec<String>,
    ) -> Result<Option<Arc<dyn Target>>, Error> {
        if self.is_local {
            return Ok(self.machine.open(&self.dir)?.map(|folder| folder as _));
        }
        let Some(kubernetes) = self.find_kubernetes().await? else { return Ok(None) };
        Ok(Some(kubernetes.target(namespaces).await?))
    }

    /// The same, but it must exist.
    pub async fn target_of(&self, namespaces: Vec<String>) -> Result<Arc<dyn Target>, Error> {
        self.find_target(namespaces).await?.ok_or_else(|| Error::Failed(self.no_target()))
    }

    /// The target of the names on the command line.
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
        let fix = match self.is_local {
            true => format!("Start one with {}.", self.quote("up")),
            false => "Check that the Deployment quorate-operator has a ready pod, and that its \
                      --watch-namespaces leaves none of these out."
                .into(),
        };
        format!("no operator is running in {}. {fix}", target.name())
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

    /// The same for the middle of a sentence, with the namespace that was given.
    pub fn quote(&self, words: &str) -> String {
        format!("\"{}\"", self.command(words, self.namespace.as_deref()))
    }
}
