//! What is done for one `LogicalDatabase`. Its claim is stored before anything is made, so a repeat
//! finishes the work, and what is somebody else's is never changed or dropped.

use std::sync::Arc;

use quorate_api::{
    DatabaseAction, DatabaseAndOwner, DatabaseCluster, DatabaseState, EngineProfile,
    LogicalDatabase, Metadata, Password, Secret, secret_keys,
};
use quorate_planner::{EventDraft, databases};
use quorate_protocol::{Answer, Question};

use crate::admission::{Admitted, admit};
use crate::announcer::Announcer;
use crate::dispatch::Context;
use crate::{AgentStream, Obstacle, credentials};

pub(super) struct Visit<'a> {
    pub context: &'a Context,
    /// Those of the same cluster.
    pub all: &'a [LogicalDatabase],
    /// As last stored.
    pub own: LogicalDatabase,
    /// Whether its database was found to be gone.
    pub is_missing: bool,
}

impl Visit<'_> {
    async fn cluster(&self) -> Result<Option<(DatabaseCluster, &'static EngineProfile)>, Obstacle> {
        let stored = self.context.store.get::<DatabaseCluster>(&self.own.cluster()).await?;
        let admitted = stored
            .filter(|it| it.metadata.deletion_timestamp.is_none())
            .and_then(|it| admit(&it.into(), self.context.profiles).ok());
        Ok(admitted
            .map(|Admitted { cluster, profile, .. }| (Arc::unwrap_or_clone(cluster), profile)))
    }

    /// The value of [`DatabaseAndOwner::CLUSTER_ANNOTATION`].
    fn place(&self) -> String {
        format!("quorate/{}", self.own.cluster())
    }

    /// Whether Quorate wrote it, for this very database.
    fn is_ours(&self, secret: &Secret) -> bool {
        secret.metadata.annotations.get(DatabaseAndOwner::CLUSTER_ANNOTATION) == Some(&self.place())
            && secret.expose("database") == Some(&self.own.database())
            && secret.expose("user") == Some(&self.own.owner())
    }

    async fn ask(
        &self,
        cluster: &DatabaseCluster,
        tenancy: &DatabaseAndOwner,
        deed: DatabaseAction,
    ) -> Result<DatabaseState, Obstacle> {
        let name = &cluster.metadata.name;
        let waiting = |why: &str| Obstacle::Waiting(format!("Waiting until {name} {why}."));
        if cluster.spec.stopped || cluster.is_paused() {
            return Err(waiting(if cluster.spec.stopped {
                "is started"
            } else {
                "is no longer paused"
            }));
        }
        let (placement, connector) = (
            self.context.platform.observe(cluster).await?,
            credentials::connector(&*self.context.store, cluster).await?,
        );
        let primary =
            cluster.record().filter(|it| it.bootstrapped).and_then(|record| record.primary());
        let way = primary.and_then(|member| {
            Some((member, placement.members.get(&member)?.agent.as_ref()?, connector?))
        });
        let (member, address, connector) = way.ok_or_else(|| waiting("takes writes"))?;
        let question = async {
            AgentStream::dial(&*self.context.platform, &connector, member, address)
                .await?
                .ask(Question::ManageDatabase(tenancy.clone(), deed))
                .await
        };
        match question.await {
            Ok(Answer::Database(tenure)) if tenure.writable => Ok(tenure),
            Ok(_) => Err(waiting("takes writes")),
            Err(error) => Err(Obstacle::Failed(format!("On {}: {error}.", member.name(name)))),
        }
    }

    /// The password to use, and whether the Secret is a user's own.
    async fn password(&self, secret: Option<&Secret>) -> Result<(Password, bool), Obstacle> {
        let name = self.own.secret().name;
        let refuse = |why: &str| {
            Err(Obstacle::Blocked(format!("Secret {name} {why}. Name another in spec.secretName.")))
        };
        let of = |secret: &Secret| {
            secret.expose(secret_keys::PASSWORD).map(|it| Password(it.to_owned()))
        };
        let is_brought = secret.is_some_and(|it| !self.is_ours(it));
        if let Some(Secret { metadata, .. }) = secret.filter(|_| is_brought)
            && (metadata.annotations.contains_key(DatabaseAndOwner::CLUSTER_ANNOTATION)
                || metadata.labels.contains_key(Metadata::CLUSTER_LABEL))
        {
            return refuse("is for another database, or is a cluster's own");
        }
        let (own, senior) =
            (secret.and_then(of), databases::senior(&self.own, self.all, self.context.profiles));
        let shared = match senior {
            Some(senior) => {
                self.context.store.secret(&senior.secret()).await?.as_ref().and_then(of)
            }
            None => None,
        };
        match (own, shared.zip(senior)) {
            (None, _) if is_brought => refuse("exists, and has no key named password"),
            (Some(own), Some((shared, senior))) if is_brought && own != shared => refuse(&format!(
                "has another password than LogicalDatabase {} gives the same owner",
                senior.metadata.name
            )),
            (own, shared) => Ok((
                shared.map(|(it, _)| it).or(own).unwrap_or_else(Password::generate),
                is_brought,
            )),
        }
    }

    /// Makes the database, its owner and its Secret, and sees that they work together.
    pub async fn provide(&mut self) -> Result<(), Obstacle> {
        let (store, refused) = (&self.context.store, |it| Obstacle::Blocked(format!("{it}.")));
        self.own.validate(self.context.profiles).map_err(refused)?;
        self.own = store.set_finalizer(&self.own, self.own.deletes_data()).await?;
        let absent = || {
            Obstacle::Waiting(format!(
                "There is no cluster {} in its namespace.",
                self.own.spec.cluster
            ))
        };
        let (cluster, profile) = self.cluster().await?.ok_or_else(absent)?;
        let rules = self.own.validate_for(profile).map_err(refused)?;
        databases::rival(&self.own, self.all, self.context.profiles)
            .map_or(Ok(()), |why| Err(Obstacle::Blocked(why)))?;
        let secret = store.secret(&self.own.secret()).await?;
        let (password, is_brought) = self.password(secret.as_ref()).await?;
        let tenancy = self.own.database_and_owner(password);
        tenancy.validate(rules).map_err(refused)?;

        // A Ready condition also proves that the database was made, but a wait replaces it.
        if databases::was_ready_unrecorded(&self.own) {
            self.record_creation(&cluster);
        }
        let found = self.ask(&cluster, &tenancy, DatabaseAction::Inspect).await?;
        if let Some(notice) = databases::missing(&self.own, &cluster, &found) {
            self.is_missing = true;
            let message = notice.message.clone();
            let conditions = self.own.status.iter().flat_map(|status| &status.conditions);
            if conditions.into_iter().all(|known| known.reason != LogicalDatabase::MISSING) {
                self.announce(&cluster, notice);
            }
            return Err(Obstacle::Blocked(message));
        }
        let is_ours =
            self.own.is_claimed() || self.own.spec.adopt || secret.is_some() && found.logs_in;
        let has_partner = databases::partner(&self.own, self.all, self.context.profiles).is_some();
        let foreign = DatabaseState { has_owner: found.has_owner && !has_partner, ..found };
        if let Some(why) = foreign.refuse_creation(&tenancy, is_ours, "spec.adopt") {
            return Err(Obstacle::Blocked(format!("On {}, {why}", cluster.metadata.name)));
        }
        if !self.own.is_claimed() {
            let mut claimed = self.own.clone();
            claimed.status.get_or_insert_default().claimed = true;
            self.own = store.swap_status(&claimed).await?;
        }
        if !is_brought {
            self.write_secret(&cluster, rules, &tenancy, secret).await?;
        }
        if !found.logs_in {
            if !self.ask(&cluster, &tenancy, DatabaseAction::Create).await?.logs_in {
                return Err(Obstacle::Failed(format!(
                    "The database is made, but the server does not let {:?} in.",
                    tenancy.owner
                )));
            }
            self.announce(&cluster, databases::provided(&self.own, &found));
        }
        self.record_creation(&cluster);
        Ok(())
    }

    /// Notes that the database exists in this cluster's data. It is stored with the next condition.
    fn record_creation(&mut self, cluster: &DatabaseCluster) {
        self.own.status.get_or_insert_default().created_in = databases::data_identity(cluster);
    }

    fn announce(&self, cluster: &DatabaseCluster, notice: EventDraft) {
        Announcer::start(self.context, cluster).say(notice);
    }

    async fn write_secret(
        &self,
        cluster: &DatabaseCluster,
        rules: &quorate_api::SqlRules,
        tenancy: &DatabaseAndOwner,
        stored: Option<Secret>,
    ) -> Result<(), Obstacle> {
        let endpoints = cluster.status.as_ref().and_then(|status| status.endpoints.as_ref());
        let address = &endpoints
            .ok_or_else(|| Obstacle::Waiting("Waiting for the cluster's endpoints.".into()))?
            .read_write;
        let values = tenancy.secret_values(
            rules,
            &address.host,
            &address.port.to_string(),
            cluster.spec.requires_tls(),
        );
        if stored
            .as_ref()
            .is_some_and(|it| values.iter().all(|(key, value)| it.expose(key) == Some(value)))
        {
            return Ok(());
        }
        let values = values.into_iter().map(|(key, value)| (key, value.into()));
        if let Some(mut secret) = stored {
            secret.data.extend(values);
            return Ok(self.context.store.swap_secret(&secret).await?);
        }
        let mut metadata = Metadata::named(self.own.secret());
        metadata.annotations.insert(DatabaseAndOwner::CLUSTER_ANNOTATION.to_owned(), self.place());
        Ok(self.context.store.create_secret(&Secret { metadata, data: values.collect() }).await?)
    }

    /// Drops what a deleted one has made, if its policy says so. A cluster's own policy decides on a
    /// cluster that is going.
    pub async fn clear(&self) -> Result<(), Obstacle> {
        let is_due = self.own.deletes_data()
            && self.own.is_claimed()
            && self.own.validate(self.context.profiles).is_ok();
        let Some((cluster, _)) = self.cluster().await?.filter(|_| is_due) else { return Ok(()) };
        if self
            .ask(&cluster, &self.own.database_and_owner(Password::generate()), DatabaseAction::Drop)
            .await?
            .has_database
        {
            return Err(Obstacle::Blocked(
                "Its owner has become an administrator, so nothing is dropped.".into(),
            ));
        }
        if let Some(secret) =
            self.context.store.secret(&self.own.secret()).await?.filter(|it| self.is_ours(it))
        {
            self.context.store.delete_secret(&secret).await?;
        }
        Ok(())
    }
}
