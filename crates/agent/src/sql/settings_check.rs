//! Runs the engine's own check of settings, which needs no running server.

use quorate_api::Settings;
use quorate_engines::Error;

use super::context::Context;
use crate::process::Process;

/// The first error that the engine's check finds in these settings.
async fn first_error(context: &Context, settings: &Settings) -> Result<Option<String>, Error> {
    let command = match context.engine.check_settings(&context.member.data_folder(), settings) {
        Err(Error::Configure(reason)) => return Ok(Some(reason)),
        command => command?,
    };
    let mut check = Process::spawn(&context.member, command).map_err(Error::Connect)?;
    Ok(check.failure_message().await)
}

/// Every error that the engine's check finds in these settings. The check stops at its first error,
/// so after one the parameters are added and checked one at a time.
pub(super) async fn settings_errors(
    context: &Context,
    settings: &Settings,
) -> Result<Option<String>, Error> {
    let Some(first) = first_error(context, settings).await? else { return Ok(None) };
    if settings.len() < 2 || first_error(context, &Settings::new()).await?.is_some() {
        return Ok(Some(first));
    }
    let mut accepted = Settings::new();
    let mut errors = Vec::new();
    // The second pass is for a parameter that needs a later one, such as the one that loads its plugin.
    for _ in 0..2 {
        errors.clear();
        for (name, value) in settings {
            if accepted.insert(name.clone(), value.clone()).is_none()
                && let Some(error) = first_error(context, &accepted).await?
            {
                accepted.remove(name);
                errors.push(error);
            }
        }
    }
    Ok(Some(if errors.len() > 1 { errors.join("; ") } else { first }))
}

/// Adds to the `error` of a program that failed on these settings the errors that it would meet
/// next, so that the user can correct them all at once.
pub(super) async fn add_settings_errors(
    context: &Context,
    settings: &Settings,
    error: String,
) -> String {
    if settings.len() < 2 {
        return error;
    }
    match settings_errors(context, settings).await {
        Ok(Some(all)) if all.contains(&error) => all,
        Ok(Some(all)) if !error.contains(&all) => format!("{error}; {all}"),
        _ => error,
    }
}
