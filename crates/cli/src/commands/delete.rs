//! `delete`: remove a cluster.

use quorate_api::DatabaseCluster;

use crate::arguments::WaitOptions;
use crate::error::Error;
use crate::session::Session;
use crate::terminal::{announce, confirm, note};
use crate::wait::{self, Goal};
use crate::{lookup, render};

pub async fn delete(session: &Session, name: &str, waiting: WaitOptions) -> Result<(), Error> {
    let (target, cluster) = session.cluster(name).await?;
    let place = target.name();
    let destroys =
        cluster.spec.deletes_data() || lookup::with_accepted_spec(&cluster).spec.deletes_data();
    if let Some(owner) = cluster.owner()
        && target.store().get::<DatabaseCluster>(&owner).await?.is_some()
    {
        return Err(Error::Refused(format!(
            "{name} is the ensemble of {}, and is deleted with it",
            owner.name
        )));
    }
    if cluster.is_paused() {
        return Err(Error::Failed(render::paused(&cluster)).advise("Nothing was changed."));
    }
    if !waiting.no_wait {
        session.require_operator(&*target).await?;
    }
    if destroys {
        let consequence = format!(
            "{name} in {place} has deletionPolicy Delete, so this destroys all of its data for good."
        );
        confirm(session.yes, &consequence)?;
    }
    note(format!("Deleting {name} in {place}"));
    target.store().delete(&cluster).await?;
    if waiting.no_wait {
        announce(format!("databasecluster/{name} will be deleted"));
        return Ok(());
    }
    let goal = Goal::ClusterGone(Box::new(cluster));
    let outcome = wait::until(&*target, &[goal], waiting.timeout.limit()).await;
    outcome.map_err(|error| error.advise("The deletion continues whenever an operator runs."))?;
    announce(format!("databasecluster/{name} deleted"));
    announce(if destroys {
        "Its data and the passwords that were made for it are gone.".to_owned()
    } else {
        format!(
            "Its data and passwords are kept in {place}. The same manifest brings them back: {}. \
             To destroy them, apply it with deletionPolicy: Delete, and delete again.",
            session.quote("apply -f FILE"),
        )
    });
    Ok(())
}
