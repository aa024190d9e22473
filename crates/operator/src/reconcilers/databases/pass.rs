//! One pass for one `LogicalDatabase`: the reads and writes between the planner's decisions.

use std::sync::Arc;

use jiff::Timestamp;
use quorate_api::{
    DatabaseAction, DatabaseAndOwner, DatabaseCluster, DatabaseState, Invalid, LogicalDatabase,
    Password, Secret, SqlRules,
};
use quorate_planner::databases::{self, NotReady, SecretWrite};
use quorate_planner::{Admitted, EventDraft, Obstacle, admit};
use quorate_protocol::{Answer, Question};

use crate::cache::Cache;
use crate::context::Context;
use crate::events::EventRecorder;
use crate::{AgentStream, StoreError, secrets};

/// Reconciles one resource, and stores its status. Returns whether there is nothing more to do.
pub(super) async fn reconcile(
    context: &Context,
    cache: &Cache<LogicalDatabase>,
    cached: &LogicalDatabase,
) -> Result<bool, StoreError> {
    // Data may be dropped because of what is read here, so it must not come from the cache.
    let stored = context.store.get::<LogicalDatabase>(&cached.metadata.key()).await?;
    let Some(database) = stored.filter(|stored| stored.metadata.uid == cached.metadata.uid) else {
        return Ok(true);
    };
    let stored_status = database.status.clone();
    let others = databases::valid_others(&database, cache.oldest_first(), context.profiles);
    let mut pass = Pass { context, others, database };
    let outcome = if pass.database.metadata.deletion_timestamp.is_none() {
        pass.ensure().await
    } else if let Err(obstacle) = pass.clean_up().await {
        Err(obstacle.into())
    } else {
        context.store.set_finalizer(&pass.database, false).await?;
        return Ok(true);
    };
    let mut database = pass.database;
    let ready = databases::ready_condition(&database, &outcome, Timestamp::now());
    database.status.get_or_insert_default().conditions = vec![ready];
    if database.status != stored_status {
        database = context.store.swap_status(&database).await?;
    }
    cache.insert(database);
    Ok(outcome.is_ok())
}

struct Pass<'a> {
    context: &'a Context,
    /// The other valid `LogicalDatabase`s of the same cluster.
    others: Vec<LogicalDatabase>,
    /// The resource as last stored, with the changes to its status that the pass has made since.
    database: LogicalDatabase,
}

fn refused(invalid: Invalid) -> Obstacle {
    Obstacle::Blocked(format!("{invalid}."))
}

impl Pass<'_> {
    /// Creates the database, its owner and its Secret, and checks that they work together.
    async fn ensure(&mut self) -> Result<(), NotReady> {
        let (cluster, rules) = self.admit().await?;
        let secret = self.secret_of(&self.database).await?;
        let wanted = self.database.database_and_owner(self.password(secret.as_ref()).await?);
        wanted.validate(rules).map_err(refused)?;

        // A Ready condition also proves that the database was created, but a wait would replace it.
        if databases::is_ready_without_created_in(&self.database) {
            self.set_created_in(&cluster);
        }
        let found = self.ask_primary(&cluster, &wanted, DatabaseAction::Inspect).await?;
        let has_secret = secret.is_some();
        databases::check_can_create(
            &self.database,
            &self.others,
            &cluster,
            &wanted,
            &found,
            has_secret,
        )
        .inspect_err(|why| self.record(&cluster, databases::missing_event(&self.database, why)))?;

        // The claim and the password are stored first, so that a later pass can finish the work.
        self.store_claim().await?;
        self.write_secret(&cluster, rules, &wanted, secret).await?;
        if !found.logs_in {
            self.create(&cluster, &wanted).await?;
            self.record(&cluster, Some(databases::created_event(&self.database, &found)));
        }
        self.set_created_in(&cluster);
        Ok(())
    }

    /// Validates the resource, sets its finalizer as its policy says, and returns its cluster with
    /// the rules of that cluster's engine.
    async fn admit(&mut self) -> Result<(Arc<DatabaseCluster>, &'static SqlRules), Obstacle> {
        self.database.validate(self.context.profiles).map_err(refused)?;
        let needs_finalizer = self.database.deletes_data();
        self.database = self.context.store.set_finalizer(&self.database, needs_finalizer).await?;
        let Some(admitted) = self.cluster().await? else {
            let name = &self.database.spec.cluster;
            return Err(Obstacle::Waiting(format!("There is no cluster {name} in its namespace.")));
        };
        let rules = self.database.validate_for(admitted.profile).map_err(refused)?;
        databases::check_names(&self.database, &self.others)?;
        Ok((admitted.cluster, rules))
    }

    /// The resource's cluster, unless that is missing, is being deleted, or never had a valid spec.
    async fn cluster(&self) -> Result<Option<Admitted>, StoreError> {
        let stored = self.context.store.get::<DatabaseCluster>(&self.database.cluster()).await?;
        let live = stored.filter(|cluster| cluster.metadata.deletion_timestamp.is_none());
        Ok(live.and_then(|cluster| admit(&cluster.into(), self.context.profiles).ok()))
    }

    async fn secret_of(&self, database: &LogicalDatabase) -> Result<Option<Secret>, Obstacle> {
        Ok(self.context.store.secret(&database.secret()).await?)
    }

    async fn password(&self, secret: Option<&Secret>) -> Result<Password, Obstacle> {
        let source = databases::password_source(&self.database, &self.others);
        let source_secret = match source {
            Some(source) => self.secret_of(source).await?,
            None => None,
        };
        let chosen =
            databases::choose_password(&self.database, secret, source.zip(source_secret.as_ref()))?;
        Ok(chosen.unwrap_or_else(Password::generate))
    }

    async fn store_claim(&mut self) -> Result<(), Obstacle> {
        if !self.database.is_claimed() {
            let mut claimed = self.database.clone();
            claimed.status.get_or_insert_default().claimed = true;
            self.database = self.context.store.swap_status(&claimed).await?;
        }
        Ok(())
    }

    async fn write_secret(
        &self,
        cluster: &DatabaseCluster,
        rules: &SqlRules,
        wanted: &DatabaseAndOwner,
        stored: Option<Secret>,
    ) -> Result<(), Obstacle> {
        match databases::secret_write(&self.database, cluster, rules, wanted, stored)? {
            SecretWrite::Keep => {}
            SecretWrite::Create(secret) => self.context.store.create_secret(&secret).await?,
            SecretWrite::Update(secret) => self.context.store.swap_secret(&secret).await?,
        }
        Ok(())
    }

    async fn create(
        &self,
        cluster: &DatabaseCluster,
        wanted: &DatabaseAndOwner,
    ) -> Result<(), Obstacle> {
        if self.ask_primary(cluster, wanted, DatabaseAction::Create).await?.logs_in {
            return Ok(());
        }
        let owner = &wanted.owner;
        Err(Obstacle::Failed(format!(
            "The database is made, but the server does not let {owner:?} in."
        )))
    }

    /// Notes that the database exists in this cluster's data. That is stored with the next condition.
    fn set_created_in(&mut self, cluster: &DatabaseCluster) {
        self.database.status.get_or_insert_default().created_in = databases::data_identity(cluster);
    }

    /// Drops what a deleted resource has created, if its policy says so. If the cluster is being
    /// deleted too, the cluster's own policy decides.
    async fn clean_up(&self) -> Result<(), Obstacle> {
        let admitted = self
            .cluster()
            .await?
            .filter(|_| databases::should_drop(&self.database, self.context.profiles));
        let Some(Admitted { cluster, .. }) = admitted else { return Ok(()) };
        // The password plays no part in a drop.
        let target = self.database.database_and_owner(Password::generate());
        if self.ask_primary(&cluster, &target, DatabaseAction::Drop).await?.has_database {
            let why = "Its owner has become an administrator, so nothing is dropped.";
            return Err(Obstacle::Blocked(why.to_owned()));
        }
        if let Some(secret) = self.secret_of(&self.database).await?
            && databases::is_generated(&self.database, &secret)
        {
            self.context.store.delete_secret(&secret).await?;
        }
        Ok(())
    }

    /// Has the primary's agent take the action, and returns what the server has afterwards.
    async fn ask_primary(
        &self,
        cluster: &DatabaseCluster,
        target: &DatabaseAndOwner,
        action: DatabaseAction,
    ) -> Result<DatabaseState, Obstacle> {
        databases::check_running(cluster)?;
        let name = &cluster.metadata.name;
        let no_primary = || Obstacle::Waiting(format!("Waiting until {name} takes writes."));
        let placement = self.context.platform.observe(cluster).await?;
        let connector =
            secrets::connector(&*self.context.store, cluster).await?.ok_or_else(no_primary)?;
        let primary = databases::primary(cluster).ok_or_else(no_primary)?;
        let address = placement.agent(primary).ok_or_else(no_primary)?;
        let answer = async {
            let mut agent =
                AgentStream::dial(&*self.context.platform, &connector, primary, address).await?;
            agent.ask(Question::ManageDatabase(target.clone(), action)).await
        };
        match answer.await {
            Ok(Answer::Database(state)) if state.writable => Ok(state),
            Ok(_) => Err(no_primary()),
            Err(error) => Err(Obstacle::Failed(format!("On {}: {error}.", primary.name(name)))),
        }
    }

    fn record(&self, cluster: &DatabaseCluster, event: Option<EventDraft>) {
        if event.is_some() {
            EventRecorder::start(self.context, cluster).record(event);
        }
    }
}
