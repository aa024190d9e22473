//! Chooses what applications should use. An ambiguous choice is left to a flag.

use std::collections::BTreeSet;

use quorate_engines::Dialect;

use crate::platform::{DOMAIN, FORMAT};
use crate::vendors::Vendor;
use crate::{Error, Platform, Readiness, Report, Topic, storage};

/// The key that lists the flags which were given as [`NONE`].
const DECLINED: &str = "declined";
const NONE: &str = "none";

/// The choices that the flags of `init` name. Each may be `none`.
#[derive(Clone, Debug, Default)]
pub struct Preferences {
    /// A PostgreSQL cluster.
    pub postgres: Option<String>,
    /// A MySQL or MariaDB cluster.
    pub mysql: Option<String>,
    /// A storage class.
    pub storage_class: Option<String>,
    /// An ingress class.
    pub ingress_class: Option<String>,
    /// A gateway.
    pub gateway: Option<String>,
    /// A Redis.
    pub redis: Option<String>,
}

/// Something that could be chosen for a [`Question`].
struct Candidate {
    /// A flag names the candidate by this ID, or by any suffix of it that follows a slash.
    id: String,
    /// The values to record under the question's keys.
    values: Vec<String>,
    /// Why the candidate is chosen only if a flag names it.
    drawback: Option<String>,
    /// Why the candidate cannot be chosen even by a flag.
    unusable: Option<String>,
    is_default: bool,
}

impl Candidate {
    /// The most serious objection to this candidate.
    fn objection(&self) -> Option<&String> {
        self.unusable.as_ref().or(self.drawback.as_ref())
    }
}

/// One thing that `init` has to choose, such as the storage class.
struct Question<'a> {
    flag: &'static str,
    title: &'static str,
    topic: Topic,
    /// The ConfigMap keys that record the choice.
    keys: &'static [&'static str],
    /// How many of the first `keys` identify a candidate.
    identifying_keys: usize,
    preferred: Option<&'a str>,
    candidates: Vec<Candidate>,
}

enum Answer<'a> {
    This(&'a Candidate),
    Declined,
    /// There is no candidate.
    Nothing,
    /// The earlier choice cannot be checked, and stays as it is.
    Unchanged,
}

fn list<'a>(candidates: impl IntoIterator<Item = &'a Candidate>) -> String {
    const MAX_LISTED: usize = 10;
    let all = Vec::from_iter(candidates);
    let word = |candidate: &&Candidate| match candidate.objection() {
        Some(why) => format!("{} ({why})", candidate.id),
        None => candidate.id.clone(),
    };
    let more = (all.len() > MAX_LISTED).then(|| format!("and {} more", all.len() - MAX_LISTED));
    Vec::from_iter(all.iter().take(MAX_LISTED).map(word).chain(more)).join(", ")
}

impl Question<'_> {
    fn named(&self, preferred: &str, unchecked: Option<&str>) -> Result<Answer<'_>, String> {
        let Self { flag, title, candidates, .. } = self;
        if let (Topic::Databases, [operator, _, _]) =
            (self.topic, &Vec::from_iter(preferred.split('/'))[..])
        {
            Vendor::named(operator).map_err(|error| format!("--{flag}: {error}"))?;
        }
        let found = candidates
            .iter()
            .filter(|candidate| format!("/{}", candidate.id).ends_with(&format!("/{preferred}")));
        match (&Vec::from_iter(found)[..], unchecked) {
            ([Candidate { unusable: Some(why), .. }], _) => {
                Err(format!("--{flag}: {preferred} cannot be used ({why})"))
            }
            ([only], _) => Ok(Answer::This(only)),
            ([], Some(unchecked)) => Err(format!(
                "--{flag}: no {title} {preferred:?} was found, and {unchecked} could not be checked"
            )),
            ([], None) if candidates.is_empty() => {
                Err(format!("--{flag}: there is no {title} at all"))
            }
            ([], None) => Err(format!(
                "--{flag}: there is no {title} {preferred:?}; there is {}",
                list(candidates)
            )),
            (several, _) => Err(format!(
                "--{flag}: {preferred} could be any of {}",
                list(several.iter().copied())
            )),
        }
    }

    fn answer(
        &self,
        report: &Report,
        earlier: &Platform,
        declined: &BTreeSet<&str>,
    ) -> Result<Answer<'_>, String> {
        let Self { flag, title, candidates, keys, identifying_keys: identifying, .. } = self;
        let unchecked =
            report.unchecked(self.topic).next().map(|unchecked| unchecked.resource.as_str());
        let recorded: Option<Vec<_>> =
            keys[..*identifying].iter().map(|key| earlier.get(key)).collect();
        let kept = candidates.iter().find(|candidate| {
            recorded.as_ref().is_some_and(|names| candidate.values[..*identifying] == names[..])
        });
        let fit = Vec::from_iter(
            candidates
                .iter()
                .filter(|candidate| candidate.drawback.is_none() && candidate.unusable.is_none()),
        );
        let defaults = Vec::from_iter(fit.iter().copied().filter(|candidate| candidate.is_default));
        let settle = format!("--{flag} NAME, or --{flag} {NONE}");
        match (self.preferred, kept, unchecked) {
            (Some(NONE), ..) => Ok(Answer::Declined),
            (Some(preferred), ..) => self.named(preferred, unchecked),
            _ if declined.contains(flag) && recorded.is_none() => Ok(Answer::Declined),
            // Applications already use the recorded choice, so it stays even if a better candidate
            // appears or it is unhealthy now.
            (_, Some(kept), _) => Ok(Answer::This(kept)),
            (.., Some(_)) if recorded.is_some() => Ok(Answer::Unchanged),
            (.., Some(unchecked)) => Err(format!(
                "{unchecked} could not be checked, so the {title} is not certain; give {settle}"
            )),
            _ => match (&fit[..], &defaults[..]) {
                ([only], _) | (_, [only]) => Ok(Answer::This(only)),
                ([], _) if candidates.is_empty() => Ok(Answer::Nothing),
                ([], _) => Err(format!(
                    "no {title} is fit: {}; accept one with {settle}",
                    list(candidates)
                )),
                _ => {
                    Err(format!("the {title} could be any of {}; choose with {settle}", list(fit)))
                }
            },
        }
    }
}

fn databases(report: &Report, dialect: Dialect) -> Vec<Candidate> {
    let own = report.databases.iter().filter(|database| database.dialect() == Some(dialect));
    let candidate = |database: &crate::Database| Candidate {
        id: database.id(),
        values: [
            database.operator,
            &database.namespace,
            &database.name,
            &database.engine,
            database.rw_service.as_deref().unwrap_or_default(),
        ]
        .map(str::to_owned)
        .into(),
        drawback: (!database.ha).then(|| format!("not HA: {}", database.reason)),
        unusable: database.unusable.clone(),
        is_default: false,
    };
    own.map(candidate).collect()
}

fn questions<'a>(report: &Report, preferences: &'a Preferences) -> [Question<'a>; 6] {
    let plain = |id: &str, values: &[&str], drawback: Option<String>, is_default| Candidate {
        id: id.to_owned(),
        values: values.iter().map(|value| (*value).to_owned()).collect(),
        unusable: None,
        drawback,
        is_default,
    };
    // The default class is often local storage, so being the default only breaks a tie among HA
    // classes.
    let best = storage::default_of(report.storage_classes.iter().filter(|class| class.ha));
    let classes = report.storage_classes.iter().filter(|class| class.makes_volumes());
    let classes = classes.map(|class| {
        plain(
            &class.name,
            &[&class.name],
            (!class.ha).then(|| format!("not HA: {}", class.grade)),
            best == Some(class),
        )
    });
    let ingresses = report
        .ingress_classes
        .iter()
        .map(|class| plain(&class.name, &[&class.name], None, class.default));
    let gateways = report.gateways.iter().map(|gateway| {
        let drawback =
            (gateway.ready != Readiness::Yes || !gateway.shared).then(|| gateway.reason.clone());
        plain(
            &format!("{}/{}", gateway.namespace, gateway.name),
            &[&gateway.namespace, &gateway.name],
            drawback,
            false,
        )
    });
    let caches = report.redis.iter().map(|redis| {
        let id = format!("{}/{}/{}", redis.operator, redis.namespace, redis.name);
        let address = redis.address.as_deref().unwrap_or_default();
        let drawback = (!redis.ha).then(|| format!("not HA: {}", redis.reason));
        let unusable = redis.address.is_none().then(|| "its address is not known".to_owned());
        Candidate {
            unusable,
            ..plain(
                &id,
                &[redis.operator, &redis.namespace, &redis.name, address, redis.mode],
                drawback,
                false,
            )
        }
    });
    let ask = |flag,
               title,
               topic,
               (keys, identifying_keys),
               preferred: &'a Option<String>,
               candidates| Question {
        flag,
        title,
        topic,
        keys,
        identifying_keys,
        preferred: preferred.as_deref(),
        candidates,
    };
    const POSTGRES: &[&str] = &[
        "postgres.operator",
        "postgres.namespace",
        "postgres.name",
        "postgres.engine",
        "postgres.address",
    ];
    const MYSQL: &[&str] =
        &["mysql.operator", "mysql.namespace", "mysql.name", "mysql.engine", "mysql.address"];
    const REDIS: &[&str] =
        &["redis.operator", "redis.namespace", "redis.name", "redis.address", "redis.mode"];
    [
        ask(
            "postgres",
            "PostgreSQL cluster",
            Topic::Databases,
            (POSTGRES, 3),
            &preferences.postgres,
            databases(report, Dialect::Postgres),
        ),
        ask(
            "mysql",
            "MySQL cluster",
            Topic::Databases,
            (MYSQL, 3),
            &preferences.mysql,
            databases(report, Dialect::MySql),
        ),
        ask(
            "storage-class",
            "storage class",
            Topic::StorageClasses,
            (&["storageClass"], 1),
            &preferences.storage_class,
            classes.collect(),
        ),
        ask(
            "ingress-class",
            "ingress class",
            Topic::IngressClasses,
            (&["ingressClass"], 1),
            &preferences.ingress_class,
            ingresses.collect(),
        ),
        ask(
            "gateway",
            "gateway",
            Topic::Gateways,
            (&["gateway.namespace", "gateway.name"], 2),
            &preferences.gateway,
            gateways.collect(),
        ),
        ask("redis", "Redis", Topic::Redis, (REDIS, 3), &preferences.redis, caches.collect()),
    ]
}

/// Returns the ConfigMap's next contents, and notes for the user. Unknown keys are kept. A refusal
/// names every flag that is needed.
pub fn choose(
    report: &Report,
    earlier: &Platform,
    preferences: &Preferences,
    domain: &str,
) -> Result<(Platform, Vec<String>), Error> {
    let was_declined: BTreeSet<_> = earlier
        .get(DECLINED)
        .into_iter()
        .flat_map(|flags| flags.split(','))
        .map(str::trim)
        .collect();
    let mut next = earlier.clone();
    let mut notes = Vec::new();
    let mut problems = Vec::new();
    let mut declined = Vec::new();
    let questions = questions(report, preferences);
    for question @ Question { flag, title, keys, .. } in &questions {
        let values = match question.answer(report, earlier, &was_declined) {
            Ok(Answer::This(chosen)) => {
                notes
                    .extend(chosen.objection().map(|why| format!("warning: {}: {why}", chosen.id)));
                &chosen.values[..]
            }
            Ok(Answer::Declined) => {
                declined.push(*flag);
                &[]
            }
            Ok(Answer::Nothing) => {
                notes.push(format!("note: there is no {title}, so none is recorded"));
                &[]
            }
            Ok(Answer::Unchanged) => {
                notes
                    .push(format!("warning: the {title} could not be checked, and stays as it is"));
                continue;
            }
            Err(problem) => {
                problems.push(problem);
                continue;
            }
        };
        next.0.retain(|key, _| !keys.contains(&key.as_str()));
        next.0
            .extend(keys.iter().zip(values).map(|(key, value)| ((*key).to_owned(), value.clone())));
    }
    let lacks_databases = questions
        .iter()
        .filter(|question| question.topic == Topic::Databases)
        .all(|question| question.candidates.is_empty() && !declined.contains(&question.flag));
    if lacks_databases && report.errors.is_empty() && problems.is_empty() {
        problems.push(format!("there is no database cluster to choose; make one, or give --postgres {NONE} --mysql {NONE}"));
    }
    if !problems.is_empty() {
        return Err(Error::Refused(problems.join("\n") + "\nNothing was changed."));
    }
    next.0.extend(
        [FORMAT, (DOMAIN, domain), (DECLINED, &declined.join(","))]
            .map(|(key, value)| (key.to_owned(), value.to_owned())),
    );
    next.0.retain(|key, value| key != DECLINED || !value.is_empty());
    Ok((next, notes))
}
