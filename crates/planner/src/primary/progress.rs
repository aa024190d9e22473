//! A change of the spec in words: what is being done, what is left, and what holds it up.

use quorate_api::{ErrantPolicy, History, Ordinal, UpdateAction};
use quorate_protocol::SettingsState;

use crate::primary::report::{Trouble, progress};
use crate::primary::rollout::{self, Halt};
use crate::replicated::quarantine::{MOST_COVERED, Uncoverable, uncoverable};
use crate::shared::events::transactions;
use crate::shared::facts::Facts;
use crate::shared::wait::names;
use crate::{View, primary::rebuild, replicated::quarantine, shared::canary};

const UNLOGGED: &str = "Some are in no log, and so cannot be saved: this member has their only \
    copy. Dump what you need from the member first.";

/// What is being done to a member that has the turn.
pub(crate) fn turn(cluster: &str, facts: &Facts, member: Ordinal) -> Option<Trouble> {
    let name = member.name(cluster);
    let rebuild = facts.record.rollout.rebuild.as_ref().filter(|it| it.member == member);
    let rebuilding = |what: &str| progress(format!("Rebuilding {name}: {what}."));
    match (facts.record.rollout.action_of(member), rebuild) {
        (_, Some(it)) if it.volume.is_some() => rebuilding("its volume is being replaced"),
        (_, Some(_)) if facts.record.primary() == Some(member) => {
            rebuilding("it first hands over, once a replica can take over")
        }
        (_, Some(_)) if facts.observation(member).is_none() => rebuilding(
            "it does not answer, so it cannot copy, and its volume is given up only once enough \
             other replicas hold every write",
        ),
        (Some(UpdateAction::Prepare), _) => {
            progress(format!("The primary stops waiting for {name}, which is about to be away."))
        }
        (Some(UpdateAction::Restart(_)), _) => {
            progress(format!("Restarting {name}, and waiting until it has caught up."))
        }
        (Some(UpdateAction::RestartAsPrimary(_)), _) => progress(format!(
            "Restarting {name} as the primary, because no replica can take the settings before it."
        )),
        (Some(UpdateAction::Replace(_)), _) => {
            progress(format!("Replacing {name}, and waiting until it has caught up."))
        }
        (Some(UpdateAction::Rebuild | UpdateAction::Remove) | None, _) => None,
    }
}

/// Why a member is quarantined and what ends that, and whether it is for a user to decide.
pub(crate) fn quarantine(cluster: &str, facts: &Facts, member: Ordinal) -> Option<(String, bool)> {
    let (name, errant, now) = (member.name(cluster), facts.errant(member)?, &facts.record.rollout);
    let resolve = format!("quorate resolve {cluster} {name} --policy");
    let review = format!(
        "\"quorate errant {cluster} {name}\" shows them: repeat any that matter on the primary."
    );
    let is_rebuilt = now.rebuild.as_ref().is_some_and(|rebuild| rebuild.member == member);
    let is_awaited = facts.observation(member).is_none()
        && now.rebuild.as_ref().is_some_and(|it| it.volume.is_none());
    let is_covered = now.inject_empty.as_ref().is_some_and(|cover| cover.member == member);
    let (next, needs_user) = match (facts.view.goal.policy, why_uncoverable(facts, errant)) {
        _ if is_rebuilt && rebuild::unsaved(facts).is_none() && !is_awaited => {
            ("It is being rebuilt.".to_owned(), false)
        }
        _ if is_rebuilt
            && facts.observation(member).is_some_and(|it| it.saved.contains(errant)) =>
        {
            (
                "They are being saved on the primary's volume, before it is rebuilt.".to_owned(),
                false,
            )
        }
        _ if is_rebuilt && facts.position(member).is_some() => {
            ("They are being saved.".to_owned(), false)
        }
        _ if is_rebuilt => {
            let wait = "It is rebuilt once its server has let them be saved. Do not delete the \
                        member's volume, which has their only copy. Its log says what its server needs.";
            (wait.to_owned(), false)
        }
        (policy, Some(why)) if is_covered || policy == ErrantPolicy::InjectEmpty => {
            (format!("{why} {review} Then \"{resolve} rebuild\" discards them."), true)
        }
        _ if is_covered => {
            // In tenths, or the status would change with every reading.
            let done = facts.primary_history().map_or(0, |(_, it)| it.shared_with(errant).count());
            let percent = done * 10 / errant.count().max(1) * 10;
            (format!("The primary commits empty ones in their place: {percent}% are done."), false)
        }
        (ErrantPolicy::Rebuild, _) if quarantine::is_unlogged(facts, member) => {
            (format!("{UNLOGGED} After that, \"{resolve} rebuild\" erases them for good."), true)
        }
        (ErrantPolicy::InjectEmpty | ErrantPolicy::Rebuild, _) => {
            ("Its cure is next.".to_owned(), false)
        }
        (ErrantPolicy::Manual, _) => {
            let other = match uncoverable(facts, errant) {
                None => ", or leave them on that member alone with inject-empty",
                Some(_) => "",
            };
            let first = if quarantine::is_unlogged(facts, member) { UNLOGGED } else { &review };
            (format!("{first} Then discard them with \"{resolve} rebuild\"{other}."), true)
        }
    };
    let has = transactions(errant, facts.view.goal.log);
    Some((
        format!("{name} is quarantined: it has {has} that the primary lacks. {next}"),
        needs_user,
    ))
}

pub(crate) fn why_uncoverable(facts: &Facts, errant: &History) -> Option<String> {
    Some(match uncoverable(facts, errant)? {
        Uncoverable::TooMany => format!("Empty transactions cover at most {MOST_COVERED}."),
        Uncoverable::FromTheFuture => "They take numbers that Quorate has yet to use.".to_owned(),
        Uncoverable::Clash => {
            "They take the primary's own numbers, so it would never get those.".to_owned()
        }
        Uncoverable::Engine => "This engine has no empty transactions.".to_owned(),
        Uncoverable::NoQuorum => {
            "Too few replicas are out of quarantine to acknowledge empty ones.".to_owned()
        }
    })
}

/// A reminder of the members that kept changes which the others lack.
pub(crate) fn differing(cluster: &str, facts: &Facts) -> Option<String> {
    let members: Vec<_> = facts.record.members.keys().filter(|it| facts.may_differ(**it)).collect();
    (!members.is_empty()).then(|| {
        format!(
            "The data of {} may differ from the other members': errant transactions were covered by \
             empty ones, so their changes are nowhere else. Repeat any that matter on the primary. After \
             that, \"quorate rebuild\" makes a member alike again.",
            names(cluster, members)
        )
    })
}

/// The members that a rollout has still to finish with, in its order.
pub(crate) fn left(facts: &Facts) -> Vec<Ordinal> {
    let mut members = rollout::order(facts);
    members.retain(|member| rollout::due(facts, *member).is_some() || facts.is_disrupted(*member));
    members
}

/// What a rollout has still to do, and why it does not do it now.
pub(crate) fn rollout(cluster: &str, facts: &Facts) -> Option<Trouble> {
    let now = &facts.record.rollout;
    if now.settings != facts.view.goal.settings && canary::refusal(facts).is_none() {
        return progress(match &now.canary {
            Some(trial) => format!("{} tries the new settings first.", trial.member.name(cluster)),
            None if facts.has_quarantine() => {
                "New settings wait while a member is quarantined.".to_owned()
            }
            None => "The new settings wait for a replica that can try them.".to_owned(),
        });
    }
    let mut waiting = left(facts);
    waiting.retain(|member| now.action_of(*member).is_none());
    let Some(next) = waiting.first() else {
        return now.update.as_ref().and_then(|_| progress(String::new()));
    };
    let why = match rollout::halt(facts, *next) {
        Some(Halt::Certificate) => ", once the expired certificate is renewed",
        Some(Halt::Quarantine) => ", but nothing is restarted while a member is quarantined",
        _ if now.update.is_some() || facts.record.step().is_some() => "",
        _ if rollout::leads_on(facts, *next) => ". It restarts once every replica has caught up",
        _ if facts.record.primary() == Some(*next) => {
            ". It hands over once every replica has caught up"
        }
        _ => ". The next goes once enough other replicas have caught up to do without it",
    };
    progress(format!("Still to do: {}{why}.", names(cluster, &waiting)))
}

/// Who has not yet shown that it runs on the spec.
pub(crate) fn unconfirmed(cluster: &str, facts: &Facts) -> Option<Trouble> {
    let those = |test: &dyn Fn(Ordinal) -> bool| {
        let found: Vec<_> = facts.view.goal.members.iter().filter(|it| test(**it)).collect();
        (!found.is_empty()).then(|| names(cluster, found))
    };
    let generation = Some(facts.view.goal.generation);
    let untold =
        |member| facts.observation(member).is_none_or(|seen| seen.generation != generation);
    if let Some(names) = those(&untold) {
        return progress(format!("Telling {names} of the new spec."));
    }
    let names =
        those(&|member| facts.settings_state(member).is_none() || awaits_restart(facts, member))?;
    progress(format!("Reading the settings back from {names}."))
}

/// Why the goal's settings are not in effect, in the server's words.
pub(crate) fn refusal(cluster: &str, facts: &Facts) -> Option<String> {
    let (member, words) = canary::refusal(facts)?;
    let (name, words) = (member.name(cluster), words.trim_end_matches('.'));
    Some(match facts.record.rollout.canary {
        Some(_) => {
            format!("{name} refused the new settings, so no other member got them: {words}.")
        }
        None => format!("{name} does not run on its settings: {words}."),
    })
}

/// Whether a member waits for a restart to take up its settings.
pub(crate) fn awaits_restart(facts: &Facts, member: Ordinal) -> bool {
    matches!(
        facts.settings_state(member),
        Some(SettingsState::NeedsRestart(_) | SettingsState::PrimaryFirst(_))
    )
}

/// A warning for each volume that is nearly full.
pub(crate) fn filling(cluster: &str, view: &View) -> Option<String> {
    let full =
        view.observations.values().filter_map(|it| Some((&it.member, it.volume_filling.as_ref()?)));
    let (members, keepers): (Vec<_>, Vec<_>) = full.unzip();
    let keepers: std::collections::BTreeSet<_> = keepers.into_iter().flatten().collect();
    let logs = match keepers.is_empty() {
        true => String::new(),
        false => format!(
            " Logs cannot be purged until {} has caught up, or is rebuilt or removed.",
            names(cluster, keepers)
        ),
    };
    (!members.is_empty()).then(|| {
        format!(
            "The volume is nearly full on {}: grow it with \"quorate expand {cluster} SIZE\".{logs}",
            names(cluster, members)
        )
    })
}
