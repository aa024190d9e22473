//! `status`: show clusters.

use jiff::Timestamp;
use quorate_api::DatabaseCluster;

use crate::arguments::Format;
use crate::error::Error;
use crate::session::Session;
use crate::target::Target;
use crate::terminal::{note, print};
use crate::{lookup, render};

/// `--watch` refreshes less often than a waiting command polls, because each frame may ask every
/// member.
const POLLS_PER_FRAME: u32 = 5;

/// What to show.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub name: Option<&'a str>,
    pub all_namespaces: bool,
    pub format: Format,
}

#[derive(PartialEq)]
struct Frame {
    text: String,
    notes: Vec<String>,
}

pub async fn status(session: &Session, view: View<'_>, watch: bool) -> Result<(), Error> {
    let target = if view.all_namespaces {
        session.target_of(Vec::new()).await?
    } else {
        session.target().await?
    };
    let screen = console::Term::stdout();
    let mut shown = None;
    loop {
        let frame = frame(session, &*target, view).await?;
        if shown.as_ref() != Some(&frame) {
            if watch && view.format == Format::Text {
                if screen.is_term() {
                    screen.clear_screen().map_err(Error::Print)?;
                } else if shown.is_some() {
                    print("")?;
                }
            }
            print(&frame.text)?;
            frame.notes.iter().for_each(note);
        }
        if !watch {
            return Ok(());
        }
        shown = Some(frame);
        tokio::time::sleep(POLLS_PER_FRAME * target.poll_interval()).await;
    }
}

async fn frame(session: &Session, target: &dyn Target, view: View<'_>) -> Result<Frame, Error> {
    let has_operator = target.has_operator().await;
    let mut notes = Vec::new();
    if !has_operator {
        let reason = session.no_operator(target);
        notes.push(format!("warning: the status is not kept current, because {reason}"));
    }
    let Some(name) = view.name else {
        let clusters = target.store().list::<DatabaseCluster>().await?;
        let text = match view.format {
            Format::Json => format!("{:#}", render::list(&clusters)),
            Format::Text if clusters.is_empty() => format!("No clusters in {}.", target.name()),
            Format::Text => {
                render::overview(&clusters, has_operator, view.all_namespaces, Timestamp::now())
            }
        };
        return Ok(Frame { text, notes });
    };
    let cluster = lookup::cluster_in(target, &session.key(name).await?).await?;
    let text = match view.format {
        Format::Json => format!("{:#}", render::resource(&cluster)),
        Format::Text => {
            let seen = lookup::observe(target, &cluster).await;
            if let Err(why) = &seen {
                notes.push(format!("note: the members were not asked, so lag is unknown. {why}"));
            }
            render::topology(&cluster, seen.as_ref().ok(), has_operator)
        }
    };
    Ok(Frame { text, notes })
}
