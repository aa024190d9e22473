//! Says what a statement of a PostgreSQL dump does.

use crate::dump::tokens::{Cursor, Edit, Kind, Statement, Token, position_of, remove};

/// The kinds of objects that are compared with those in the database.
const KINDS: [&str; 10] = [
    "TABLE",
    "FOREIGN TABLE",
    "VIEW",
    "MATERIALIZED VIEW",
    "FUNCTION",
    "PROCEDURE",
    "AGGREGATE",
    "TYPE",
    "DOMAIN",
    "SEQUENCE",
];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Action {
    /// A statement that would change one of the cluster's own roles, remove a role, or change the
    /// server.
    Skip,
    /// Creates, describes or selects a tablespace, whose folder the members do not have.
    Tablespace(String),
    Encoding(String),
    Set,
    Begin,
    /// Ends a transaction.
    End,
    CreateRole(String),
    /// Sets a role's attributes and password.
    AlterRole(String),
    CreateDatabase(String),
    DropDatabase(String),
    CreateSchema,
    /// Creates one of [`KINDS`]. The name is `schema.name`.
    Create {
        name: String,
        is_table: bool,
        is_unlogged: bool,
    },
    /// Drops or empties these objects.
    Destroy(Vec<String>),
    /// Drops something that holds no data, as the first part of a dump with `--clean` does.
    Clean,
    CreateLargeObject(u32),
    Copy(String),
    Insert(String),
    Other,
}

/// A statement's action, and the edits that it needs.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Step {
    pub action: Action,
    pub edits: Vec<Edit>,
}

fn is_quorate_role(role: &str) -> bool {
    role.starts_with("quorate_") || role.starts_with("pg_quorate_")
}

fn qualified(cursor: &mut Cursor<'_>) -> Option<String> {
    cursor.eat_any(&["IF NOT EXISTS", "IF EXISTS"]);
    cursor.eat("ONLY");
    let (schema, name) = cursor.qualified_name()?;
    Some(format!("{}.{name}", schema.as_deref().unwrap_or("public")))
}

pub(super) fn read(statement: &Statement, administrator: &str) -> Step {
    let mut tokens = statement.head();
    if !Cursor(&tokens).eat("INSERT") {
        tokens = statement.tokens().collect();
    }
    let mut reader = Reader { tokens: &tokens, administrator, edits: Vec::new() };
    Step { action: reader.action().unwrap_or(Action::Other), edits: reader.edits }
}

struct Reader<'a> {
    tokens: &'a [Token<'a>],
    administrator: &'a str,
    edits: Vec<Edit>,
}

impl Reader<'_> {
    fn action(&mut self) -> Option<Action> {
        let mut cursor = Cursor(self.tokens);
        let verb = cursor.take()?.name();
        let is_label = verb == "security" && cursor.eat("LABEL FOR") && cursor.take().is_some();
        if verb == "comment" || is_label {
            cursor.eat("ON");
        }
        let is_ddl = is_label || ["create", "alter", "drop", "comment"].contains(&verb.as_str());
        if is_ddl && cursor.eat("TABLESPACE") {
            cursor.eat("IF EXISTS");
            return Some(Action::Tablespace(cursor.name()?));
        }
        let is_mapping = { cursor }.eat("USER MAPPING");
        if is_ddl && !is_mapping && cursor.eat_any(&["ROLE", "USER", "GROUP"]).is_some() {
            return self.role(&verb, cursor);
        }
        match verb.as_str() {
            "insert" => cursor.eat("INTO").then(|| qualified(&mut cursor))?.map(Action::Insert),
            "copy" => {
                position_of(cursor.0, "FROM stdin").and(qualified(&mut cursor)).map(Action::Copy)
            }
            "begin" | "start" => Some(Action::Begin),
            "commit" | "end" | "rollback" | "abort" if !cursor.eat("TO") => Some(Action::End),
            "set" => self.setting(cursor),
            "grant" | "revoke" => self.privilege(),
            "create" => self.creation(cursor),
            "drop" => self.removal(cursor),
            "alter" => self.alteration(cursor),
            "truncate" | "delete" | "update" => {
                cursor.eat_any(&["TABLE", "FROM"]);
                let names = names(cursor)?;
                let is_catalog = names.iter().any(|name| name.starts_with("pg_catalog."));
                Some(if is_catalog { Action::Skip } else { Action::Destroy(names) })
            }
            "select" if cursor.eat("pg_catalog . lo_create (") => {
                cursor.name()?.parse().ok().map(Action::CreateLargeObject)
            }
            _ => None,
        }
    }

    fn is_protected(&self, role: &str) -> bool {
        role == self.administrator || is_quorate_role(role)
    }

    fn role(&self, verb: &str, mut cursor: Cursor<'_>) -> Option<Action> {
        let is_self = cursor.0.first()?.is_any("CURRENT_USER CURRENT_ROLE SESSION_USER");
        let role = cursor.name()?;
        let sets_attributes = !cursor.0.first().is_some_and(|word| word.is_any("SET RESET IN"));
        Some(match verb {
            _ if verb == "drop" || is_self || self.is_protected(&role) => Action::Skip,
            "create" => Action::CreateRole(role),
            "alter" if sets_attributes => Action::AlterRole(role),
            _ => Action::Other,
        })
    }

    fn setting(&self, mut cursor: Cursor<'_>) -> Option<Action> {
        let variable = cursor.name()?;
        cursor.eat_any(&["=", "TO"]);
        Some(match (variable.as_str(), cursor.name().unwrap_or_default()) {
            ("client_encoding", name) => {
                Action::Encoding(name.to_uppercase().replace("UTF-8", "UTF8"))
            }
            ("default_tablespace", name) if !name.is_empty() => Action::Tablespace(name),
            ("session", _) => Action::Other,
            _ => Action::Set,
        })
    }

    fn privilege(&mut self) -> Option<Action> {
        let tokens = self.tokens;
        if let Some(at) = position_of(tokens, "ON TABLESPACE") {
            return Some(Action::Tablespace(tokens.get(at + 2)?.name()));
        }
        let end = position_of(tokens, "GRANTED BY").unwrap_or(tokens.len());
        let grantees = tokens[..end].iter().rposition(|token| token.is_any("TO FROM"))?;
        let names = |tokens: &[Token<'_>]| {
            Vec::from_iter(
                tokens.iter().filter(|token| token.kind != Kind::Symbol).map(Token::name),
            )
        };
        if position_of(tokens, "ON").is_some() {
            return names(&tokens[grantees..end])
                .iter()
                .any(|name| is_quorate_role(name))
                .then_some(Action::Skip);
        }
        // The grantor of a membership has to be this cluster's first superuser, whatever its name.
        self.edits = remove(&tokens[end..tokens.len().min(end + 3)]);
        let changes_quorate_role =
            names(&tokens[..grantees]).iter().any(|name| is_quorate_role(name))
                || names(&tokens[grantees..end]).iter().any(|name| self.is_protected(name));
        changes_quorate_role.then_some(Action::Skip)
    }

    fn creation(&mut self, mut cursor: Cursor<'_>) -> Option<Action> {
        if cursor.eat("DATABASE") {
            let name = cursor.name()?;
            if let Some(at) = position_of(cursor.0, "TABLESPACE =") {
                self.edits = remove(cursor.0.get(at..at + 3)?);
            }
            return Some(Action::CreateDatabase(name));
        }
        if cursor.eat("SCHEMA") {
            return Some(Action::CreateSchema);
        }
        // The rows of an unlogged table would be on the primary only.
        let is_unlogged = cursor.eat("UNLOGGED");
        if is_unlogged {
            self.edits = remove(&self.tokens[1..2]);
        }
        let is_table = cursor.eat_any(&KINDS)? == "TABLE";
        Some(Action::Create { name: qualified(&mut cursor)?, is_table, is_unlogged })
    }

    fn removal(&self, mut cursor: Cursor<'_>) -> Option<Action> {
        if cursor.eat("DATABASE") {
            cursor.eat("IF EXISTS");
            return cursor.name().map(Action::DropDatabase);
        }
        let cascades = cursor.0.last()?.is("CASCADE");
        if cascades && cursor.eat("SCHEMA") {
            cursor.eat("IF EXISTS");
            let schemas = cursor.0.iter().step_by(2);
            return Some(Action::Destroy(schemas.map(|schema| schema.name() + ".*").collect()));
        }
        Some(match cursor.eat_any(&KINDS) {
            Some(_) => Action::Destroy(names(cursor)?),
            // The statement does not say which tables go with it.
            None if cascades || cursor.eat("OWNED") => Action::Destroy(vec!["*".to_owned()]),
            None => Action::Clean,
        })
    }

    fn alteration(&mut self, mut cursor: Cursor<'_>) -> Option<Action> {
        if cursor.eat("SYSTEM") {
            return Some(Action::Skip);
        }
        cursor.eat_any(&["TABLE", "FOREIGN TABLE"])?;
        qualified(&mut cursor)?;
        // The sequence of an identity column can be unlogged too.
        if let Some(at) = position_of(cursor.0, "UNLOGGED START") {
            self.edits = remove(&cursor.0[at..=at]);
        }
        let cleans =
            cursor.eat("DROP CONSTRAINT") || position_of(cursor.0, "DROP DEFAULT").is_some();
        cleans.then_some(Action::Clean)
    }
}

fn names(mut cursor: Cursor<'_>) -> Option<Vec<String>> {
    let mut names = vec![qualified(&mut cursor)?];
    while cursor.eat(",") {
        names.push(qualified(&mut cursor)?);
    }
    Some(names)
}

/// The `CREATE DATABASE` statements to try when the server lacks the locale of the dump's: the
/// same language from ICU, and then the cluster's own locale. Each comes with what to tell the user.
pub(super) fn with_other_locales(statement: &Statement) -> Vec<(String, String)> {
    use postgres_protocol::escape::{escape_identifier, escape_literal};
    let tokens = Vec::from_iter(statement.tokens());
    let option = |name: &str| Some(tokens.get(position_of(&tokens, name)? + 2)?.name());
    let Some(locale) = option("LC_COLLATE =").or_else(|| option("LOCALE =")) else {
        return Vec::new();
    };
    let create = format!(
        "CREATE DATABASE {} TEMPLATE template0 ENCODING {}",
        escape_identifier(&tokens[2].name()),
        escape_literal(&option("ENCODING =").unwrap_or("UTF8".into()))
    );
    let language = locale.split(['.', '@']).next().unwrap_or_default().replace('_', "-");
    let language = option("ICU_LOCALE =").unwrap_or(language);
    let lacking = format!("The server lacks the locale {locale}, so text sorts by");
    // A locale of Windows, such as English_United States.1252, means nothing to ICU.
    let is_language = language.split('-').next().is_some_and(|code| code.len() <= 3);
    let mut choices = vec![
        (
            format!("{create} LOCALE_PROVIDER icu ICU_LOCALE {}", escape_literal(&language)),
            format!("{lacking} ICU's {language} in"),
        ),
        (create.clone(), format!("{lacking} the cluster's locale in")),
        (format!("{create} LOCALE 'C'"), format!("{lacking} its bytes in")),
    ];
    choices.split_off(usize::from(!is_language))
}
