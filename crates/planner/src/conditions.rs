//! The conditions in the status of any resource.

use jiff::Timestamp;
use quorate_api::Condition;

/// Builds the conditions of one new status.
pub(crate) struct Conditions<'a> {
    /// The conditions of the stored status.
    pub stored: &'a [Condition],
    /// The generation of the spec that the new status describes.
    pub generation: Option<i64>,
    pub now: Timestamp,
}

impl Conditions<'_> {
    /// One condition. Its transition time moves only when `holds` changes, so that a resource in a
    /// steady state is not written again.
    pub fn condition(&self, kind: &str, holds: bool, reason: &str, message: &str) -> Condition {
        let status = if holds { "True" } else { "False" };
        let unchanged =
            self.stored.iter().find(|stored| stored.kind == kind && stored.status == status);
        // Kubernetes stores whole seconds.
        let now = Timestamp::from_second(self.now.as_second()).unwrap_or_default();
        Condition {
            kind: kind.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message: message.to_owned(),
            observed_generation: self.generation,
            last_transition_time: unchanged.map_or(now, |stored| stored.last_transition_time),
        }
    }
}
