//! Any sequence of librdmacm's calls, on a simulated daemon that loses MADs and is killed.
//!
//! No call panics or hangs. An event is for a live ID, on that ID's channel and in a possible order.
//! A readable channel has an event. With the last object the session ends, and the tables empty.
//!
//! The library has a thread of its own, so two runs of one input can differ in their timing.
#![allow(unsafe_code, reason = "it calls librdmacm as C does")]

mod abi;
mod program;

use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;
use std::{env, fs, thread};

use mad_engine::protocol::RuntimeDir;
use mad_sim::Faults;

use self::program::Program;
use crate::choices::Choices;
use crate::daemon::bench::Bench;

const MAX_STEPS: usize = 96;
/// Each costs the library up to 50 ms of real time.
const MAX_RESTARTS: usize = 3;

/// The library finds its daemon by the environment, so all inputs share one folder.
static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap().path().to_owned();
    // SAFETY: no thread of this process reads the environment except through Rust's lock.
    unsafe { env::set_var("MADSTACK_RUNTIME_DIR", &folder) };
    folder
});

/// Panics if a property does not hold.
pub fn run(bytes: &[u8]) {
    fs::create_dir(&*FOLDER).unwrap();
    let socket = UnixListener::bind(FOLDER.join(RuntimeDir::SOCKET)).unwrap();
    socket.set_nonblocking(true).unwrap();
    let mut bench = Bench::new();
    bench.start().unwrap();
    let shared = Mutex::new(bench);
    thread::scope(|scope| {
        let program = scope.spawn(|| play(&mut Choices::new(bytes), &shared));
        while !program.is_finished() {
            let mut bench = shared.lock().unwrap();
            socket.accept().into_iter().for_each(|(client, _)| bench.daemon().admit(client));
            bench.run_for(Duration::from_micros(100));
            drop(bench);
            thread::sleep(Duration::from_micros(20));
        }
    });
    fs::remove_dir_all(&*FOLDER).unwrap();
    let mut bench = shared.into_inner().unwrap();
    bench.host.restore_device();
    bench.run_for(Duration::ZERO);
    bench.finish();
}

fn play(choose: &mut Choices<'_>, bench: &Mutex<Bench>) {
    let (mut program, mut restarts) = (Program::new(), 0);
    for _ in 0..MAX_STEPS {
        if !choose.are_left() {
            break;
        }
        let bench = || bench.lock().unwrap();
        match choose.below(32) {
            call @ ..24 => program.call(call, choose),
            24..=26 => program.take_events(choose.any()),
            27 if restarts < MAX_RESTARTS => {
                restarts += 1;
                bench().start().unwrap();
            }
            27 | 28 => bench().run_for(choose.time()),
            29 => {
                bench().fabric.set_faults(Faults::default().loss(choose.one_of(&[0.0, 0.3, 1.0])))
            }
            30 if choose.any() => bench().host.remove_device(),
            _ => bench().host.restore_device(),
        }
    }
    // The daemon has the program back before that leaves, since it waits for one that is alive.
    program.finish();
}
