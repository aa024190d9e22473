//! The faults of a soak. They follow from the seed alone, so that it can be run again.

use std::time::Duration;

use quorate_harness::Engine;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    KillServer,
    KillAgent,
    KillBoth,
    FreezeServer,
    FreezeAgent,
    FreezeBoth,
    Switchover,
    RestartOperator,
    ChangeSpec,
    LagReplica,
    LargeTransaction,
    HangDisk,
    FillDisk,
    SlowDisk,
    /// One member loses its power, and with it all that it has not flushed.
    PowerLoss,
    /// All members lose their power at once.
    Blackout,
    Partition,
    KillNode,
    DeletePod,
}

impl Kind {
    pub const LOCAL: &[Self] = &[
        Self::KillServer,
        Self::KillAgent,
        Self::KillBoth,
        Self::FreezeServer,
        Self::FreezeAgent,
        Self::FreezeBoth,
        Self::Switchover,
        Self::RestartOperator,
        Self::ChangeSpec,
        Self::LagReplica,
        Self::LargeTransaction,
    ];

    /// The faults that need a disk of its own for each member.
    pub const OF_DISKS: &[Self] =
        &[Self::HangDisk, Self::FillDisk, Self::SlowDisk, Self::PowerLoss, Self::Blackout];

    /// Partitions are what only Kubernetes can show, so they come more often.
    pub const KUBERNETES: &[Self] = &[
        Self::KillServer,
        Self::KillBoth,
        Self::FreezeBoth,
        Self::Switchover,
        Self::RestartOperator,
        Self::ChangeSpec,
        Self::Partition,
        Self::Partition,
        Self::Partition,
        Self::KillNode,
        Self::DeletePod,
        Self::LargeTransaction,
    ];

    /// A power loss freezes the operator while it remounts a disk, so these must not overlap.
    fn signals_operator(self) -> bool {
        matches!(self, Self::RestartOperator | Self::PowerLoss | Self::Blackout)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fault {
    pub kind: Kind,
    /// 0 is the round's first primary, and the others are its replicas in order.
    pub victim: usize,
    /// The delay from the round's start.
    pub after: Duration,
    /// How long a fault that has to be undone lasts. Some end before they are noticed.
    pub lasts: Duration,
}

/// What a change of the spec varies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spec {
    pub members: u16,
    pub dynamic: u16,
    pub at_start: u16,
}

impl Spec {
    pub const FIRST: Self = Self { members: 3, dynamic: 1000, at_start: 4 };

    pub fn settings(self, engine: Engine) -> [(&'static str, u16); 2] {
        [(engine.dynamic_setting(), self.dynamic), (engine.static_setting(), self.at_start)]
    }

    pub fn lines(self, engine: Engine) -> String {
        let settings = self.settings(engine).map(|(name, value)| format!("{name}: {value}"));
        // The size is below that of the harness's disks, so that old logs are purged in time.
        format!(
            "members: {}\n  storage: {{size: 600Mi}}\n  parameters: {{{}}}",
            self.members,
            settings.join(", ")
        )
    }
}

/// One or two faults that overlap. The cluster has to heal after each round.
#[derive(Debug, PartialEq)]
pub struct Round {
    pub faults: Vec<Fault>,
    /// What a `ChangeSpec` among them asks for.
    pub spec: Spec,
}

impl Round {
    /// Whether the round must open a new epoch. Faults are undone, so a cluster that did nothing heals too.
    pub fn replaces_primary(&self, detect_after: Duration) -> bool {
        let [fault] = self.faults[..] else { return false };
        match fault.kind {
            Kind::Switchover | Kind::Blackout => true,
            Kind::FreezeAgent | Kind::ChangeSpec => false,
            _ if self.keeps_primary() => false,
            Kind::HangDisk | Kind::FillDisk => {
                fault.victim == 0 && fault.lasts > Duration::from_secs(10)
            }
            Kind::FreezeServer | Kind::FreezeBoth | Kind::Partition => {
                fault.victim == 0 && fault.lasts > detect_after + Duration::from_millis(1500)
            }
            _ => fault.victim == 0,
        }
    }

    /// Whether a new epoch would be needless: the primary is at most slow, and at most one replica fails.
    pub fn keeps_primary(&self) -> bool {
        let is_mild = |fault: &&Fault| {
            use Kind::{LagReplica, LargeTransaction, RestartOperator, SlowDisk};
            matches!(fault.kind, LagReplica | LargeTransaction | RestartOperator | SlowDisk)
        };
        match Vec::from_iter(self.faults.iter().filter(|fault| !is_mild(fault)))[..] {
            [] => true,
            [Fault { kind: Kind::Switchover | Kind::ChangeSpec | Kind::Blackout, .. }] => false,
            [fault] => fault.victim != 0,
            _ => false,
        }
    }
}

/// Endless rounds of these faults, on at most so many members.
pub fn rounds(seed: u64, kinds: &[Kind], most_members: u16) -> impl Iterator<Item = Round> {
    let (mut random, mut spec) = (Xoshiro256PlusPlus::seed_from_u64(seed), Spec::FIRST);
    std::iter::repeat_with(move || {
        let count = if random.random_ratio(3, 4) { 2 } else { 1 };
        let mut chosen = Vec::from_iter(kinds.sample(&mut random, count).copied());
        chosen.dedup_by(|a, b| a == b || a.signals_operator() && b.signals_operator());
        if chosen.contains(&Kind::ChangeSpec) {
            match random.random_range(0..3) {
                0 => spec.members = if spec.members == 3 { most_members } else { 3 },
                1 => spec.at_start = spec.at_start % 4 + 1,
                _ => {}
            }
            spec.dynamic += 1;
        }
        let fault = |kind| Fault {
            kind,
            victim: if kind != Kind::LagReplica && random.random() {
                0
            } else {
                random.random_range(1..3)
            },
            // A failover takes a fraction of this, and a second fault should often fall into it.
            after: Duration::from_millis(random.random_range(0..400)),
            lasts: Duration::from_millis(match kind {
                Kind::Partition => random.random_range(1000..10_000),
                Kind::HangDisk | Kind::FillDisk => random.random_range(1000..12_000),
                _ => random.random_range(100..4000),
            }),
        };
        Round { faults: chosen.into_iter().map(fault).collect(), spec }
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_seed_gives_the_same_rounds_each_time_with_every_kind_of_fault() {
        let of = |seed| Vec::from_iter(rounds(seed, Kind::LOCAL, 4).take(60));
        assert_eq!(of(1), of(1));
        assert_ne!(of(1), of(2));
        let kinds = of(1).into_iter().flat_map(|round| round.faults).map(|fault| fault.kind);
        assert!(BTreeSet::from_iter(kinds).iter().eq(Kind::LOCAL));
    }
}
