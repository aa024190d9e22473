//! What the rest of Quorate may know about an engine.

/// The constant facts about an engine.
#[derive(Debug)]
pub struct EngineProfile {
    /// The value of `spec.engine`.
    pub name: &'static str,
    /// The name that people write.
    pub title: &'static str,
    /// How its servers work together.
    pub kind: Kind,
    /// The values of `spec.topology`, the default first.
    pub topologies: &'static [&'static str],
    /// The release series that the driver supports, the default first.
    pub series: &'static [&'static str],
    /// The largest `spec.members`.
    pub max_members: u16,
    /// The port that clients expect.
    pub port: u16,
    /// The vendor's stock image, without its tag, which is the version.
    pub image: &'static str,
    /// The user that owns the data in that image.
    pub uid: u32,
    /// The administrator's name, unless the user's Secret gives another.
    pub administrator: &'static str,
    /// The server program.
    pub server: &'static str,
    /// The argument with which that prints its version.
    pub version_argument: &'static str,
    /// The client program.
    pub client: &'static str,
    /// The manifest that `quorate example` prints.
    pub example: &'static str,
    /// Where a missing server comes from.
    pub package: Package,
    /// What its histories are made of.
    pub log: LogTraits,
    /// Why a parameter cannot be set by a user, if it cannot.
    pub refuse_parameter: fn(name: &str, value: &crate::Scalar) -> Option<String>,
    /// Why an administrator's name and password cannot be used, if they cannot. The reason does
    /// not repeat the password.
    pub refuse_administrator: fn(username: &str, password: &str) -> Option<String>,
}

/// How an engine's servers work together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// One primary, and replicas that are told to follow it.
    Replicated,
    /// Equals that agree among themselves on who belongs: see [`crate::Group`].
    Group,
    /// A group that also founds itself and elects its leader: see [`crate::SelfManaged`].
    Ensemble,
    /// Servers that each hold replicas of some shards, and elect a leader for each shard.
    Shards {
        /// The engine that keeps their state.
        ensemble: &'static str,
    },
}

impl Kind {
    /// Whether the servers elect their own leaders, and each takes writes.
    pub fn is_self_managed(self) -> bool {
        matches!(self, Self::Ensemble | Self::Shards { .. })
    }
}

/// What decisions have to know of an engine's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LogTraits {
    /// What a history counts: one of them, and several.
    pub unit: [&'static str; 2],
    /// How many of those a replica may lack and still be counted on. Readings are a moment apart,
    /// so a replica of a busy primary always seems to lack some.
    pub tolerated_lag: u64,
    /// Whether a member can drop a tail in place, without a fresh copy.
    pub rewinds: bool,
    /// Whether empty transactions can stand in for errant ones.
    pub injects_empty: bool,
    /// Whether it can be archived, and replayed on a backup.
    pub replays: bool,
}

impl LogTraits {
    /// A log whose transactions each have a number.
    pub const NUMBERED: Self = Self {
        unit: ["transaction", "transactions"],
        tolerated_lag: 10_000,
        rewinds: false,
        injects_empty: true,
        replays: true,
    };
}

/// Where an engine's programs come from.
#[derive(Debug)]
pub enum Package {
    /// From conda-forge, which Quorate installs by itself.
    Conda {
        /// The server's package.
        server: &'static str,
        /// The client's package, which has the same versions.
        client: &'static str,
    },
    /// From Maven Central, which Quorate installs by itself, behind a launcher of its own.
    Maven,
    /// From the system, where the user has to install them.
    System {
        /// The command that does so on Debian.
        install: &'static str,
        /// What the server needs beside it or on the PATH.
        helpers: &'static [&'static str],
    },
}
