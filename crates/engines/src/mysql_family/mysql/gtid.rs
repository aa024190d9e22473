//! Parses and prints GTID sets.

use quorate_api::{History, Source};

use crate::Error;

const MARKERS: &str = "00000000-0000-0000-0000-00000000e90c";
const BARRIERS: &str = "00000000-0000-0000-0000-00000000ba22";

/// The highest transaction number that the server accepts.
const LAST_NUMBER: u64 = i64::MAX as u64 - 1;

/// Parses `uuid:1-5:tag:1,uuid:7`. A tag applies to the intervals after it.
pub(crate) fn parse(text: &str) -> Result<History, Error> {
    let malformed = || malformed(text);
    let mut ranges = Vec::new();
    if text.trim().is_empty() {
        return Ok(History::default());
    }
    for set in text.to_ascii_lowercase().split(',') {
        let (uuid, parts) = set.trim().split_once(':').ok_or_else(malformed)?;
        if !is_uuid(uuid) {
            return Err(malformed());
        }
        let mut current = source(uuid);
        let mut numbered = false;
        for (index, part) in parts.split(':').enumerate() {
            if is_tag(part) && (numbered || index == 0) {
                (current, numbered) = (Source::Server(format!("{uuid}:{part}")), false);
            } else {
                let (first, last) = interval(part).ok_or_else(malformed)?;
                ranges.push((current.clone(), first, last));
                numbered = true;
            }
        }
        if !numbered {
            return Err(malformed());
        }
    }
    Ok(ranges.into_iter().collect())
}

/// Parses `gtid_owned`, where each number is followed by `#` and a thread ID.
pub(super) fn parse_owned(text: &str) -> Result<History, Error> {
    let mut pieces = text.split('#');
    let first = pieces.next().unwrap_or_default();
    let rest = pieces.map(|piece| piece.trim_start_matches(|c: char| c.is_ascii_digit()));
    parse(&std::iter::once(first).chain(rest).collect::<String>())
}

/// The source that a server's UUID stands for.
pub(super) fn source(uuid: &str) -> Source {
    match uuid {
        MARKERS => Source::Markers,
        BARRIERS => Source::Barriers,
        _ => Source::Server(uuid.to_owned()),
    }
}

/// Prints a GTID set. The text is safe to put in SQL, because text that does not parse back to the
/// same set is an error.
pub(super) fn print(history: &History) -> Result<String, Error> {
    let sets = history.sources().map(|(source, numbers)| {
        let name = match source {
            Source::Markers => MARKERS,
            Source::Barriers => BARRIERS,
            Source::Server(name) => name,
        };
        let intervals = numbers.ranges().iter().map(|&(first, last)| {
            if first == last { format!(":{first}") } else { format!(":{first}-{last}") }
        });
        name.to_owned() + &intervals.collect::<String>()
    });
    let text = sets.collect::<Vec<_>>().join(",");
    if parse(&text)? == *history { Ok(text) } else { Err(malformed(&text)) }
}

/// Prints a single GTID.
pub(super) fn print_one(source: &Source, number: u64) -> Result<String, Error> {
    print(&[(source.clone(), number, number)].into_iter().collect())
}

fn malformed(text: &str) -> Error {
    Error::Parse(format!("{text:?} is not a GTID set"))
}

fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
}

fn is_tag(text: &str) -> bool {
    text.len() <= 32
        && text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn interval(text: &str) -> Option<(u64, u64)> {
    // The server reads a leading zero as octal.
    let number =
        |digits: &str| digits.parse::<u64>().ok().filter(|_| !digits.starts_with(['+', '0']));
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some((number(first)?, number(last)?))
        .filter(|&(first, last)| first <= last && last <= LAST_NUMBER)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const A: &str = "5f1e0c7a-1111-2222-3333-444455556666";

    fn server(name: &str) -> Source {
        Source::Server(name.to_owned())
    }

    #[test]
    fn a_tag_applies_to_the_intervals_after_it() {
        let text = format!("{MARKERS}:2,\n{}:1-36:B:1:fix:1-3:7", A.to_uppercase());
        let fix = server(&format!("{A}:fix"));
        let expected = [
            (Source::Markers, 2, 2),
            (server(A), 1, 36),
            (server(&format!("{A}:b")), 1, 1),
            (fix.clone(), 1, 3),
            (fix, 7, 7),
        ];
        assert_eq!(parse(&text).unwrap(), expected.into_iter().collect());
    }

    #[test]
    fn owned_transactions_are_read_without_their_threads() {
        let owned = parse_owned(&format!("{BARRIERS}:9#31,\n{A}:5#12:6#130")).unwrap();
        assert_eq!(owned, [(Source::Barriers, 9, 9), (server(A), 5, 6)].into_iter().collect());
        assert!(parse_owned("").unwrap().is_empty());
    }

    #[test]
    fn malformed_text_is_never_an_empty_history() {
        let endings = [
            "", ":", ":0", ":5-3", ":1-", ":+1", ":010", ":tag", ":1:tag", ":a:b:1", ":1,", ":1 2",
        ];
        for text in endings.map(|ending| format!("{A}{ending}")).into_iter().chain(["x:1".into()]) {
            assert!(parse(&text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_source_that_is_no_uuid_is_never_printed() {
        for name in ["x'; DROP DATABASE a; --", &format!("{A}:1,{A}"), &format!("{A}:TAG"), ""] {
            assert!(print(&[(server(name), 1, 1)].into_iter().collect()).is_err(), "{name}");
        }
    }

    proptest! {
        #[test]
        fn printed_transactions_are_read_back(gtids in prop::collection::vec((
            prop_oneof![
                Just(Source::Markers),
                Just(Source::Barriers),
                "(:[a-z_][a-z0-9_]{0,31})?".prop_map(|tag| server(&format!("{A}{tag}"))),
            ],
            1..=LAST_NUMBER,
        ), 0..8)) {
            let expected: History = gtids.into_iter().map(|(source, n)| (source, n, n)).collect();
            prop_assert_eq!(parse(&print(&expected).unwrap().replace(',', ",\n")).unwrap(), expected);
        }

        #[test]
        fn only_blank_text_is_empty(ending in "[-:,#a1é ]{0,12}") {
            let parsed = parse_owned(&format!("{A}{ending}"));
            prop_assert!(!parsed.is_ok_and(|set| set.is_empty()));
        }
    }
}
