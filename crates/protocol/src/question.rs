//! What an agent can be asked, beside being given assignments.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Assignment, Part, Saved, Tasks, comparison};
use quorate_api::{DatabaseAction, DatabaseAndOwner, DatabaseState, Settings};

/// A line on the way to an agent.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ToAgent<A = Received> {
    /// What it is to be.
    Assignment(A),
    /// What it is to do with archives, in place of all earlier tasks.
    Tasks(Box<Tasks>),
    /// What it is to answer.
    Question(Question),
}

/// An assignment as an agent reads it, of whichever protocol.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Received(#[serde(deserialize_with = "Assignment::read")] pub Box<Assignment>);

/// A question. Only `Tend` may change the data, and it does so as a client would.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Question {
    /// What would it take for the server to run on these settings?
    #[serde(rename = "weigh")]
    PreviewSettings(Settings),
    /// Which saved transactions are on the volume?
    ListSaved,
    /// What is in this part of a saved log?
    Read(Part),
    /// Will it keep this part of another member's saved log? It is in base64.
    KeepPart(Part, String),
    /// Does it now have all of this set? If so, it lists it from now on.
    Keep(Saved),
    /// Does the engine find every table sound? It reads them all, which takes long.
    #[serde(rename = "examine")]
    CheckTables,
    /// What does the server have of this tenancy, once this is done?
    #[serde(rename = "tend")]
    ManageDatabase(DatabaseAndOwner, DatabaseAction),
    /// Will it have this happen to itself, just after it has answered?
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
    /// The agent ends too, without a word.
    Loss,
    /// Both stand still for so long.
    Freeze(Duration),
}

impl DrillFault {
    /// How long after the question it begins, so that the answer leaves first.
    pub const NOTICE: Duration = Duration::from_millis(50);
    /// An agent refuses a longer one, which its liveness probe would not outlast.
    pub const LONGEST_FREEZE: Duration = Duration::from_secs(45);
}

/// An agent's answer. It comes between its observations.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Answer {
    /// To [`Question::PreviewSettings`].
    #[serde(rename = "weighed")]
    SettingsPreview(Effects),
    /// To [`Question::ListSaved`].
    Listed(Vec<Saved>),
    /// To [`Question::Read`], in base64.
    Read(String),
    /// To [`Question::KeepPart`] and [`Question::Keep`].
    Kept,
    /// To [`Question::CheckTables`]: how many tables there are, and what is wrong with any.
    #[serde(rename = "examined")]
    TablesChecked(TableCheck),
    /// To [`Question::ManageDatabase`].
    #[serde(rename = "tended")]
    Database(DatabaseState),
    /// To [`Question::InjectFault`].
    #[serde(rename = "resigned")]
    FaultAccepted,
    /// To [`Question::Compare`].
    Compared(comparison::Reply),
    /// Why there is none.
    Failed(String),
}

/// What a change of settings takes, as the server says.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Effects {
    /// The parameters that change while it runs.
    pub at_once: Vec<String>,
    /// Those that change when it starts.
    pub at_restart: Vec<String>,
    /// Those that no replica can take until the primary has started on them.
    #[serde(default)]
    pub primary_first: Vec<String>,
    /// Why it would not take them.
    pub refusal: Option<String>,
}

/// What an engine's own checks say of its data.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableCheck {
    /// What was run on each table.
    pub method: String,
    /// How many tables, beside the engine's own.
    pub tables: u64,
    /// The first few faults, in the engine's words.
    pub faults: Vec<String>,
}

impl TableCheck {
    /// Notes a fault, unless the answer is long enough already.
    pub fn fault(&mut self, words: String) {
        if self.faults.len() < 20 {
            self.faults.push(words);
        }
    }
}
