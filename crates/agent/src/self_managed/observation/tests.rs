use quorate_api::{DiskId, Settings};

use super::*;
use crate::archives::FailedRestore;
use crate::self_managed::readings::FRESH_FOR;
use crate::server::{RejectedSettings, StartedWith};
use crate::volume::tests::assignment;

/// The state of a member of a bootstrapped cluster, whose server has just been read as live.
struct Live {
    member: MemberSnapshot,
    server: Status,
    coordinator: CoordinatorStatus,
    backups: BackupStatus,
    is_closed: bool,
    needs_restart_for: Option<&'static str>,
}

impl Live {
    fn new(started_with: StartedWith) -> Self {
        let mut server = Status::default();
        server.record_start(Some(7), started_with);
        server.record_health(Health { live: true, ..Health::default() });
        let mut assignment = assignment(DiskId(1), 1, 1);
        assignment.order.bootstrapped = true;
        let mut member = MemberSnapshot::with_assignment(assignment);
        member.credentials.known = 3;
        Self {
            member,
            server,
            coordinator: CoordinatorStatus::default(),
            backups: BackupStatus::default(),
            is_closed: false,
            needs_restart_for: None,
        }
    }

    fn observe(&self) -> Observation<OpaqueRecord> {
        observe(&Inputs {
            member: &self.member,
            server: &self.server,
            coordinator: &self.coordinator,
            credentials: &PerProcess::default(),
            backups: &self.backups,
            space: &SpaceStatus::default(),
            is_closed: self.is_closed,
            is_drained: false,
            needs_restart_for: self.needs_restart_for,
        })
    }
}

#[test]
fn a_server_keeps_its_clients_through_a_short_election() {
    let mut state = Live::new(StartedWith::default());
    state.server.record_health(Health::default());
    state.member.now = tokio::time::Instant::now();
    let electing = state.observe();
    assert!(electing.ready && !electing.confirmed);
    state.member.now += ELECTION_GRACE;
    assert!(!state.observe().ready);
}

#[test]
fn a_closed_member_is_live_but_not_ready() {
    let observation = Live { is_closed: true, ..Live::new(StartedWith::default()) }.observe();
    assert!(observation.confirmed && !observation.ready);
}

#[test]
fn a_keyring_that_needs_a_restart_does_not_count_as_known() {
    let mut state = Live::new(StartedWith::default());
    assert_eq!(state.observe().credentials.known, 3);
    state.needs_restart_for = Some("the certificate");
    let observation = state.observe();
    assert_eq!(observation.credentials.known, 0);
    assert_eq!(observation.settings, SettingsState::NeedsRestart(vec!["the certificate".into()]));
}

#[test]
fn settings_that_the_server_failed_on_are_refused_once_the_fallback_is_read_back() {
    let settings: Settings = serde_json::from_str(r#"{"heap": "1g"}"#).unwrap();
    let other = Live::new(StartedWith { settings: settings.clone(), ..StartedWith::default() });
    assert_eq!(other.observe().settings, SettingsState::NeedsRestart(vec!["heap".into()]));

    let rejected = Some(RejectedSettings { settings: Settings::new(), error: "no heap".into() });
    let mut fallback = Live::new(StartedWith { settings, rejected, ..StartedWith::default() });
    assert_eq!(fallback.observe().settings, SettingsState::Unknown);
    fallback.server.readings.settings_check = Some(Ok(()));
    assert_eq!(fallback.observe().settings, SettingsState::Refused("no heap".into()));
}

#[test]
fn each_problem_outranks_those_that_it_can_cause() {
    let mut state = Live::new(StartedWith::default());
    let problem = |state: &Live| state.observe().problem.unwrap_or_default();
    assert_eq!(problem(&state), "");
    state.backups.failed_restore = Some(FailedRestore { generation: 1, message: "restore".into() });
    assert_eq!(problem(&state), "it cannot restore the data: restore");
    state.coordinator.problem = Some("topology".into());
    assert_eq!(problem(&state), "topology");
    state.server.readings.health.as_mut().unwrap().1.damage = Some("damage".into());
    assert_eq!(problem(&state), format!("damage; {DAMAGE_ADVICE}"));
    state.member.now += FRESH_FOR;
    assert_eq!(problem(&state), NO_ANSWER);
    state.server.problem = Some("start".into());
    assert_eq!(problem(&state), "start");
    state.member.store_error = Some("store".into());
    assert_eq!(problem(&state), "store");
}
