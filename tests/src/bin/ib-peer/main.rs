//! The library's end of the tests on InfiniBand, under ibsim and in the lab.
//!
//! It prints a line for each thing that happens, and ends when a file named `stop` appears.

mod cm;

use std::net::SocketAddr;
use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use madstack::wire::cm::AprStatus;
use madstack::wire::sa::{McMemberRecord, Query, ServiceRecord, query};
use madstack::wire::smp::{SmInfo, SmState, Subnet, Trap};
use madstack::wire::{Class, GidTrap, InformInfo, LinkStateTrap, Method, Notice, Status};
use madstack::wire::{Text, TrapNumber};
use madstack::{
    Client, Gid, Lid, Offer, PKey, Pending, PortChoice, QKey, Qpn, Registration, ServiceId, SmMark,
    Stack, Target,
};

const IPOIB_QKEY: QKey = QKey(0x0b1b);
const SERVICE: ServiceId = ServiceId(0x1234_5678);

#[derive(Parser)]
enum Role {
    /// Answer SMInfo, and print each trap
    Traps,
    /// Subscribe to all events and to ports that go, and print what each subscription gets
    Reports,
    /// Join or create each group, and advertise a service
    Hold { groups: Vec<Gid> },
    /// Join or create a group, and print when that is lost or restored
    Join { group: Gid },
    /// Do and print what `cm-peer` does on the kernel's CM
    Cm(cm::Args),
    /// Accept one connection, and one alternate path
    AcceptPath,
    /// Connect to one LID, and load the path to another
    LoadPath { primary: Lid, alternate: Lid },
    /// Print the service level of the path to a peer with each type of service
    Levels { peer: SocketAddr, tos: Vec<u8> },
}

fn main() -> Result<()> {
    let (role, stack) = (Role::parse(), Stack::open()?);
    match role {
        Role::Traps => traps(&stack),
        Role::Reports => reports(&stack),
        Role::Hold { groups } => hold(&stack, &groups),
        Role::Join { group } => join(&stack, group),
        Role::Cm(args) => cm::run(&stack, &args),
        Role::AcceptPath => accept_path(&stack),
        Role::LoadPath { primary, alternate } => load_path(&stack, primary, alternate),
        Role::Levels { peer, tos } => tos.into_iter().try_for_each(|tos| {
            let path = stack.find_path(Target::from(peer).with_tos(tos)).wait()?;
            println!("ToS {tos}: SL {}", path.sl);
            Ok(())
        }),
    }?;
    stack.shutdown().wait();
    Ok(())
}

fn unless_stopped<T>(mut pending: Pending<T>) -> Option<T> {
    while !Path::new("stop").exists() {
        match pending.wait_timeout(Duration::from_millis(20)) {
            Ok(result) => return Some(result),
            Err(unfinished) => pending = unfinished,
        }
    }
    None
}

/// ibsim gives requests only to a subnet manager's port, and OpenSM asks each of those for SMInfo.
fn stand_by(smi: &Client) -> Result<SmMark> {
    let guid = smi.port()?.gids.first().context("the port has no GID")?.gid.guid();
    let info = *SmInfo::new().set_guid(guid).set_activity_count(77).set_state(SmState::STANDBY);
    for class in [Class::SUBNET_LID_ROUTED, Class::SUBNET_DIRECTED] {
        let server = smi.serve(Registration::new(class, 1).method(Method::GET))?;
        thread::spawn(move || {
            while server.next().wait().and_then(|request| request.answer(&info)).is_ok() {}
        });
    }
    Ok(smi.mark_as_sm()?)
}

fn describe(notice: &Notice) -> String {
    let lid = notice.details_as().map(|trap: &LinkStateTrap| trap.lid().to_string());
    let gid = notice.details_as().map(|trap: &GidTrap| trap.gid().to_string());
    format!("{} about {}.", notice.trap_number().0, lid.or(gid).unwrap_or_default())
}

fn traps(stack: &Stack) -> Result<()> {
    let smi = stack.smi(&PortChoice::ANY)?;
    let server = smi.serve(Registration::of_class::<Subnet>().method(Method::TRAP))?;
    let _mark = stand_by(&smi)?;
    println!("ready");
    while let Some(trap) = unless_stopped(server.next()).transpose()? {
        trap.echo(Status::SUCCESS)?;
        println!("trap {}", describe(trap.attribute::<Trap>().context("a trap has a notice")?));
    }
    Ok(())
}

fn reports(stack: &Stack) -> Result<()> {
    let _mark = stand_by(&stack.smi(&PortChoice::ANY)?)?;
    let sa = stack.sa(&PortChoice::ANY)?;
    let subscribe = |trap| sa.subscribe(InformInfo::subscription(trap)).wait();
    let (all, gone) = (subscribe(TrapNumber::ANY)?, subscribe(TrapNumber::GID_OUT_OF_SERVICE)?);
    println!("ready");
    thread::scope(|scope| {
        for (name, subscription) in [("all", &all), ("gone", &gone)] {
            scope.spawn(move || {
                while let Some(Ok(event)) = unless_stopped(subscription.next()) {
                    println!("{name}: {}", describe(&event.notice()));
                }
            });
        }
    });
    Ok(())
}

fn creating(mgid: Gid, qkey: QKey) -> Query<McMemberRecord> {
    query!(McMemberRecord {
        mgid: mgid,
        qkey: qkey,
        pkey: PKey::DEFAULT,
        sl: 0,
        flow_label: 0,
        traffic_class: 0
    })
}

fn join(stack: &Stack, group: Gid) -> Result<()> {
    // With the Q_Key of rdma_cm's UDP port space, so that the kernel can join the same group.
    let held = stack.sa(&PortChoice::ANY)?.join(creating(group, cm::UDP_QKEY)).wait()?;
    println!("joined");
    while let Some(interruption) = unless_stopped(held.interrupted()) {
        interruption?;
        println!("lost");
        while !held.is_confirmed() {
            held.changed().wait()?;
        }
        println!("restored");
    }
    Ok(())
}

fn hold(stack: &Stack, groups: &[Gid]) -> Result<()> {
    let sa = stack.sa(&PortChoice::ANY)?.with_refresh(Some(Duration::from_millis(500)));
    let mut joined = Vec::new();
    for &mgid in groups {
        let held = sa.join(creating(mgid, IPOIB_QKEY)).wait()?;
        println!("joined {} at {:#x}", held.record().mgid(), held.record().mlid().0);
        joined.push(held);
    }
    let mut service = *ServiceRecord::new().set_service_id(SERVICE);
    let _service = sa.register(*service.set_name(Text::truncating("ib-peer"))).wait()?;
    println!("ready");
    unless_stopped(stack.sleep(Duration::MAX));
    Ok(())
}

fn accept_path(stack: &Stack) -> Result<()> {
    let listener = stack.listen(SERVICE)?;
    println!("ready");
    let connection = listener.next().wait()?.accept(Offer::new(Qpn::from_low_bits(3)))?.wait()?;
    let proposal = connection.path_proposed().wait().context("no path was proposed")?;
    connection.answer_path(AprStatus::SUCCESS, &[])?;
    let address = proposal.alternate.address;
    println!("alternate to {} with path bits {}", address.lid, address.path_bits);
    println!("closed cleanly: {}", connection.closed().wait().is_clean());
    drop(connection);
    // ibsim may lose what a program sends just before it exits, which here would be the DREP.
    unless_stopped(stack.sleep(Duration::MAX));
    Ok(())
}

fn load_path(stack: &Stack, primary: Lid, alternate: Lid) -> Result<()> {
    let reply = stack.connect(Target::lid(primary, SERVICE), Offer::new(Qpn::from_low_bits(2)));
    let mut connection = reply.wait()?.establish(&[])?;
    let path = stack.find_path(Target::lid(alternate, SERVICE)).wait()?;
    println!("alternate to {}", connection.load_path(path, &[]).wait()?.address.lid);
    connection.notifier().migrated();
    println!("closed cleanly: {}", connection.disconnect().wait().is_clean());
    Ok(())
}
