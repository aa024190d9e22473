//! All that can happen to a cluster. A `usize` is a member's index, unless the comment says otherwise.

use quorate_api::{Durability, ErrantPolicy};
use quorate_planner::RequestedAction;

use super::platform::Orders;
use super::set::Set;
use super::spec::Spec;
use super::stored::Stored;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    // What a healthy cluster does by itself.
    /// The platform makes a member, or removes one that the record does not list.
    AddOrRemove(usize),
    /// An agent stores the assignment at this place in its inbox.
    Store(usize, usize),
    /// An agent brings its server to the stored role.
    ReachRole(usize),
    /// A replica receives one transaction.
    Receive(usize),
    /// A lagging replica catches up.
    Apply(usize),
    /// A primary notices that it has lost touch with this member.
    LoseContact(usize),
    /// An agent starts its server.
    Start(usize),
    /// An agent hears of the spec's generation.
    SendGeneration(usize),
    /// An agent brings its server to its settings, and reads them back.
    ApplySettings(usize),
    /// An agent shuts its server down, because the record orders a restart.
    ShutDown(usize),
    /// An operator gives the platform its actions.
    Order(Orders),
    /// The platform takes one step with a member's instance or volume.
    PlatformStep(usize),
    /// A quarantined member's agent saves its errant transactions on its volume.
    Save(usize),
    /// An operator copies what this member has saved to another volume.
    Transfer(usize),
    /// A primary logs one of the empty transactions that it is to inject.
    InjectEmpty(usize),
    /// An operator stores this record by compare-and-swap.
    Swap(Stored),
    /// The slow operator's swap arrives.
    SwapPrepared,

    // What users do.
    Write(usize),
    /// A user sets the number of members.
    Scale(usize),
    Remove(usize),
    Edit(Spec),
    SetDurability(Durability),
    SetPolicy(ErrantPolicy),
    Request(RequestedAction),
    Cancel,
    /// The operation leaves the queue, done or failed.
    EndRequest,

    // Faults.
    Crash(usize),
    /// The instance is lost, and the next is made from the present spec.
    Evict(usize),
    Wipe(usize),
    WriteErrant(usize),
    /// A reader runs a statement that the server logs, though it is read-only.
    Flush(usize),
    Lag(usize),
    Partition {
        partitioned: Set,
        unreachable: Set,
    },
    /// An operator stops hearing from the member, and goes on believing its last reading.
    KeepReading(usize),
    /// An operator plans this record, and stalls.
    Prepare(Stored),
    LoseRecord,
}

impl Action {
    pub const HEAL: Self = Self::Partition { partitioned: Set::NONE, unreachable: Set::NONE };

    /// Cuts a member off from its peers and the operators.
    pub fn isolate(member: usize) -> Self {
        Self::Partition { partitioned: Set::of(&[member]), unreachable: Set::of(&[member]) }
    }
}
