//! The files that a server's TLS is set up from, and verified connections to a server.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mysql_async::SslOpts;
use quorate_protocol::Keyring;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{CertificateError, ClientConfig, RootCertStore};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::Error;
use crate::files::replace_private;

/// The file with the server's certificate, its key and its CA certificate.
pub(crate) fn identity_file(data: &Path) -> PathBuf {
    data.with_extension("pem")
}

/// The file with the CA certificates that verify other members.
pub(crate) fn trust_file(data: &Path) -> PathBuf {
    data.with_extension("ca")
}

pub(crate) fn write_files(data: &Path, keys: &Keyring) -> io::Result<()> {
    replace_private(&trust_file(data), keys.authorities())?;
    replace_private(&identity_file(data), keys.server.bundle() + &keys.server.authority)
}

/// Converts a connection's error. A server whose certificate is rejected has answered, so that case
/// must not look like an unreachable server.
pub(crate) fn failure(error: &io::Error) -> Error {
    let message = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        // The library's message includes the time, so the status would change every second.
        Some(rustls::Error::InvalidCertificate(CertificateError::ExpiredContext { .. })) => {
            "its certificate has expired".to_owned()
        }
        _ => error.to_string(),
    };
    match error.kind() {
        io::ErrorKind::InvalidData => Error::Statement { step: "verify the server", message },
        _ => Error::of_connection(error),
    }
}

/// Whether the server at the other end presents the keyring's current certificate.
pub(crate) async fn is_current(mut stream: TlsStream<TcpStream>, keys: &Keyring) -> bool {
    // Close the stream cleanly, so that the server logs no broken connection.
    stream.shutdown().await.ok();
    let presented = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    presented == CertificateDer::from_pem_slice(keys.server.chain.as_bytes()).ok().as_ref()
}

/// The name and the CA certificates by which a client verifies a cluster's servers.
#[derive(Clone)]
pub struct Trust {
    name: String,
    authorities: String,
}

impl Trust {
    /// Trusts a server that has a certificate for `name` from one of `authorities`, which is PEM.
    pub(crate) fn new(name: &str, authorities: &str) -> Self {
        Self { name: name.to_owned(), authorities: authorities.to_owned() }
    }

    /// Trusts the servers of the cluster that has this keyring.
    pub fn of(keys: &Keyring) -> Self {
        Self { name: keys.server_name.clone(), authorities: keys.authorities() }
    }

    pub(crate) fn for_mysql(self) -> SslOpts {
        SslOpts::default()
            .with_disable_built_in_roots(true)
            .with_root_certs(vec![self.authorities.into_bytes().into()])
            .with_danger_tls_hostname_override(Some(self.name))
    }

    /// Asks a PostgreSQL server to switch to TLS, and then makes the handshake.
    pub(crate) async fn for_postgres(
        self,
        mut stream: TcpStream,
    ) -> io::Result<TlsStream<TcpStream>> {
        const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];
        stream.write_all(&SSL_REQUEST).await?;
        match stream.read_u8().await? {
            b'S' => self.handshake(stream).await,
            _ => Err(io::Error::new(io::ErrorKind::InvalidData, "it does not offer TLS now")),
        }
    }

    pub(crate) async fn handshake(self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            CertificateDer::pem_slice_iter(self.authorities.as_bytes()).flatten(),
        );
        let config = ClientConfig::builder_with_provider(quorate_tls::provider())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let name = ServerName::try_from(self.name).map_err(io::Error::other)?;
        TlsConnector::from(Arc::new(config)).connect(name, stream).await
    }
}
