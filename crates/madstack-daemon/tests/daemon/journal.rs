//! What a successor makes of a journal: an old one, a damaged one, a long one.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use mad_engine::{Decision, Handle, Notice};
use madstack::End;
use madstack::daemon::Status;
use madstack::wire::TimeoutExp;
use madstack_daemon::{Daemon, Error, Settings};

use crate::bench::{Bench, connect, offer, own, wait};
use crate::raw::{Raw, ask_for};
use crate::sharing::{assert_closes_cleanly, assert_serves_another};

/// What [`connect_into_each_state`] left when version 1 was new. It never changes.
const VERSION_1: &[u8] = include_bytes!("../v1.journal");

/// The same, when version 2 was new.
const VERSION_2: &[u8] = include_bytes!("../v2.journal");

const HEADER: usize = "madstack journal 1\n".len();

fn journals(dir: &Path) -> BTreeSet<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.to_string_lossy().contains("/.journal.")).collect()
}

/// What a successor holds before its first turn.
fn taken_over(journal: &[u8]) -> Result<Status, Error> {
    let (dir, mut settings) = (tempfile::tempdir().unwrap(), Settings::default());
    (settings.runtime_dir, settings.is_simulated) = (Some(dir.path().into()), true);
    fs::write(dir.path().join(".journal.1"), journal).unwrap();
    let status = Daemon::start(settings).map(|daemon| daemon.monitor().status());
    assert!(status.is_ok() || fs::read(dir.path().join(".journal.1")).unwrap() == journal);
    status
}

/// Takes five connections of one client to itself one step further each.
fn connect_into_each_state(bench: &Bench) -> Raw {
    let (mut raw, _) = Raw::listening(bench, 7000);
    for steps in 0..5 {
        let slow = |qpn| {
            let mut offer = offer(qpn).private_data("data");
            // Timewait lasts for minutes.
            offer.ack_delay = TimeoutExp::saturating(26);
            offer
        };
        let active = Handle(3 + 2 * u64::from(steps));
        raw.send(&ask_for(active.0, 7000, slow(10 + steps)));
        let passive = raw.arrival();
        let decisions = [
            (passive, Decision::Accept(slow(20 + steps))),
            (active, Decision::Establish(b"go".into())),
            (active, Decision::Disconnect(b"bye".into(), None)),
            (passive, Decision::Disconnect(Vec::new(), None)),
        ];
        for (handle, decision) in decisions.into_iter().take(steps as usize) {
            raw.decide(handle, decision);
            // Until the other end has heard of it.
            loop {
                match raw.next().unwrap() {
                    mad_engine::protocol::Response::Notice { handle: to, notice }
                        if to != handle =>
                    {
                        assert!(!matches!(notice, Notice::Failed(_)));
                        break;
                    }
                    _ => {}
                }
            }
        }
    }
    raw
}

#[test]
fn a_journal_of_each_version_and_one_of_today_bring_back_every_state() {
    let mut bench = Bench::with(|it| {
        // The stored journal's counters have no early repeats.
        it.stack.cm.timers = madstack::TimerProfile::Linux;
        it.stack.cm.drep_grace = Duration::from_secs(600);
    });
    let _client = connect_into_each_state(&bench);
    let live = bench.status();
    assert!(live.states.values().all(|&count| count > 0), "{:?}", live.states);
    bench.stop();
    let today = fs::read(journals(bench.dir.path()).pop_first().unwrap()).unwrap();
    for journal in [VERSION_1, VERSION_2, &today] {
        let status = taken_over(journal).unwrap();
        assert_eq!((&status.states, status.listeners, status.clients_away), (&live.states, 1, 1));
        assert_eq!(status.stats.total().cm_rx_msgs, live.stats.total().cm_rx_msgs);
    }
}

#[test]
fn a_journal_of_version_1_counts_up_to_where_it_is_cut_or_damaged() {
    let mut before = 0;
    for place in (0..VERSION_1.len()).step_by(97) {
        let cut = taken_over(&VERSION_1[..place]).unwrap();
        assert!(cut.tables.connections >= before, "{place}");
        before = cut.tables.connections;
        let mut damaged = VERSION_1.to_vec();
        damaged[place] ^= 1;
        if place > 0 {
            assert_eq!(taken_over(&damaged).unwrap().states, cut.states, "{place}");
        }
    }
    assert_eq!(before, 10);
}

#[test]
fn a_newer_journal_is_refused_and_left_as_it_is() {
    for header in ["madstack journal 3\n", "madstack journal 10\n"] {
        let error = taken_over(&[header.as_bytes(), &VERSION_1[HEADER..]].concat()).unwrap_err();
        assert!(error.to_string().contains("run the release that wrote it"), "{error}");
    }
}

#[test]
fn connections_that_the_journal_lacks_are_told_and_the_others_go_on() {
    let mut bench = Bench::new();
    let client = bench.client();
    let listener = client.listen(own(7000)).unwrap();
    let early = connect(&client, &listener, 10);
    let path = journals(bench.dir.path()).pop_first().unwrap();
    let before = fs::read(&path).unwrap();
    let (active, passive) = connect(&client, &listener, 20);
    bench.stop();
    fs::write(&path, before).unwrap();
    bench.start();
    assert_eq!([wait(active.closed()), wait(passive.closed())], [End::Lost, End::Lost]);
    assert_closes_cleanly(early);
    assert_closes_cleanly(connect(&client, &listener, 30));
}

#[test]
fn after_a_burst_the_journal_shrinks_to_what_is_alive() {
    let mut bench = Bench::new();
    let client = bench.client();
    let listener = client.listen(own(7000)).unwrap();
    let all = (0..1500).map(|n| connect(&client, &listener, 10 + 2 * n)).collect::<Vec<_>>();
    let size = || fs::metadata(journals(bench.dir.path()).pop_first().unwrap()).unwrap().len();
    assert!((500_000..1_500_000).contains(&size()), "{}", size());
    let open: Vec<_> = all.into_iter().step_by(20).collect();
    bench.await_status(|status| status.tables.connections == 150 && size() <= 256 << 10);
    bench.restart();
    open.into_iter().for_each(assert_closes_cleanly);
    assert_serves_another(&bench);
}

/// The last communication ID that was given out, from the journal's header.
fn last_id(path: &Path) -> u32 {
    u32::from_be_bytes(fs::read(path).unwrap()[32..36].try_into().unwrap())
}

#[test]
fn communication_ids_go_on_after_a_restart_even_if_the_journal_had_fallen_behind() {
    let (mut bench, mut used) = (Bench::new(), Vec::<u32>::new());
    for is_behind in [false, true, false, false] {
        let client = bench.client();
        let listener = client.listen(own(0)).unwrap();
        let path = journals(bench.dir.path()).pop_last().unwrap();
        let (before, first) = (fs::read(&path).unwrap(), last_id(&path));
        (0..5).for_each(|n| assert_closes_cleanly(connect(&client, &listener, 10 + 2 * n)));
        bench.await_status(|status| status.tables.connections == 0);
        bench.stop();

        let ids: Vec<u32> = (0..10).map(|back| last_id(&path).wrapping_sub(back)).collect();
        assert_eq!(first.wrapping_add(10), ids[0]);
        // Being different is not enough: IDs that began anew at random would almost always be.
        let follows =
            |id: &u32| used.iter().all(|&old| (1..1 << 23).contains(&id.wrapping_sub(old)));
        assert!(ids.iter().all(follows), "{ids:?} after {used:?}");
        used.extend(ids);
        if is_behind {
            fs::write(&path, before).unwrap();
        }
        bench.start();
    }
}
