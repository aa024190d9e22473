//! The transfer reconciler: copies saved transactions off a volume that is about to be deleted, to
//! another member's. The operator relays them, because agents cannot dial each other.

use std::io;
use std::sync::Arc;

use quorate_api::Address;
use quorate_planner::{Obstacle, SavedTransfer};
use quorate_protocol::{Part, Question, Saved};
use tokio::sync::SetOnce;
use tokio_rustls::TlsConnector;

use crate::worker::Reconciler;
use crate::{AgentStream, Placement, Platform};

/// A transfer, and the addresses of its two agents.
#[derive(PartialEq)]
pub(super) struct DesiredTransfer {
    transfer: SavedTransfer,
    source: Address,
    target: Address,
}

impl DesiredTransfer {
    /// Gives `None` while one of the agents has no address.
    pub fn of(transfer: SavedTransfer, placement: &Placement) -> Option<Self> {
        let source = placement.agent(transfer.from)?.clone();
        let target = placement.agent(transfer.to)?.clone();
        Some(Self { transfer, source, target })
    }
}

pub(super) struct TransferReconciler {
    pub platform: Arc<dyn Platform>,
    pub connector: Arc<SetOnce<TlsConnector>>,
}

impl Reconciler for TransferReconciler {
    type Desired = DesiredTransfer;

    async fn reconcile(&mut self, desired: &DesiredTransfer) -> Result<(), Obstacle> {
        copy(&*self.platform, self.connector.wait().await, desired).await.map_err(|error| {
            Obstacle::Failed(format!("Cannot save the errant transactions: {error}."))
        })
    }
}

async fn copy(
    platform: &dyn Platform,
    connector: &TlsConnector,
    DesiredTransfer { transfer, source, target }: &DesiredTransfer,
) -> io::Result<()> {
    let mut source = AgentStream::dial(platform, connector, transfer.from, source).await?;
    let mut target = AgentStream::dial(platform, connector, transfer.to, target).await?;
    // Every saved set that the target lacks is copied, not only the errant transactions: the source
    // may also hold unacknowledged tails, and sets that it took over from other members.
    let on_target = target.saved().await?;
    let mut sets = source.saved().await?;
    sets.retain(|set| !on_target.iter().any(|kept| Saved { id: kept.id, ..set.clone() } == *kept));
    // The volume may be deleted once the errant transactions have arrived, so they go last.
    sets.sort_by_key(|set| !set.transactions.shared_with(&transfer.transactions).is_empty());
    let mut used_ids: Vec<_> = on_target.iter().map(|kept| kept.id).collect();
    for set in sets {
        // After a lost record the same revision can occur again, so an ID may be in use.
        let mut id = set.id;
        while used_ids.contains(&id) {
            id.revision += 1;
        }
        used_ids.push(id);
        let parts: Vec<_> = set.logs.iter().flat_map(|log| Part::all(set.id, log)).collect();
        for part in parts {
            let bytes = source.read(part.clone()).await?;
            target.ask(Question::KeepPart(Part { id, ..part }, bytes)).await?;
        }
        target.ask(Question::Keep(Saved { id, ..set })).await?;
    }
    Ok(())
}
