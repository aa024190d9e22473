//! The messages that an agent receives, and its answers to questions.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Assignment, Part, Saved, Tasks, comparison};
use quorate_api::{DatabaseAction, DatabaseAndOwner, DatabaseState, Settings};

/// A message from the operator to an agent.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ToAgent<A = Received> {
    /// The member's role and order.
    Assignment(A),
    /// The agent's work with archives. It replaces all earlier tasks.
    Tasks(Box<Tasks>),
    /// A request that the agent replies to with an [`Answer`].
    Question(Question),
}

/// An assignment as an agent reads it, in any protocol version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Received(#[serde(deserialize_with = "Assignment::read")] pub Box<Assignment>);

/// A request to an agent. Only [`Question::ManageDatabase`] may change the data, and it does so as
/// a client would.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Question {
    /// Asks what it would take for the server to run on these settings.
    #[serde(rename = "weigh")]
    PreviewSettings(Settings),
    /// Asks for the sets of saved transactions on the volume.
    ListSaved,
    /// Asks for the content of one chunk of a saved log.
    Read(Part),
    /// Asks the agent to store one chunk of another member's saved log. The content is in base64.
    KeepPart(Part, String),
    /// Asks the agent to check that it has stored every chunk of this set, and to list the set from
    /// then on.
    Keep(Saved),
    /// Asks the engine to check every table. That reads them all, and takes long.
    #[serde(rename = "examine")]
    CheckTables,
    /// Asks the agent to carry out the action on an application's database, and to report the state
    /// afterwards.
    #[serde(rename = "tend")]
    ManageDatabase(DatabaseAndOwner, DatabaseAction),
    /// Asks the agent to inject a fault into its own member, right after it replies.
    #[serde(rename = "suffer")]
    InjectFault(DrillFault),
    /// Asks the agent to take part in a comparison of the members' data.
    Compare(comparison::Request),
}

/// A fault that a drill asks for. Each ends by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DrillFault {
    /// The server is killed.
    Crash,
    /// The server is killed, and the agent exits without telling the operator.
    Loss,
    /// The server and the agent are frozen for this long.
    Freeze(Duration),
}

impl DrillFault {
    /// The delay between the question and the fault, so that the answer is sent first.
    pub const NOTICE: Duration = Duration::from_millis(50);
    /// The longest freeze that an agent accepts. A longer one would fail its liveness probe.
    pub const LONGEST_FREEZE: Duration = Duration::from_secs(45);
}

/// An agent's reply to a [`Question`]. It is sent on the same stream as its observations.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Answer {
    /// The reply to [`Question::PreviewSettings`].
    #[serde(rename = "weighed")]
    SettingsPreview(Effects),
    /// The reply to [`Question::ListSaved`].
    Listed(Vec<Saved>),
    /// The reply to [`Question::Read`], in base64.
    Read(String),
    /// The reply to [`Question::KeepPart`] and [`Question::Keep`].
    Kept,
    /// The reply to [`Question::CheckTables`].
    #[serde(rename = "examined")]
    TablesChecked(TableCheck),
    /// The reply to [`Question::ManageDatabase`].
    #[serde(rename = "tended")]
    Database(DatabaseState),
    /// The reply to [`Question::InjectFault`].
    #[serde(rename = "resigned")]
    FaultAccepted,
    /// The reply to [`Question::Compare`].
    Compared(comparison::Reply),
    /// Why the agent could not do what was asked.
    Failed(String),
}

/// What a change of settings would take, according to the server.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Effects {
    /// The parameters that change while the server runs.
    pub at_once: Vec<String>,
    /// The parameters that change only when the server starts.
    pub at_restart: Vec<String>,
    /// The parameters that no replica can take until the primary has started on them.
    #[serde(default)]
    pub primary_first: Vec<String>,
    /// Why the server would reject the settings.
    pub refusal: Option<String>,
}

/// The result of an engine's own check of its tables.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableCheck {
    /// What was run on each table.
    pub method: String,
    /// How many tables were checked, not counting the engine's own.
    pub tables: u64,
    /// The engine's messages for the first few damaged tables.
    pub faults: Vec<String>,
}

impl TableCheck {
    /// Adds a message to `faults`, unless there are 20 already.
    pub fn fault(&mut self, message: String) {
        if self.faults.len() < 20 {
            self.faults.push(message);
        }
    }
}
