//! Drops a tail from the data in place, which is far less work than a fresh copy.

use std::io;
use std::rc::Rc;

use quorate_api::{Address, CopyOrder};
use quorate_engines::CopyMethod;

use crate::agent::Agent;
use crate::process::Children;
use crate::supply;

/// The server has stopped cleanly, and the tail is saved. Data that is left half done is erased.
pub(crate) async fn carry_out(agent: &Rc<Agent>, order: (CopyOrder, Address)) -> io::Result<()> {
    let is_withdrawn = || agent.is_stopping() || supply::order(agent).as_ref() != Some(&order);
    let Ok(CopyMethod::Programs(copier)) = agent.replicated().map(|engine| engine.copy_method())
    else {
        return Ok(());
    };
    if is_withdrawn() {
        return Ok(());
    }
    let (data, runner) = (agent.volume.borrow().data(), Children(agent));
    agent.volume.borrow_mut().begin_rewind()?;
    let failure = tokio::select! {
        outcome = copier.rewind(&runner, &order.1, &data) => outcome.err().map(|it| it.to_string()),
        () = agent.until(is_withdrawn) => Some("the order was withdrawn".to_owned()),
    };
    let mut volume = agent.volume.borrow_mut();
    match failure {
        None => {
            volume.end_rewind(order.0.number).inspect(|()| tracing::info!("the data is rewound"))
        }
        Some(why) => {
            tracing::warn!("the rewind failed, so this is a new disk that needs a copy: {why}");
            volume.erase()
        }
    }
}
