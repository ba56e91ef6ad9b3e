//! An initiator of NVMe over Fabrics, on the safe API alone. It works on a subsystem's namespace 1.
#![forbid(unsafe_code)]

mod command;
mod queue;

use std::error::Error;
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs, thread};

use madstack::Stack;
use madstack_verbs::Device;

use crate::command::{CC, CSTS, Command, le};
use crate::queue::{MAX_DATA, Queue};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: nvme-initiator ADDRESS:PORT COMMAND, where COMMAND is one of
  discover [QUEUE-SIZE]      list the target's subsystems
  identify NQN               show the namespace's size
  read NQN BLOCK COUNT       copy blocks to standard output
  write NQN BLOCK            copy standard input to the disk, and fill the last block with zeroes";
const DISCOVERY_NQN: &str = "nqn.2014-08.org.nvmexpress.discovery";
const NAMESPACE: u32 = 1;
const QUEUE_SIZE: u16 = 32;
/// The most records of a discovery log that are shown.
const MAX_RECORDS: u64 = 65_536;

fn main() -> ExitCode {
    let outcome = Stack::open().map_err(Box::from).and_then(|stack| {
        let outcome = run(&stack);
        let _ = stack.shutdown().wait_timeout(Duration::from_secs(5));
        outcome
    });
    outcome
        .inspect_err(|error| eprintln!("nvme-initiator: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(stack: &Stack) -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let (address, command) = arguments.split_first().ok_or(USAGE)?;
    let open = |nqn, size| Controller::open(stack, address.parse()?, nqn, size);
    match *command {
        ["discover"] => open(DISCOVERY_NQN, QUEUE_SIZE)?.discover(),
        ["discover", size] => open(DISCOVERY_NQN, size.parse()?)?.discover(),
        ["identify", nqn] => {
            let mut controller = open(nqn, QUEUE_SIZE)?;
            let (blocks, block_size) = controller.identify()?;
            println!("namespace {NAMESPACE} has {blocks} blocks of {block_size} bytes");
            controller.admin.close()
        }
        ["read", nqn, block, count] => open(nqn, QUEUE_SIZE)?.read(block.parse()?, count.parse()?),
        ["write", nqn, block] => open(nqn, QUEUE_SIZE)?.write(block.parse()?),
        _ => Err(USAGE.into()),
    }
}

/// Our association with one subsystem of a target.
struct Controller {
    device: Device,
    target: SocketAddr,
    admin: Queue,
    /// The data of each Connect: who we are, and whom we want.
    introduction: [u8; 1024],
}

impl Controller {
    fn open(stack: &Stack, target: SocketAddr, nqn: &str, queue_size: u16) -> Result<Self> {
        let uuid = fs::read_to_string("/proc/sys/kernel/random/uuid")?;
        let host = format!("nqn.2014-08.org.nvmexpress:uuid:{}", uuid.trim());
        let mut introduction = [0; 1024];
        introduction[..16].copy_from_slice(
            &u128::from_str_radix(&uuid.trim().replace('-', ""), 16)?.to_be_bytes(),
        );
        // Any controller will do.
        introduction[16..18].fill(0xff);
        (&mut introduction[256..479])
            .write_all(nqn.as_bytes())
            .map_err(|_| "the NQN is too long")?;
        (&mut introduction[512..]).write_all(host.as_bytes())?;

        let device = Device::toward(stack, target).wait()?;
        let mut admin = Queue::open(&device, target, 0, queue_size)?;
        let id = admin.send(Command::connect(0, queue_size), &introduction)? as u16;
        introduction[16..18].copy_from_slice(&id.to_le_bytes());
        // Enabled, with entries of 2^6 bytes for commands and of 2^4 for their answers.
        admin.send(Command::set_property(CC, 1 | 6 << 16 | 4 << 20), &[])?;
        for _ in 0..100 {
            if admin.send(Command::get_property(CSTS), &[])? & 1 == 1 {
                return Ok(Self { device, target, admin, introduction });
            }
            thread::sleep(Duration::from_millis(100));
        }
        Err("the controller does not become ready".into())
    }

    fn discover(mut self) -> Result<()> {
        let header = self.admin.fetch(Command::discovery_log(0), 1024)?;
        for index in 1..=le(&header[8..16]).min(MAX_RECORDS) {
            let record = self.admin.fetch(Command::discovery_log(index), 1024)?;
            let text = |field: &[u8]| {
                let text = field.split(|&byte| byte == 0).next().unwrap_or_default();
                text.trim_ascii().escape_ascii().to_string()
            };
            println!(
                "{} {} {}",
                text(&record[256..512]),
                text(&record[512..768]),
                text(&record[32..64])
            );
        }
        self.admin.close()
    }

    /// The number of blocks, and the size of each.
    fn identify(&mut self) -> Result<(u64, usize)> {
        let data = self.admin.fetch(Command::identify_namespace(NAMESPACE), 4096)?;
        let format = &data[128 + 4 * usize::from(data[26] & 0xf)..];
        match format[2] {
            exponent @ 9..=16 => Ok((le(&data[..8]), 1 << exponent)),
            _ => {
                Err(format!("namespace {NAMESPACE} is missing, or its blocks are too large").into())
            }
        }
    }

    /// Runs `work` with an I/O queue and the size of a block, and then disconnects.
    fn with_io(mut self, work: impl FnOnce(&mut Queue, usize) -> Result<()>) -> Result<()> {
        let (_, block_size) = self.identify()?;
        let mut queue = Queue::open(&self.device, self.target, 1, QUEUE_SIZE)?;
        queue.send(Command::connect(1, QUEUE_SIZE), &self.introduction)?;
        work(&mut queue, block_size)?;
        queue.close()?;
        self.admin.close()
    }

    fn read(self, first: u64, count: usize) -> Result<()> {
        self.with_io(|queue, block_size| {
            for done in (0..count).step_by(MAX_DATA / block_size) {
                let blocks = (count - done).min(MAX_DATA / block_size);
                let command = Command::read(NAMESPACE, first.saturating_add(done as u64), blocks);
                io::stdout().write_all(&queue.fetch(command, blocks * block_size)?)?;
            }
            Ok(io::stdout().flush()?)
        })
    }

    fn write(self, mut block: u64) -> Result<()> {
        self.with_io(|queue, block_size| {
            let mut data = Vec::new();
            while io::stdin().take(MAX_DATA as u64).read_to_end(&mut data)? > 0 {
                let blocks = data.len().div_ceil(block_size);
                data.resize(blocks * block_size, 0);
                queue.send(Command::write(NAMESPACE, block, blocks), &data)?;
                block += blocks as u64;
                data.clear();
            }
            Ok(())
        })
    }
}
