//! The agent of a server that elects for itself. There is no role to step toward, and nothing to
//! fence.
//!
//! ```text
//! streams ── Assignment ─► volume ─┬─► keeper    runs the server, reads it, and stops it in its turn
//!    ▲                             ├─► steward   charts the cluster, and does the chores
//!    │                             ├─► keys      gives it new passwords and certificates
//!    └────── Observation ── peer ◄─┴─► archives  backups and restores, which the servers write
//! ```

mod archives;
mod keeper;
mod keys;
mod peer;
mod relay;
mod steward;

use std::rc::Rc;

use quorate_engines::SelfManagedEngine;
use quorate_protocol::Launch;

use self::peer::Peer;
use crate::host::System;
use crate::streams::Inbox;
use crate::volume::Volume;
use crate::{Doors, Error, probes, streams};

pub(crate) async fn serve(
    launch: &Launch,
    engine: Rc<dyn SelfManagedEngine>,
    keys: crate::keys::Keys,
    told_to_stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let volume =
        Volume::open(&std::path::absolute(&launch.volume)?, &|data| engine.holds_data(data))?;
    let Doors { streams, acceptor, probes } = Doors::open(launch, &System, &volume).await?;
    let peer = Rc::new(Peer::new(launch.clone(), engine, volume, keys.clone()));
    let group = keys.borrow().group.clone();
    let _relay = relay::open(launch, &group, &peer.protection.subscribe()).await?;
    let probes = probes::serve(probes, launch, keys, peer.observations(), peer.room.subscribe());
    let signals = async {
        told_to_stop.await;
        peer.note(|facts| facts.is_leaving = true);
        peer.until(|| !launch.hands_over || peer.is_drained() || !peer.is_live()).await;
        tracing::info!("stopping");
        peer.note(|facts| facts.is_stopping = true);
        std::future::pending().await
    };
    tokio::select! {
        outcome = keeper::keep(&peer) => Ok(outcome?),
        never = streams::serve(streams, acceptor, peer.clone()) => match never {},
        never = probes => match never {},
        never = steward::keep(&peer) => match never {},
        never = archives::keep(&peer) => match never {},
        never = keys::keep(&peer) => match never {},
        never = peer.tick() => match never {},
        () = signals => Ok(()),
    }
}
