//! The traits through which the agent uses an engine.
//!
//! No method has a default, so a new driver compiles only once it implements every step. A driver
//! that does not need a step implements it as a no-op, and says why that is safe.

pub(crate) mod backups;
pub(crate) mod group;
pub(crate) mod maintenance;
pub(crate) mod replicated;
pub(crate) mod self_managed;
pub(crate) mod server;
pub(crate) mod sql_server;

use std::rc::Rc;

use self::group::GroupEngine;
use self::replicated::ReplicatedEngine;
use self::self_managed::SelfManagedEngine;
use self::server::Server;
use self::sql_server::SqlServer;

/// The driver of one member's server, by the kind of its engine.
#[derive(Clone)]
pub enum Driver {
    /// One primary, and replicas that are told to follow it: MySQL and PostgreSQL.
    Replicated(Rc<dyn ReplicatedEngine>),
    /// Servers that agree among themselves on who belongs to the group: MariaDB with Galera.
    Group(Rc<dyn GroupEngine>),
    /// Servers that elect their own leaders: Solr and ZooKeeper.
    SelfManaged(Rc<dyn SelfManagedEngine>),
}

impl Driver {
    /// The part of the driver that every engine has.
    pub fn server(&self) -> Rc<dyn Server> {
        match self {
            Self::Replicated(engine) => engine.clone(),
            Self::Group(engine) => engine.clone(),
            Self::SelfManaged(engine) => engine.clone(),
        }
    }

    /// The part of the driver that replicated and group engines share.
    pub fn sql_server(&self) -> Option<Rc<dyn SqlServer>> {
        match self {
            Self::Replicated(engine) => Some(engine.clone()),
            Self::Group(engine) => Some(engine.clone()),
            Self::SelfManaged(_) => None,
        }
    }
}
