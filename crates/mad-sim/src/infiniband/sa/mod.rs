//! The subnet administrator (IBTA volume 1, chapter 15): a process on the subnet manager's host.

mod groups;
mod paths;
mod records;
mod reports;
mod services;
mod subscriptions;

use std::collections::{BTreeSet, VecDeque};
use std::ops::ControlFlow;
use std::time::Duration;

use mad_agent::{Address, Dispatcher, Event, Instant, Registration};
use mad_port::Input;
use mad_topology::PortRef;
use mad_wire::sa::{
    ClassPortInfo, InformInfo, LinkRecord, McMemberRecord, NodeRecord, PathRecord, PortInfoRecord,
    Query, Record, SaStatus, ServiceRecord, SubnetAdmin,
};
use mad_wire::{Attribute, Class, Mad, MadHeader, ManagementClass, Method, Status};

use super::{SUBNET_TIMEOUT, Subnet};
use crate::umad::ProcessId;
use crate::world::World;

/// The most requests that wait for a slow SA. More are dropped.
const MAX_WAITING: usize = 4096;
/// The most multicast groups, service records and subscriptions, of each.
const MAX_ENTRIES: usize = 8192;

const REQUESTS: Registration = Registration::new(Class::SUBNET_ADMIN, SubnetAdmin::VERSION)
    .method(Method::GET)
    .method(Method::SET)
    .method(Method::GET_TABLE)
    .method(Method::DELETE);

/// What a test sets and reads. It outlasts a change of subnet manager.
#[derive(Default)]
pub(super) struct Behaviour {
    pub(super) delay: Duration,
    pub(super) busy_answers: u32,
    pub(super) queries: u64,
}

/// The subnet as the last sweep found it.
#[derive(Clone, Copy)]
struct View<'a> {
    subnet: &'a Subnet,
    end_ports: &'a BTreeSet<PortRef>,
}

/// The headers of a response, and its records if it is a table.
type Answer = Result<(Mad, Option<Vec<u8>>), Status>;

pub(super) struct Administrator {
    process: ProcessId,
    dispatcher: Dispatcher,
    waiting: VecDeque<(Instant, Address, Mad)>,
    groups: groups::Groups,
    services: services::Services,
    subscriptions: subscriptions::Subscriptions,
    reports: reports::Reports,
}

impl Administrator {
    /// Where another process has claimed the SA's requests, they stay with that one.
    pub(super) fn new(world: &mut World, process: ProcessId, at: PortRef) -> Self {
        let port = world.ports[world.subnet.local(at)].info.id;
        let mut dispatcher = Dispatcher::new(world.rng.u64(..));
        if world.claim(process, port, REQUESTS).is_ok() {
            dispatcher.register(port, REQUESTS).expect("the dispatcher has no other agent");
        }
        Self {
            process,
            dispatcher,
            waiting: VecDeque::new(),
            groups: groups::Groups::new(),
            services: services::Services::default(),
            subscriptions: subscriptions::Subscriptions::default(),
            reports: reports::Reports::default(),
        }
    }

    pub(super) fn turn(&mut self, world: &mut World) -> ControlFlow<(), Option<Instant>> {
        if !world.processes[self.process].is_alive {
            return ControlFlow::Break(());
        }
        let now = world.clock.now;
        while let Some(input) = world.processes[self.process].inbox.pop_front() {
            match input {
                Input::Received(_, mad) if mad.header.method() == Method::REPORT_RESP => {
                    self.reports.handle_response(&mad);
                }
                Input::Received(from, mad) => self.dispatcher.handle_mad(now, &from, &mad),
                _ => {}
            }
        }
        self.dispatcher.handle_timeout(now);
        while let Some(event) = self.dispatcher.poll_event() {
            if let Event::Request { from, mad, .. } = event {
                world.subnet.sa.queries += 1;
                if self.waiting.len() < MAX_WAITING {
                    self.waiting.push_back((now + world.subnet.sa.delay, from, mad));
                }
            }
        }
        while let Some((_, from, request)) = self.waiting.pop_front_if(|(due, ..)| *due <= now) {
            self.serve(world, from, &request);
        }
        self.send_reports(world);
        while let Some(transmit) = self.dispatcher.poll_transmit() {
            if let Err(cause) = world.send(self.process, &transmit) {
                self.dispatcher.handle_send_failure(now, &transmit, &cause);
            }
        }
        let next_answer = self.waiting.front().map(|&(due, ..)| due);
        let timers = [next_answer, self.dispatcher.poll_timeout(), self.reports.poll_timeout()];
        ControlFlow::Continue(timers.into_iter().flatten().min())
    }

    fn serve(&mut self, world: &mut World, from: Address, request: &Mad) {
        let now = world.clock.now;
        let answer = match &mut world.subnet.sa.busy_answers {
            0 => {
                let Some(manager) = &world.subnet.manager else { return };
                self.answer(
                    now,
                    View { subnet: &world.subnet, end_ports: &manager.found },
                    from,
                    request,
                )
            }
            left => {
                *left -= 1;
                Err(Status::BUSY)
            }
        };
        let refusal = |status| {
            let mut mad = *request;
            mad.header.set_status(status);
            (mad, None)
        };
        // A response that the dispatcher has no room for is lost, and the client asks again.
        let _ = match answer.unwrap_or_else(refusal) {
            (mad, None) => self.dispatcher.respond(now, from, request, mad),
            (head, Some(table)) => {
                self.dispatcher.respond_with_body(now, from, request, head, table).map(drop)
            }
        };
    }

    fn answer(&mut self, now: Instant, view: View<'_>, from: Address, request: &Mad) -> Answer {
        let is_search = matches!(request.header.method(), Method::GET | Method::GET_TABLE);
        self.services.expire(now);
        match (request.header.attribute_id(), request.header.method()) {
            (ClassPortInfo::ID, Method::GET) => {
                let mut info = ClassPortInfo::default();
                info.set_base_version(MadHeader::BASE_VERSION)
                    .set_class_version(SubnetAdmin::VERSION)
                    .set_response_time(SUBNET_TIMEOUT);
                one(request, info)
            }
            (NodeRecord::ID, _) if is_search => search(request, view.node_records()),
            (PortInfoRecord::ID, _) if is_search => search(request, view.port_info_records()),
            (LinkRecord::ID, _) if is_search => search(request, view.link_records()),
            (PathRecord::ID, method) if is_search => {
                search(request, view.paths(&query(request), method == Method::GET)?)
            }
            (McMemberRecord::ID, Method::SET) => {
                one(request, self.groups.join(view, from.lid, &query(request))?)
            }
            (McMemberRecord::ID, Method::DELETE) => {
                one(request, self.groups.leave(view, from.lid, &query(request))?)
            }
            (McMemberRecord::ID, _) => search(request, self.groups.records()),
            (ServiceRecord::ID, Method::SET) => {
                one(request, self.services.set(now, &query(request))?)
            }
            (ServiceRecord::ID, Method::DELETE) => {
                one(request, self.services.delete(&query(request))?)
            }
            (ServiceRecord::ID, _) => search(request, self.services.records(now)),
            (InformInfo::ID, Method::SET) => {
                let info: InformInfo = *request.attribute();
                self.subscriptions.set(from, *info)?;
                one(request, info)
            }
            _ => Err(Status::BAD_ATTRIBUTE),
        }
    }

    fn send_reports(&mut self, world: &mut World) {
        let Some(manager) = &mut world.subnet.manager else { return };
        for notice in manager.notices.drain(..) {
            self.groups.handle_notice(&notice.notice());
            for subscriber in self.subscriptions.subscribers(&notice) {
                self.reports.add(world.clock.now, subscriber, notice);
            }
        }
        while let Some(report) = self.reports.poll_transmit(world.clock.now) {
            // One that cannot be sent is lost, and its timer repeats it.
            let _ = world.send(self.process, &report);
        }
        for (trap, mgid) in self.groups.take_news() {
            world.report_gid(trap, mgid);
        }
    }
}

fn query<R: Record>(request: &Mad) -> Query<R> {
    Query::from_parts(*request.attribute(), request.sa_header().component_mask())
}

fn one<A: Attribute>(request: &Mad, attribute: A) -> Answer {
    let mut mad = attribute.to_mad(request.header.method(), request.header.attribute_modifier());
    mad.sa_header_mut()
        .set_component_mask(request.sa_header().component_mask())
        .set_attribute_offset(size_of::<A>().div_ceil(8) as u16);
    Ok((mad, None))
}

/// Answers a Get or a GetTable from all the records of its kind.
fn search<R: Record>(request: &Mad, records: impl IntoIterator<Item = R>) -> Answer {
    let query = query::<R>(request);
    let mut found = records.into_iter().filter(|record| query.matches(record));
    if request.header.method() == Method::GET {
        return match (found.next(), found.next()) {
            (Some(record), None) => one(request, record),
            (Some(_), Some(_)) => Err(SaStatus::TOO_MANY_RECORDS.into()),
            (None, _) => Err(SaStatus::NO_RECORDS.into()),
        };
    }
    let mut table = Vec::new();
    for record in found {
        table.extend_from_slice(record.as_bytes());
        table.resize(table.len().next_multiple_of(R::STRIDE), 0);
    }
    Ok((one(request, R::new_zeroed())?.0, Some(table)))
}
