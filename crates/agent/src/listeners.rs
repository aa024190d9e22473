//! Opens the agent's ports.

use futures::future::OptionFuture;
use quorate_api::{Address, secret_keys};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::error::Error;
use crate::host::Connections;
use crate::keyring::read_secret;
use crate::member::Member;
use crate::rpc;

/// The ports for the operator, and for probes and metrics.
pub(crate) struct Listeners {
    pub rpc: Connections,
    pub acceptor: TlsAcceptor,
    pub probes: Option<TcpListener>,
}

impl Listeners {
    pub(crate) async fn open(member: &Member) -> Result<Self, Error> {
        let launch = &member.launch;
        let secret = |key| read_secret(&launch.secrets, key);
        let acceptor = rpc::acceptor(
            &secret(secret_keys::CA)?,
            &secret(secret_keys::CERTIFICATE)?,
            &secret(secret_keys::KEY)?,
        )?;
        let address = launch.agent.clone();
        let rpc = member.host.listen(&address).await;
        let rpc = rpc.map_err(|source| Error::Listen { address, source })?;
        let probes = OptionFuture::from(launch.probes.as_ref().map(listen)).await.transpose()?;
        Ok(Self { rpc, acceptor, probes })
    }
}

pub(crate) async fn listen(address: &Address) -> Result<TcpListener, Error> {
    let bound = TcpListener::bind((address.host.as_str(), address.port)).await;
    bound.map_err(|source| Error::Listen { address: address.clone(), source })
}
