//! Chooses what applications are to use. Whatever is not plain is left to a flag.

use std::collections::BTreeSet;

use quorate_engines::Dialect;

use crate::platform::{DOMAIN, FORMAT};
use crate::vendors::Vendor;
use crate::{Error, Platform, Readiness, Report, Topic, storage};

/// The key that lists the flags which were given as [`NONE`].
const DECLINED: &str = "declined";
const NONE: &str = "none";

/// What the flags name. Each may be `none`.
#[derive(Clone, Debug, Default)]
pub struct Wishes {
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

struct Candidate {
    /// A flag names it by this, or by any end of it that begins after a slash.
    id: String,
    /// The values of its question's keys.
    values: Vec<String>,
    /// Why it is not chosen unless a flag names it.
    flaw: Option<String>,
    /// Why not even then.
    bar: Option<String>,
    is_default: bool,
}

struct Question<'a> {
    flag: &'static str,
    title: &'static str,
    topic: Topic,
    /// Its keys in the ConfigMap. The first so many say which candidate it is.
    keys: (&'static [&'static str], usize),
    wish: Option<&'a str>,
    candidates: Vec<Candidate>,
}

enum Answer<'a> {
    This(&'a Candidate),
    Declined,
    /// There is nothing of the kind.
    Nothing,
    /// The earlier choice cannot be checked, and stays as it is.
    Unchanged,
}

fn list<'a>(candidates: impl IntoIterator<Item = &'a Candidate>) -> String {
    const MOST: usize = 10;
    let all = Vec::from_iter(candidates);
    let word = |it: &&Candidate| {
        it.bar
            .as_ref()
            .or(it.flaw.as_ref())
            .map_or(it.id.clone(), |why| format!("{} ({why})", it.id))
    };
    let more = all.len().checked_sub(MOST).filter(|it| *it > 0).map(|it| format!("and {it} more"));
    Vec::from_iter(all.iter().take(MOST).map(word).chain(more)).join(", ")
}

impl Question<'_> {
    fn named(&self, wish: &str, gap: Option<&str>) -> Result<Answer<'_>, String> {
        let Self { flag, title, candidates, .. } = self;
        if let (Topic::Databases, [operator, _, _]) =
            (self.topic, &Vec::from_iter(wish.split('/'))[..])
        {
            Vendor::named(operator).map_err(|error| format!("--{flag}: {error}"))?;
        }
        let found =
            candidates.iter().filter(|it| format!("/{}", it.id).ends_with(&format!("/{wish}")));
        match (&Vec::from_iter(found)[..], gap) {
            ([Candidate { bar: Some(why), .. }], _) => {
                Err(format!("--{flag}: {wish} cannot be used ({why})"))
            }
            ([only], _) => Ok(Answer::This(only)),
            ([], Some(gap)) => Err(format!(
                "--{flag}: no {title} {wish:?} was found, and {gap} could not be checked"
            )),
            ([], None) if candidates.is_empty() => {
                Err(format!("--{flag}: there is no {title} at all"))
            }
            ([], None) => Err(format!(
                "--{flag}: there is no {title} {wish:?}; there is {}",
                list(candidates)
            )),
            (several, _) => {
                Err(format!("--{flag}: {wish} could be any of {}", list(several.iter().copied())))
            }
        }
    }

    fn answer(
        &self,
        report: &Report,
        earlier: &Platform,
        declined: &BTreeSet<&str>,
    ) -> Result<Answer<'_>, String> {
        let Self { flag, title, candidates, keys: (keys, naming), .. } = self;
        let gap = report.gaps(self.topic).next().map(|it| it.resource.as_str());
        let recorded: Option<Vec<_>> = keys[..*naming].iter().map(|key| earlier.get(key)).collect();
        let kept = candidates
            .iter()
            .find(|it| recorded.as_ref().is_some_and(|names| it.values[..*naming] == names[..]));
        let fit =
            Vec::from_iter(candidates.iter().filter(|it| it.flaw.is_none() && it.bar.is_none()));
        let defaults = Vec::from_iter(fit.iter().copied().filter(|it| it.is_default));
        let settle = format!("--{flag} NAME, or --{flag} {NONE}");
        match (self.wish, kept, gap) {
            (Some(NONE), ..) => Ok(Answer::Declined),
            (Some(wish), ..) => self.named(wish, gap),
            _ if declined.contains(flag) && recorded.is_none() => Ok(Answer::Declined),
            // Applications use it already, so a newcomer or a bad day changes nothing.
            (_, Some(kept), _) => Ok(Answer::This(kept)),
            (.., Some(_)) if recorded.is_some() => Ok(Answer::Unchanged),
            (.., Some(gap)) => Err(format!(
                "{gap} could not be checked, so the {title} is not certain; give {settle}"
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
    let own = report.databases.iter().filter(|it| it.dialect() == Some(dialect));
    let candidate = |it: &crate::Database| Candidate {
        id: it.id(),
        values: [
            it.operator,
            &it.namespace,
            &it.name,
            &it.engine,
            it.rw_service.as_deref().unwrap_or_default(),
        ]
        .map(str::to_owned)
        .into(),
        flaw: (!it.ha).then(|| format!("not HA: {}", it.reason)),
        bar: it.unusable.clone(),
        is_default: false,
    };
    own.map(candidate).collect()
}

fn questions<'a>(report: &Report, wishes: &'a Wishes) -> [Question<'a>; 6] {
    let plain = |id: &str, values: &[&str], flaw: Option<String>, is_default| Candidate {
        id: id.to_owned(),
        values: values.iter().map(|it| (*it).to_owned()).collect(),
        bar: None,
        flaw,
        is_default,
    };
    // The default is often local, so it only breaks a tie.
    let best = storage::default_of(report.storage_classes.iter().filter(|it| it.ha));
    let classes = report.storage_classes.iter().filter(|it| it.makes_volumes());
    let classes = classes.map(|it| {
        plain(
            &it.name,
            &[&it.name],
            (!it.ha).then(|| format!("not HA: {}", it.grade)),
            best == Some(it),
        )
    });
    let ingresses =
        report.ingress_classes.iter().map(|it| plain(&it.name, &[&it.name], None, it.default));
    let gateways = report.gateways.iter().map(|it| {
        let flaw = (it.ready != Readiness::Yes || !it.shared).then(|| it.reason.clone());
        plain(&format!("{}/{}", it.namespace, it.name), &[&it.namespace, &it.name], flaw, false)
    });
    let caches = report.redis.iter().map(|it| {
        let (id, address) = (
            format!("{}/{}/{}", it.operator, it.namespace, it.name),
            it.address.as_deref().unwrap_or_default(),
        );
        let flaw = (!it.ha).then(|| format!("not HA: {}", it.reason));
        let bar = it.address.is_none().then(|| "its address is not known".to_owned());
        Candidate {
            bar,
            ..plain(&id, &[it.operator, &it.namespace, &it.name, address, it.mode], flaw, false)
        }
    });
    let ask = |flag, title, topic, keys, wish: &'a Option<String>, candidates| Question {
        flag,
        title,
        topic,
        keys,
        wish: wish.as_deref(),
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
            &wishes.postgres,
            databases(report, Dialect::Postgres),
        ),
        ask(
            "mysql",
            "MySQL cluster",
            Topic::Databases,
            (MYSQL, 3),
            &wishes.mysql,
            databases(report, Dialect::MySql),
        ),
        ask(
            "storage-class",
            "storage class",
            Topic::StorageClasses,
            (&["storageClass"], 1),
            &wishes.storage_class,
            classes.collect(),
        ),
        ask(
            "ingress-class",
            "ingress class",
            Topic::IngressClasses,
            (&["ingressClass"], 1),
            &wishes.ingress_class,
            ingresses.collect(),
        ),
        ask(
            "gateway",
            "gateway",
            Topic::Gateways,
            (&["gateway.namespace", "gateway.name"], 2),
            &wishes.gateway,
            gateways.collect(),
        ),
        ask("redis", "Redis", Topic::Redis, (REDIS, 3), &wishes.redis, caches.collect()),
    ]
}

/// The next contents of the ConfigMap, and what is worth a word about them. It keeps keys that it
/// does not know. A refusal names every flag that is needed.
pub fn choose(
    report: &Report,
    earlier: &Platform,
    wishes: &Wishes,
    domain: &str,
) -> Result<(Platform, Vec<String>), Error> {
    let was_declined: BTreeSet<_> =
        earlier.get(DECLINED).into_iter().flat_map(|it| it.split(',')).map(str::trim).collect();
    let (mut next, mut notes, mut problems, mut declined) =
        (earlier.clone(), Vec::new(), Vec::new(), Vec::new());
    let questions = questions(report, wishes);
    for question @ Question { flag, title, keys: (keys, _), .. } in &questions {
        let values = match question.answer(report, earlier, &was_declined) {
            Ok(Answer::This(chosen)) => {
                notes.extend(
                    chosen
                        .bar
                        .as_ref()
                        .or(chosen.flaw.as_ref())
                        .map(|why| format!("warning: {}: {why}", chosen.id)),
                );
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
    if questions[..2].iter().all(|it| it.candidates.is_empty() && !declined.contains(&it.flag))
        && report.errors.is_empty()
        && problems.is_empty()
    {
        problems.push(format!("there is no database cluster to choose; make one, or give --postgres {NONE} --mysql {NONE}"));
    }
    if !problems.is_empty() {
        return Err(Error::Refused(problems.join("\n") + "\nNothing was changed."));
    }
    next.0.extend(
        [FORMAT, (DOMAIN, domain), (DECLINED, &declined.join(","))]
            .map(|(key, it)| (key.to_owned(), it.to_owned())),
    );
    next.0.retain(|key, value| key != DECLINED || !value.is_empty());
    Ok((next, notes))
}
