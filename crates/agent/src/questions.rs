//! Answers what the operator and the command line ask.

use std::rc::Rc;

use quorate_engines::Error;
use quorate_protocol::{Answer, Question};

use crate::agent::Agent;
use crate::saved::{self, Shelf};
use crate::{comparison, mishap, tuning};

pub(crate) async fn answer(agent: &Rc<Agent>, question: Question) -> Result<Answer, Error> {
    let shelf = Shelf::of(agent);
    Ok(match question {
        Question::PreviewSettings(settings) => {
            Answer::SettingsPreview(tuning::weigh(agent, &settings).await?)
        }
        Question::CheckTables => {
            let data = agent.volume.borrow().data();
            Answer::TablesChecked(agent.backups()?.check_tables(&data).await?)
        }
        Question::ManageDatabase(tenancy, deed) => {
            let data = agent.volume.borrow().data();
            Answer::Database(
                agent
                    .engine
                    .databases()
                    .ok_or(Error::Unsupported("databases"))?
                    .manage_database(&data, &tenancy, deed)
                    .await?,
            )
        }
        Question::InjectFault(it) => mishap::arrange(agent, it).map(|()| Answer::FaultAccepted)?,
        Question::Compare(request) => Answer::Compared(comparison::answer(agent, request).await?),
        Question::ListSaved => Answer::Listed(shelf.list()),
        Question::Read(part) => Answer::Read(shelf.read(&part)?),
        Question::KeepPart(part, bytes) => shelf.write(&part, &bytes).map(|()| Answer::Kept)?,
        Question::Keep(set) => {
            // Flushing may take long, and this may be the primary's agent.
            let sealed = tokio::task::spawn_blocking(move || shelf.seal(&set)).await;
            sealed.map_err(std::io::Error::from)??;
            saved::take_stock(agent);
            Answer::Kept
        }
    })
}
