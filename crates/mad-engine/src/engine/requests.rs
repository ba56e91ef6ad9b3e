//! The way in for the CM's work: the same requests, from the program itself or from the socket.

use mad_wire::cm::PortSpace;

use super::Engine;
use super::routing::Purpose;
use crate::protocol::Request;
use crate::{Cause, Handle, Notice};

/// The most source ports that one question gets.
const MAX_SOURCE_PORTS: u16 = 256;

impl Engine {
    /// Takes a request of the caller that the engine [acts for](Self::act_for). A handle that it
    /// opens must be new. Requests about the session itself are the daemon's, and do nothing here.
    pub fn submit(&mut self, request: Request) {
        self.call(|engine| match request {
            Request::Listen { handle, service, serves, backlog } => {
                let listening = engine.listen(engine.key(handle), service, serves, backlog);
                engine.fail_on_error(handle, listening);
            }
            Request::StartServing { handle, serves, backlog } => {
                engine.start_serving(engine.key(handle), serves, backlog);
            }
            Request::Connect { handle, target, connect } => {
                engine.begin_routing(engine.key(handle), *target, Purpose::Connect(connect));
            }
            Request::Lookup { handle, target, lookup } => {
                let purpose = Purpose::Lookup(lookup);
                engine.begin_routing(engine.key(handle), target.for_datagrams(), purpose);
            }
            Request::FindRoute { handle, target } => {
                engine.begin_routing(engine.key(handle), *target, Purpose::Path);
            }
            Request::Join { handle, group } => {
                let joined = engine.join(handle, &group);
                engine.fail_on_error(handle, joined);
            }
            Request::FindGroup { handle, group } => {
                let asked = engine.find_group(handle, &group);
                engine.fail_on_error(handle, asked);
            }
            Request::Decide { handle, decision } => engine.decide(engine.key(handle), &decision),
            Request::Close { handle } => engine.abandon(engine.key(handle)),
            Request::Hello { .. }
            | Request::Check { .. }
            | Request::Ask { .. }
            | Request::WatchHost => {}
        });
    }

    fn fail_on_error(&mut self, handle: Handle, begun: Result<(), Cause>) {
        if let Err(cause) = begun {
            self.notices.push_back((self.key(handle), Notice::Failed(cause)));
        }
    }

    /// The next ephemeral ports in turn, for the caller's requests. There are fewer if listeners
    /// have all the others.
    pub fn source_ports(&mut self, space: PortSpace, count: u16) -> Vec<u16> {
        let ports = std::iter::from_fn(|| self.cm.next_source_port(self.caller.namespace, space));
        ports.take(count.min(MAX_SOURCE_PORTS).into()).collect()
    }
}
