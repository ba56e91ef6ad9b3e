//! The records of version 1 must be read, and written, for good.

use std::collections::HashSet;
use std::mem::discriminant;

use serde_json::Value;

use super::*;

const VERSION_1: &[u8] = include_bytes!("../../tests/v1.journal");

fn bodies(mut records: &[u8]) -> Vec<Value> {
    let mut bodies = Vec::new();
    while let Some(length) = records.first_chunk() {
        let (body, rest) = records[RECORD_HEAD..].split_at(u32::from_be_bytes(*length) as usize);
        bodies.push(rmp_serde::from_slice(body).unwrap());
        records = rest;
    }
    bodies
}

/// Whether `new` is `old`, but for fields that were added at the end or under new names.
fn extends(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Array(new), Value::Array(old)) => {
            new.len() >= old.len() && new.iter().zip(old).all(|(new, old)| extends(new, old))
        }
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(name, old)| new.get(name).is_some_and(|new| extends(new, old)))
        }
        _ => new == old,
    }
}

#[test]
fn each_record_of_version_1_is_written_as_it_was_read() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join(".journal.1"), VERSION_1).unwrap();
    let mut records = Vec::new();
    let mut journal = Journal::open(dir.path(), |record| records.push(record)).unwrap();
    assert_eq!(records.iter().map(discriminant).collect::<HashSet<_>>().len(), 6);

    records.iter().for_each(|record| journal.add(&record.borrowed()));
    let (new, old) = (bodies(&journal.batch), bodies(VERSION_1.strip_prefix(HEADER).unwrap()));
    assert_eq!(new.len(), old.len());
    for (new, old) in new.iter().zip(&old) {
        assert!(extends(new, old), "{old} is now {new}");
    }
}
