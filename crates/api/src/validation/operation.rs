//! What an operation must meet, by itself and beside its cluster.

use super::{Invalid, check_member, check_policy, names};
use crate::cluster::given;
use crate::{
    DatabaseCluster, DatabaseOperation, EngineProfile, ErrantPolicy, OperationSpec, Patch,
};

impl OperationSpec {
    /// The fields that are no act.
    pub const BESIDE_ACTS: [&str; 3] = ["cluster", "cancel", "timeout"];

    /// The acts that it gives, by their fields' names.
    pub fn acts(&self) -> Vec<String> {
        let fields = serde_json::json!(self).as_object().cloned().unwrap_or_default();
        let names = fields.into_iter().map(|(name, _)| name);
        names.filter(|name| !Self::BESIDE_ACTS.contains(&name.as_str())).collect()
    }

    /// Each member that it names, with the field that does.
    pub fn named_members(&self) -> Vec<(&'static str, &str)> {
        let to = self.switchover.as_ref().and_then(|switchover| given(&switchover.to));
        let single = [
            ("spec.switchover.to", to),
            ("spec.rebuild.member", self.rebuild.as_ref().map(|it| it.member.as_str())),
            ("spec.resolve.member", self.resolve.as_ref().map(|it| it.member.as_str())),
            ("spec.recover.from", self.recover.as_ref().map(|it| it.from.as_str())),
        ];
        let leavers = self.scale.iter().flat_map(|scale| &scale.remove);
        (single.into_iter().filter_map(|(field, member)| Some((field, member?))))
            .chain(leavers.map(|member| ("spec.scale.remove", member.as_str())))
            .collect()
    }

    /// An act that asks for nothing would succeed, and so hide a slip.
    fn check_act(&self) -> Result<(), Invalid> {
        let refuse = |field, problem| Err(Invalid::new(format!("spec.{field}"), problem));
        match self {
            Self { recover: Some(it), .. } if !it.accept_data_loss => refuse(
                "recover.acceptDataLoss",
                "must be true: acknowledged writes that the member lacks will be lost",
            ),
            Self { reconfigure: Some(it), .. } if *it == Default::default() => {
                refuse("reconfigure", "give parameters, or names to remove")
            }
            Self { scale: Some(it), .. } if *it == Default::default() => {
                refuse("scale", "give members, by or remove")
            }
            Self { scale: Some(it), .. } if it.members.is_some() && it.by.is_some() => {
                refuse("scale.by", "give members or by, not both")
            }
            Self { set_resources: Some(it), .. } if it.limits.len() + it.requests.len() == 0 => {
                refuse("setResources", "give limits or requests")
            }
            Self { resolve: Some(it), .. } if it.policy == ErrantPolicy::Manual => refuse(
                "resolve.policy",
                "manual leaves the member as it is; use rebuild or inject-empty",
            ),
            Self { upgrade: Some(it), .. } if it.version.is_empty() => {
                refuse("upgrade.version", "give a version")
            }
            _ => Ok(()),
        }
    }
}

impl DatabaseOperation {
    /// Checks the name and the spec.
    pub fn validate(&self) -> Result<(), Invalid> {
        self.unreadable.clone().map_or(Ok(()), Err)?;
        let spec = &self.spec;
        let one_act = "give exactly one act, such as \"restart: {}\"";
        let own = [
            names::object("metadata.name", &self.metadata.name),
            names::metadata(&self.metadata),
            names::cluster("spec.cluster", &spec.cluster),
            Invalid::when(spec.acts().len() != 1, "spec", one_act),
            spec.check_act(),
            Invalid::when(spec.time_limit().is_zero(), "spec.timeout", "use a time such as 10m"),
        ];
        let members = spec.named_members().into_iter();
        let members = members.map(|(field, member)| check_member(field, &spec.cluster, member));
        Invalid::all(own.into_iter().chain(members))
    }

    /// Checks that the operation which is `stored` can become this one.
    pub fn validate_change(&self, stored: &Self) -> Result<(), Invalid> {
        let mut allowed = stored.spec.clone();
        allowed.cancel = self.spec.cancel;
        if allowed == self.spec {
            return Ok(());
        }
        Err(Invalid::new("spec", "only cancel may change; give a new operation a new name"))
    }

    /// Its patch and the cluster that comes of it, held to the same rules as an edit by hand.
    pub fn edit(
        &self,
        cluster: &DatabaseCluster,
        profile: &'static EngineProfile,
    ) -> Result<Option<(Patch, DatabaseCluster)>, Invalid> {
        self.spec.check_sense(cluster, profile)?;
        check_policy(
            "spec.resolve.policy",
            self.spec.resolve.as_ref().map(|it| it.policy),
            profile,
        )?;
        let Some(patch) = self.spec.patch(cluster)? else { return Ok(None) };
        let owned = patch.keys().find(|it| DatabaseCluster::OWNED_FIELDS.contains(&it.as_str()));
        if let Some((owner, field)) = cluster.owner().zip(owned) {
            let (name, owner) = (&cluster.metadata.name, owner.name);
            let fix = match field.as_str() {
                "stopped" => format!("it stops and starts with {owner}"),
                _ => format!("change spec.solr.zookeeper of {owner} instead"),
            };
            let problem =
                format!("{name} is the ensemble of {owner}, which would undo this; {fix}");
            return Err(Invalid::new("spec.cluster", problem));
        }
        let edited = DatabaseCluster { spec: cluster.spec.patched(&patch)?, ..cluster.clone() };
        // First, so that a series which is not supported is still called what it is.
        edited.validate_change(cluster, profile)?;
        edited.validate(&[profile])?;
        // Where volumes have no size of their own, the spec's is all there is to go by.
        let (old, mut members) =
            (cluster.spec.volume_size(), cluster.status.iter().flat_map(|it| &it.members));
        if edited.spec.volume_size().units() < old.units()
            && members.all(|it| it.volume_size.is_none())
        {
            let problem = format!("a volume cannot shrink; ask for {} or more", old.as_str());
            return Err(Invalid::new("spec.storage.size", problem));
        }
        Ok(Some((patch, edited)))
    }
}
