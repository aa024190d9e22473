//! Makes every table an InnoDB table, because only those are copied and replicated safely.

use super::statement::{Object, quote};
use crate::dump::tokens::{
    Cursor, Edit, Kind, Statement, Token, position_of, position_outside_parentheses, remove,
    render_text, split_list,
};

/// Options that name a location on the server that was dumped.
const LOCATION_OPTIONS: [&str; 3] = ["DATA DIRECTORY", "INDEX DIRECTORY", "TABLESPACE"];

/// Options that InnoDB refuses, or that mean something else to it.
const OPTIONS_OF_OTHER_ENGINES: [&str; 8] = [
    "ROW_FORMAT",
    "KEY_BLOCK_SIZE",
    "PAGE_CHECKSUM",
    "TRANSACTIONAL",
    "INSERT_METHOD",
    "CONNECTION",
    "DELAY_KEY_WRITE",
    "PACK_KEYS",
];

/// The words that begin an index or a constraint in a table's definition.
const NOT_A_COLUMN: &str = "PRIMARY UNIQUE KEY INDEX FULLTEXT SPATIAL CONSTRAINT FOREIGN CHECK";

/// A `CREATE TABLE`, `CREATE SEQUENCE` or `ALTER TABLE` statement as it has to be run.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Conversion {
    pub sql: Vec<u8>,
    /// The storage engine that the dump asked for, unless that is InnoDB.
    pub engine: Option<String>,
    /// For a MERGE table, the statement that makes it a view once its parts exist.
    pub final_view: Option<String>,
    /// What behaves differently from now on.
    pub notes: Vec<&'static str>,
}

/// The columns and indexes of a `CREATE TABLE`, and the tokens that follow them.
fn definitions<'a>(tokens: &'a [Token<'a>]) -> (Vec<&'a [Token<'a>]>, &'a [Token<'a>]) {
    let opening = tokens.iter().position(|token| token.is("("));
    let mut cursor = Cursor(&tokens[opening.unwrap_or(0)..]);
    let is_create = Cursor(tokens).eat("CREATE");
    match cursor.parenthesized() {
        Some(list) if is_create => (split_list(list), cursor.0),
        _ => (Vec::new(), tokens),
    }
}

fn column_name(definition: &[Token<'_>]) -> Option<String> {
    definition.first().filter(|first| !first.is_any(NOT_A_COLUMN)).map(Token::name)
}

/// The names of the columns that a `CREATE TABLE` defines.
pub(super) fn columns(statement: &Statement) -> Vec<String> {
    let tokens = Vec::from_iter(statement.tokens());
    definitions(&tokens).0.into_iter().filter_map(column_name).collect()
}

pub(super) fn convert(statement: &Statement, table: &Object) -> Conversion {
    let tokens = Vec::from_iter(statement.tokens());
    let (definitions, options) = definitions(&tokens);
    let options = &options[..position_of(options, "SELECT").unwrap_or(options.len())];
    let is_alter = Cursor(&tokens).eat("ALTER");
    let mut conversion = Conversion::default();
    let mut edits = Vec::new();
    for engine in option_values(options, "ENGINE") {
        // In ALTER TABLE the word can also be a column's name, which a type follows.
        let is_engine =
            !is_alter || engine.is_any("MyISAM Aria MEMORY HEAP CSV ARCHIVE BLACKHOLE RocksDB");
        if is_engine && !engine.name().eq_ignore_ascii_case("InnoDB") {
            conversion.engine = Some(engine.name());
            edits.push((engine.range(), "InnoDB".to_owned()));
        }
    }
    let engine = conversion.engine.as_deref().map(str::to_uppercase);
    if Cursor(&tokens).eat("CREATE SEQUENCE") {
        edits.extend(without_cache(&tokens, &mut conversion.notes));
    } else if !is_alter {
        edits.extend(remove_options(options, &LOCATION_OPTIONS));
        if !edits.is_empty() && engine.is_none() {
            conversion.notes.push("These tables are in the default tablespace and folder");
        }
        let is_fixed = option_values(options, "ROW_FORMAT").any(|format| format.is("FIXED"));
        if engine.is_some() {
            edits.extend(remove_options(options, &OPTIONS_OF_OTHER_ENGINES));
            edits.extend(adapt_indexes(&definitions, &mut conversion.notes));
        } else if is_fixed {
            edits.extend(remove_options(options, &["ROW_FORMAT"]));
        }
    }
    conversion.sql = statement.edited(edits);
    match engine.as_deref() {
        Some("MRG_MYISAM" | "MERGE") => {
            merge_as_view(table, &definitions, options, &mut conversion)
        }
        Some("BLACKHOLE") => conversion.notes.push("These BLACKHOLE tables now keep their rows"),
        Some("FEDERATED" | "CONNECT" | "SPIDER") => conversion.notes.push(
            "These tables showed rows of another server, and now hold only what the dump has",
        ),
        _ => {}
    }
    conversion
}

/// The value of each `name value` or `name = value`, also in the definitions of partitions.
fn option_values<'a>(
    options: &'a [Token<'a>],
    name: &'a str,
) -> impl Iterator<Item = &'a Token<'a>> {
    (0..options.len()).filter_map(move |at| {
        let mut cursor = Cursor(&options[at..]);
        cursor.eat(name).then_some(())?;
        cursor.eat("=");
        cursor.take().filter(|value| value.kind != Kind::Symbol)
    })
}

fn remove_options(options: &[Token<'_>], names: &[&str]) -> Vec<Edit> {
    let mut edits = Vec::new();
    for at in 0..options.len() {
        let mut cursor = Cursor(&options[at..]);
        if cursor.eat_any(names).is_some() {
            cursor.eat("=");
            if cursor.name().is_some() {
                let start = at - usize::from(at > 0 && options[at - 1].is(","));
                edits.extend(remove(&options[start..options.len() - cursor.0.len()]));
            }
        }
    }
    edits
}

/// Galera refuses a sequence that caches its values, because each member would have its own cache.
fn without_cache(tokens: &[Token<'_>], notes: &mut Vec<&'static str>) -> Vec<Edit> {
    let Some(last) = tokens.last().filter(|_| position_of(tokens, "NOCACHE").is_none()) else {
        return Vec::new();
    };
    notes.push("Galera cannot cache the values of a sequence, so these are now NOCACHE");
    let mut edits = remove_options(tokens, &["CACHE"]);
    let end = position_of(tokens, "ENGINE").map_or(last.range().end, |at| tokens[at].range().start);
    edits.push((end..end, " NOCACHE ".to_owned()));
    edits
}

/// InnoDB has no hash indexes, and needs an index that begins with the `AUTO_INCREMENT` column.
fn adapt_indexes(definitions: &[&[Token<'_>]], notes: &mut Vec<&'static str>) -> Vec<Edit> {
    let (columns, indexes): (Vec<&[Token<'_>]>, Vec<_>) =
        definitions.iter().partition(|definition| column_name(definition).is_some());
    let mut edits = Vec::new();
    let mut leading_columns = Vec::new();
    for index in indexes {
        edits.extend(remove_options(index, &["KEY_BLOCK_SIZE"]));
        // A unique hash index of MariaDB may cover a column that is too long for any other kind.
        if let Some(at) = position_of(index, "USING HASH").filter(|_| !index[0].is("UNIQUE")) {
            edits.extend(remove(&index[at..at + 2]));
        }
        let first = position_outside_parentheses(index, "(").and_then(|at| index.get(at + 1));
        leading_columns.extend(first.map(|column| column.name().to_lowercase()));
    }
    let has = |column: &[Token<'_>], words| column[1..].iter().any(|token| token.is_any(words));
    let counter = columns.into_iter().find(|column| has(column, "AUTO_INCREMENT"));
    if let Some(counter) = counter.filter(|column| !has(column, "KEY UNIQUE"))
        && !leading_columns.contains(&counter[0].name().to_lowercase())
        && let Some(last) = definitions.last().and_then(|definition| definition.last())
    {
        let end = last.range().end;
        edits.push((end..end, format!(", KEY ({})", quote(&counter[0].name()))));
        notes.push(
            "In these tables AUTO_INCREMENT now counts across the table, and not within each group",
        );
    }
    edits
}

/// Turns a MERGE table into a view. A dump has no rows for a MERGE table, which only shows the rows
/// of other tables. Those tables may come later in the dump, so at first the view has only its
/// columns.
fn merge_as_view(
    table: &Object,
    definitions: &[&[Token<'_>]],
    options: &[Token<'_>],
    conversion: &mut Conversion,
) {
    let columns = definitions.iter().copied().filter_map(column_name);
    let columns = Vec::from_iter(columns.map(|name| quote(&name)));
    let view = format!(
        "CREATE OR REPLACE SQL SECURITY INVOKER VIEW {} ({}) AS",
        table.quoted(),
        columns.join(", ")
    );
    let nulls = vec!["NULL"; columns.len()].join(", ");
    conversion.sql = format!("{view} SELECT {nulls} FROM DUAL WHERE FALSE").into_bytes();
    let mut union = Cursor(&options[position_of(options, "UNION").map_or(0, |at| at + 1)..]);
    union.eat("=");
    conversion.final_view = union.parenthesized().filter(|parts| !parts.is_empty()).map(|parts| {
        let selects = split_list(parts).into_iter().map(|part| match part {
            [name] => format!("SELECT * FROM {}.{}", quote(&table.database), quote(&name.name())),
            _ => format!("SELECT * FROM {}", render_text(part)),
        });
        format!("{view} {}", Vec::from_iter(selects).join(" UNION ALL "))
    });
    conversion.engine = None;
    conversion.notes = vec!["These MERGE tables are now read-only views of their parts"];
}
