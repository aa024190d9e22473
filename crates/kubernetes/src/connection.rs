//! Finds the API server, in a kubeconfig or from inside a pod.

use std::path::Path;

use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};

/// Why no client for an API server can be built.
#[derive(Debug, thiserror::Error)]
pub enum ConnectionError {
    /// The kubeconfig is malformed. The parser's message is left out, because it quotes the file,
    /// which holds keys.
    #[error("the kubeconfig is not valid; \"kubectl config view\" says where")]
    Parse,
    /// The kubeconfig has no such context.
    #[error("the kubeconfig has no {wanted}; name one with --context. It has: {known}")]
    Context {
        /// The context that was looked for.
        wanted: String,
        /// The contexts that the kubeconfig has.
        known: String,
    },
    /// The kubeconfig cannot be read, or is incomplete.
    #[error("the kubeconfig cannot be used: {0}; fix it, or name another with --kubeconfig")]
    Load(KubeconfigError),
    /// The kubeconfig's credentials do not work.
    #[error("the kubeconfig's credentials cannot be used: {0}")]
    Client(Box<kube::Error>),
}

impl From<KubeconfigError> for ConnectionError {
    fn from(error: KubeconfigError) -> Self {
        match error {
            KubeconfigError::Parse(_) => Self::Parse,
            other => Self::Load(other),
        }
    }
}

/// The address of one API server, and the credentials for it.
pub struct Connection {
    config: Config,
    /// The kubeconfig's context, or `None` inside a pod.
    context: Option<String>,
}

impl Connection {
    /// Chooses a server as kubectl does, without sending a request. Returns `None` if there is no
    /// kubeconfig and this is not a pod.
    pub async fn find(
        kubeconfig: Option<&Path>,
        context: Option<&str>,
        namespace: Option<&str>,
    ) -> Result<Option<Self>, ConnectionError> {
        let found = match kubeconfig.map_or_else(default_kubeconfig, Kubeconfig::read_from) {
            Err(error) if kubeconfig.is_none() && is_absent(&error) => None,
            read => Some(read?),
        };
        let mut connection = match (found, context, Config::incluster()) {
            (Some(found), ..) => Self::of_context(found, context).await?,
            (None, None, Ok(config)) => Self { config, context: None },
            _ => return Ok(None),
        };
        // Callers retry by themselves: they have deadlines, and read again before they write again.
        connection.config.default_retry = false;
        if let Some(namespace) = namespace {
            namespace.clone_into(&mut connection.config.default_namespace);
        }
        Ok(Some(connection))
    }

    async fn of_context(file: Kubeconfig, asked: Option<&str>) -> Result<Self, ConnectionError> {
        let context = asked.map(str::to_owned).or(file.current_context.clone());
        let context = context.filter(|name| !name.is_empty());
        let known: Vec<_> = file.contexts.iter().map(|known| known.name.as_str()).collect();
        if context.as_deref().is_none_or(|name| !known.contains(&name)) {
            return Err(ConnectionError::Context {
                wanted: context
                    .map_or("current context".into(), |name| format!("context {name:?}")),
                known: if known.is_empty() { "none".into() } else { known.join(", ") },
            });
        }
        let options = KubeConfigOptions { context: context.clone(), ..Default::default() };
        Ok(Self { config: Config::from_custom_kubeconfig(file, &options).await?, context })
    }

    /// The default namespace.
    pub fn namespace(&self) -> &str {
        &self.config.default_namespace
    }

    /// What to call this Kubernetes cluster in a message.
    pub fn name(&self) -> String {
        self.context
            .as_ref()
            .map_or("this Kubernetes cluster".into(), |name| format!("context {name}"))
    }

    /// A client that shares its connections with no other.
    pub(crate) fn client(&self) -> Result<Client, ConnectionError> {
        Client::try_from(self.config.clone()).map_err(|error| ConnectionError::Client(error.into()))
    }
}

/// Reads the default kubeconfig. Like kubectl, and unlike `Kubeconfig::read`, this skips the files
/// in `KUBECONFIG` that do not exist.
fn default_kubeconfig() -> Result<Kubeconfig, KubeconfigError> {
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let mut files = std::env::split_paths(&listed).filter(|path| path.exists());
    let first = files.next().map_or_else(Kubeconfig::read, Kubeconfig::read_from)?;
    files.try_fold(first, |merged, path| merged.merge(Kubeconfig::read_from(path)?))
}

fn is_absent(error: &KubeconfigError) -> bool {
    match error {
        KubeconfigError::ReadConfig(cause, _) => cause.kind() == std::io::ErrorKind::NotFound,
        other => matches!(other, KubeconfigError::FindPath),
    }
}
