//! The promises that a run can break, and the error that reports one.

/// An execution that breaks a promise.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The model checker found a violation.
    #[error("{trace}\n{violation:?} in the scenario {scenario}")]
    Check {
        /// The scenario's name, which is also its test's.
        scenario: String,
        /// What went wrong.
        violation: Violation,
        /// The steps that lead there.
        trace: String,
    },
    /// The simulator of replicated clusters found a violation.
    #[error("{trace}\n{violation:?} with seed {seed}")]
    Simulate {
        /// The seed that repeats the run.
        seed: u64,
        /// What went wrong.
        violation: Violation,
        /// The steps that lead there.
        trace: String,
    },
    /// The simulator of groups found a violation.
    #[error("{trace}\nIn a group with seed {seed}, {violation}")]
    Group {
        /// The seed that repeats the run.
        seed: u64,
        /// What went wrong.
        violation: String,
        /// The faults and records that lead there.
        trace: String,
    },
    /// The simulator of shards found a violation.
    #[error("Among shards with seed {seed}, {violation}")]
    Shards {
        /// The seed that repeats the run.
        seed: u64,
        /// What went wrong.
        violation: String,
    },
}

/// A broken promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Violation {
    /// A primary serves without a write that was acknowledged as durable.
    ServedWithoutWrite,
    /// No disk holds a durable write, though no more disks were lost than it was meant to survive.
    WriteDestroyed,
    /// A primary serves without a write that an earlier one inherited and let clients read.
    ReadUndone,
    /// Two members would each acknowledge a new write.
    TwoPrimaries,
    /// A member with errant transactions was attached or leads.
    ErrantUsed,
    /// A tail was discarded without being saved.
    TailUnsaved,
    /// An errant or acknowledged write that the primary lacks was discarded, not quarantined.
    NotQuarantined,
    /// A member with no more than a tail was quarantined in a lossless cluster.
    TailQuarantined,
    /// A quarantined member's volume was deleted, and no user or policy had asked for that.
    ErrantErased,
    /// A rebuild dropped errant transactions that were not saved where they outlive it.
    ErrantUnsaved,
    /// Two volumes were deleted for the rebuild of one disk.
    DeletedTwice,
    /// A member rejoins with changes that the primary lacks, and the record does not say so.
    DifferenceUnrecorded,
    /// Every member is back, and a quarantine lasts that is not a user's to end.
    QuarantineUnresolved,
    /// A majority is healthy, and no primary comes to commit.
    NoPrimary,
    /// Every member is back, and the cluster does not come to rest at full strength.
    NotRestored,
    /// The cluster comes to rest neither on its spec, nor on the earlier settings with a refusal reported.
    NotConverged,
    /// The cluster is at rest on its spec, and the operation never ends.
    NeverEnds,
    /// An operation is said to have succeeded, and has not.
    FalseSuccess,
    /// Settings that no server takes reach a primary that has a replica.
    BadSettingsOnPrimary,
    /// With no fault, a rollout leaves the primary short of its quorum.
    QuorumShort,
    /// With no fault, a rollout has more or fewer switchovers than it needs.
    WrongSwitchovers,
}
