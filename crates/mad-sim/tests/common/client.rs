//! A dispatcher on a bare transport.

use std::time::Duration;

use mad_agent::{Address, Dispatcher, Event, Patience, Registration};
use mad_port::{Input, Transport};
use mad_sim::{Fabric, Host, SimTransport};
use mad_topology::Topology;
use mad_wire::sa::{Query, Record};
use mad_wire::{Attribute, Lid, Mad, Method, Status};

/// A fat tree of 16 hosts and 20 switches.
pub(crate) fn fat_tree() -> Fabric {
    Fabric::from_topology(0, &Topology::fat_tree(4).unwrap())
}

pub(crate) struct Client {
    fabric: Fabric,
    pub(crate) host: Host,
    pub(crate) transport: SimTransport,
    dispatcher: Dispatcher,
    requests: Vec<Mad>,
}

impl Client {
    pub(crate) fn on(fabric: &Fabric, name: &str) -> Self {
        let (host, dispatcher) = (fabric.host(name).unwrap(), Dispatcher::new(0));
        let (fabric, transport) = (fabric.clone(), host.transport());
        Self { fabric, host, transport, dispatcher, requests: Vec::new() }
    }

    /// Answers each such request with itself.
    pub(crate) fn serve(&mut self, registration: Registration) {
        self.transport.claim(self.host.port(), registration).unwrap();
        self.dispatcher.register(self.host.port(), registration).unwrap();
    }

    /// The requests that were served since the last call.
    pub(crate) fn requests(&mut self) -> Vec<Mad> {
        (0..3).for_each(|_| assert_eq!(self.step(), None));
        std::mem::take(&mut self.requests)
    }

    fn step(&mut self) -> Option<Event> {
        while let Some(transmit) = self.dispatcher.poll_transmit() {
            self.transport.send(self.fabric.now(), &transmit).unwrap();
        }
        self.fabric.run_for(Duration::from_millis(1));
        let now = self.fabric.now();
        while let Some(input) = self.transport.poll(now) {
            if let Input::Received(from, mad) = input {
                self.dispatcher.handle_mad(now, &from, &mad);
            }
        }
        self.dispatcher.handle_timeout(now);
        loop {
            match self.dispatcher.poll_event() {
                Some(Event::Request { from, mad, .. }) => {
                    self.dispatcher.respond(now, from, &mad, mad).unwrap();
                    self.requests.push(mad);
                }
                end => return end,
            }
        }
    }

    /// The response and all its data. `None` if none came.
    pub(crate) fn ask(&mut self, lid: Lid, request: Mad) -> Option<(Mad, Vec<u8>)> {
        let (now, to) = (self.fabric.now(), Address::new(self.host.port(), lid));
        self.dispatcher.request(now, to, request, Patience::default()).unwrap();
        match std::iter::repeat_with(|| self.step()).flatten().next()? {
            Event::Response { mad, body, .. } => Some((mad, body.complete(&mad)?.to_vec())),
            _ => None,
        }
    }

    pub(crate) fn call<A: Attribute>(
        &mut self,
        lid: Lid,
        request: Mad,
    ) -> Option<Result<A, Status>> {
        let (mad, _) = self.ask(lid, request)?;
        let status = mad.header.outcome();
        Some(if status == Status::SUCCESS { Ok(*mad.attribute()) } else { Err(status) })
    }

    pub(crate) fn get<A: Attribute>(
        &mut self,
        lid: Lid,
        modifier: u32,
    ) -> Option<Result<A, Status>> {
        self.call(lid, A::new_zeroed().to_mad(Method::GET, modifier))
    }

    pub(crate) fn get_along<A: Attribute>(&mut self, route: &str, modifier: u32) -> Option<A> {
        let mut request = A::new_zeroed().to_mad(Method::GET, modifier);
        request.set_route(&route.parse().unwrap());
        self.call(Lid::PERMISSIVE, request).map(Result::unwrap)
    }

    pub(crate) fn sm_lid(&self) -> Lid {
        self.transport.ports()[0].sm_lid
    }

    pub(crate) fn sa<R: Record>(&mut self, method: Method, query: Query<R>) -> Result<R, Status> {
        self.call(self.sm_lid(), query.to_mad(method)).unwrap()
    }

    pub(crate) fn table<R: Record>(&mut self, query: Query<R>) -> Vec<R> {
        let (head, data) = self.ask(self.sm_lid(), query.to_mad(Method::GET_TABLE)).unwrap();
        let records = data.chunks(head.sa_header().record_size());
        records.map(|bytes| R::read_from_prefix(bytes).unwrap().0).collect()
    }
}
