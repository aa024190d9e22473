//! How commands reach the members of a state folder.

use std::time::Duration;

use async_trait::async_trait;
use futures::stream::{self, BoxStream, StreamExt};
use quorate_api::{DatabaseCluster, EngineProfile, Ordinal};
use quorate_operator::{Access, ClientAccess, PlatformError, Tunnel};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::failed;
use crate::ports::{self, Purpose};
use crate::{Folder, install, log, run_blocking};

const CONNECT_DEADLINE: Duration = Duration::from_secs(2);

/// The logs, agents and endpoints of the members in a state folder.
pub struct LocalAccess {
    folder: Folder,
}

impl LocalAccess {
    /// Reaches the members of `folder`, whichever process runs them.
    pub fn new(folder: Folder) -> Self {
        Self { folder }
    }
}

fn not_started(name: &str) -> PlatformError {
    failed(format!("{name} has not been started; \"quorate status\" says what it waits for"))
}

#[async_trait]
impl Access for LocalAccess {
    async fn logs(
        &self,
        cluster: &DatabaseCluster,
        member: Ordinal,
        tail: Option<usize>,
        follow: bool,
    ) -> Result<BoxStream<'static, String>, PlatformError> {
        let name = member.name(&cluster.metadata.name);
        let path = self.folder.layout.member(&cluster.metadata.name, member).log();
        let read = run_blocking(move || {
            if !follow && matches!(path.try_exists(), Ok(false)) {
                return Err(not_started(&name));
            }
            log::Reader::tail(path, tail.unwrap_or(usize::MAX))
                .map_err(|cause| failed(format!("cannot read the log of {name}: {cause}")))
        });
        let (lines, reader) = read.await?;
        let lines = stream::iter(lines);
        Ok(if follow { lines.chain(reader.follow()).boxed() } else { lines.boxed() })
    }

    async fn agent(
        &self,
        cluster: &DatabaseCluster,
        member: Ordinal,
    ) -> Result<Box<dyn Tunnel>, PlatformError> {
        let owner = cluster.metadata.name.clone();
        let name = member.name(&owner);
        let database = &self.folder.store.database;
        let port = database.read(move |db| ports::stored(db, &owner, Purpose::Agent(member))).await;
        let port = port.map_err(failed)?.ok_or_else(|| not_started(&name))?;
        let connect = async {
            let address = ports::socket_address(port);
            let stream = timeout(CONNECT_DEADLINE, TcpStream::connect(address)).await??;
            stream.set_nodelay(true).map(|()| stream)
        };
        match connect.await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(cause) => Err(failed(format!("cannot reach the agent of {name}: {cause}"))),
        }
    }

    async fn client(
        &self,
        cluster: &DatabaseCluster,
        profile: &'static EngineProfile,
        read_only: bool,
    ) -> Result<ClientAccess, PlatformError> {
        let name = &cluster.metadata.name;
        let folder = self.folder.clone();
        let (operator, bin_dir) =
            run_blocking(move || (folder.operator_pid(), folder.bin_dir())).await;
        // The endpoints close when `up` ends. Another program could then listen on their ports, and
        // receive the password.
        if operator.is_none() {
            let advice = format!("{name} is not running; start it with \"quorate up\"");
            return Err(PlatformError::Blocked(advice));
        }
        let endpoints = cluster.status.as_ref().and_then(|status| status.endpoints.clone());
        let endpoints = endpoints.ok_or_else(|| not_started(name))?;
        let program =
            install::client(profile, cluster.version(profile), bin_dir.as_deref()).await?;
        let address = if read_only { endpoints.read_only } else { endpoints.read_write };
        Ok(ClientAccess { program, address })
    }
}
