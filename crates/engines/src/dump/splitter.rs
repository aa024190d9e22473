//! Splits the text of a dump into statements, as `mysql` and `psql` do, and notices a dump that
//! is cut short. It holds one statement or one line at a time.

use std::io::{BufRead, Read};
use std::mem;

use memchr::memmem;

use super::Error;
use super::framing::{self, Framing};
use super::tokens::{self, Cursor, Statement, Syntax, is_word_byte};

/// Neither MySQL nor PostgreSQL accepts a longer statement or row.
const MAX_STATEMENT_BYTES: usize = 1 << 30;

/// The rows of a `COPY` are passed on in pieces of about this size.
const ROWS_AT_ONCE: usize = 128 << 10;

/// One part of a dump.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Item {
    Statement(Statement),
    /// The database that a mysqldump's header names.
    DumpOf(String),
    /// psql's `\connect`, with its database.
    Connect(String),
    /// Whole rows of the `COPY` statement that came before.
    Rows(Vec<u8>),
    EndOfRows,
}

impl Item {
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Statement(Statement { sql: bytes, .. }) | Self::Rows(bytes) => bytes.len(),
                _ => 0,
            }
    }
}

/// What is open at the end of the text that has been scanned.
enum Open {
    Nothing,
    Quote { quote: u8, backslash_escapes: bool },
    Comment { depth: u32 },
    DollarQuote { tag: Vec<u8> },
    Rows,
}

/// What keeps a semicolon from ending a PostgreSQL statement.
#[derive(Default)]
struct Nesting {
    parentheses: u32,
    /// The `BEGIN ATOMIC` of a routine's body, and each `CASE` in it. `END` closes one.
    blocks: u32,
    follows_begin: bool,
}

impl Nesting {
    fn read_word(&mut self, word: &[u8]) {
        let is = |keyword: &str| word.eq_ignore_ascii_case(keyword.as_bytes());
        if self.parentheses > 0 {
            return;
        }
        if (self.follows_begin && is("ATOMIC")) || (self.blocks > 0 && is("CASE")) {
            self.blocks += 1;
        } else if is("END") {
            self.blocks = self.blocks.saturating_sub(1);
        }
        self.follows_begin = is("BEGIN");
    }
}

pub(super) struct Splitter<R> {
    input: R,
    syntax: Syntax,
    line: Vec<u8>,
    line_number: u64,
    /// How much of the line has been scanned.
    scanned: usize,
    /// The statement so far. It is empty between statements.
    sql: Vec<u8>,
    first_line: u64,
    open: Open,
    nesting: Nesting,
    delimiter: Vec<u8>,
    backslash_escapes: bool,
    /// Whether the first line ended with CR LF, which shows that all line ends were converted.
    has_crlf: bool,
    has_statements: bool,
    framing: Framing,
}

impl<R: BufRead> Splitter<R> {
    pub fn new(input: R, syntax: Syntax) -> Self {
        Self {
            input,
            syntax,
            line: Vec::new(),
            line_number: 0,
            scanned: 0,
            sql: Vec::new(),
            first_line: 0,
            open: Open::Nothing,
            nesting: Nesting::default(),
            delimiter: b";".to_vec(),
            backslash_escapes: syntax != Syntax::Postgres,
            has_crlf: false,
            has_statements: false,
            framing: Framing::default(),
        }
    }

    /// The next item, or `None` at the end of a dump that is whole.
    pub fn next(&mut self) -> Result<Option<Item>, Error> {
        if matches!(self.open, Open::Rows) {
            return self.rows().map(Some);
        }
        loop {
            if self.scanned >= self.line.len() {
                if !self.read_line()? {
                    return self.check_end().map(|()| None);
                }
                let is_between_statements =
                    self.sql.is_empty() && matches!(self.open, Open::Nothing);
                if is_between_statements && let Some(item) = self.client_line()? {
                    return Ok(Some(item));
                }
            }
            if self.scan()? {
                return self.finish_statement().map(Some);
            }
        }
    }

    fn read_line(&mut self) -> Result<bool, Error> {
        self.line.clear();
        self.scanned = 0;
        let room = MAX_STATEMENT_BYTES.saturating_sub(self.sql.len());
        let length = (&mut self.input).take(room as u64).read_until(b'\n', &mut self.line)?;
        if length == room {
            let problem = "the statement is longer than 1 GiB, which no server accepts";
            return Err(Error::at(self.first_line.max(1), problem));
        }
        self.line_number += u64::from(length > 0);
        if self.line_number == 1 && self.line.ends_with(b"\r") {
            return Err(Error::Input("its lines end with CR alone; convert them to LF".into()));
        }
        self.has_crlf |= self.line_number == 1 && self.line.ends_with(b"\r\n");
        if self.has_crlf && self.line.ends_with(b"\r\n") {
            self.line.remove(length - 2);
        }
        Ok(length > 0)
    }

    fn rows(&mut self) -> Result<Item, Error> {
        let is_end = |line: &[u8]| matches!(line, b"\\.\n" | b"\\.\r\n" | b"\\.");
        let mut rows = Vec::with_capacity(ROWS_AT_ONCE + 1024);
        while rows.len() < ROWS_AT_ONCE && !is_end(&self.line) {
            if !self.read_line()? {
                return Err(self.truncated("among the rows of a table"));
            }
            if !is_end(&self.line) {
                rows.extend_from_slice(&self.line);
            }
        }
        if !rows.is_empty() {
            return Ok(Item::Rows(rows));
        }
        (self.open, self.scanned) = (Open::Nothing, self.line.len());
        Ok(Item::EndOfRows)
    }

    /// Handles a line that is meant for the client or for people, if this is one.
    fn client_line(&mut self) -> Result<Option<Item>, Error> {
        self.scanned = framing::tool_message_length(&self.line);
        let (line, number) = (self.line[self.scanned..].trim_ascii(), self.line_number);
        let word = line.split(u8::is_ascii_whitespace).next().unwrap_or_default();
        let argument = line[word.len()..].trim_ascii();
        let is_postgres = self.syntax == Syntax::Postgres;
        let item = if line.starts_with(b"--") {
            self.framing.read_comment(line, number, self.syntax)?.map(Item::DumpOf)
        } else if is_postgres && line.starts_with(b"\\") {
            framing::psql_command(word, argument, number)?.map(Item::Connect)
        } else if !is_postgres && word.eq_ignore_ascii_case(b"DELIMITER") && !argument.is_empty() {
            self.delimiter = argument.to_vec();
            None
        } else if !is_postgres
            && word.eq_ignore_ascii_case(b"USE")
            && memmem::find(line, &self.delimiter).is_none()
        {
            (self.sql, self.first_line) = (line.to_vec(), number);
            Some(self.finish_statement()?)
        } else {
            return Ok(None);
        };
        self.scanned = self.line.len();
        Ok(item)
    }

    /// Scans the rest of the line, and returns true if it stopped at the end of a statement.
    fn scan(&mut self) -> Result<bool, Error> {
        let (line, mut at) = (mem::take(&mut self.line), self.scanned);
        let mut start = (!self.sql.is_empty()).then_some(at);
        let mut end = None;
        while at < line.len() && end.is_none() {
            let rest = &line[at..];
            if !matches!(self.open, Open::Nothing) {
                at += self.scan_open(rest);
            } else if self.is_delimiter(rest) {
                end = start.map(|_| at);
                at += self.delimiter.len();
            } else {
                if start.is_none() && self.syntax == Syntax::Postgres && rest.starts_with(b"/*!40")
                {
                    return Err(framing::wrong_engine("MySQL or MariaDB", self.syntax));
                }
                let (length, is_code) = self.scan_code(rest);
                if is_code && start.is_none() {
                    framing::check_start(rest, self.line_number, self.syntax)?;
                    (start, self.first_line) = (Some(at), self.line_number);
                }
                at += length;
            }
        }
        if let Some(start) = start {
            self.sql.extend_from_slice(&line[start..end.unwrap_or(at)]);
        }
        (self.line, self.scanned) = (line, at);
        Ok(end.is_some())
    }

    fn is_delimiter(&self, rest: &[u8]) -> bool {
        rest[0] == self.delimiter[0]
            && rest.starts_with(&self.delimiter)
            && (self.nesting.parentheses, self.nesting.blocks) == (0, 0)
    }

    /// Reads on in a string or a comment, and returns the length that was read.
    fn scan_open(&mut self, rest: &[u8]) -> usize {
        let closed_after = match &mut self.open {
            Open::Quote { quote, backslash_escapes } => {
                tokens::closing_quote(rest, *quote, *backslash_escapes)
            }
            Open::DollarQuote { tag } => memmem::find(rest, tag).map(|at| at + tag.len()),
            Open::Comment { depth } => {
                Some(tokens::block_comment(rest, depth, self.syntax)).filter(|_| *depth == 0)
            }
            Open::Nothing | Open::Rows => None,
        };
        if closed_after.is_some() {
            self.open = Open::Nothing;
        }
        closed_after.unwrap_or(rest.len())
    }

    /// Reads the next piece of text outside strings and comments. Returns its length, and whether
    /// it is SQL.
    fn scan_code(&mut self, rest: &[u8]) -> (usize, bool) {
        let is_postgres = self.syntax == Syntax::Postgres;
        match rest[0] {
            ..=b' ' => return (1, false),
            b'-' | b'#' if tokens::is_line_comment(rest, self.syntax) => {
                return (rest.len(), false);
            }
            b'/' if rest.starts_with(b"/*") => {
                if tokens::versioned_comment(rest, self.syntax).is_some() {
                    return (2, true);
                }
                self.open = Open::Comment { depth: 1 };
                return (2, false);
            }
            b'`' if is_postgres => {}
            quote @ (b'\'' | b'"' | b'`') => {
                let is_string = quote == b'\'' || (quote == b'"' && !is_postgres);
                let backslash_escapes = is_string && self.backslash_escapes;
                self.open = Open::Quote { quote, backslash_escapes };
            }
            _ if is_postgres => return (self.scan_postgres_code(rest), true),
            _ => {}
        }
        (1, true)
    }

    fn scan_postgres_code(&mut self, rest: &[u8]) -> usize {
        match rest {
            [b'(', ..] => self.nesting.parentheses = self.nesting.parentheses.saturating_add(1),
            [b')', ..] => self.nesting.parentheses = self.nesting.parentheses.saturating_sub(1),
            [b'E' | b'e', b'\'', ..] => {
                self.open = Open::Quote { quote: b'\'', backslash_escapes: true };
                return 2;
            }
            _ if let Some(tag) = tokens::dollar_tag(rest) => {
                self.open = Open::DollarQuote { tag: tag.to_vec() };
                return tag.len();
            }
            _ => {
                let length = rest.iter().take_while(|&&byte| is_word_byte(byte)).count();
                self.nesting.read_word(&rest[..length]);
                return length.max(1);
            }
        }
        1
    }

    fn finish_statement(&mut self) -> Result<Item, Error> {
        let statement = Statement {
            sql: mem::take(&mut self.sql),
            line: self.first_line,
            syntax: self.syntax,
            backslash_escapes: self.backslash_escapes,
        };
        (self.nesting, self.has_statements) = (Nesting::default(), true);
        let verb = statement.tokens().next();
        if verb.is_some_and(|verb| verb.is("SET")) {
            self.follow_setting(&statement)?;
        } else if self.syntax == Syntax::Postgres && verb.is_some_and(|verb| verb.is("COPY")) {
            let tokens = Vec::from_iter(statement.tokens());
            if tokens::position_of(&tokens, "FROM stdin").is_some() {
                self.open = Open::Rows;
            }
        }
        Ok(Item::Statement(statement))
    }

    /// Follows the settings that change how the rest of the dump has to be read.
    fn follow_setting(&mut self, statement: &Statement) -> Result<(), Error> {
        let head = statement.head();
        self.framing.read_setting(&head);
        let mut cursor = Cursor(&head[1..]);
        let value = |mut cursor: Cursor<'_>| cursor.name().unwrap_or_default().to_lowercase();
        if cursor.eat("sql_mode =") && self.syntax != Syntax::Postgres {
            self.backslash_escapes = !value(cursor).contains("no_backslash_escapes");
        } else if cursor.eat("standard_conforming_strings =") {
            self.backslash_escapes = value(cursor) == "off";
        } else if cursor.eat("NAMES")
            && ["big5", "cp932", "gb18030", "gbk", "sjis"].contains(&value(cursor).as_str())
        {
            // In these character sets the second byte of a character can look like a backslash.
            let problem = format!(
                "dumps in {} cannot be read safely; dump again with --default-character-set=utf8mb4",
                value(cursor)
            );
            return Err(Error::at(statement.line, problem));
        }
        Ok(())
    }

    fn check_end(&self) -> Result<(), Error> {
        if !self.sql.is_empty() {
            let place = format!(
                "before the \"{}\" of the statement that begins on line {}",
                String::from_utf8_lossy(&self.delimiter),
                self.first_line
            );
            Err(self.truncated(&place))
        } else if !matches!(self.open, Open::Nothing) {
            Err(self.truncated("in a comment"))
        } else if let Some(closing) = self.framing.missing_closing() {
            Err(self.truncated(&format!("without its closing \"{closing}\"")))
        } else if !self.has_statements {
            Err(Error::Input(
                "it holds no SQL statement; check that the dump tool succeeded".into(),
            ))
        } else {
            Ok(())
        }
    }

    fn truncated(&self, place: &str) -> Error {
        Error::Input(format!(
            "the dump is truncated: it ends on line {}, {place}. Copy or dump it again",
            self.line_number
        ))
    }
}

#[cfg(test)]
pub(super) mod tests;
