//! The parts that replicated and group engines share. Each keeps its state private.

use std::rc::Rc;

use quorate_engines::SqlServer;

use super::backups::log_archiver::LogArchiver;
use super::backups::take::BackupRunner;
use super::comparison::Comparisons;
use super::context::Context;
use super::credentials::CredentialSync;
use super::preparation::Preparer;
use super::provisioning::Provisioner;
use super::readings::Status;
use super::rebuild::RebuildWait;
use super::saved::SavedStore;
use super::settings::SettingsSync;
use crate::member::Member;
use crate::space::SpaceMonitor;
use crate::state::Published;

/// Only the controller and its kind get this. A part gets the [`Context`], and so can change no other part.
pub(crate) struct Parts {
    pub context: Rc<Context>,
    /// Written by the supervisor, and by the steps that run inside it.
    pub server: Published<Status>,
    pub provisioner: Provisioner,
    pub saved: SavedStore,
    pub log_archiver: LogArchiver,
    pub(super) backups: BackupRunner,
    pub(super) settings: SettingsSync,
    pub(super) credentials: CredentialSync,
    pub(super) comparisons: Comparisons,
    pub(super) preparer: Preparer,
    pub(super) rebuild_wait: RebuildWait,
    pub(super) space: SpaceMonitor,
}

impl Parts {
    pub(crate) fn new(member: Rc<Member>, engine: Rc<dyn SqlServer>) -> Rc<Self> {
        let server: Published<Status> = member.published();
        let space = SpaceMonitor::new(&member);
        let context = Rc::new(Context::new(member, engine, server.reader()));
        Rc::new(Self {
            server,
            provisioner: Provisioner::new(context.clone()),
            saved: SavedStore::new(context.member.clone()),
            log_archiver: LogArchiver::new(context.clone()),
            backups: BackupRunner::new(context.clone(), space.reader()),
            settings: SettingsSync::new(context.clone()),
            credentials: CredentialSync::new(context.clone()),
            comparisons: Comparisons::new(context.clone()),
            preparer: Preparer::new(context.clone()),
            rebuild_wait: RebuildWait::default(),
            space,
            context,
        })
    }
}
