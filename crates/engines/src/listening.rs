//! Accepts the connections to a port that only forwards bytes.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// The pause after a failed accept, as when the process has no file descriptor left.
const RETRY: Duration = Duration::from_millis(100);

/// Runs `serve` in a task for each connection. Dropping the future ends them all.
pub async fn serve_each<F>(listener: TcpListener, serve: impl Fn(TcpStream) -> F) -> Infallible
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => {
                    // This fails only on a connection that has ended, and `serve` notices that by
                    // itself.
                    let _ = stream.set_nodelay(true);
                    connections.spawn(serve(stream));
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(RETRY).await;
                }
            },
            Some(_ended) = connections.join_next() => {}
        }
    }
}
