//! How a cluster gets from the passwords and certificates that it has to those that are wanted.
//!
//! ```text
//! offered ── every agent knows ──► in force ── every server was read back ──► earlier ones dropped
//! ```
//!
//! Only what members need in order to reach each other is offered first: their password, and a new
//! authority. The keyring holds all of the progress, so any operator can go on from it.

use std::collections::BTreeMap;
use std::mem::replace;

use jiff::{SignedDuration, Timestamp};
use quorate_api::{DatabaseCluster, EventType, Kind, Ordinal, Password};
use quorate_protocol::{CredentialStatus, Expiry, Identity, Keyring, Login, Pending};

use crate::shared::wait::names;
use crate::{EventDraft, View};

/// How long a certificate from the cluster's own authority lasts.
pub const LIFETIME: SignedDuration = SignedDuration::from_hours(365 * 24);

/// Whether such a certificate is to be replaced: in the last third of its life, or for other hosts.
pub fn is_due(identity: &Identity, hosts: &[String], now: Timestamp) -> bool {
    now.duration_until(identity.expires) < LIFETIME / 3 || identity.names != hosts
}

fn expiry(view: &View) -> Option<Expiry> {
    view.observations.values().filter_map(|seen| seen.credentials.expiry).min()
}

/// Whether members have only the connections to each other that they made earlier. Those of a
/// group know each other by another certificate, and a fleet may have to restart for the cure.
pub(crate) fn bars_connections(view: &View) -> bool {
    view.goal.kind == Kind::Replicated
        && view.goal.members.len() > 1
        && expiry(view) == Some(Expiry::Past)
}

/// What the end of the servers' certificate means, once it is near.
pub(crate) fn warning(view: &View) -> Option<String> {
    let is_shown =
        !matches!(view.goal.kind, Kind::Shards { .. }) || view.goal.self_managed.startup_config.tls;
    Some(match expiry(view).filter(|_| is_shown && !view.goal.stopped)? {
        Expiry::Near(end) => format!("The certificate that the servers show ends at {end:.0}."),
        Expiry::Past if bars_connections(view) => {
            "The certificate that the servers show has expired, so members cannot connect to each \
             other anew. Switchovers, restarts and failovers wait until it is renewed."
                .to_owned()
        }
        Expiry::Past => "The certificate that the servers show has expired.".to_owned(),
    })
}

/// What the spec and the users' Secrets ask for.
#[derive(Clone, Debug)]
pub struct WantedCredentials {
    /// The administrator's password.
    pub password: Password,
    /// The servers' certificate.
    pub server: Identity,
    /// Whether clients have to speak TLS.
    pub requires_tls: bool,
    /// How the servers reach their ensemble, unless that cannot be found out.
    pub ensemble: Option<EnsembleAccess>,
    /// The UID of an operation that asks for new passwords, and one for the members.
    pub rotation: Option<(String, Password)>,
}

/// How a cluster's servers are to reach their ensemble.
#[derive(Clone, Debug)]
pub enum EnsembleAccess {
    /// It is the cluster's own.
    Own {
        /// What it is verified by, once it offers TLS.
        authority: Option<String>,
        /// The passwords that its members have or are about to get, the one in force first. There
        /// are none while the servers have to keep the one that they started with.
        passwords: Vec<Password>,
    },
    /// It is somebody else's, or there is none.
    Foreign {
        /// A login to replace the one in the keyring.
        login: Option<Login>,
        /// What it is verified by. Without one it is reached in the clear.
        authority: Option<String>,
    },
}

/// The word of each member that is to run. There is none from one that does not answer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CredentialStatuses(pub BTreeMap<Ordinal, Option<CredentialStatus>>);

impl CredentialStatuses {
    /// That of a view.
    pub fn of(view: &View) -> Self {
        let word =
            |it: &Ordinal| (*it, view.observations.get(it).map(|seen| seen.credentials.clone()));
        Self(view.goal.members.iter().filter(|_| !view.goal.stopped).map(word).collect())
    }

    /// The same members, before any is heard.
    pub fn without_answers(&self) -> Self {
        Self(self.0.keys().map(|member| (*member, None)).collect())
    }

    /// The members that answer, and lack that keyring.
    pub fn lacking(&self, keys: &Keyring) -> Vec<Ordinal> {
        self.such(|news| news.is_some_and(|it| it.known < keys.serial))
    }

    fn such(&self, is_so: impl Fn(Option<&CredentialStatus>) -> bool) -> Vec<Ordinal> {
        self.0.iter().filter(|(_, news)| is_so(news.as_ref())).map(|(it, _)| *it).collect()
    }

    fn all_know(&self, keys: &Keyring) -> bool {
        self.such(|news| news.is_none_or(|it| it.known < keys.serial)).is_empty()
    }
}

/// What to do about a keyring.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeyringStep {
    /// Nothing.
    Rest,
    /// Store this one in its place.
    Store(Box<Keyring>),
    /// Wait, for this reason.
    Wait(String),
}

/// Whether a rotation's passwords come into force with the next step, so that the administrator's
/// Secret is to get its new one now.
pub fn is_rotating_now(keys: &Keyring, uptake: &CredentialStatuses) -> bool {
    keys.next_peer_password.is_some() && uptake.all_know(keys)
}

/// Decides the next step.
pub fn step(
    cluster: &str,
    keys: &Keyring,
    wanted: &WantedCredentials,
    uptake: &CredentialStatuses,
) -> KeyringStep {
    let store = |next| KeyringStep::Store(Keyring { serial: keys.serial + 1, ..next }.into());
    let next = revise(keys, wanted, uptake);
    if next != *keys {
        return store(Keyring { pending: next.pending.max(Some(Pending::Tls)), ..next });
    }
    if let Some(EnsembleAccess::Own { passwords, .. }) = &wanted.ensemble
        && let Some((first, others)) = passwords.split_first()
        && let Some(login) = &keys.ensemble
        && (*first != login.password || others != keys.other_ensemble_passwords)
    {
        return store(Keyring {
            pending: keys.pending.max(Some(Pending::Ensemble)),
            ensemble: Some(Login { password: first.clone(), ..login.clone() }),
            other_ensemble_passwords: others.to_vec(),
            ..next
        });
    }
    // A stopped cluster has no server to read back.
    if keys.pending.is_none() || uptake.0.is_empty() {
        return KeyringStep::Rest;
    }
    if let Some(why) = obstacle(cluster, keys, uptake) {
        return KeyringStep::Wait(why);
    }
    let trusted = [keys.server.authority.clone()].into();
    store(Keyring {
        pending: None,
        earlier_passwords: Vec::new(),
        last_peer_password: None,
        trusted,
        ..next
    })
}

/// Whether the agents of a cluster can send their ensemble a new password while its servers run.
pub fn can_follow_ensemble(cluster: &DatabaseCluster, keys: &Keyring) -> bool {
    let fleet = cluster.record().and_then(|record| record.self_managed.as_ref());
    keys.ensemble_authority.is_some()
        && fleet.is_some_and(|fleet| fleet.startup_config.protection.is_required())
}

/// Why the ensemble of `owner`, whose keyring is `keys`, cannot change its password at all.
pub fn refuse_ensemble_password(owner: &DatabaseCluster, keys: &Keyring) -> Option<String> {
    let (name, ensemble) = (&owner.metadata.name, owner.ensemble_key().name);
    (!can_follow_ensemble(owner, keys)).then(|| {
        format!(
            "The servers of {name} can log in only with the password that they started with. Give \
             both clusters new agents first, with \"quorate restart {ensemble}\" and then \"quorate \
             restart {name}\"."
        )
    })
}

/// Whether every agent of `owner`, whose keyring is `keys`, logs in to its ensemble with that password.
pub fn has_ensemble_password(owner: &DatabaseCluster, keys: &Keyring, password: &Password) -> bool {
    let is_known = keys.ensemble_logins().iter().any(|login| login.password == *password);
    is_known && (keys.pending.is_none() || owner.spec.stopped)
}

/// Tells of a change once every server was read back with it.
pub fn event(old: &Keyring, new: &Keyring) -> Option<EventDraft> {
    let (reason, message) = match old.pending.filter(|_| new.pending.is_none())? {
        // The ensemble has its own event.
        Pending::Ensemble => return None,
        Pending::Passwords => {
            ("PasswordsChanged", "Every server has the new passwords.".to_owned())
        }
        Pending::Tls => (
            "TlsChanged",
            format!(
                "Every server has the change. Its certificate ends at {:.0}.",
                new.server.expires
            ),
        ),
    };
    Some(EventDraft { kind: EventType::Normal, reason, message })
}

fn revise(keys: &Keyring, wanted: &WantedCredentials, uptake: &CredentialStatuses) -> Keyring {
    let mut next = Keyring { requires_tls: wanted.requires_tls, ..keys.clone() };
    match &wanted.ensemble {
        // Servers never go back to reaching their own ensemble in the clear.
        Some(EnsembleAccess::Own { authority: Some(authority), .. }) => {
            next.ensemble_authority = Some(authority.clone());
        }
        Some(EnsembleAccess::Foreign { login, authority }) => {
            next.ensemble = login.clone().or(next.ensemble);
            next.ensemble_authority.clone_from(authority);
            next.is_ensemble_foreign = authority.is_some();
        }
        _ => {}
    }
    if let Some(offered) = next.next_peer_password.take_if(|_| is_rotating_now(keys, uptake)) {
        next.last_peer_password = Some(replace(&mut next.peer_password, offered));
        next.pending = Some(Pending::Passwords);
    }
    // One that was cancelled has to end first.
    if let Some((id, password)) = &wanted.rotation
        && keys.rotation.as_ref() != Some(id)
        && keys.peer_passwords().count() == 1
    {
        (next.rotation, next.next_peer_password) = (Some(id.clone()), Some(password.clone()));
    }
    if wanted.password != keys.administrator.password {
        let earlier = replace(&mut next.administrator.password, wanted.password.clone());
        next.earlier_passwords.push(earlier);
        next.pending = Some(Pending::Passwords);
    }
    let authority = &wanted.server.authority;
    let is_new = next.trusted.insert(authority.clone());
    if *authority == keys.server.authority || !is_new && uptake.all_know(keys) {
        next.server = wanted.server.clone();
    }
    next
}

fn obstacle(cluster: &str, keys: &Keyring, uptake: &CredentialStatuses) -> Option<String> {
    let what = if keys.sets_passwords() || keys.next_peer_password.is_some() {
        "the new passwords"
    } else if keys.pending == Some(Pending::Ensemble) {
        "the password of its ensemble"
    } else {
        "the change of TLS"
    };
    let failure = uptake.0.iter().find_map(|(member, news)| {
        let problem = news.as_ref()?.problem.as_ref()?;
        Some(format!("{} has not taken {what}: {problem}.", member.name(cluster)))
    });
    let waits = [
        (uptake.such(|news| news.is_none()), "to answer, for"),
        (uptake.lacking(keys), "to get"),
        (
            uptake.such(|news| news.is_some_and(|it| it.applied < keys.serial)),
            "to be read back with",
        ),
    ];
    let (members, verb) = waits.into_iter().find(|(members, _)| !members.is_empty())?;
    failure.or_else(|| Some(format!("Waiting for {} {verb} {what}.", names(cluster, &members))))
}
