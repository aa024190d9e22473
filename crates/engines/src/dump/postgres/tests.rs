use proptest::prelude::*;

use super::*;
use crate::dump::splitter::tests::statements;

fn one(sql: &str) -> Statement {
    statements(&format!("{sql};"), Syntax::Postgres).remove(0)
}

fn action(sql: &str) -> Action {
    statement::read(&one(sql), "postgres").action
}

#[test]
fn the_clusters_own_roles_are_never_changed() {
    for sql in [
        "CREATE ROLE postgres",
        "ALTER ROLE Postgres WITH PASSWORD 'x'",
        "ALTER USER \"postgres\" SET work_mem TO '1MB'",
        "ALTER ROLE CURRENT_USER NOLOGIN",
        "DROP ROLE IF EXISTS ann",
        "COMMENT ON ROLE pg_quorate_agent IS '7'",
        "GRANT pg_read_all_stats TO pg_quorate_peer WITH INHERIT TRUE GRANTED BY postgres",
        "REVOKE CONNECT ON DATABASE postgres FROM pg_quorate_peer",
        "UPDATE pg_catalog.pg_database SET datistemplate = false",
    ] {
        assert_eq!(action(sql), Action::Skip, "{sql}");
    }
    for sql in [
        "GRANT reader TO ann GRANTED BY postgres",
        "GRANT ALL ON TABLE quorate_notes TO postgres",
        "CREATE USER MAPPING FOR postgres SERVER s",
        "COMMENT ON TABLE t IS 'ALTER ROLE postgres'",
    ] {
        assert_eq!(action(sql), Action::Other, "{sql}");
    }
}

#[test]
fn a_dump_replaces_a_databases_objects_only_if_it_makes_them_all() {
    let replacement = |dump: &[&str], existing: &[&str]| {
        let mut effects = Effects::default();
        dump.iter().for_each(|sql| effects.add(action(sql)));
        let existing = existing.iter().map(|name| format!("public.{name}")).collect();
        effects.replacement("app", &existing).map(|lost| (lost.objects.len(), lost.needs_dropping))
    };
    let (create, drop) = ("CREATE TABLE public.a (i int)", "DROP TABLE IF EXISTS public.a");
    assert_eq!(replacement(&[create], &["b"]), Ok((0, false)));
    assert_eq!(replacement(&[create], &["a"]), Ok((1, true)));
    assert_eq!(replacement(&[drop, create], &["a", "b"]), Ok((1, false)));
    for sweeping in ["DROP SCHEMA public CASCADE", "DROP OWNED BY app", "DROP EXTENSION e CASCADE"]
    {
        assert_eq!(replacement(&[sweeping], &["a", "b"]), Ok((2, false)), "{sweeping}");
    }
    let refusal = replacement(&[create], &["a", "b"]).unwrap_err().to_string();
    assert!(refusal.contains("and also public.b, which the dump lacks"), "{refusal}");
}

#[test]
fn a_missing_locale_falls_back_to_the_same_language() {
    let create = one("CREATE DATABASE a WITH ENCODING = 'UTF8' LOCALE = 'de_DE.UTF-8'");
    let (first, _) = &statement::with_other_locales(&create)[0];
    assert!(first.ends_with("ENCODING 'UTF8' LOCALE_PROVIDER icu ICU_LOCALE 'de-DE'"), "{first}");
}

proptest! {
    #[test]
    fn no_statement_causes_a_panic(
        sql in "(CREATE|ALTER|GRANT|SET|DROP|COPY)( (TABLE|DATABASE|ROLE|ON|TO|GRANTED BY|OWNER|\
            TABLESPACE|LOCALE|UNLOGGED|a|'b'|[(),.=\"']|\\$\\$|E')){0,10}"
    ) {
        let statement = Statement { sql: sql.clone().into(), ..one("SELECT 1") };
        statement.edited(statement::read(&statement, "postgres").edits);
        statement::with_other_locales(&statement);
        roles::with_owner(&sql, &statement, "ann");
    }
}
