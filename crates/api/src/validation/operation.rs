//! Validation of an operation, by itself and against its cluster.

use super::{Invalid, check_member, check_policy, names};
use crate::text::non_empty;
use crate::{
    DatabaseCluster, DatabaseOperation, EngineProfile, ErrantPolicy, OperationSpec, Patch,
};

impl OperationSpec {
    /// The fields of the spec that are not actions.
    pub const COMMON_FIELDS: [&str; 3] = ["cluster", "cancel", "timeout"];

    /// The field names of the actions that are set. A valid spec has exactly one.
    pub fn actions(&self) -> Vec<String> {
        let fields = serde_json::json!(self).as_object().cloned().unwrap_or_default();
        let names = fields.into_iter().map(|(name, _)| name);
        names.filter(|name| !Self::COMMON_FIELDS.contains(&name.as_str())).collect()
    }

    /// Each member that the spec names, with the path of its field.
    pub fn named_members(&self) -> Vec<(&'static str, &str)> {
        let to = self.switchover.as_ref().and_then(|switchover| non_empty(&switchover.to));
        let single = [
            ("spec.switchover.to", to),
            ("spec.rebuild.member", self.rebuild.as_ref().map(|rebuild| rebuild.member.as_str())),
            ("spec.resolve.member", self.resolve.as_ref().map(|resolve| resolve.member.as_str())),
            ("spec.recover.from", self.recover.as_ref().map(|recover| recover.from.as_str())),
        ];
        let leaving = self.scale.iter().flat_map(|scale| &scale.remove);
        (single.into_iter().filter_map(|(field, member)| Some((field, member?))))
            .chain(leaving.map(|member| ("spec.scale.remove", member.as_str())))
            .collect()
    }

    /// Refuses an action that asks for nothing. It would succeed, and so hide a mistake.
    fn check_action(&self) -> Result<(), Invalid> {
        let refuse = |field, problem| Err(Invalid::new(format!("spec.{field}"), problem));
        match self {
            Self { recover: Some(action), .. } if !action.accept_data_loss => refuse(
                "recover.acceptDataLoss",
                "must be true: acknowledged writes that the member lacks will be lost",
            ),
            Self { reconfigure: Some(action), .. } if *action == Default::default() => {
                refuse("reconfigure", "give parameters, or names to remove")
            }
            Self { scale: Some(action), .. } if *action == Default::default() => {
                refuse("scale", "give members, by or remove")
            }
            Self { scale: Some(action), .. } if action.members.is_some() && action.by.is_some() => {
                refuse("scale.by", "give members or by, not both")
            }
            Self { set_resources: Some(action), .. }
                if action.limits.len() + action.requests.len() == 0 =>
            {
                refuse("setResources", "give limits or requests")
            }
            Self { resolve: Some(action), .. } if action.policy == ErrantPolicy::Manual => refuse(
                "resolve.policy",
                "manual leaves the member as it is; use rebuild or inject-empty",
            ),
            Self { upgrade: Some(action), .. } if action.version.is_empty() => {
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
        let one_action = "give exactly one action, such as \"restart: {}\"";
        let checks = [
            names::object("metadata.name", &self.metadata.name),
            names::metadata(&self.metadata),
            names::cluster("spec.cluster", &spec.cluster),
            Invalid::when(spec.actions().len() != 1, "spec", one_action),
            spec.check_action(),
            Invalid::when(spec.time_limit().is_zero(), "spec.timeout", "use a time such as 10m"),
        ];
        let members = spec.named_members().into_iter();
        let members = members.map(|(field, member)| check_member(field, &spec.cluster, member));
        Invalid::all(checks.into_iter().chain(members))
    }

    /// Checks that the `stored` operation may be changed to this one.
    pub fn validate_change(&self, stored: &Self) -> Result<(), Invalid> {
        let mut allowed = stored.spec.clone();
        allowed.cancel = self.spec.cancel;
        if allowed == self.spec {
            return Ok(());
        }
        Err(Invalid::new("spec", "only cancel may change; give a new operation a new name"))
    }

    /// The operation's patch and the cluster that results from it, validated like a user's own
    /// edit. `None` if the operation changes no field.
    pub fn edit(
        &self,
        cluster: &DatabaseCluster,
        profile: &'static EngineProfile,
    ) -> Result<Option<(Patch, DatabaseCluster)>, Invalid> {
        self.spec.check_applies_to(cluster, profile)?;
        check_policy(
            "spec.resolve.policy",
            self.spec.resolve.as_ref().map(|resolve| resolve.policy),
            profile,
        )?;
        let Some(patch) = self.spec.patch(cluster)? else { return Ok(None) };
        let owned =
            patch.keys().find(|field| DatabaseCluster::OWNED_FIELDS.contains(&field.as_str()));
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
        // The change is checked first, so that a major upgrade is refused as one, and not as an
        // unsupported version.
        edited.validate_change(cluster, profile)?;
        edited.validate(&[profile])?;
        // On a platform whose volumes report no size, the old spec's size is the only one to
        // compare with.
        let (old, mut members) =
            (cluster.spec.volume_size(), cluster.status.iter().flat_map(|status| &status.members));
        if edited.spec.volume_size().units() < old.units()
            && members.all(|member| member.volume_size.is_none())
        {
            let problem = format!("a volume cannot shrink; ask for {} or more", old.as_str());
            return Err(Invalid::new("spec.storage.size", problem));
        }
        Ok(Some((patch, edited)))
    }
}
