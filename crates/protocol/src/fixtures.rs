//! What earlier builds have stored and sent. A fixture is never edited: a new format adds a folder.

use std::fs;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{Assignment, Keyring, Launch, Observation, Saved, ToAgent};
use quorate_api::Record;

/// Whether `new` has every field of `old`, with the same value.
fn includes(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Object(old), _) if new.is_object() => {
            old.iter().all(|(key, value)| includes(value, &new[key]))
        }
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| includes(old, new))
        }
        _ => old == new,
    }
}

/// Reads each line of a fixture and writes it again. The build that wrote the fixture must still
/// find every field that it expects.
fn assert_round_trip<T: Serialize + DeserializeOwned>(file: &str) -> std::io::Result<()> {
    for version in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures"))? {
        for line in fs::read_to_string(version?.path().join(file))?.lines() {
            let written = serde_json::to_value(serde_json::from_str::<T>(line)?)?;
            assert!(
                includes(&serde_json::from_str(line)?, &written),
                "{line} has become {written}"
            );
        }
    }
    Ok(())
}

#[test]
fn what_was_stored_loses_nothing() {
    assert_round_trip::<Keyring>("keyrings.jsonl").unwrap();
    assert_round_trip::<Record>("records.jsonl").unwrap();
    assert_round_trip::<Saved>("saved.jsonl").unwrap();
}

#[test]
fn messages_to_and_from_an_earlier_agent_keep_their_form() {
    assert_round_trip::<Launch>("launches.jsonl").unwrap();
    assert_round_trip::<Observation>("observations.jsonl").unwrap();
    assert_round_trip::<ToAgent>("to-agent.jsonl").unwrap();
}

/// The first assignment that a released operator was seen to send, with a change to its JSON.
fn assignment_with(change: impl FnOnce(&mut Value)) -> serde_json::Result<Box<Assignment>> {
    let mut lines = include_str!("../fixtures/1/to-agent.jsonl").lines();
    let line = lines.find(|line| line.starts_with(r#"{"assignment""#)).unwrap_or_default();
    let mut json = serde_json::to_value(serde_json::from_str::<ToAgent>(line)?)?;
    change(&mut json["assignment"]);
    Assignment::read(&json["assignment"])
}

#[test]
fn an_assignment_is_read_whole_whatever_a_later_release_puts_in_its_record() {
    let today = assignment_with(|_| {}).unwrap();
    let later = assignment_with(|json| {
        json["record"]["format"] = 7.into();
        json["record"]["stage"] = json!({"draining": {"until": 5}});
        json["order"]["someLaterField"] = true.into();
    });
    let later = later.unwrap();
    assert_eq!((&later.role, &later.order), (&today.role, &today.order));
    assert_eq!(json!(later.record)["stage"]["draining"]["until"], 5);
    assert!(!later.record.is_same(&today.record));
}

#[test]
fn a_record_is_the_same_with_and_without_a_default_field() {
    let with = assignment_with(|json| json["record"]["rollout"]["untried"] = false.into());
    assert!(with.unwrap().record.is_same(&assignment_with(|_| {}).unwrap().record));
}
