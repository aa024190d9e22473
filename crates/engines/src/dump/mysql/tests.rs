use proptest::prelude::*;

use super::accounts::{Account, Level};
use super::*;
use crate::dump::splitter::tests::{MARIADB, MYSQL, statements};
use crate::dump::tokens::Statement;

fn one(sql: &str) -> Statement {
    statements(&format!("{sql};"), MYSQL).remove(0)
}

fn table() -> Object {
    Object { database: "app".into(), kind: "TABLE".into(), name: "t".into() }
}

fn words(sql: Vec<u8>) -> String {
    Vec::from_iter(String::from_utf8(sql).unwrap().split_whitespace()).join(" ")
}

#[test]
fn a_setting_that_bypasses_the_log_or_changes_the_server_is_left_out() {
    let safe = |sql| settings::safe_part(&one(sql)).map(words);
    for sql in [
        "SET @@SESSION.SQL_LOG_BIN= 0",
        "SET @@GLOBAL.GTID_PURGED=/*!80000 '+'*/ 'a:1,\nb:2'",
        "/*!50606 SET GLOBAL INNODB_STATS_AUTO_RECALC=OFF */",
        "SET GLOBAL a = 1, b = 2",
        "set session `wsrep_on` = 0",
    ] {
        assert_eq!(safe(sql), None, "{sql}");
    }
    assert_eq!(
        safe("SET @a=@@sql_log_bin, sql_log_bin=0, b=1").unwrap(),
        "SET @a=@@sql_log_bin, b=1"
    );
    assert_eq!(safe("SET sql_mode = 'ANSI,NO_AUTO_CREATE_USER'").unwrap(), "SET sql_mode = 'ANSI'");
}

#[test]
fn only_the_table_options_are_converted() {
    let columns = "CREATE TABLE t (engine text DEFAULT 'ENGINE=MyISAM', row_format int)";
    let options = "ENGINE=MyISAM, ROW_FORMAT=FIXED COMMENT='ENGINE=CSV' \
        /*!50100 PARTITION BY KEY (a) (PARTITION p DATA DIRECTORY = '/d' ENGINE = MyISAM) */";
    let conversion = tables::convert(&one(&format!("{columns} {options}")), &table());
    assert_eq!(conversion.engine.as_deref(), Some("MyISAM"));
    let options = "ENGINE=InnoDB COMMENT='ENGINE=CSV' \
        /*!50100 PARTITION BY KEY (a) (PARTITION p ENGINE = InnoDB) */";
    assert_eq!(words(conversion.sql), format!("{columns} {options}"));

    for sql in ["ALTER TABLE t ADD engine text", "CREATE TABLE t (a int) ROW_FORMAT=COMPRESSED"] {
        assert_eq!(words(tables::convert(&one(sql), &table()).sql), sql);
    }
}

#[test]
fn a_counter_that_leads_no_index_gets_one() {
    let sql = "CREATE TABLE t (g int, id int AUTO_INCREMENT, PRIMARY KEY (g, id)) ENGINE=MyISAM";
    let converted = words(tables::convert(&one(sql), &table()).sql);
    assert!(converted.ends_with("PRIMARY KEY (g, id), KEY (`id`)) ENGINE=InnoDB"), "{converted}");
}

#[test]
fn only_statements_that_destroy_existing_data_need_consent() {
    let replaced = |sql| {
        let step = Scope::new(Some("app".into())).read(&one(sql)).unwrap();
        replaced_by(&step, &[table()].into())
    };
    for sql in ["DROP TABLE IF EXISTS u, `t`", "TRUNCATE app.t", "REPLACE INTO t VALUES (1)"] {
        assert_eq!(replaced(sql), ["app.t"], "{sql}");
    }
    assert_eq!(replaced("/*!40000 DROP DATABASE IF EXISTS `app`*/"), ["the whole database app"]);
    for sql in ["DROP TABLE u", "DROP EVENT t", "INSERT INTO t VALUES ('DROP TABLE t')"] {
        assert!(replaced(sql).is_empty(), "{sql}");
    }
}

#[test]
fn the_users_of_mysql_57_keep_their_hashes_and_privileges() {
    let dump = statements(
        "CREATE TABLE user (Host char(60), User char(32), Select_priv enum('N','Y'), \
           Repl_slave_priv enum('N','Y'), Drop_priv enum('N','Y'), ssl_type text, plugin text, \
           authentication_string text, PRIMARY KEY (Host, User));\n\
         INSERT INTO user VALUES ('%','o\\'n','Y','Y','N',_binary 'ANY','mysql_native_password',0x2A41);",
        MYSQL,
    );
    let mut rows = SystemRows::default();
    rows.read_definition("user", &dump[0]);
    rows.read_insert("user", &dump[1], &mut Report::default()).unwrap();
    let account = Account::new("o'n", "%");
    let clauses = "IDENTIFIED WITH `mysql_native_password` AS 0x2a41 REQUIRE SSL".into();
    let privileges = vec!["REPLICATION SLAVE".into(), "SELECT".into()];
    assert_eq!(
        grant_tables::changes(&rows, false),
        [
            Change::CreateUser { account: account.clone(), clauses },
            Change::Grant { account, privileges, level: Level::Global },
        ]
    );
}

#[test]
fn every_statement_about_a_reserved_account_is_recognised() {
    for sql in [
        "ALTER USER 'boss'@'%' IDENTIFIED BY 'x'",
        "ALTER USER CURRENT_USER() IDENTIFIED BY 'x'",
        "ALTER USER USER() IDENTIFIED BY 'x'",
        "CREATE OR REPLACE USER `quorate_agent`@`localhost`",
        "SET PASSWORD FOR boss@localhost = 'x'",
        "SET PASSWORD = 'x'",
        "DROP USER boss",
        "REVOKE ALL ON *.* FROM ann, quorate_probe",
        "GRANT ALL ON *.* TO boss IDENTIFIED BY 'x' WITH GRANT OPTION",
        "GRANT quorate_clone TO ann",
        "GRANT PROXY ON ``@`%` TO ann",
    ] {
        let statement = statements(&format!("{sql};"), MARIADB).remove(0);
        assert_eq!(Scope::new(None).read(&statement).unwrap().action, Action::Account, "{sql}");
        for change in accounts::changes(&statement, None).unwrap() {
            assert!(change.accounts().iter().any(|account| account.is_reserved("boss")), "{sql}");
        }
    }
}

proptest! {
    #[test]
    fn no_statement_causes_a_panic(
        sql in "(CREATE|ALTER|GRANT|SET|DROP|INSERT)( (TABLE|USER|ON|TO|GRANT OPTION|WITH|ENGINE|MERGE|\
            UNION|KEY|DEFINER|VALUES|AUTO_INCREMENT|a|'b'|[(),.*=@'`]|/\\*!|\\*/)){0,14}"
    ) {
        let statement = Statement { sql: sql.into(), ..one("DO 1") };
        Scope::new(None).read(&statement).ok();
        settings::safe_part(&statement);
        tables::convert(&statement, &table());
        accounts::changes(&statement, Some("app"));
        SystemRows::default().read_insert("user", &statement, &mut Report::default()).ok();
    }
}
