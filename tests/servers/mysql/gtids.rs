//! Our reading of GTID sets and our algebra, against the server's own.

use std::cell::RefCell;

use anyhow::{Context, Result, anyhow};
use proptest::prelude::*;
use proptest::test_runner::{Config, TestRunner};
use quorate_harness::Session;

/// GTID sets that are unsorted and overlapping, in either case, with tags and with the highest numbers.
fn set() -> impl Strategy<Value = String> {
    let uuid = "(00000000-0000-0000-0000-00000000e90c|5[fF]1e0c7a-1111-2222-3333-44445555666[67])";
    let first = prop_oneof![4 => 1..30_u64, 1 => Just(i64::MAX.unsigned_abs() - 10)];
    let interval = (first, 0..10_u64).prop_map(|(first, more)| match more {
        0 => format!(":{first}"),
        _ => format!(":{first}-{}", first + more),
    });
    let group = ("(:[aA_][b1]?)?", prop::collection::vec(interval, 1..4))
        .prop_map(|(tag, intervals)| tag + &intervals.concat());
    let source = (uuid, prop::collection::vec(group, 1..3))
        .prop_map(|(uuid, groups)| uuid + &groups.concat());
    prop::collection::vec(source, 0..4).prop_map(|sources| sources.join(",\n"))
}

pub fn agree_with(server: &mut Session) -> Result<()> {
    let log_format = quorate_engines::log_format("mysql").context("MySQL has no log format")?;
    let server = RefCell::new(server);
    let subtract = |from: &str, what: &str| {
        let answer = server
            .borrow_mut()
            .value::<String>(&format!("SELECT GTID_SUBTRACT('{from}', '{what}')"));
        answer.map_err(|error| TestCaseError::fail(format!("{error:#}")))
    };
    let (parse, print) = (log_format.parse.context("MySQL prints no sets")?, log_format.print);
    let runner =
        || TestRunner::new(Config { cases: 1000, failure_persistence: None, ..Config::default() });

    let algebra = runner().run(&(set(), set()), |(left, right)| {
        let theirs =
            |from: &str, what: &str| Ok::<_, TestCaseError>(parse(&subtract(from, what)?)?);
        let (a, b, rest) = (parse(&left)?, parse(&right)?, subtract(&left, &right)?);
        prop_assert_eq!(a.without(&b), parse(&rest)?);
        prop_assert_eq!(b.contains(&a), rest.is_empty());
        prop_assert_eq!(a.shared_with(&b), theirs(&left, &rest)?);
        prop_assert_eq!(a.union(&b), theirs(&format!("{left},{right}"), "")?);
        prop_assert_eq!(subtract(&print(&a)?, "")?, subtract(&left, "")?);
        Ok(())
    });
    algebra.map_err(|error| anyhow!("{error}"))?;

    // The server takes more than we do, but whatever we take means the same to it.
    let damaged = (set(), any::<prop::sample::Index>(), "[-:, 0a_+]{1,2}");
    let reading = runner().run(&damaged, |(mut text, place, extra)| {
        text.insert_str(place.index(text.len() + 1), &extra);
        if let Ok(ours) = parse(&text) {
            prop_assert_eq!(parse(&subtract(&text, "")?)?, ours);
        }
        Ok(())
    });
    reading.map_err(|error| anyhow!("{error}"))
}
