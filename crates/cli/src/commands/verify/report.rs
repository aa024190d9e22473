//! The output of `verify`.

use quorate_protocol::comparison::{Fingerprint, Object};
use serde_json::{Map, Value, json};

use super::members::Participants;
use super::verdicts::{Finding, Gap, Verdict, Verdicts};
use crate::render::{self, count, printable};
use crate::session::Session;

/// The result of a whole comparison.
pub struct Report<'a> {
    cluster: &'a str,
    participants: Participants,
    verdicts: Verdicts,
}

fn primary_rows(finding: &Finding) -> Option<u64> {
    Some(finding.members.first()?.1.as_ref()?.rows?.count)
}

impl<'a> Report<'a> {
    pub fn new(cluster: &'a str, participants: Participants, verdicts: Verdicts) -> Self {
        Self { cluster, participants, verdicts }
    }

    fn with(&self, verdict: Verdict) -> impl Iterator<Item = (&Object, &Finding)> {
        self.verdicts.0.iter().filter(move |(_, finding)| finding.verdict == verdict)
    }

    fn is_equal(&self) -> bool {
        let all_equal = self.with(Verdict::Equal).count() == self.verdicts.0.len();
        all_equal && self.participants.left_out.is_empty()
    }

    pub fn json(&self) -> Value {
        let describe = |(object, finding): (&Object, &Finding)| {
            let members = finding.members.iter();
            let members: Map<_, _> =
                members.map(|(name, found)| (name.clone(), fingerprint(found.as_ref()))).collect();
            let verdict = match finding.verdict {
                Verdict::Equal => "equal",
                Verdict::Different => "different",
                Verdict::Undecided => "undecided",
            };
            let Object { kind, database, name } = object;
            json!({
                "kind": kind, "database": database, "name": name,
                "verdict": verdict, "members": members,
            })
        };
        json!({
            "cluster": self.cluster,
            "equal": self.is_equal(),
            "primary": self.participants.compared.first(),
            "compared": self.participants.compared,
            "notCompared": self.participants.left_out,
            "objects": self.verdicts.0.iter().map(describe).collect::<Vec<_>>(),
        })
    }

    pub fn text(&self) -> String {
        let tables: Vec<_> =
            self.with(Verdict::Equal).filter_map(|(_, finding)| primary_rows(finding)).collect();
        let others = self.with(Verdict::Equal).count() - tables.len();
        let contents = format!(
            "{} with {}, and {}",
            count(tables.len() as u64, "table"),
            count(tables.iter().sum(), "row"),
            count(others as u64, "other object"),
        );
        let mut lines = Vec::new();
        let unequal = self.with(Verdict::Different).chain(self.with(Verdict::Undecided));
        let rows: Vec<_> = unequal.map(|(object, finding)| table_row(object, finding)).collect();
        if !rows.is_empty() {
            lines.push(render::table(["KIND", "NAME", "ROWS", "FINDING"], rows.into_iter()) + "\n");
        }
        lines.push(match self.participants.compared.as_slice() {
            [only] => format!("Only {only} was read, so nothing was compared. It has {contents}."),
            members => format!("Equal on {}: {contents}.", members.join(", ")),
        });
        for (member, reason) in &self.participants.left_out {
            lines.push(format!("{member} was not compared: {}", printable(reason)));
        }
        lines.join("\n")
    }

    /// Why the command fails, if it does.
    pub fn failure(&self, session: &Session) -> Option<String> {
        let different = self.with(Verdict::Different).count() as u64;
        let undecided = self.with(Verdict::Undecided).count() as u64;
        let mut reasons = Vec::new();
        if different > 0 {
            reasons.push(format!(
                "the members of {} differ in {}. Any of them may hold the only copy of a row, so \
                 dump what differs from each member before you repair it.",
                self.cluster,
                count(different, "object"),
            ));
        }
        if undecided > 0 {
            let objects = count(undecided, "object");
            reasons.push(format!("{objects} could not be compared; try again at a quieter time."));
        }
        if !self.participants.left_out.is_empty() {
            reasons.push(format!(
                "{} could not be compared; {} shows the state of each.",
                count(self.participants.left_out.len() as u64, "member"),
                session.quote(&format!("status {}", self.cluster)),
            ));
        }
        (!reasons.is_empty()).then(|| reasons.join(" "))
    }
}

/// The hashes are text, because many readers of JSON would round a 64-bit number.
fn fingerprint(found: Option<&Fingerprint>) -> Value {
    let Some(Fingerprint { definition, rows, problem }) = found else { return Value::Null };
    let mut value = json!({ "definition": format!("{definition:016x}") });
    if let Some(rows) = rows {
        value["rows"] = rows.count.into();
        value["checksum"] = format!("{:016x}", rows.checksum).into();
    }
    if let Some(problem) = problem {
        value["problem"] = problem.as_str().into();
    }
    value
}

fn table_row(object: &Object, finding: &Finding) -> [String; 4] {
    let counts = finding
        .members
        .iter()
        .filter_map(|(member, found)| Some(format!("{member}: {}", found.as_ref()?.rows?.count)));
    let gaps = finding.gaps().into_iter().map(|(member, gap)| match gap {
        Gap::Missing => format!("{member} lacks it"),
        Gap::Extra => format!("{member} has it and the primary does not"),
        Gap::Definition => format!("{member} has another definition"),
        Gap::Rows(..) => format!("{member} has other rows"),
    });
    let words = match (finding.problem(), finding.verdict) {
        (Some((member, problem)), _) => format!("undecided on {member}: {problem}"),
        (None, Verdict::Undecided) => {
            "undecided: it is being written, and no snapshot of it matched on all members"
                .to_owned()
        }
        (None, _) => gaps.collect::<Vec<_>>().join("; "),
    };
    let counts = counts.collect::<Vec<_>>().join(", ");
    [object.kind.clone(), printable(&object.full_name()), counts, printable(&words)]
}
