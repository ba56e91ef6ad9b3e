//! Many connections of sideway's on one completion queue.
//!
//! On each connection the client sends a number, and the server answers with its double. Both travel
//! as immediate data, since registering memory with sideway needs `unsafe`.
#![forbid(unsafe_code)]

use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use madstack::Stack;
use madstack_sideway::{Endpoint, open_device};
use madstack_verbs::Device;
use sideway::ibverbs::completion::{BasicCompletionQueue, WorkCompletionStatus};
use sideway::ibverbs::protection_domain::ProtectionDomain;
use sideway::ibverbs::queue_pair::{BasicQueuePair, PostSendGuard, QueuePair, WorkRequestFlags};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: shared-queue serve|ask ADDRESS:PORT CONNECTIONS";
const PATIENCE: Duration = Duration::from_secs(60);

fn main() -> Result<()> {
    let (arguments, stack) = (std::env::args().skip(1).collect::<Vec<_>>(), Stack::open()?);
    let outcome = match &arguments[..] {
        [role, address, count] if role == "serve" => {
            serve(&stack, address.parse()?, count.parse()?)
        }
        [role, address, count] if role == "ask" => ask(&stack, address.parse()?, count.parse()?),
        _ => Err(USAGE.into()),
    };
    let _ = stack.shutdown().wait_timeout(Duration::from_secs(5));
    outcome
}

fn serve(stack: &Stack, address: SocketAddr, count: u32) -> Result<()> {
    let listener = stack.listen(address)?;
    println!("listening on {}", listener.service());
    let mut incoming = listener.next().wait()?;
    let mut queues = Queues::new(Device::open(stack, incoming.request().path.port)?, count)?;
    let mut connections = Vec::new();
    loop {
        let endpoint = queues.add()?;
        connections.push(endpoint.accept(incoming, endpoint.offer()).wait()?);
        if connections.len() == count as usize {
            break;
        }
        incoming = listener.next().wait()?;
    }
    for (index, number) in queues.receive_all()? {
        queues.send(index, number.wrapping_mul(2))?;
    }
    connections.iter().for_each(|connection| println!("{}", connection.closed().wait()));
    connections.iter().for_each(|connection| connection.released().wait());
    let states = queues.endpoints.iter().map(|endpoint| endpoint.with(|qp| qp.state()));
    println!("the queue pairs are now {:?}", states.collect::<Vec<_>>());
    Ok(())
}

fn ask(stack: &Stack, server: SocketAddr, count: u32) -> Result<()> {
    let mut queues = Queues::new(Device::toward(stack, server).wait()?, count)?;
    let mut connections = Vec::new();
    for index in 0..count {
        let endpoint = queues.add()?;
        connections.push(endpoint.connect(server, endpoint.offer()).wait()?);
        queues.send(index as usize, 100 + index)?;
    }
    for (index, number) in queues.receive_all()? {
        println!("twice {} is {number}", 100 + index);
    }
    Ok(())
}

struct Queues {
    device: Device,
    domain: Arc<ProtectionDomain>,
    completions: Arc<BasicCompletionQueue>,
    endpoints: Vec<Endpoint<BasicQueuePair>>,
}

impl Queues {
    fn new(device: Device, count: u32) -> Result<Self> {
        let context = open_device(&device)?;
        let completions = context.create_cq_builder().setup_cqe(2 * count).build()?;
        Ok(Self { device, domain: context.alloc_pd()?, completions, endpoints: Vec::new() })
    }

    /// One more queue pair, with one receive posted under its index.
    fn add(&mut self) -> Result<&Endpoint<BasicQueuePair>> {
        let mut builder = self.domain.create_qp_builder();
        builder
            .setup_send_cq(Arc::clone(&self.completions))
            .setup_recv_cq(Arc::clone(&self.completions));
        let (endpoint, index) =
            (Endpoint::new(&self.device, builder.build()?)?, self.endpoints.len());
        endpoint.with(|qp| {
            let mut receives = qp.start_post_recv();
            receives.construct_wr(index as u64);
            receives.post()
        })?;
        self.endpoints.push(endpoint);
        Ok(&self.endpoints[index])
    }

    fn send(&self, index: usize, number: u32) -> Result<()> {
        Ok(self.endpoints[index].with(|qp| {
            let mut sends = qp.start_post_send();
            sends.construct_wr(0, WorkRequestFlags::none()).setup_send_imm(number.to_be());
            sends.post()
        })?)
    }

    /// The number that comes on each connection, with that connection's index.
    fn receive_all(&self) -> Result<Vec<(usize, u32)>> {
        let (mut numbers, began) = (Vec::new(), Instant::now());
        while numbers.len() < self.endpoints.len() {
            for done in self.completions.start_poll().into_iter().flatten() {
                if done.status() != WorkCompletionStatus::Success as u32 {
                    return Err(format!("work failed with status {}", done.status()).into());
                }
                numbers.push((done.wr_id() as usize, u32::from_be(done.imm_data())));
            }
            if began.elapsed() > PATIENCE {
                return Err("the peer is silent".into());
            }
            thread::sleep(Duration::from_millis(1));
        }
        Ok(numbers)
    }
}
