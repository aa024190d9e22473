//! Renders a report as an HTML page.

use crate::monitor::Role;
use crate::outcome::FaultOutcome;
use crate::report::Report;

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// A CSS class, and the start and end in seconds.
type Bar = (&'static str, f64, f64);

fn lane(title: &str, (from, until): (f64, f64), bars: impl Iterator<Item = Bar>) -> String {
    let share = |at: f64| 100.0 * (at.clamp(from, until) - from) / (until - from);
    let bar = |(class, start, end): Bar| {
        let left = share(start);
        let width = share(end) - share(start);
        format!(
            r#"<i class="{class}" style="left:{left:.2}%;width:{width:.2}%" title="{class}: {start:.3} s to {end:.3} s"></i>"#
        )
    };
    format!(
        r#"<b>{}</b><div class="lane">{}</div>"#,
        escape(title),
        String::from_iter(bars.map(bar))
    )
}

fn axis(FaultOutcome { from, until, .. }: &FaultOutcome) -> String {
    let steps = [0.5, 1.0, 2.0, 5.0, 10.0, 30.0, 60.0];
    let step = steps.into_iter().find(|step| (until - from) / step <= 8.0).unwrap_or(300.0);
    let ticks = (0..).map(|count| f64::from(count) * step).take_while(|at| at < until);
    let tick = |at: f64| {
        format!(r#"<span style="left:{:.2}%">{at} s</span>"#, 100.0 * (at - from) / (until - from))
    };
    format!(r#"<b></b><div class="lane axis">{}</div>"#, String::from_iter(ticks.map(tick)))
}

fn timeline(outcome: &FaultOutcome) -> String {
    let span = (outcome.from, outcome.until);
    let classed = |class, all: &[(f64, f64)]| {
        Vec::from_iter(all.iter().map(|(from, to)| (class, *from, *to)))
    };
    let writes = [classed("acknowledged", &outcome.writes), classed("lost", &outcome.lost_writes)];
    let mut lanes = lane("writes", span, writes.into_iter().flatten());
    for (member, roles) in &outcome.roles {
        let ends = roles.iter().skip(1).map(|(at, _)| *at).chain([outcome.until]);
        let class = |role| match role {
            Role::Primary => "primary",
            Role::Replica => "replica",
            Role::Waiting => "waiting",
            Role::Away => "away",
        };
        lanes += &lane(
            member,
            span,
            roles.iter().zip(ends).map(|((at, role), end)| (class(*role), *at, end)),
        );
    }
    lanes += &axis(outcome);
    if let Some(phases) = outcome.phases {
        let bars = phases.named().into_iter().scan(0.0, |at, (class, length)| {
            *at += length;
            Some((class, *at - length, *at))
        });
        lanes += &lane("the gap, enlarged", (0.0, outcome.gap), bars);
    }
    format!(
        "<h2>{} of {}</h2>\n<div class=\"chart\">{lanes}</div>\n",
        outcome.fault,
        escape(&outcome.member)
    )
}

/// Renders `report` as one HTML page, which loads nothing and has no script.
pub fn html(report: &Report) -> String {
    let Report { members, started_at, .. } = report;
    let cluster = escape(&report.cluster);
    let engine = escape(&report.engine);
    let durability = format!("{:?}", report.durability).to_lowercase();
    let row = |tag: &str, cells: &[String]| {
        format!(
            "<tr>{}</tr>\n",
            String::from_iter(cells.iter().map(|cell| format!("<{tag}>{}</{tag}>", escape(cell))))
        )
    };
    let table = row("th", &Report::HEADER.map(str::to_owned))
        + &String::from_iter(report.rows().map(|cells| row("td", &cells)));
    let classes = "acknowledged lost primary replica waiting away detect fence promote route";
    let key = String::from_iter(
        classes.split(' ').map(|class| format!(r#"<span><i class="{class}"></i>{class}</span> "#)),
    );
    let passed =
        report.failure.is_none() && report.faults.iter().all(|outcome| outcome.lost == Some(0));
    let verdict_class = if passed { "" } else { " bad" };
    let failure =
        report.failure.as_deref().map(|why| format!(" The drill failed: {}", escape(why)));
    format!(
        r#"<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Drill of {cluster}</title>
<style>{style}</style>
<h1>Drill of {cluster}</h1>
<p>{engine}, {members} members, durability {durability}, at {started_at:.0}. {method}</p>
<p class="verdict{verdict_class}">{verdict}{failure}</p>
<div class="wide"><table>{table}</table></div>
<p class="key">Each fault starts at 0 s. {key}</p>
{timelines}</html>
"#,
        style = include_str!("html.css"),
        method = report.method(),
        verdict = report.verdict(),
        failure = failure.unwrap_or_default(),
        timelines = String::from_iter(report.faults.iter().map(timeline)),
    )
}
