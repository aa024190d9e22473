//! Carries saved transactions from one member's volume to another's. Agents cannot dial each other.

use std::io;
use std::sync::Arc;

use quorate_api::Address;
use quorate_planner::SavedTransfer;
use quorate_protocol::{Part, Question, Saved};
use tokio::sync::SetOnce;
use tokio_rustls::TlsConnector;

use crate::worker::Worker;
use crate::{AgentStream, Obstacle, Platform};

/// A delivery, and where its two agents listen.
#[derive(Clone, PartialEq)]
pub(crate) struct Journey {
    pub delivery: SavedTransfer,
    pub from: Address,
    pub to: Address,
}

pub(crate) fn start(
    platform: Arc<dyn Platform>,
    connector: Arc<SetOnce<TlsConnector>>,
) -> Worker<Journey> {
    Worker::start(move |journey: Journey| {
        let (platform, connector) = (platform.clone(), connector.clone());
        async move {
            carry(&*platform, connector.wait().await, &journey).await.map_err(|error| {
                Obstacle::Failed(format!("Cannot save the errant transactions: {error}."))
            })
        }
    })
}

async fn carry(
    platform: &dyn Platform,
    connector: &TlsConnector,
    Journey { delivery, from, to }: &Journey,
) -> io::Result<()> {
    let mut giver = AgentStream::dial(platform, connector, delivery.from, from).await?;
    let mut keeper = AgentStream::dial(platform, connector, delivery.to, to).await?;
    // The volume is about to go, so what it keeps of tails and of other members goes along.
    let kept = keeper.saved().await?;
    let mut sets = giver.saved().await?;
    sets.retain(|saved| !kept.iter().any(|it| Saved { id: it.id, ..saved.clone() } == *it));
    // The set that the rebuild waits for is the last.
    sets.sort_by_key(|saved| !saved.transactions.shared_with(&delivery.transactions).is_empty());
    let mut taken: Vec<_> = kept.iter().map(|it| it.id).collect();
    for saved in sets {
        // Revisions can come round again after a lost record.
        let mut id = saved.id;
        while taken.contains(&id) {
            id.revision += 1;
        }
        taken.push(id);
        for part in saved.logs.iter().flat_map(|log| Part::all(saved.id, log)).collect::<Vec<_>>() {
            let bytes = giver.read(part.clone()).await?;
            keeper.ask(Question::KeepPart(Part { id, ..part }, bytes)).await?;
        }
        keeper.ask(Question::Keep(Saved { id, ..saved })).await?;
    }
    Ok(())
}
