//! One function for each command.

mod apply;
mod backup;
mod convert;
mod databases;
mod delete;
mod detached;
mod drill;
mod errant;
mod first_steps;
mod inspect;
mod install;
mod load;
mod operate;
mod restore;
mod status;
mod survey;
mod up;
mod verify;

use std::process::ExitCode;

pub use self::detached::DETACHED;
use crate::arguments::Command;
use crate::error::Error;
use crate::session::Session;
use crate::terminal::while_read;

/// Runs a command.
pub async fn run(session: &Session<'_>, command: Command) -> Result<ExitCode, Error> {
    match command {
        Command::Up(arguments) => up::up(session, arguments).await,
        Command::Down { patience } => up::down(session, patience.timeout()).await,
        Command::Detached { bin_dir } => detached::serve(session, bin_dir).await,
        Command::Apply(arguments) => apply::apply(session, arguments).await,
        Command::Delete { ref name, waiting } if let Some(name) = databases::named(name) => {
            databases::delete(session, name, waiting).await
        }
        Command::Delete { name, waiting } => delete::delete(session, &name, waiting).await,
        Command::Status { name, all_namespaces, watch, output } => {
            let view =
                status::View { name: name.as_deref(), all_namespaces, format: output.format };
            while_read(status::status(session, view, watch)).await
        }
        Command::Events { name, output } => inspect::events(session, &name, output.format).await,
        Command::Logs { member, follow, tail } => {
            while_read(inspect::logs(session, &member, tail, follow)).await
        }
        Command::Credentials { ref name, ca: true, .. } if databases::named(name).is_some() => {
            Err(Error::Refused("--ca takes the name of the database's cluster".into()))
        }
        Command::Credentials { ref name, superuser: true, .. }
            if databases::named(name).is_some() =>
        {
            Err(Error::Refused("--superuser takes the name of the database's cluster".into()))
        }
        Command::Credentials { name, ca: true, .. } => inspect::authority(session, &name).await,
        Command::Credentials { ref name, output, .. }
            if let Some(name) = databases::named(name) =>
        {
            databases::credentials(session, name, output.format).await
        }
        Command::Credentials { name, superuser, output, .. } => {
            inspect::credentials(session, &name, superuser, output.format).await
        }
        Command::Connect { name, read_only, superuser, arguments } => {
            return inspect::connect(session, &name, read_only, superuser, arguments).await;
        }
        Command::Load(arguments) => load::load(session, arguments).await,
        Command::Verify(arguments) => verify::verify(session, arguments).await,
        Command::Drill(arguments) => drill::drill(session, arguments).await,
        Command::Operate(act) => operate::operate(session, act).await,
        Command::Errant { name, member, export, output } => {
            errant::errant(session, &name, &member, export.as_deref(), output.format).await
        }
        Command::Operations { name, output } => {
            inspect::operations(session, &name, output.format).await
        }
        Command::Cancel { operation, waiting } => {
            operate::cancel(session, &operation, waiting).await
        }
        Command::Backup(arguments) => backup::backup(session, arguments).await,
        Command::Backups(arguments) => backup::backups(session, arguments).await,
        Command::Restore(arguments) => restore::restore(session, arguments).await,
        Command::Databases { name, output } => databases::list(session, &name, output.format).await,
        Command::Doctor(arguments) => survey::doctor(session, arguments).await,
        Command::Init(arguments) => survey::init(session, arguments).await,
        Command::Provision(arguments) => survey::provision(session, arguments).await,
        Command::Convert { files } => convert::convert(session, &files),
        Command::Recover(arguments) => operate::recover(session, arguments).await,
        Command::Manifests(choices) => install::manifests(session, choices),
        Command::Example { engine } => first_steps::example(&engine),
        Command::Completion { shell } => first_steps::completion(shell),
        Command::Operator { agent_image, watched } => {
            install::operator(session, agent_image, watched).await
        }
    }?;
    Ok(ExitCode::SUCCESS)
}
