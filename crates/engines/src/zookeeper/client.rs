//! A ZooKeeper session with one login.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use quorate_protocol::Login;
use zookeeper_client::{Acl, AuthId, Client, Permission};

use super::tunnel::{self, Tunnel};
use crate::Error;

const TIMEOUT: Duration = Duration::from_secs(10);

/// A session that is opened when it is first needed, and again after it has expired.
pub(crate) struct Session {
    pub login: Login,
    /// The tunnel that the session connects through, in place of the ensemble's hosts.
    pub tunnel: Option<Arc<Tunnel>>,
    open: RefCell<Option<Connection>>,
}

#[derive(Clone)]
struct Connection {
    hosts: String,
    client: Client,
}

impl Session {
    pub fn new(login: Login) -> Self {
        Self { login, tunnel: None, open: RefCell::default() }
    }

    pub fn through(tunnel: Arc<Tunnel>) -> Self {
        Self { login: tunnel.login(), tunnel: Some(tunnel), open: RefCell::default() }
    }

    fn user_and_password(&self) -> Vec<u8> {
        format!("{}:{}", self.login.username, self.login.password.0).into_bytes()
    }

    /// The ID that stands for this login in an access list.
    pub fn digest(&self) -> String {
        let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, &self.user_and_password());
        format!("{}:{}", self.login.username, BASE64_STANDARD.encode(hash))
    }

    pub fn all_rights(&self) -> Acl {
        Acl::new(Permission::ALL, AuthId::new("digest", &self.digest()))
    }

    /// Runs `work` with a connection to `hosts`, within a deadline. `step` completes "cannot …" in
    /// an error.
    pub async fn run<T>(
        &self,
        hosts: &str,
        step: &'static str,
        work: impl AsyncFnOnce(&Client) -> Result<T, zookeeper_client::Error>,
    ) -> Result<T, Error> {
        use zookeeper_client::Error::{ConnectionLoss, NoHosts, SessionExpired, Timeout};
        let attempt = async {
            let connection = self.connection(hosts).await?;
            work(&connection.client).await
        };
        match tokio::time::timeout(TIMEOUT, attempt).await.unwrap_or(Err(Timeout)) {
            Ok(outcome) => Ok(outcome),
            Err(error @ (ConnectionLoss | NoHosts | SessionExpired | Timeout)) => {
                self.open.take();
                let certificate_error = self
                    .tunnel
                    .as_ref()
                    .and_then(|tunnel| tunnel.certificate_error.borrow().clone());
                let unreached = || Error::Connect(format!("ZooKeeper at {hosts}: {error}"));
                Err(certificate_error.map_or_else(unreached, Error::Configure))
            }
            Err(error) => Err(Error::Statement { step, message: error.to_string() }),
        }
    }

    /// In the access list of every node, gives this login the rights of the `others` and of every
    /// tunnel's login.
    pub async fn replace_in_access_lists(
        &self,
        hosts: &str,
        others: &[String],
    ) -> Result<(), Error> {
        use zookeeper_client::Error::{BadVersion, NoNode};
        let own = AuthId::new("digest", &self.digest());
        let is_replaced = |id: &str| {
            others.iter().any(|other| other == id) || id.split(':').next() == Some(tunnel::USER)
        };
        let renew = |acl: &Acl| {
            if acl.scheme() == "digest" && is_replaced(acl.id()) {
                Acl::new(acl.permission(), own.clone())
            } else {
                acl.clone()
            }
        };
        let mut pending = vec!["/".to_owned()];
        while let Some(path) = pending.pop() {
            let update_node = async |client: &Client| {
                let (old, stat) = client.get_acl(&path).await?;
                let new = Vec::from_iter(old.iter().map(renew));
                if new != old {
                    client.set_acl(&path, &new, Some(stat.aversion)).await?;
                }
                let children = client.list_children(&path).await?.into_iter();
                Ok(children
                    .map(|child| format!("{}/{child}", path.trim_end_matches('/')))
                    .collect())
            };
            let work = async |client: &Client| match update_node(client).await {
                Err(NoNode) => Ok(Vec::new()),
                Err(BadVersion) => Ok(vec![path.clone()]),
                children => children,
            };
            pending.extend(self.run(hosts, "change an access list", work).await?);
        }
        Ok(())
    }

    async fn connection(&self, hosts: &str) -> Result<Connection, zookeeper_client::Error> {
        let is_usable =
            |open: &Connection| open.hosts == hosts && !open.client.state().is_terminated();
        let usable = || self.open.borrow().clone().filter(is_usable);
        if let Some(open) = usable() {
            return Ok(open);
        }
        let addresses = self.tunnel.as_ref().map_or(hosts, |tunnel| &tunnel.local_hosts);
        let connector = Client::connector().with_session_timeout(TIMEOUT).with_fail_eagerly();
        let client =
            connector.with_auth("digest", &self.user_and_password()).connect(addresses).await?;
        if let Some(tunnel) = self.tunnel.clone() {
            tunnel.keep_open_for(&client);
        }
        // Another step may have connected meanwhile. Its connection is kept, because it may have a
        // watch on it.
        let new = Connection { hosts: hosts.to_owned(), client };
        let open = usable().unwrap_or(new);
        self.open.replace(Some(open.clone()));
        Ok(open)
    }
}
