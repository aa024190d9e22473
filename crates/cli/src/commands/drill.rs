//! `drill`: asks, inflicts each fault in turn, and tidies up.

use std::fs::{self, File};
use std::path::Path;

use clap::ValueEnum;
use quorate_api::{DatabaseCluster, Durability};
use quorate_engines::{ClientError, Dialect, Scratch};
use quorate_protocol::DrillFault;
use serde_json::json;

use super::inspect::administrator;
use super::operate::check_attended;
use crate::arguments::{Drill, Fault, Format};
use crate::drill::{Ground, Report, check_ready, freeze_length, page};
use crate::error::Error;
use crate::load::{Client, Load};
use crate::session::Session;
use crate::terminal::{Interrupts, confirm, print};
use crate::{lookup, plan};

fn choose(cluster: &DatabaseCluster, asked: Vec<Fault>) -> Result<Vec<Fault>, Error> {
    let obstacle = |fault: &Fault| match fault {
        Fault::Switchover if cluster.members().len() < 2 => Some("a switchover takes two members"),
        Fault::Freeze if freeze_length(cluster) > DrillFault::LONGEST_FREEZE => {
            Some("its detectAfter is too long for a freeze")
        }
        _ => None,
    };
    match asked.iter().find_map(obstacle) {
        Some(why) => Err(Error::Refused(format!("--fault: {why}"))),
        None if asked.is_empty() => Ok(Fault::value_variants()
            .iter()
            .copied()
            .filter(|it| obstacle(it).is_none())
            .collect()),
        None => Ok(asked),
    }
}

pub async fn drill(session: &Session<'_>, arguments: Drill) -> Result<(), Error> {
    let Drill { name, faults, rounds, html, patience, output } = arguments;
    let (target, stored) = session.cluster(&name).await?;
    let (target, cluster) = (&*target, &lookup::in_force(&stored));
    let profile = lookup::profile(cluster)?;
    let dialect = Dialect::of(profile.name).ok_or_else(|| {
        Error::Refused(format!("a drill writes SQL, and {name} runs {}", profile.title))
    })?;
    let faults = choose(cluster, faults)?;
    check_attended(session, target, cluster).await?;
    check_ready(cluster)?;
    target.check_tunnels(cluster).await?;
    let risk = match cluster.spec.durability() {
        Durability::Required => "",
        _ => " Its durability is not \"required\", so their acknowledged writes may be lost too.",
    };
    let list = Vec::from_iter(faults.iter().map(Fault::to_string)).join(", ");
    confirm(
        session.yes,
        &format!(
            "This does real harm to {name} in {}: {list}. Each time, its applications lose their connections.{risk}",
            target.name()
        ),
    )?;
    plan::unlogged::confirm_stop(session.yes, target, cluster).await?;
    // The answer may have taken long.
    check_ready(&lookup::cluster_in(target, &cluster.metadata.key()).await?)?;
    let cannot_write = |path: &Path| Error::cannot(format!("write {}", path.display()));
    // An earlier page stays until there is a new one.
    if let Some(path) = &html {
        let is_new = !path.exists();
        File::options().append(true).create(true).open(path).map_err(cannot_write(path))?;
        if is_new {
            fs::remove_file(path).map_err(cannot_write(path))?;
        }
    }

    let (user, password) = administrator(target, cluster).await?;
    let (address, route) = target.way_to_primary(cluster, profile).await?;
    let trust = match cluster.spec.requires_tls() {
        true => {
            Some(quorate_engines::Trust::of(&lookup::keyring(&*target.store(), cluster).await?))
        }
        false => None,
    };
    let client = &Client { dialect, address: address.into(), user, password, trust };
    let interrupts = Interrupts::catch()?;
    let load = Load::begin(client).await.map_err(|why| match why {
        ClientError::Exists => Error::Refused(format!(
            "{why}: another drill is running, or one was killed. If none is running, drop that schema"
        )),
        _ => Error::Failed(format!("cannot make the schema {}: {why}", Scratch::SCHEMA))
            .advise("If it was made all the same, drop it."),
    })?;

    let started_at = jiff::Timestamp::now();
    let ground = Ground::new(target, cluster, client, load, patience.timeout());
    let (trials, failures) = ground.run(faults.repeat(rounds.into()), interrupts).await;
    let report = Report {
        cluster: name,
        engine: profile.title.to_owned(),
        members: cluster.members().len(),
        durability: cluster.spec.durability(),
        route,
        started_at,
        faults: trials,
        failure: (!failures.is_empty()).then(|| failures.join("\n")),
    };
    let unsaved =
        html.and_then(|it| fs::write(&it, page(&report)).map_err(cannot_write(&it)).err());
    let printed = match output.format {
        Format::Json => print(format!("{:#}", json!(report))),
        Format::Text if report.faults.is_empty() => Ok(()),
        Format::Text => print(report.text()),
    };
    let loss = (report.lost() > 0).then(|| report.verdict());
    let all = loss.into_iter().chain(failures).chain(unsaved.map(|it| it.to_string()));
    let all = Vec::from_iter(all);
    if all.is_empty() { printed } else { Err(Error::Failed(all.join("\n"))) }
}
