//! What surrounds the statements of a dump: its opening and closing lines, commands for the
//! client, and the dump tool's own messages.

use super::Error;
use super::tokens::{Statement, Syntax, Token, is_word_byte, position_of};

const MYSQL_HEADERS: [&str; 2] = ["-- MySQL dump ", "-- MariaDB dump "];
const MYSQL_CLOSING: &str = "-- Dump completed";

/// The headers of pg_dump and of pg_dumpall, each with its closing line.
const POSTGRES_FRAMES: [(&str, &str); 2] = [
    ("-- PostgreSQL database dump", "-- PostgreSQL database dump complete"),
    ("-- PostgreSQL database cluster dump", "-- PostgreSQL database cluster dump complete"),
];

/// The words that a statement of either family can begin with.
const VERBS: &str = "ABORT ALTER ANALYZE BEGIN CALL CHANGE CHECK CHECKPOINT CLUSTER COMMENT COMMIT \
    COPY CREATE DEALLOCATE DELETE DO DROP END EXECUTE FLUSH GRANT IMPORT INSERT INSTALL LOAD LOCK \
    MERGE OPTIMIZE PREPARE REASSIGN REFRESH REINDEX RELEASE RENAME REPAIR REPLACE RESET REVOKE \
    ROLLBACK SAVEPOINT SECURITY SELECT SET SHOW START STOP TRUNCATE UNINSTALL UNLOCK UPDATE USE \
    VACUUM WITH";

/// Pairs the opening lines of a dump with its closing lines.
#[derive(Default)]
pub(super) struct Framing {
    /// The closing lines that have to come, innermost last.
    awaited: Vec<&'static str>,
    /// Whether the last header went on to name a version. A script that is put together by hand
    /// from several dumps may begin with a header that does not, and that nothing closes.
    has_full_header: bool,
}

impl Framing {
    pub fn missing_closing(&self) -> Option<&'static str> {
        self.awaited.last().copied()
    }

    /// Reads a comment between statements. Returns the database, if the comment names the dump's.
    pub fn read_comment(
        &mut self,
        comment: &[u8],
        line: u64,
        syntax: Syntax,
    ) -> Result<Option<String>, Error> {
        let comment = String::from_utf8_lossy(comment);
        if self.awaited.last().is_some_and(|closing| comment.starts_with(closing)) {
            self.awaited.pop();
            return Ok(None);
        }
        let postgres_frame = POSTGRES_FRAMES.iter().find(|(header, _)| comment == *header);
        let is_of_mysql = MYSQL_HEADERS.iter().any(|header| comment.starts_with(header));
        let closing = match (postgres_frame, is_of_mysql, syntax == Syntax::Postgres) {
            (Some(_), _, false) => return Err(wrong_engine("PostgreSQL", syntax)),
            (_, true, true) => return Err(wrong_engine("MySQL or MariaDB", syntax)),
            (Some((_, closing)), _, true) => closing,
            (_, true, false) => MYSQL_CLOSING,
            (None, false, _) => {
                self.has_full_header |=
                    comment.starts_with("-- Dumped by") || comment.starts_with("-- Server version");
                let header = comment.strip_prefix("-- Host: ");
                let database = header.and_then(|header| header.split_once(" Database: "));
                return Ok(database.map(|(_, name)| name.to_owned()));
            }
        };
        if !self.awaited.contains(&closing) {
            self.awaited.push(closing);
        } else if self.has_full_header {
            let problem = "a second dump begins here, so the one before it is truncated";
            return Err(Error::at(line, problem));
        }
        self.has_full_header = false;
        Ok(None)
    }

    /// A mysqldump without comments still saves `sql_notes` first, and restores it last.
    pub fn read_setting(&mut self, tokens: &[Token<'_>]) {
        match position_of(tokens, "@ OLD_SQL_NOTES") {
            Some(1) if self.awaited.is_empty() => self.awaited.push(MYSQL_CLOSING),
            Some(2..) => self.awaited.clear(),
            _ => {}
        }
    }
}

/// The error for a dump of another family of servers.
pub(super) fn wrong_engine(family: &str, syntax: Syntax) -> Error {
    let engine = match syntax {
        Syntax::Postgres => "PostgreSQL",
        Syntax::MySql(_) => "MySQL",
        Syntax::MariaDb(_) => "MariaDB",
    };
    Error::Input(format!("it is a dump of {family}, and this cluster runs {engine}"))
}

/// The length of a prompt or warning at the start of a line, which is skipped. A dump tool that
/// runs under `docker exec -t` or `2>&1` writes these into its dump.
pub(super) fn tool_message_length(line: &[u8]) -> usize {
    const PROMPT: &[u8] = b"Enter password: ";
    const WARNINGS: [&[u8]; 4] =
        [b"mysqldump: [Warning]", b"mysqldump: Deprecated", b"Warning: ", b"pg_dump: warning:"];
    if WARNINGS.iter().any(|warning| line.starts_with(warning)) {
        line.len()
    } else if line.starts_with(PROMPT) {
        PROMPT.len()
    } else {
        0
    }
}

/// Refuses text that cannot begin a statement, before any more of it is read. The text is not
/// repeated, because it could hold a password.
pub(super) fn check_start(text: &[u8], line: u64, syntax: Syntax) -> Result<(), Error> {
    let word = &text[..text.iter().take_while(|&&byte| is_word_byte(byte)).count()];
    let is = |verb: &str| word.eq_ignore_ascii_case(verb.as_bytes());
    if is("INSERT") || text.starts_with(b"/*") || VERBS.split(' ').any(is) {
        return Ok(());
    }
    if is("PRAGMA") {
        return Err(wrong_engine("SQLite", syntax));
    }
    let problem = if is("SOURCE") {
        "SOURCE reads another file; load the files one by one, or join them with cat"
    } else if ["mysqldump", "mariadb", "pg_dump", "pg_dumpall"].into_iter().any(is) {
        "the dump tool wrote an error here, so the dump may be incomplete; dump it again"
    } else {
        "this is not an SQL statement, so the file is not a dump or is damaged"
    };
    Err(Error::at(line, problem))
}

/// Reads one of psql's backslash commands. Returns the database, if it is `\connect`.
pub(super) fn psql_command(
    command: &[u8],
    arguments: &[u8],
    line: u64,
) -> Result<Option<String>, Error> {
    match command {
        b"\\connect" | b"\\c" => {}
        b"\\restrict" | b"\\unrestrict" | b"\\encoding" | b"\\echo" | b"\\timing" | b"\\pset"
        | b"\\set" => return Ok(None),
        _ => {
            let problem = "pg_dump writes no such psql command; run this script with psql";
            return Err(Error::at(line, problem));
        }
    }
    let parse = |sql: &[u8], backslash_escapes| Statement {
        sql: sql.trim_ascii().to_vec(),
        line,
        syntax: Syntax::Postgres,
        backslash_escapes,
    };
    let arguments =
        parse(arguments.strip_prefix(b"-reuse-previous=on").unwrap_or(arguments), false);
    let name = if arguments.sql.starts_with(b"\"") {
        arguments.tokens().next().map(|token| token.value())
    } else {
        let mut words = arguments.sql.split(|byte| b" ;".contains(byte));
        words.next().filter(|word| !word.is_empty()).map(<[u8]>::to_vec)
    };
    // An unusual name is written as a connection string, in which backslashes escape.
    let name = name.and_then(|name| match name.strip_prefix(b"dbname=") {
        Some(quoted) => parse(quoted, true).tokens().next().map(|token| token.value()),
        None => Some(name),
    });
    Ok(name.map(|name| String::from_utf8_lossy(&name).into_owned()))
}
