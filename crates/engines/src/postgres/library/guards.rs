//! Refuses the few statements that would stop the cluster, before they change anything.

use core::ffi::{CStr, c_int};

use crate::server::{self, Oid};

const IS_OPEN: &CStr = c"SELECT FROM pg_catalog.pg_database \
    WHERE datname OPERATOR(pg_catalog.=) 'postgres' \
    AND datallowconn AND datconnlimit OPERATOR(pg_catalog.<) 0";

/// Whether the running statement has altered the database `postgres`.
static mut HAS_ALTERED_DATABASE: bool = false;

unsafe fn refuse(message: &CStr) {
    server::raise(server::ERROR, b"0A000", message);
}

pub unsafe fn before_statement(tag: &CStr) {
    HAS_ALTERED_DATABASE = false;
    if tag == c"CREATE TABLESPACE" {
        refuse(
            c"tablespaces are not supported, because each member has one volume. \
            Leave them out, as pg_dump does with --no-tablespaces",
        );
    } else if tag == c"ALTER SYSTEM" {
        refuse(
            c"ALTER SYSTEM would change only this member. \
            Use \"quorate set\" or spec.parameters, which reach all of them",
        );
    }
}

/// The server calls this before it drops an object, and after it has altered one.
pub unsafe fn on_object_access(access: c_int, catalog: Oid, object: Oid) {
    let our_database = || server::get_database_oid(c"postgres".as_ptr(), true);
    let is_our_database = || object == our_database();
    let is_our_language = || {
        server::MyDatabaseId == our_database()
            && object == server::get_language_oid(c"plpgsql".as_ptr(), true)
    };
    match (access, catalog) {
        (server::OAT_DROP, server::PG_AUTHID) if server::is_quorate_role(object) => {
            refuse(c"this role cannot be dropped, because Quorate logs in with it");
        }
        (server::OAT_DROP, server::PG_DATABASE) if is_our_database() => refuse(
            c"the database postgres cannot be dropped, because Quorate logs in to it. \
            Drop what is in it instead",
        ),
        (server::OAT_DROP, server::PG_LANGUAGE) if is_our_language() => refuse(
            c"plpgsql cannot be dropped from the database postgres, because Quorate uses it there. \
            Use REVOKE USAGE ON LANGUAGE to keep other roles from it",
        ),
        (server::OAT_POST_ALTER, server::PG_DATABASE) => HAS_ALTERED_DATABASE = is_our_database(),
        _ => {}
    }
}

/// Checks the result of an `ALTER DATABASE postgres`. An error here still rolls the statement back.
pub unsafe fn after_statement() {
    if !HAS_ALTERED_DATABASE {
        return;
    }
    HAS_ALTERED_DATABASE = false;
    server::SPI_connect();
    server::SPI_execute(IS_OPEN.as_ptr(), false, 1);
    let is_open = server::SPI_processed == 1;
    server::SPI_finish();
    if !is_open {
        refuse(
            c"the database postgres must keep its name and take any number of connections, because \
            Quorate logs in to it. Use REVOKE CONNECT to keep other roles out",
        );
    }
}
