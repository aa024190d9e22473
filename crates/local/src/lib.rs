//! Quorate on one Linux machine: a state folder stands for the Kubernetes cluster.
//!
//! ```text
//! Folder ── store()  ── SQLite, shared by `up` and every other command
//!        ├─ access() ── logs, agents and the client program
//!        └─ claim()  ── LocalPlatform, held by the one running `up`
//!                        ├─ per cluster: a forwarder with a read-write and a read-only port
//!                        └─ per member:  a volume, two ports, and a supervisor ─► agent ─► server
//! ```

mod access;
mod folder;
mod forwarder;
mod install;
mod layout;
mod lock;
mod log;
mod monitoring;
mod platform;
mod ports;
mod process;
mod secrets;
mod store;
mod supervisor;
#[cfg(test)]
mod tests;
mod volume;

pub use folder::{Folder, FolderError, Options};
pub use install::{InstallError, Programs, client, install, install_packages};
pub use platform::{LocalPlatform, replaces};

/// Runs blocking work off the async threads.
async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(done) => done,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Takes a mutex even after a panic: nothing here is left half changed under one.
fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
