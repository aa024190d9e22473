//! `verify`.

use crate::arguments::Verify;
use crate::error::Error;
use crate::session::Session;

pub async fn verify(_: &Session<'_>, arguments: Verify) -> Result<(), Error> {
    Err(Error::Refused(format!("cannot verify {}: this build lacks the command", arguments.name)))
}
