//! `manifests` and `operator`: put Quorate on Kubernetes, and run there.

use quorate_engines::PROFILES;
use quorate_kubernetes::Installation;

use crate::arguments::{Manifests, Watched};
use crate::error::Error;
use crate::session::Session;
use crate::target::kubernetes::scope;
use crate::terminal::{Interrupts, print};

pub const OPERATOR_NAMESPACE: &str = "quorate-system";

pub fn manifests(session: &Session, choices: Manifests) -> Result<(), Error> {
    let namespace = session.namespace.as_deref().unwrap_or(OPERATOR_NAMESPACE);
    let Manifests { ref image, watched, json_logs, pod_monitors } = choices;
    let scope = &scope(watched.watch_namespaces);
    let installation = Installation { image, namespace, scope, json_logs, pod_monitors };
    print(installation.manifests(PROFILES).map_err(Error::failed)?.trim_end())
}

pub async fn operator(
    session: &Session,
    agent_image: String,
    watched: Watched,
) -> Result<(), Error> {
    // In a pod this is process 1, which gets no signal that it does not catch.
    let mut interrupts = Interrupts::catch()?;
    let connection = session.kubernetes().await?;
    let scope = scope(watched.watch_namespaces);
    let operator =
        quorate_kubernetes::operate(connection, scope, agent_image, PROFILES, interrupts.next());
    operator.await.map_err(Error::failed)
}
