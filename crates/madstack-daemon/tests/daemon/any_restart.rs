//! A restart, a pause or a cut journal at every step of a script changes no event.
//!
//! The real library is the client of the real hub. The hub and its peer are on a simulated fabric,
//! whose clock stands still until the client has taken all that it was sent.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::net::UnixListener;
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use mad_engine::protocol::RuntimeDir;
use mad_sim::{Fabric, Host};
use madstack::{Access, Config, Stack};
use madstack_daemon::Settings;
use madstack_daemon::stepped::{Reach, Stepped};
use tempfile::TempDir;

use crate::bench::LIMIT;
use crate::script::{Listeners, Plan, Task};

/// The journal's blocks, and the place of its flag `is_behind`.
const BLOCK: usize = 128;
const IS_BEHIND: usize = 19;

/// A plan, and whether its requester and its listener are the daemon's client.
type Line = (Plan, [bool; 2]);

#[derive(Clone, Copy, Debug)]
enum Mishap {
    /// The daemon is killed while it has taken a call this far. The client may then stay away for as
    /// long as anything moves without it.
    Kill { reach: Reach, stays_away: bool },
    /// The client hears nothing for 20 s.
    Pause,
    /// The successor finds only this many blocks of the journal.
    Cut(usize),
    /// It finds the journal as it was this many calls earlier.
    Outdated(usize),
}

struct World {
    fabric: Fabric,
    host: Host,
    dir: TempDir,
    socket: UnixListener,
    daemon: Option<Stepped>,
}

impl World {
    fn restart(&mut self, journal: Option<&[u8]>) {
        self.daemon = None;
        journal
            .into_iter()
            .for_each(|bytes| fs::write(self.dir.path().join(".journal.1"), bytes).unwrap());
        self.daemon = Some(
            Stepped::start(self.host.transport(), Settings::default(), self.dir.path()).unwrap(),
        );
    }

    fn daemon(&self) -> &Stepped {
        self.daemon.as_ref().unwrap()
    }

    fn journal(&self) -> Vec<u8> {
        fs::read(self.dir.path().join(".journal.1")).unwrap()
    }

    fn serve_until(&self, mut is_done: impl FnMut() -> bool) {
        let began = Instant::now();
        while !is_done() {
            self.socket.accept().into_iter().for_each(|(socket, _)| self.daemon().admit(socket));
            self.daemon().round(false);
            assert!(began.elapsed() < LIMIT, "it hangs");
            thread::yield_now();
        }
    }

    /// Serves the client until each has taken all that the other has said.
    fn sync(&self, client: &Stack) {
        let mut refusal = Some(client.find_path(SocketAddr::from(([203, 0, 113, 1], 1))));
        self.serve_until(|| {
            refusal = refusal.take().and_then(|it| it.wait_timeout(Duration::ZERO).err());
            refusal.is_none()
        });
    }

    fn run_for(&self, time: Duration) {
        while self.daemon().round(false) {}
        self.fabric.run_for(time);
        self.daemon().round(time >= Duration::from_secs(1));
    }
}

/// The events of each end, and the journal before each call.
struct Outcome {
    events: Vec<Vec<String>>,
    journals: Vec<Vec<u8>>,
}

fn listen(stack: &Stack, index: usize) -> Listeners {
    let address = SocketAddr::from(([0; 4], 7000 + index as u16));
    (stack.listen(address).unwrap(), stack.listen_for_lookups(address).unwrap())
}

fn play(seed: u64, script: &[Line], mishap: Option<(usize, Mishap)>) -> Outcome {
    let (fabric, dir) = (Fabric::new(seed), tempfile::tempdir().unwrap());
    let (host, peer) = (fabric.add_host("daemon"), fabric.add_host("peer"));
    let socket = UnixListener::bind(dir.path().join(RuntimeDir::SOCKET)).unwrap();
    socket.set_nonblocking(true).unwrap();
    let mut config = Config::default().access(Access::Daemon);
    config.runtime_dir = Some(dir.path().into());
    let mut world = World { fabric, host, dir, socket, daemon: None };
    world.restart(None);
    let count = script.len();
    let opening = thread::spawn(move || {
        let client = Stack::open_with(config).unwrap();
        ((0..count).map(|index| listen(&client, index)).collect::<Vec<_>>(), client)
    });
    world.serve_until(|| opening.is_finished());
    let ((own, client), other) =
        (opening.join().unwrap(), Stack::open_on(peer.transport()).unwrap());

    let (mut tasks, mut listeners) = (Vec::new(), Vec::new());
    for ((index, &(plan, [requests, listens])), own) in script.iter().enumerate().zip(own) {
        let ip = if listens { world.host.ipv4() } else { peer.ipv4() };
        let stack = if requests { &client } else { &other };
        listeners.push(Rc::new(if listens { own } else { listen(&other, index) }));
        tasks.push((
            requests,
            Task::requester(stack.clone(), (ip, 7000 + index as u16).into(), plan),
        ));
        tasks.push((listens, Task::listener(Rc::clone(&listeners[index]), plan)));
    }
    let is_behind = matches!(mishap, Some((_, Mishap::Cut(_) | Mishap::Outdated(_))));
    let (mut rng, mut journals) = (fastrand::Rng::with_seed(seed), Vec::<Vec<u8>>::new());
    let (mut away_for, mut pause) = (0_u32, Duration::from_millis(1));
    loop {
        world.run_for(pause);
        away_for = away_for.saturating_sub(1);
        if away_for == 0 {
            world.sync(&client);
        }
        // The peer of a connection that was lost may wait for ever.
        if tasks.iter_mut().map(|(is_ours, task)| task.poll() || (is_behind && !*is_ours)).min()
            == Some(true)
        {
            break;
        }
        let mut callers = tasks.iter_mut().filter(|(_, task)| task.log.borrow().has_call);
        let Some((_, caller)) = rng.choice(callers.by_ref().collect::<Vec<_>>()) else {
            pause = (pause * 2).min(Duration::from_secs(1));
            let events = tasks.iter().map(|(_, task)| task.log.borrow().events.clone());
            let waited = world.fabric.now() - madstack::Instant::ZERO;
            assert!(
                waited < Duration::from_secs(300),
                "{mishap:?} of {script:?}: {:?}",
                events.collect::<Vec<_>>()
            );
            continue;
        };
        let mishap = mishap.filter(|&(step, _)| step == journals.len()).map(|(_, mishap)| mishap);
        journals.push(world.journal());
        match mishap {
            Some(Mishap::Kill { reach, .. }) => world.daemon().limit(reach),
            Some(Mishap::Pause) => world.daemon().limit(Reach::Peers),
            _ => {}
        }
        caller.log.borrow_mut().may_call = true;
        caller.poll();
        pause = Duration::from_millis(1);
        let Some(mishap) = mishap else { continue };
        world.run_for(pause);
        match mishap {
            Mishap::Kill { stays_away, .. } => {
                world.restart(None);
                away_for = if stays_away { 14 } else { 0 };
                continue;
            }
            Mishap::Pause => {
                (0..20).for_each(|_| world.run_for(Duration::from_secs(1)));
                world.daemon().limit(Reach::Clients);
            }
            Mishap::Cut(blocks) => world.restart(Some(&world.journal()[..blocks * BLOCK])),
            Mishap::Outdated(calls) => {
                let mut old = journals[journals.len() - calls].clone();
                old[IS_BEHIND] = 1;
                world.restart(Some(&old));
            }
        }
        world.sync(&client);
    }
    for _ in 0..if is_behind { 0 } else { 3 } {
        world.sync(&client);
        world.run_for(Duration::from_secs(5));
    }
    for (connections, lookups) in listeners.iter().map(Rc::as_ref).filter(|_| !is_behind) {
        let is_twice = connections.next().wait_timeout(Duration::ZERO).is_ok()
            || lookups.next().wait_timeout(Duration::ZERO).is_ok();
        assert!(!is_twice, "{mishap:?} of {script:?}: a request came twice");
    }
    let status = world.daemon().status();
    assert!(
        is_behind || status.tables.connections == 0,
        "{mishap:?} of {script:?}: {:?}",
        status.states
    );
    let tasks = tasks.iter().filter(|(is_ours, _)| *is_ours || !is_behind);
    Outcome { events: tasks.map(|(_, task)| task.log.take().events).collect(), journals }
}

/// Each plan in each of `roles`, three to a script.
fn scripts(seed: u64, roles: &[[bool; 2]]) -> Vec<Vec<Line>> {
    let mut lines: Vec<Line> =
        roles.iter().flat_map(|&ours| Plan::ALL.map(|plan| (plan, ours))).collect();
    fastrand::Rng::with_seed(seed).shuffle(&mut lines);
    lines.chunks(3).map(Vec::from).collect()
}

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("SEEDS").map_or(1, |count| count.parse().unwrap())
}

#[test]
fn a_kill_or_a_pause_at_any_step_changes_no_event() {
    let reaches = [Reach::Memory, Reach::Journal, Reach::Peers, Reach::Clients];
    let kills =
        reaches.map(|reach| [false, true].map(|stays_away| Mishap::Kill { reach, stays_away }));
    for seed in seeds() {
        for script in scripts(seed, &[[true, false], [false, true], [true, true]]) {
            let usual = play(seed, &script, None);
            assert!(usual.events.iter().all(|events| !events.is_empty()));
            for step in 0..usual.journals.len() {
                for mishap in kills.into_iter().flatten().chain([Mishap::Pause]) {
                    let events = play(seed, &script, Some((step, mishap))).events;
                    assert_eq!(
                        events, usual.events,
                        "seed {seed}, {mishap:?} at {step} of {script:?}"
                    );
                }
            }
        }
    }
}

#[test]
fn with_a_journal_that_is_behind_each_handle_has_its_usual_events_or_ends_as_lost() {
    let (mut lost, mut kept) = (0, 0);
    for seed in seeds() {
        for script in scripts(seed, &[[true, false], [false, true]]) {
            let usual = play(seed, &script, None);
            let ours = script.iter().flat_map(|(_, ours)| *ours).zip(&usual.events);
            let expected: Vec<_> = ours.filter(|(is_ours, _)| *is_ours).map(|(_, it)| it).collect();
            for (step, journal) in usual.journals.iter().enumerate() {
                let used = journal.chunks(BLOCK).rposition(|block| block[0] != 0).unwrap();
                // Before each record, and among those that the call adds.
                let cuts = (1..used + 6).filter(|&at| at > used || journal[at * BLOCK] >= 0x80);
                for mishap in cuts.map(Mishap::Cut).chain((1..=step + 1).map(Mishap::Outdated)) {
                    let events = play(seed, &script, Some((step, mishap))).events;
                    for (events, &expected) in events.iter().zip(&expected) {
                        let is_lost = events.split_last().is_some_and(|(last, before)| {
                            last == "Lost" && expected.starts_with(before)
                        });
                        let context = format!("seed {seed}, {mishap:?} at {step} of {script:?}");
                        assert!(
                            is_lost || events == expected,
                            "{context}: {events:?}, not {expected:?}"
                        );
                        *if is_lost { &mut lost } else { &mut kept } += 1;
                    }
                }
            }
        }
    }
    assert!(lost > 100 && kept > lost, "{lost} were lost, and {kept} kept");
}
