//! Answers the questions of the operator and of the command line.

use quorate_engines::Error;
use quorate_protocol::{Answer, Question};

use super::faults;
use super::parts::Parts;

pub(super) async fn answer(parts: &Parts, question: Question) -> Result<Answer, Error> {
    let context = &parts.context;
    let data = context.member.data_folder();
    let saved = parts.saved.folder();
    Ok(match question {
        Question::PreviewSettings(settings) => {
            Answer::SettingsPreview(parts.settings.preview(&settings).await?)
        }
        Question::CheckTables => {
            Answer::TablesChecked(context.backups()?.check_tables(&data).await?)
        }
        Question::ManageDatabase(database, action) => {
            let databases = context.engine.databases().ok_or(Error::Unsupported("databases"))?;
            Answer::Database(databases.manage_database(&data, &database, action).await?)
        }
        Question::InjectFault(fault) => {
            faults::schedule(context, fault)?;
            Answer::FaultAccepted
        }
        Question::Compare(request) => Answer::Compared(parts.comparisons.answer(request).await?),
        Question::ListSaved => Answer::Listed(saved.list()),
        Question::Read(part) => Answer::Read(saved.read(&part)?),
        Question::KeepPart(part, bytes) => {
            saved.write(&part, &bytes)?;
            Answer::Kept
        }
        Question::Keep(set) => {
            // Flushing may take long, and must not block the agent of a primary.
            let completed = tokio::task::spawn_blocking(move || saved.complete(&set)).await;
            completed.map_err(std::io::Error::from)??;
            parts.saved.refresh();
            Answer::Kept
        }
    })
}
