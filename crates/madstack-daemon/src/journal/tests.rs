use std::collections::BTreeMap;

use mad_agent::Namespace;

use super::*;
use crate::entry::Owner;

fn write(journal: &mut Journal, slot: &mut Option<Slot>, id: u64, pid: u32) {
    let owner = Owner { uid: 0, pid, token: None, namespace: Namespace::OWN };
    journal.write(slot, &Record::Session(id, owner));
    journal.commit((CommId(1), 2), false);
}

/// The process ID of each session that a successor would find, and whether it would miss any.
fn found_in(bytes: &[u8]) -> (BTreeMap<u64, u32>, bool) {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join(".journal.1"), bytes).unwrap();
    let (_, records, progress) = Journal::open(dir.path()).unwrap();
    let sessions = records.into_iter().map(|(record, _)| match record {
        Record::Session(id, owner) => (id, owner.pid),
        other => panic!("{other:?}"),
    });
    (sessions.collect(), progress.is_behind)
}

#[test]
fn the_file_holds_the_latest_of_what_is_alive_and_its_size_follows() {
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let (mut journal, ..) = Journal::open(dir.path()).unwrap();
    let (mut slots, mut alive) = (vec![None; 20_000], BTreeMap::new());
    for (erased_of_256, most_kib) in [(0, 3000), (128, 3000), (255, 400)] {
        for _ in 0..80_000 {
            let (id, pid) = (rng.usize(..slots.len()), rng.u32(..));
            if rng.u8(..) < erased_of_256 {
                journal.erase(slots[id].take());
                alive.remove(&(id as u64));
            } else {
                write(&mut journal, &mut slots[id], id as u64, pid);
                alive.insert(id as u64, pid);
            }
        }
        journal.shrink(slots.iter_mut());
        let bytes = fs::read(&journal.path).unwrap();
        assert!(bytes.len() < most_kib << 10, "{} bytes for {}", bytes.len(), alive.len());
        assert_eq!(found_in(&bytes), (alive.clone(), false));
    }
}

#[test]
fn a_kill_between_the_new_record_and_the_erasure_of_the_old_leaves_the_new() {
    let dir = tempfile::tempdir().unwrap();
    let (mut journal, ..) = Journal::open(dir.path()).unwrap();
    let mut low = None;
    write(&mut journal, &mut low, 2, 0);
    write(&mut journal, &mut None, 1, 10);
    journal.erase(low);
    write(&mut journal, &mut None, 1, 11);
    assert_eq!(found_in(&fs::read(&journal.path).unwrap()), ([(1, 11)].into(), false));
}

#[test]
fn without_room_a_record_is_current_or_absent_and_a_successor_knows_of_the_gap() {
    let dir = tempfile::tempdir().unwrap();
    let (mut journal, ..) = Journal::open(dir.path()).unwrap();
    let mut slots = vec![None; 600];
    write(&mut journal, &mut slots[0], 0, 0);
    journal.error = Some(io::ErrorKind::StorageFull.into());
    for pid in [1, 2] {
        (0..600).for_each(|id| write(&mut journal, &mut slots[id], id as u64, pid));
    }
    let (found, is_behind) = found_in(&fs::read(&journal.path).unwrap());
    assert!(is_behind && journal.failure().is_some());
    assert_eq!(found, (0..511).map(|id| (id, 2)).collect());

    journal.try_again();
    (511..600).for_each(|id| write(&mut journal, &mut slots[id], id as u64, 2));
    let (found, is_behind) = found_in(&fs::read(&journal.path).unwrap());
    assert!(found.len() == 600 && !is_behind && journal.failure().is_none());
}

#[test]
fn damage_to_any_byte_loses_that_record_at_most() {
    let dir = tempfile::tempdir().unwrap();
    let (mut journal, ..) = Journal::open(dir.path()).unwrap();
    (0..3).for_each(|id| write(&mut journal, &mut None, id, 7));
    let good = fs::read(&journal.path).unwrap();
    for (at, bit) in (FIRST_LINE.len()..512).flat_map(|at| [(at, 1), (at, 0x80)]) {
        let mut bytes = good.clone();
        bytes[at] ^= bit;
        let (found, _) = found_in(&bytes);
        assert!(!found.is_empty() && found.values().all(|&pid| pid == 7), "{at}: {found:?}");
    }
}
