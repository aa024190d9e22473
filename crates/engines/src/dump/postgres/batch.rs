//! Collects statements to run in one transaction. Each commit waits for a replica, which takes
//! longer than most statements of a dump do.

use super::statement::Action;
use crate::dump::tokens::{Cursor, Statement, position_of};

const MAX_BYTES: usize = 512 << 10;

/// Each statement may lock a few tables, and the server has room for a few thousand locks.
const MAX_DEFINITIONS: usize = 100;

/// A statement that is ready to run.
pub(super) struct Prepared {
    pub action: Action,
    /// The statement in UTF-8, with its edits made.
    pub sql: String,
    pub original: Statement,
}

/// A batch that fails is run again statement by statement. Kinds are kept apart so that a missing
/// role, which is an expected failure, never makes an index be built or a row be inserted twice.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Rows,
    Indexes,
    Definitions,
}

#[derive(Default)]
pub(super) struct Batch {
    pub statements: Vec<Prepared>,
    kind: Option<Kind>,
    bytes: usize,
}

impl Batch {
    /// Whether the statement can join those that are in the batch.
    pub fn has_room_for(&self, statement: &Prepared) -> bool {
        let is_long = self.kind != Some(Kind::Rows) && self.statements.len() >= MAX_DEFINITIONS;
        self.kind == Some(kind(statement)) && self.bytes < MAX_BYTES && !is_long
    }

    pub fn push(&mut self, statement: Prepared) {
        self.kind = Some(kind(&statement));
        self.bytes += statement.sql.len();
        self.statements.push(statement);
    }

    /// All statements as one query, which the server runs as one transaction.
    pub fn sql(&self) -> String {
        // The line end closes a comment at the end of a statement.
        String::from_iter(self.statements.iter().flat_map(|statement| [&statement.sql, "\n;"]))
    }
}

fn kind(statement: &Prepared) -> Kind {
    if matches!(statement.action, Action::Insert(_)) {
        return Kind::Rows;
    }
    let head = statement.original.head();
    let reads_rows = Cursor(&head).eat_any(&["CREATE INDEX", "CREATE UNIQUE", "REFRESH"]).is_some()
        || position_of(&head, "ADD CONSTRAINT").is_some();
    if reads_rows { Kind::Indexes } else { Kind::Definitions }
}
