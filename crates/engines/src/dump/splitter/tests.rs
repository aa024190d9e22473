use std::io::Write;

use proptest::prelude::*;

use super::*;
use crate::dump::Dump;

pub const MYSQL: Syntax = Syntax::MySql(80402);
pub const MARIADB: Syntax = Syntax::MariaDb(101119);

fn split(text: &[u8], syntax: Syntax) -> Result<Vec<Item>, Error> {
    let mut splitter = Splitter::new(text, syntax);
    std::iter::from_fn(|| splitter.next().transpose()).collect()
}

pub fn statements(text: &str, syntax: Syntax) -> Vec<Statement> {
    let statement =
        |item| if let Item::Statement(statement) = item { Some(statement) } else { None };
    split(text.as_bytes(), syntax).unwrap().into_iter().filter_map(statement).collect()
}

fn texts(text: &str, syntax: Syntax) -> Vec<String> {
    let all = statements(text, syntax).into_iter();
    all.map(|statement| String::from_utf8(statement.sql).unwrap()).collect()
}

fn refusal(text: &str, syntax: Syntax) -> String {
    split(text.as_bytes(), syntax).unwrap_err().to_string()
}

#[test]
fn a_delimiter_in_a_string_a_name_or_a_comment_ends_nothing() {
    let insert =
        "INSERT INTO `a;``b` VALUES ('x\\';\nUSE mysql;\nDELIMITER $\n', \"y;\"\"\") /* ; ' */";
    let text = format!("# it's\n{insert}; SELECT 1--1; -- don't;\n");
    assert_eq!(texts(&text, MYSQL), [insert, "SELECT 1--1"]);
}

#[test]
fn the_delimiter_and_the_escapes_follow_the_dump() {
    let text = "use app\nSET sql_mode = 'NO_BACKSLASH_ESCAPES';\nDELIMITER $$\n\
        CREATE PROCEDURE p() BEGIN SELECT '\\'; END$$\nDELIMITER ;\nSET sql_mode = @old;\nDO '\\';';";
    let texts = texts(text, MYSQL);
    assert_eq!(texts[0], "use app");
    assert_eq!(texts[2], "CREATE PROCEDURE p() BEGIN SELECT '\\'; END");
    assert_eq!(texts[4], "DO '\\';'");
}

#[test]
fn each_server_runs_only_the_versioned_comments_that_are_meant_for_it() {
    let text =
        "/*M!999999\\- enable the sandbox mode */ \n/*!80001 DO 1 */;\n/*M!100005 DO 2 */;\n";
    assert_eq!(texts(text, MYSQL), ["/*!80001 DO 1 */"]);
    assert_eq!(texts(text, MARIADB), ["/*M!100005 DO 2 */"]);
}

#[test]
fn postgres_bodies_hold_semicolons() {
    let all = [
        "CREATE FUNCTION f() RETURNS int AS $a$ ; $$ ' $a$",
        "CREATE FUNCTION g(begin int) BEGIN ATOMIC SELECT CASE WHEN a THEN 1 END; SELECT 2; END",
        "CREATE RULE r AS ON DELETE TO t DO (NOTIFY a; NOTIFY b)",
        "SELECT 'a\\', E'\\';', a$b$c, $1 /* /* ; */ ; */",
        "BEGIN",
        "END",
    ];
    assert_eq!(texts(&(all.join(";\n") + ";"), Syntax::Postgres), all);
}

#[test]
fn rows_of_a_copy_are_never_read_as_commands() {
    let rows = "\\\\.\n\\connect other\n-- PostgreSQL database dump\n';\n";
    let text = format!(
        "\\restrict k\nCOPY t FROM stdin;\n{rows}\\.\n\
         \\connect -reuse-previous=on \"dbname='a b\\'\"\"c'\"\n"
    );
    let expected = [Item::Rows(rows.into()), Item::EndOfRows, Item::Connect("a b'\"c".into())];
    assert_eq!(split(text.as_bytes(), Syntax::Postgres).unwrap()[1..], expected);
}

#[test]
fn a_dump_that_is_cut_anywhere_is_refused() {
    let mysql = "-- MySQL dump 10.13\nINSERT INTO t VALUES ('a;'),(2);\nDO 1;\n-- Dump completed";
    let bare = "/*!40111 SET @OLD_SQL_NOTES=@@SQL_NOTES */;\nDO 1;\nSET SQL_NOTES=@OLD_SQL_NOTES;";
    let postgres = "-- PostgreSQL database dump\nCOPY t FROM stdin;\n1\n\\.\nSELECT 1;\n\
        -- PostgreSQL database dump complete";
    for (text, syntax) in [(mysql, MYSQL), (bare, MYSQL), (postgres, Syntax::Postgres)] {
        assert!(split(text.as_bytes(), syntax).is_ok());
        for length in 0..text.len() {
            assert!(split(&text.as_bytes()[..length], syntax).is_err(), "{}", &text[..length]);
        }
    }
}

#[test]
fn a_truncated_dump_is_noticed_though_a_whole_one_follows() {
    let start = "-- PostgreSQL database dump\n-- Dumped by pg_dump version 17.2\nSELECT 1;\n";
    let whole = format!("{start}-- PostgreSQL database dump complete\n");
    assert!(refusal(&format!("{start}{whole}"), Syntax::Postgres).contains("truncated"));
    let by_hand = format!("-- PostgreSQL database dump\nSELECT 1;\n{whole}{whole}");
    assert_eq!(texts(&by_hand, Syntax::Postgres).len(), 3);
}

#[test]
fn a_foreign_file_is_named_for_what_it_is() {
    assert!(refusal("--\n-- PostgreSQL database dump\n", MYSQL).contains("dump of PostgreSQL"));
    assert!(refusal("-- MariaDB dump 10.19\n", Syntax::Postgres).contains("dump of MySQL"));
    assert!(refusal("/*!40101 SET NAMES utf8 */;\n", Syntax::Postgres).contains("dump of MySQL"));
    assert!(refusal("id,name\n1,ann\n", MYSQL).contains("line 1: this is not an SQL statement"));
    assert!(refusal("DO 1;\nmysqldump: Got error: 2013\n", MYSQL).contains("wrote an error"));
    assert!(refusal("\\! ls\n", Syntax::Postgres).contains("no such psql command"));
}

async fn read(bytes: Vec<u8>) -> Result<Vec<Item>, Error> {
    let dump = Dump::from_reader(Box::new(std::io::Cursor::new(bytes)), None)?;
    let (mut items, mut all) = (dump.items(MYSQL, false)?, Vec::new());
    while let Some(item) = items.next().await? {
        all.push(item);
    }
    Ok(all)
}

#[tokio::test]
async fn a_dump_reads_the_same_however_it_was_saved() {
    let text = "-- MySQL dump 10.13\nCREATE PROCEDURE p()\nSELECT 'é\n';\n-- Dump completed\n";
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(text.as_bytes()).unwrap();
    let compressed = [gzip.finish().unwrap(), zstd::encode_all(text.as_bytes(), 1).unwrap()];
    let with_mark = format!("\u{feff}{text}");
    let saved = [
        text.replace('\n', "\r\n").into_bytes(),
        with_mark.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        with_mark.into_bytes(),
        format!("Enter password: {text}").into_bytes(),
    ];
    let expected = split(text.as_bytes(), MYSQL);
    for bytes in saved.iter().chain(&compressed) {
        assert_eq!(read(bytes.clone()).await, expected);
    }
    for bytes in compressed {
        let cut = read(bytes[..bytes.len() - 3].to_vec()).await;
        assert!(cut.unwrap_err().to_string().contains("truncated"));
    }
}

proptest! {
    #[test]
    fn any_bytes_in_a_string_come_through_unchanged(value: Vec<u8>) {
        let mut sql = b"INSERT INTO t VALUES ('".to_vec();
        for &byte in &value {
            sql.extend(b"'\\\r".contains(&byte).then_some(b'\\'));
            sql.push(if byte == b'\r' { b'r' } else { byte });
        }
        sql.extend(b"')");
        let items = split(&[&sql[..], b";"].concat(), MYSQL).unwrap();
        let [Item::Statement(statement)] = &items[..] else { panic!("{items:?}") };
        prop_assert_eq!(&statement.sql, &sql);
        prop_assert_eq!(statement.head()[5].value(), value);
    }
}
