//! What each family of SQL allows in the names of an application's database and its owner.

use quorate_api::SqlRules;

/// The names that servers and their operators use themselves. Every engine refuses all of them, so
/// that a manifest stays valid when its application moves to another engine.
const RESERVED_NAMES: &[&str] = &[
    "postgres",
    "template0",
    "template1",
    "public",
    "none",
    "pg_*",
    "root",
    "mysql",
    "mysql.*",
    "mariadb.sys",
    "sys",
    "information_schema",
    "performance_schema",
    "quorate_*",
];

pub(crate) const POSTGRES: SqlRules = SqlRules {
    max_database_bytes: 63,
    max_user_bytes: 63,
    max_grant_pattern: None,
    reserved_names: RESERVED_NAMES,
    url_scheme: "postgresql",
    url_tls_query: "sslmode=require",
};

/// The rules of MySQL and MariaDB.
pub(crate) const MYSQL: SqlRules = SqlRules {
    max_database_bytes: 63,
    max_user_bytes: 32,
    max_grant_pattern: Some(64),
    reserved_names: RESERVED_NAMES,
    url_scheme: "mysql",
    url_tls_query: "ssl-mode=REQUIRED",
};

#[cfg(test)]
mod tests {
    use quorate_api::{DatabaseAndOwner, LogicalDatabase, Password};
    use serde_json::json;

    use super::*;
    use crate::PROFILES;

    fn database(database: &str, owner: &str, password: &str) -> DatabaseAndOwner {
        DatabaseAndOwner {
            database: database.into(),
            owner: owner.into(),
            password: Password(password.into()),
        }
    }

    fn rules_of(engine: &str) -> &'static SqlRules {
        PROFILES.iter().find(|profile| profile.name == engine).unwrap().sql.unwrap()
    }

    #[test]
    fn special_characters_stay_in_their_part_of_the_url() {
        let values = database("a/b?c", "é:@", "p#%\\ '").secret_values(&POSTGRES, "h", "1", true);
        assert_eq!(
            values["url"],
            "postgresql://%C3%A9%3A%40:p%23%25%5C%20%27@h:1/a%2Fb%3Fc?sslmode=require"
        );
    }

    #[test]
    fn a_url_asks_for_tls_with_the_option_of_its_engine() {
        let url = |engine, tls| {
            database("d", "u", "p").secret_values(rules_of(engine), "h", "1", tls)["url"].clone()
        };
        assert_eq!(url("postgres", true), "postgresql://u:p@h:1/d?sslmode=require");
        assert_eq!(url("mysql", true), "mysql://u:p@h:1/d?ssl-mode=REQUIRED");
        assert_eq!(url("mariadb", true), url("mysql", true));
        assert_eq!(url("mysql", false), "mysql://u:p@h:1/d");
    }

    #[test]
    fn a_name_that_a_server_would_truncate_or_reserves_is_refused() {
        let field = |database: DatabaseAndOwner, rules| {
            database.validate(rules).err().map(|invalid| invalid.field)
        };
        let long = "x".repeat(33);
        assert_eq!(field(database("a'\"`; b", &long, "s3cret"), &POSTGRES), None);
        assert_eq!(field(database("a", &long, "s3cret"), &MYSQL).unwrap(), "owner");
        assert_eq!(field(database(&"a_".repeat(22), "a", "s3cret"), &MYSQL).unwrap(), "name");
        for name in ["", "MySQL", "pg_x", "a ", "a\nb", &"é".repeat(32)] {
            assert_eq!(
                field(database(name, "a", "s3cret"), &POSTGRES).unwrap(),
                "name",
                "{name:?}"
            );
        }
        let refusal = database("a", "a", "s3cret\n").validate(&MYSQL).unwrap_err();
        assert!(refusal.field == "password" && !refusal.problem.contains("s3cret"));
    }

    #[test]
    fn a_long_owner_is_refused_only_once_the_engine_is_known() {
        let spec = json!({"cluster": "shop", "owner": "x".repeat(33)});
        let resource: LogicalDatabase =
            serde_json::from_value(json!({"metadata": {"name": "blog"}, "spec": spec})).unwrap();
        assert_eq!(resource.validate(PROFILES), Ok(()));
        let accepting = PROFILES.iter().filter(|profile| resource.validate_for(profile).is_ok());
        assert_eq!(Vec::from_iter(accepting.map(|profile| profile.name)), ["postgres"]);
    }
}
