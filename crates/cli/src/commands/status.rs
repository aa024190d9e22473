//! `status`: show clusters.

use std::time::Duration;

use jiff::Timestamp;
use quorate_operator::observe_members;

use crate::arguments::Format;
use crate::error::Error;
use crate::session::Session;
use crate::terminal::{note, print};
use crate::{Target, render};

const WATCH_PACE: Duration = Duration::from_millis(500);

pub async fn status(
    session: &Session<'_>,
    name: Option<&str>,
    watch: bool,
    format: Format,
) -> Result<(), Error> {
    let target = &*session.target()?;
    let screen = console::Term::stdout();
    let mut shown = None;
    loop {
        let has_operator = target.has_operator().await;
        let frame = (has_operator, frame(session, target, name, format, has_operator).await?);
        if shown.as_ref() != Some(&frame) {
            if watch && format == Format::Text {
                if screen.is_term() {
                    screen.clear_screen().map_err(Error::Print)?;
                } else if shown.is_some() {
                    print("")?;
                }
            }
            print(&frame.1)?;
            if !has_operator {
                let reason = session.no_operator(target);
                note(format!("warning: the status is not kept current, because {reason}"));
            }
        }
        if !watch {
            return Ok(());
        }
        shown = Some(frame);
        tokio::time::sleep(WATCH_PACE).await;
    }
}

async fn frame(
    session: &Session<'_>,
    target: &dyn Target,
    name: Option<&str>,
    format: Format,
    has_operator: bool,
) -> Result<String, Error> {
    let store = target.store();
    let Some(name) = name else {
        let clusters = store.clusters().await?;
        return Ok(match format {
            Format::Json => format!("{:#}", render::list(&clusters)),
            Format::Text if clusters.is_empty() => format!("No clusters in {}.", target.name()),
            Format::Text => render::overview(&clusters, has_operator, Timestamp::now()),
        });
    };
    let cluster = session.cluster_in(target, name).await?;
    Ok(match format {
        Format::Json => format!("{:#}", render::resource(&cluster)),
        Format::Text => {
            let seen = observe_members(&*store, &*target.access(), &cluster).await?;
            render::topology(&cluster, &seen, has_operator)
        }
    })
}
