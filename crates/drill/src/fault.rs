//! The faults that a drill can inject.

use std::fmt;
use std::time::Duration;

use clap::ValueEnum;
use quorate_api::{DatabaseCluster, Empty, OperationSpec, Switchover};
use quorate_protocol::DrillFault;
use serde::Serialize;

/// How long a freeze outlasts `detectAfter`.
const FREEZE_MARGIN: Duration = Duration::from_secs(4);

/// A fault, as `--fault` names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Fault {
    /// The primary hands over to a replica
    Switchover,
    /// The primary's server is killed
    Crash,
    /// The primary's server and agent are killed, so that nobody reports it
    Loss,
    /// The primary's server and agent hang until well after the failure is detected
    Freeze,
    /// Every server is restarted in turn
    Restart,
}

/// How a fault is brought about.
pub(crate) enum Method {
    /// The operator runs this operation.
    Operation(Box<OperationSpec>),
    /// The primary's agent injects this fault into its own member.
    Agent(DrillFault),
}

impl Fault {
    /// Why this fault cannot be injected into `cluster`, if it cannot.
    pub fn obstacle(self, cluster: &DatabaseCluster) -> Option<&'static str> {
        match self {
            Self::Switchover if cluster.members().len() < 2 => {
                Some("a switchover takes two members")
            }
            Self::Freeze if self.duration(cluster) > DrillFault::LONGEST_FREEZE => {
                Some("the cluster's detectAfter is too long for a freeze")
            }
            _ => None,
        }
    }

    /// How long the fault itself lasts. Only a freeze takes time.
    pub(crate) fn duration(self, cluster: &DatabaseCluster) -> Duration {
        if self == Self::Freeze {
            cluster.spec.detect_after() + FREEZE_MARGIN
        } else {
            Duration::ZERO
        }
    }

    pub(crate) fn method(self, cluster: &DatabaseCluster) -> Method {
        let mut spec = Box::<OperationSpec>::default();
        match self {
            Self::Switchover => spec.switchover = Some(Switchover { to: None }),
            Self::Restart => spec.restart = Some(Empty {}),
            Self::Crash => return Method::Agent(DrillFault::Crash),
            Self::Loss => return Method::Agent(DrillFault::Loss),
            Self::Freeze => return Method::Agent(DrillFault::Freeze(self.duration(cluster))),
        }
        Method::Operation(spec)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
