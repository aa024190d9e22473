//! Converts a SolrCloud's update strategy and scaling options.

use quorate_api::{Allowance, Invalid, Solr};
use serde::Deserialize;

use crate::foreign::{Field, Section};

#[derive(Deserialize)]
enum Method {
    Managed,
    StatefulSet,
    Manual,
}

/// The part of `spec.solr` that limits an update.
pub fn convert(spec: &Section<'_>) -> Result<Solr, Invalid> {
    let scaling = spec.get("scaling").section()?;
    let budget = spec.get("availability").section()?.get("podDisruptionBudget").section()?;
    budget.ignore(&["method"]);
    for (switch, why) in [
        (scaling.get("vacatePodsOnScaleDown"), "replicas always move off a member that leaves"),
        (scaling.get("populatePodsOnScaleUp"), "replicas are always spread over new members"),
        (budget.get("enabled"), "a cluster always has a disruption budget"),
    ] {
        if switch.read()? == Some(false) {
            switch.note(format!("not carried: {why}"));
        }
    }

    let strategy = spec.get("updateStrategy").section()?;
    strategy
        .get("restartSchedule")
        .drop_with_note("run \"quorate restart\" from a CronJob instead");
    let method = strategy.get("method");
    let managed = strategy.get("managed");
    match method.read()?.unwrap_or(Method::Managed) {
        Method::Managed => limits(&managed.section()?),
        Method::StatefulSet => {
            managed.drop_with_note("it has no effect with the method StatefulSet");
            method.note("becomes one member at a time, in an order that keeps shards online");
            Ok(Solr { max_members_unavailable: Some(Allowance::Count(1)), ..Solr::default() })
        }
        Method::Manual => {
            Err(method
                .refusal("Quorate rolls every change out by itself; use Managed or StatefulSet"))
        }
    }
}

fn limits(managed: &Section<'_>) -> Result<Solr, Invalid> {
    let replicas = managed.get("maxShardReplicasUnavailable");
    // The Solr operator's schema says that 0 means no limit here too, but its code never takes a
    // second replica down.
    let one_replica = || {
        replicas
            .note("becomes 1, which is how the Solr operator acts on it; for no limit write 100%");
        Allowance::Count(1)
    };
    Ok(Solr {
        max_members_unavailable: allowance(&managed.get("maxPodsUnavailable"), || {
            Allowance::Percent(100)
        })?,
        max_shard_replicas_unavailable: allowance(&replicas, one_replica)?,
        ..Solr::default()
    })
}

/// Reads a count or a percentage. `below_one` gives the meaning of 0 and of a negative number.
fn allowance(
    field: &Field<'_>,
    below_one: impl Fn() -> Allowance,
) -> Result<Option<Allowance>, Invalid> {
    let Some(text) = field.text()? else { return Ok(None) };
    let unreadable = |_| {
        field.refusal(format!("{text:?} is not a count or a percentage; write it like 2 or 25%"))
    };
    Ok(Some(match text.strip_suffix('%') {
        Some(share) => match share.parse::<u16>().map_err(unreadable)? {
            // Both operators round a share down, but never to none.
            0 => Allowance::Count(1),
            share => Allowance::Percent(share.min(100)),
        },
        None => match text.parse::<i32>().map_err(unreadable)? {
            ..=0 => below_one(),
            count => Allowance::Count(count.try_into().unwrap_or(u16::MAX)),
        },
    }))
}
