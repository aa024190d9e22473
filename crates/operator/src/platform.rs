//! Where members run, and how clients and people reach them.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::BoxStream;
use quorate_api::{Address, DatabaseCluster, Endpoints, EngineProfile, Key, Ordinal, Quantity};
use quorate_planner::{Obstacle, Routes};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

/// Why a call to a platform failed. The text goes into the cluster's status, so it names the cause
/// and the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlatformError {
    /// The call fails until a user acts: a port is taken, a program cannot be installed.
    #[error("{0}")]
    Blocked(String),
    /// The failure may pass by itself.
    #[error("{0}")]
    Failed(String),
    /// The call lost a race: somebody else changed or deleted the object first, or a deleted
    /// cluster's object still has its name. The next attempt starts from what is there then.
    #[error("{0}")]
    Conflict(String),
}

impl From<PlatformError> for Obstacle {
    fn from(error: PlatformError) -> Self {
        match error {
            PlatformError::Blocked(message) => Self::Blocked(message),
            PlatformError::Failed(message) => Self::Failed(message),
            PlatformError::Conflict(message) => Self::Waiting(message),
        }
    }
}

/// How far a platform has come with work that takes time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The platform has nothing more to do.
    Done,
    /// The work is under way, and the call is to be repeated. The text says what it waits for.
    Pending(String),
}

impl Progress {
    /// The obstacle that unfinished work is to a cluster.
    pub(crate) fn finished(self) -> Result<(), Obstacle> {
        match self {
            Self::Done => Ok(()),
            Self::Pending(message) => Err(Obstacle::Waiting(message)),
        }
    }
}

/// What a platform has of one cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placement {
    /// Every member that has a volume or an agent.
    pub members: BTreeMap<Ordinal, PlacedMember>,
    /// Where clients connect, once that is settled.
    pub endpoints: Option<Endpoints>,
    /// Changes when anything else does that members or routes may have to be mended for.
    pub fingerprint: u64,
}

/// What a platform has of one member.
#[derive(Clone, Debug, PartialEq)]
pub struct PlacedMember {
    /// Where its server listens. It never changes.
    pub server: Address,
    /// A more direct way there for its peers, while there is one.
    pub peer: Option<Address>,
    /// The UID of its volume.
    pub volume: Option<String>,
    /// The size that its volume has, where volumes have one.
    pub volume_size: Option<Quantity>,
    /// The UID of its pod, or of the process that is kept running for it.
    pub instance: Option<String>,
    /// Whether that was made from an earlier spec, and has to be made anew to follow this one.
    pub outdated: bool,
    /// Whether one that was made now would have another agent.
    pub has_old_agent: bool,
    /// Where its agent listens, or will listen once it has started.
    pub agent: Option<Address>,
    /// Its agent's process ID, on this machine.
    pub agent_pid: Option<u32>,
    /// Whether the platform is about to stop it.
    pub draining: bool,
    /// Why its agent does not run, or clients are not sent to it.
    pub problem: Option<Obstacle>,
}

/// The names that a certificate for a cluster's servers is checked against.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hosts {
    /// The name or the pattern that covers every member. It never changes.
    pub members: String,
    /// All that clients may use, beside those of this machine.
    pub all: Vec<String>,
}

/// Why a member's instance is ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    /// The member has left, or the cluster is deleted.
    Left,
    /// The cluster is stopped.
    Stopped,
    /// Another is to be made from the present spec.
    Outdated,
    /// The member gets a new volume.
    Rebuilt,
}

/// Where members run. Every call may be repeated, and none decides anything.
#[async_trait]
pub trait Platform: Send + Sync {
    /// Names each cluster for which [`Platform::observe`] may have a new answer. It never ends.
    fn watch(&self) -> BoxStream<'static, Key>;

    /// What exists. Cheap enough to call at every change.
    async fn observe(&self, cluster: &DatabaseCluster) -> Result<Placement, PlatformError>;

    /// Opens a connection to the agent at that address.
    async fn connect(&self, agent: &Address) -> io::Result<Box<dyn Tunnel>> {
        let stream = TcpStream::connect((agent.host.as_str(), agent.port)).await?;
        stream.set_nodelay(true)?;
        Ok(Box::new(stream))
    }

    /// The names that lead to the cluster's servers.
    fn hosts(&self, cluster: &DatabaseCluster) -> Hosts;

    /// How long a change to one of the cluster's Secrets may go unnoticed.
    fn secret_period(&self, cluster: &DatabaseCluster) -> Duration;

    /// Hurries the agents' Secret to a member that runs. With no such member it does nothing.
    async fn refresh_secrets(
        &self,
        cluster: &DatabaseCluster,
        member: Ordinal,
    ) -> Result<(), PlatformError>;

    /// Gives the member a volume and an agent, adopting those that a cluster of this name left.
    /// The agents' Secret exists.
    async fn ensure_member(
        &self,
        cluster: &DatabaseCluster,
        profile: &'static EngineProfile,
        member: Ordinal,
    ) -> Result<Progress, PlatformError>;

    /// Ends the agent with this instance UID, and its server. Already gone is success.
    async fn remove_member(
        &self,
        cluster: &DatabaseCluster,
        member: Ordinal,
        instance: &str,
        why: Removal,
    ) -> Result<(), PlatformError>;

    /// Asks for the member's volume to have the spec's size. The work is done once it has.
    async fn grow_volume(
        &self,
        cluster: &DatabaseCluster,
        member: Ordinal,
    ) -> Result<Progress, PlatformError>;

    /// Deletes the volume with this UID. Already gone is success.
    async fn remove_volume(
        &self,
        cluster: &DatabaseCluster,
        member: Ordinal,
        volume: &str,
    ) -> Result<(), PlatformError>;

    /// Makes the endpoints exist and lead where `routes` says, unless newer routes of the cluster
    /// with this UID are set. It is on the failover path, so it waits for no other call.
    async fn set_routes(
        &self,
        cluster: &DatabaseCluster,
        profile: &'static EngineProfile,
        routes: &Routes,
    ) -> Result<(), PlatformError>;

    /// Takes the endpoints of a deleted cluster away.
    async fn remove_routes(&self, cluster: &DatabaseCluster) -> Result<(), PlatformError>;
}

/// A stream of bytes both ways.
pub trait Tunnel: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Tunnel for T {}

/// What the engine's client needs in order to run on this machine.
#[derive(Clone, Debug)]
pub struct ClientAccess {
    /// The client program.
    pub program: PathBuf,
    /// An address that leads to the endpoint, for as long as the [`Access`] lives.
    pub address: Address,
}

/// How the command line reaches members.
#[async_trait]
pub trait Access: Send + Sync {
    /// The lines that a member's agent and server wrote: the last `tail` or all, and with `follow`
    /// the later ones too.
    async fn logs(
        &self,
        cluster: &DatabaseCluster,
        member: Ordinal,
        tail: Option<usize>,
        follow: bool,
    ) -> Result<BoxStream<'static, String>, PlatformError>;

    /// A connection to a member's agent.
    async fn agent(
        &self,
        cluster: &DatabaseCluster,
        member: Ordinal,
    ) -> Result<Box<dyn Tunnel>, PlatformError>;

    /// The way to the read-write endpoint, or to the read-only one.
    async fn client(
        &self,
        cluster: &DatabaseCluster,
        profile: &'static EngineProfile,
        read_only: bool,
    ) -> Result<ClientAccess, PlatformError>;
}
