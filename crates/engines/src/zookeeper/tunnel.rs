//! Carries a session to an ensemble over TLS.
//!
//! The client library's own TLS would bring a second cryptography library, written in C, into the
//! static agent. So the client connects to a loopback port for each host instead. Such a port holds
//! no login, and gives nobody more than the ensemble's own does.

use std::io;
use std::net::Ipv4Addr;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use zookeeper_client::Client;

use crate::Trust;

/// Its ports and connections close when it is dropped.
pub(super) struct Tunnel {
    /// What the client connects to in place of the ensemble's hosts.
    pub hosts: String,
    _listeners: JoinSet<io::Result<()>>,
}

impl Tunnel {
    /// Leads to those hosts, each of which has to show a certificate for its name from `authority`.
    pub async fn open(hosts: &str, authority: &str) -> io::Result<Self> {
        let (mut entrances, mut listeners) = (Vec::new(), JoinSet::new());
        for host in hosts.split(',') {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            entrances.push(listener.local_addr()?.to_string());
            let name = host.rsplit_once(':').map_or(host, |(name, _port)| name);
            listeners.spawn(listen(listener, host.to_owned(), Trust::new(name, authority)));
        }
        Ok(Self { hosts: entrances.join(","), _listeners: listeners })
    }

    /// Stays open until that client's session has ended. A client whose tunnel closed first would
    /// try its ports again, and could send its login to another program that had taken one.
    pub fn keep_for(self, client: &Client) {
        let mut session = client.state_watcher();
        tokio::spawn(async move {
            let mut state = session.state();
            while !state.is_terminated() {
                state = session.changed().await;
            }
            drop(self);
        });
    }
}

async fn listen(listener: TcpListener, host: String, trust: Trust) -> io::Result<()> {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => {
                connections.spawn(forward(accepted?.0, host.clone(), trust.clone()));
            }
            Some(_ended) = connections.join_next() => {}
        }
    }
}

async fn forward(mut client: TcpStream, host: String, trust: Trust) -> io::Result<()> {
    let server = TcpStream::connect(&host).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let mut server = trust.shake_hands(server).await.inspect_err(|error| {
        tracing::warn!("cannot set up TLS with ZooKeeper at {host}: {error}");
    })?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}
