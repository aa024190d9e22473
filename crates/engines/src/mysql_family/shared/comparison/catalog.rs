//! The SQL that hashes definitions and rows on MySQL and MariaDB.

use quorate_protocol::comparison::Object;

use crate::Error;
use crate::comparison::{Catalog, LIST, SCAN, add_part};
use crate::mysql_family::shared::accounts::is_client;
use crate::mysql_family::shared::connection::{Connection, column, identifier, literal};

const SYSTEM_DATABASES: &str = "'mysql', 'sys', 'performance_schema', 'information_schema'";

/// Views and sequences have a row in `TABLES` too.
const TABLE_KIND: &str = "CASE WHEN TABLE_TYPE LIKE '%VIEW' THEN 'view' \
    WHEN TABLE_TYPE = 'SEQUENCE' THEN 'sequence' ELSE 'table' END";

/// Whether a table has rows to compare. A sequence's row differs between members, because each
/// caches its own values. Reading a MEMORY table after a restart makes the server log a transaction
/// that empties it. The other listed engines keep their rows elsewhere.
const HAS_ROWS: &str = "TABLE_TYPE IN ('BASE TABLE', 'SYSTEM VERSIONED') AND IFNULL(ENGINE, '') \
    NOT IN ('MEMORY', 'FEDERATED', 'MRG_MyISAM', 'CONNECT', 'SPIDER', 'SPHINX')";

/// A table of `information_schema` that holds a part of some objects' definitions.
struct Definitions {
    table: &'static str,
    /// Expressions for an object's kind, database and name.
    key: [&'static str; 3],
    /// The columns that must be equal on every member.
    columns: &'static str,
}

const OF_TABLE: [&str; 3] = ["'table'", "TABLE_SCHEMA", "TABLE_NAME"];

/// An event's status is left out, because only the primary runs events.
const DEFINITIONS: &[Definitions] = &[
    Definitions {
        table: "SCHEMATA",
        key: ["'database'", "''", "SCHEMA_NAME"],
        columns: "DEFAULT_COLLATION_NAME",
    },
    Definitions {
        table: "TABLES",
        key: [TABLE_KIND, "TABLE_SCHEMA", "TABLE_NAME"],
        columns: "TABLE_TYPE ENGINE TABLE_COLLATION",
    },
    Definitions {
        table: "COLUMNS",
        key: OF_TABLE,
        columns: "COLUMN_NAME ORDINAL_POSITION COLUMN_TYPE IS_NULLABLE COLUMN_DEFAULT \
            COLLATION_NAME EXTRA GENERATION_EXPRESSION",
    },
    Definitions {
        table: "STATISTICS",
        key: OF_TABLE,
        columns: "INDEX_NAME SEQ_IN_INDEX COLUMN_NAME NON_UNIQUE SUB_PART INDEX_TYPE",
    },
    Definitions {
        table: "PARTITIONS",
        key: OF_TABLE,
        columns: "PARTITION_NAME SUBPARTITION_NAME PARTITION_METHOD PARTITION_EXPRESSION \
            PARTITION_DESCRIPTION",
    },
    Definitions {
        table: "TABLE_CONSTRAINTS",
        key: OF_TABLE,
        columns: "CONSTRAINT_NAME CONSTRAINT_TYPE",
    },
    Definitions {
        table: "KEY_COLUMN_USAGE",
        key: OF_TABLE,
        columns: "CONSTRAINT_NAME COLUMN_NAME REFERENCED_TABLE_SCHEMA REFERENCED_TABLE_NAME \
            REFERENCED_COLUMN_NAME",
    },
    Definitions {
        table: "VIEWS",
        key: ["'view'", "TABLE_SCHEMA", "TABLE_NAME"],
        columns: "VIEW_DEFINITION CHECK_OPTION DEFINER SECURITY_TYPE",
    },
    Definitions {
        table: "ROUTINES",
        key: ["LOWER(ROUTINE_TYPE)", "ROUTINE_SCHEMA", "ROUTINE_NAME"],
        columns: "ROUTINE_DEFINITION DTD_IDENTIFIER IS_DETERMINISTIC SECURITY_TYPE DEFINER SQL_MODE",
    },
    Definitions {
        table: "PARAMETERS",
        key: ["LOWER(ROUTINE_TYPE)", "SPECIFIC_SCHEMA", "SPECIFIC_NAME"],
        columns: "ORDINAL_POSITION PARAMETER_MODE PARAMETER_NAME DTD_IDENTIFIER",
    },
    Definitions {
        table: "TRIGGERS",
        key: ["'trigger'", "TRIGGER_SCHEMA", "TRIGGER_NAME"],
        columns: "EVENT_OBJECT_TABLE EVENT_MANIPULATION ACTION_TIMING ACTION_ORDER \
            ACTION_STATEMENT DEFINER SQL_MODE",
    },
    Definitions {
        table: "EVENTS",
        key: ["'event'", "EVENT_SCHEMA", "EVENT_NAME"],
        columns: "EVENT_DEFINITION EXECUTE_AT INTERVAL_VALUE INTERVAL_FIELD ENDS DEFINER SQL_MODE",
    },
];

/// The tables in `mysql` that define accounts, with their columns for the user and the host. Each
/// server has only some of them.
const GRANT_TABLES: &[[&str; 3]] = &[
    ["user", "User", "Host"],
    ["db", "User", "Host"],
    ["tables_priv", "User", "Host"],
    ["columns_priv", "User", "Host"],
    ["procs_priv", "User", "Host"],
    ["proxies_priv", "User", "Host"],
    ["global_grants", "USER", "HOST"],
    ["default_roles", "USER", "HOST"],
    ["role_edges", "TO_USER", "TO_HOST"],
    ["roles_mapping", "User", "Host"],
];

/// Each member fills in these columns of the grant tables by itself.
const LOCAL_GRANT_COLUMNS: &[&str] = &["Timestamp", "Grantor", "password_last_changed"];

struct Column {
    name: String,
    data_type: String,
}

pub(super) fn qualified(table: &Object) -> String {
    format!("{}.{}", identifier(&table.database), identifier(&table.name))
}

/// The sum of a 64-bit hash of each row's values. `CONCAT_WS` skips a NULL, so the values have to
/// say by themselves which of them are NULL.
fn sum_of_hashes(values: &[String]) -> String {
    let row = format!("CONCAT_WS(_binary',', '', {})", values.join(", "));
    format!("IFNULL(SUM(CAST(CONV(LEFT(SHA2({row}, 256), 16), 16, 10) AS UNSIGNED)), 0)")
}

/// Expressions that give different text for any two rows that differ in these columns.
fn values(columns: &[Column]) -> Vec<String> {
    let value = |column: &Column| {
        let name = identifier(&column.name);
        match column.data_type.as_str() {
            // The server prints only six digits of a FLOAT, but all digits of a DOUBLE expression.
            "float" | "double" => format!("ISNULL({name}), {name} * 1E0"),
            "bit" => format!("ISNULL({name}), {name} + 0"),
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "decimal" | "date"
            | "time" | "datetime" | "timestamp" | "year" => format!("ISNULL({name}), {name}"),
            "char" | "varchar" | "binary" | "varbinary" | "enum" | "set" => {
                format!("IFNULL(LENGTH({name}), -1), CAST({name} AS BINARY)")
            }
            // The types above fit in a row of 64 kB. Any other value could exceed
            // `max_allowed_packet`, so it is hashed first.
            _ => format!("ISNULL({name}), SHA2({name}, 256)"),
        }
    };
    columns.iter().map(value).collect()
}

/// A table's stored columns. A virtual column may depend on the time or the session that reads it.
async fn stored_columns(
    session: &mut Connection,
    database: &str,
    table: &str,
) -> Result<Vec<Column>, Error> {
    let query = format!(
        "SELECT COLUMN_NAME AS name, DATA_TYPE AS type \
         FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = {} AND TABLE_NAME = {} \
         AND EXTRA NOT LIKE '%VIRTUAL%' ORDER BY ORDINAL_POSITION",
        literal(database),
        literal(table),
    );
    let read = |row| Ok(Column { name: column(row, "name")?, data_type: column(row, "type")? });
    session.rows(SCAN, &query).await?.iter().map(read).collect()
}

/// The query for a table's `count` of rows and their `hash`.
pub(super) async fn checksum_query(
    session: &mut Connection,
    table: &Object,
) -> Result<String, Error> {
    let columns = stored_columns(session, &table.database, &table.name).await?;
    let table_type = format!(
        "SELECT 1 FROM information_schema.TABLES WHERE TABLE_SCHEMA = {} AND TABLE_NAME = {} \
         AND TABLE_TYPE = 'SYSTEM VERSIONED'",
        literal(&table.database),
        literal(&table.name),
    );
    let has_history = !session.rows(SCAN, &table_type).await?.is_empty();
    let history = if has_history { " FOR SYSTEM_TIME ALL" } else { "" };
    let hash = if columns.is_empty() { "0".to_owned() } else { sum_of_hashes(&values(&columns)) };
    Ok(format!("SELECT COUNT(*) AS count, {hash} AS hash FROM {}{history}", qualified(table)))
}

/// Lists the users' databases, all that is in them, and the accounts.
pub(super) async fn read(session: &mut Connection) -> Result<Catalog, Error> {
    let mut catalog = Catalog::new();
    for definitions in DEFINITIONS {
        for row in session.rows(LIST, &definitions.query()).await? {
            let (database, name) = (column(&row, "home")?, column(&row, "name")?);
            let object = Object { database, name, kind: column(&row, "kind")? };
            // The columns of views and sequences are listed as if they belonged to tables.
            if definitions.key != OF_TABLE || catalog.contains_key(&object) {
                add_part(&mut catalog, object, column(&row, "hash")?, column(&row, "has_rows")?);
            }
        }
    }
    for [table, user, host] in GRANT_TABLES {
        let mut columns = stored_columns(session, "mysql", table).await?;
        columns.retain(|column| !LOCAL_GRANT_COLUMNS.contains(&column.name.as_str()));
        if columns.is_empty() {
            continue;
        }
        let hash = sum_of_hashes(&values(&columns));
        let query = format!(
            "SELECT {user} AS name, {host} AS origin, {hash} AS hash FROM mysql.{table} GROUP BY 1, 2"
        );
        for row in session.rows(LIST, &query).await? {
            let (user, host): (String, String) = (column(&row, "name")?, column(&row, "origin")?);
            // Quorate's own accounts are not replicated, so they may differ between members.
            if is_client(&user) {
                let name = format!("{user}@{host}");
                let account = Object { database: String::new(), name, kind: "account".to_owned() };
                add_part(&mut catalog, account, column(&row, "hash")?, false);
            }
        }
    }
    Ok(catalog)
}

impl Definitions {
    fn query(&self) -> String {
        let Self { table, key: [kind, database, name], columns } = self;
        let values = columns.split(' ').map(|name| format!("ISNULL({name}), SHA2({name}, 256)"));
        let hash = sum_of_hashes(&values.collect::<Vec<_>>());
        let has_rows = if *table == "TABLES" { HAS_ROWS } else { "0" };
        let owner = if *table == "SCHEMATA" { name } else { database };
        // The names are compared as bytes, because MariaDB's catalog ignores their case.
        format!(
            "SELECT {kind} AS kind, CAST({database} AS BINARY) AS home, \
             CAST({name} AS BINARY) AS name, MAX({has_rows}) AS has_rows, {hash} AS hash \
             FROM information_schema.{table} \
             WHERE CAST({owner} AS BINARY) NOT IN ({SYSTEM_DATABASES}) GROUP BY 1, 2, 3"
        )
    }
}
