//! `load`.

use crate::arguments::Load;
use crate::error::Error;
use crate::session::Session;

pub async fn load(_: &Session<'_>, arguments: Load) -> Result<(), Error> {
    Err(Error::Refused(format!("cannot load {}: this build lacks the command", arguments.name)))
}
