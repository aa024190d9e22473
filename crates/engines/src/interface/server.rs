//! What the agent needs to supervise the server process of any engine.

use std::fs::File;
use std::io::{self, PipeWriter};
use std::path::Path;
use std::process::Command;

use async_trait::async_trait;
use rustix::process::Signal;

use crate::Error;

/// One engine, on one member. It may keep small files beside a data folder, under the same stem.
pub trait Server {
    /// Whether the folder holds this engine's data.
    fn holds_data(&self, data: &Path) -> io::Result<bool>;

    /// The signal that stops the server cleanly, without waiting for its clients.
    fn stop_signal(&self) -> Signal;

    /// Called with each line that the server, or another of the engine's programs, prints.
    fn on_log_line(&self, line: &str);

    /// The error message in a line of a program's output, if it says why the program fails.
    fn parse_error<'a>(&self, line: &'a str) -> Option<&'a str>;
}

/// Runs an engine's programs as children of the agent. Dropping a run kills its program.
#[async_trait(?Send)]
pub trait Runner {
    /// Runs a program to its end, and fails if the program fails.
    async fn run(&self, command: Command, input: Option<File>) -> Result<(), Error>;

    /// Runs a program to its end, and sends its standard output to `output`.
    async fn pipe(&self, command: Command, output: PipeWriter) -> Result<(), Error>;
}
