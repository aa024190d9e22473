//! Forwards ZooKeeper sessions over TLS, and logs them in if the ensemble is the cluster's own.
//!
//! A server reads its ZooKeeper login only when it starts, and names that login in the access list
//! of each node that it makes. So a server with a new password and one with the old could not share
//! an ensemble. Instead, a server connects to a loopback port for each host, with a login that is
//! made for this tunnel. The tunnel sends the keyring's logins in its place. Those belong to the
//! ensemble's superuser, to whom no access list applies, and they can change while the server runs.
//!
//! A local program that lacks the tunnel's login gets no more rights through the tunnel's port than
//! through the ensemble's own.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use quorate_api::Password;
use quorate_protocol::{Keyring, Login};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use zookeeper_client::Client;

use crate::{Setup, Trust};

/// The name in every tunnel's login.
pub(super) const USER: &str = "quorate-tunnel";

/// A longer packet is no login. ZooKeeper's own limit is about the same.
const LONGEST_PACKET: u32 = 1 << 20;

/// The ID of the requests that the tunnel adds. No client uses this negative ID.
const ADDED_REQUEST_ID: [u8; 4] = (-1000_i32).to_be_bytes();

type Keys = watch::Receiver<Arc<Keyring>>;

/// A loopback listener for each of an ensemble's hosts. Its ports and connections close when it is
/// dropped.
pub(crate) struct Tunnel {
    /// The ensemble's hosts.
    pub ensemble_hosts: String,
    /// The tunnel's own addresses, which a client connects to in place of the ensemble's hosts.
    pub local_hosts: String,
    /// The login that a client of the tunnel uses.
    login: Login,
    keys: Keys,
    /// Why the certificate of the last host that answered could not be verified, if it could not.
    pub certificate_error: watch::Receiver<Option<String>>,
    _listeners: JoinSet<()>,
}

/// The tunnel to one of the ensemble's hosts.
#[derive(Clone)]
struct Route {
    host: String,
    login: Login,
    keys: Keys,
    certificate_error: watch::Sender<Option<String>>,
}

/// Where the tunnel listens for the host at `index` in `hosts`.
///
/// Solr sends its connection string to other members in a `parallel` streaming expression. So
/// members that each have their own network namespace all use the same addresses.
fn listen_address(hosts: &str, index: usize, setup: &Setup) -> (Ipv4Addr, u16) {
    const FIRST_PORT: u16 = 7470;
    if setup.address.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) {
        return (Ipv4Addr::LOCALHOST, 0);
    }
    // The tunnel to an earlier list of hosts may still be open.
    let hash = digest(&SHA256, hosts.as_bytes());
    let address = Ipv4Addr::new(127, 48, hash.as_ref()[0], hash.as_ref()[1]);
    (address, FIRST_PORT.saturating_add(index as u16))
}

impl Tunnel {
    /// Opens a tunnel to these hosts. Each has to present a certificate for its name, issued by the
    /// keyring's CA for the ensemble.
    pub async fn open(hosts: &str, setup: &Setup) -> io::Result<Self> {
        let keys = &setup.keys;
        let login = Login { username: USER.to_owned(), password: Password::generate() };
        let certificate_error = watch::Sender::new(None);
        let (mut addresses, mut listeners) = (Vec::new(), JoinSet::new());
        for (index, host) in hosts.split(',').enumerate() {
            let listener = TcpListener::bind(listen_address(hosts, index, setup)).await?;
            addresses.push(listener.local_addr()?.to_string());
            let route = Route {
                host: host.to_owned(),
                login: login.clone(),
                keys: keys.clone(),
                certificate_error: certificate_error.clone(),
            };
            listeners.spawn(async move {
                match quorate_listeners::serve_each(listener, move |client| {
                    route.clone().forward(client)
                })
                .await {}
            });
        }
        Ok(Self {
            ensemble_hosts: hosts.to_owned(),
            local_hosts: addresses.join(","),
            login,
            keys: keys.clone(),
            certificate_error: certificate_error.subscribe(),
            _listeners: listeners,
        })
    }

    /// What a client logs in with.
    pub fn login(&self) -> Login {
        // In an external ensemble the login is no superuser, so access lists apply. All servers
        // then have to use the same login.
        let keys = self.keys.borrow();
        keys.ensemble.clone().filter(|_| keys.is_ensemble_foreign).unwrap_or(self.login.clone())
    }

    /// Keeps the tunnel open until this client's session has ended. If it closed first, the client
    /// would try its ports again, and could send its login to another program that had bound one.
    pub fn keep_open_for(self: Arc<Self>, client: &Client) {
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

impl Route {
    async fn forward(self, mut client: TcpStream) -> io::Result<()> {
        let Self { host, login, keys, certificate_error } = self;
        let keys = keys.borrow().clone();
        let name = host.rsplit_once(':').map_or(host.as_str(), |(name, _port)| name);
        let trust = Trust::new(name, keys.ensemble_authority.as_deref().unwrap_or_default());
        let server = TcpStream::connect(&host).await?;
        server.set_nodelay(true)?;
        let server = trust.handshake(server).await;
        let invalid =
            server.as_ref().err().filter(|error| error.kind() == io::ErrorKind::InvalidData);
        certificate_error.send_replace(
            invalid.map(|error| format!("cannot verify ZooKeeper at {host}: {error}")),
        );
        let server = server?;
        let (mut requests, mut to_client) = client.split();
        let (mut answers, mut to_server) = tokio::io::split(server);
        let logins = keys.ensemble_logins();
        let send = async {
            log_in(&mut requests, &mut to_server, &login, &logins).await?;
            tokio::io::copy(&mut requests, &mut to_server).await?;
            to_server.shutdown().await
        };
        let answer = async {
            drop_answers(&mut answers, &mut to_client, logins.len().saturating_sub(1)).await?;
            tokio::io::copy(&mut answers, &mut to_client).await.map(drop)
        };
        // When the client closes its side, the answers go on until the server has closed too.
        tokio::select! {
            Err(error) = send => Err(error),
            answered = answer => answered,
        }
    }
}

/// Reads a packet: its length, the ID of its request, and the rest. Gives `Err` with the first
/// bytes of a stream that has no packets, as with a four-letter command.
async fn read_packet(
    stream: &mut (impl AsyncRead + Unpin),
) -> io::Result<Result<Vec<u8>, [u8; 4]>> {
    let length = stream.read_u32().await?;
    if length > LONGEST_PACKET {
        return Ok(Err(length.to_be_bytes()));
    }
    let mut packet = length.to_be_bytes().to_vec();
    stream.take(length.into()).read_to_end(&mut packet).await?;
    Ok(Ok(packet))
}

fn id_of(packet: &[u8]) -> &[u8] {
    packet.get(4..8).unwrap_or_default()
}

async fn write(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

/// Forwards requests until one logs in as `own`, and sends `logins` in place of that one.
async fn log_in(
    client: &mut (impl AsyncRead + Unpin),
    server: &mut (impl AsyncWrite + Unpin),
    own: &Login,
    logins: &[Login],
) -> io::Result<()> {
    // Hashes are compared, so that the time of the comparison reveals nothing about the password.
    let hash = |packet: &[u8]| digest(&SHA256, packet);
    loop {
        let packet = match read_packet(client).await? {
            Ok(packet) => packet,
            Err(start) => return write(server, &start).await,
        };
        let id = id_of(&packet);
        if hash(&packet).as_ref() == hash(&login_packet(id, own)).as_ref() {
            // The client's request goes last, so that it is answered once all logins are in force.
            let ids =
                std::iter::repeat_n(ADDED_REQUEST_ID.as_slice(), logins.len().saturating_sub(1));
            let packets =
                ids.chain([id]).zip(logins).flat_map(|(id, login)| login_packet(id, login));
            return write(server, &Vec::from_iter(packets)).await;
        }
        write(server, &packet).await?;
    }
}

/// Forwards answers until it has dropped the answers to `added` requests that the tunnel added.
async fn drop_answers(
    server: &mut (impl AsyncRead + Unpin),
    client: &mut (impl AsyncWrite + Unpin),
    mut added: usize,
) -> io::Result<()> {
    while added > 0 {
        match read_packet(server).await? {
            Ok(packet) if id_of(&packet) == ADDED_REQUEST_ID => added -= 1,
            Ok(packet) => write(client, &packet).await?,
            Err(start) => return write(client, &start).await,
        }
    }
    Ok(())
}

/// The request `addauth digest`.
fn login_packet(id: &[u8], login: &Login) -> Vec<u8> {
    const OPERATION: i32 = 100;
    const TYPE: i32 = 0;
    let sized = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let header = [id, &OPERATION.to_be_bytes(), &TYPE.to_be_bytes()].concat();
    let proof = format!("{}:{}", login.username, login.password.0);
    sized(&[header, sized(b"digest"), sized(proof.as_bytes())].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn login(password: &str) -> Login {
        Login { username: USER.into(), password: Password(password.into()) }
    }

    async fn passed_on(sent: &[u8]) -> Vec<u8> {
        let (mut client, mut server) = (sent, Vec::new());
        let _ended =
            log_in(&mut client, &mut server, &login("own"), &[login("old"), login("new")]).await;
        server
    }

    #[tokio::test]
    async fn only_the_tunnels_own_login_is_replaced() {
        let first = b"\0\0\0\x02hi".as_slice();
        let packet = |id: &[u8], password| login_packet(id, &login(password));
        let sent = [first, &packet(b"mine", "own")].concat();
        let real = [first, &packet(&ADDED_REQUEST_ID, "old"), &packet(b"mine", "new")].concat();
        assert_eq!(passed_on(&sent).await, real);
        let guess = [first, &packet(b"mine", "guess")].concat();
        assert_eq!(passed_on(&guess).await, guess);
        assert_eq!(passed_on(b"ruok").await, b"ruok");
    }
}
