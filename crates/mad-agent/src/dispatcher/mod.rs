//! The dispatcher, and the calls of its driver.

mod arrivals;
mod client;
mod server;

use std::fmt::Display;

use mad_stats::Stats;
use mad_wire::{MadHeader, PortId};

use crate::agents::Agents;
use crate::event::Outbox;
use crate::redirect::Redirects;
use crate::rmpp::{Key, Transfers};
use crate::transactions::{Phase, Transactions};
use crate::{AgentId, Event, Failure, Instant, Limits, Port, Registration, Taken, Transmit};

/// The most deadlines of each kind that one call works off, so that arrivals get their turn.
const SLICE: usize = 64;

/// The agents, transactions and RMPP transfers of all local ports.
///
/// After any call, drain [`Self::poll_transmit`] and [`Self::poll_event`], and call
/// [`Self::handle_timeout`] no later than [`Self::poll_timeout`] says.
///
/// A driver on umad must also:
///
/// - register with RMPP version 0, and claim the methods of [`Registration::with_acks`];
/// - send all MADs of one port, class, version and vendor through one umad agent, whatever their
///   method, and keep that agent until their transactions end, since it decides the upper TID half;
/// - write [`Transmit::response_timeout`] as the timeout, rounded up to at least 1 ms, and never
///   ask the kernel for retries.
#[derive(Clone, Debug)]
pub struct Dispatcher {
    limits: Limits,
    agents: Agents,
    transactions: Transactions,
    transfers: Transfers,
    redirects: Redirects,
    out: Outbox,
}

impl Dispatcher {
    /// A dispatcher with no agents and the default limits. `seed` picks the first transaction ID.
    pub fn new(seed: u64) -> Self {
        Self {
            limits: Limits::default(),
            agents: Agents::default(),
            transactions: Transactions::new(seed as u32),
            transfers: Transfers::new(),
            redirects: Redirects::default(),
            out: Outbox::default(),
        }
    }

    /// The limits in force.
    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// Changes the limits. Transactions that are over a lowered window or queue go on.
    pub fn set_limits(&mut self, now: Instant, limits: Limits) {
        self.limits = limits;
        for lane in self.transactions.lanes() {
            self.fill_window(now, lane);
        }
    }

    /// Describes a port. Without that, a redirected request keeps its partition and gains no GRH.
    /// This also forgets the port's redirections, so call it whenever the port or its SM changes.
    pub fn set_port(&mut self, port: &Port) {
        self.redirects.forget_port(port.id);
        self.redirects.ports.insert(port.id, port.clone());
    }

    /// Adds an agent on `port`.
    pub fn register(&mut self, port: PortId, registration: Registration) -> Result<AgentId, Taken> {
        self.agents.add(port, registration)
    }

    /// Removes an agent.
    pub fn unregister(&mut self, agent: AgentId) {
        self.agents.remove(agent);
    }

    /// Takes the header of a MAD that came back undelivered or unanswered, as with umad status 110.
    /// If it is the latest try of a request, that is repeated or fails at once.
    pub fn handle_undelivered(&mut self, now: Instant, port: PortId, header: &MadHeader) {
        if let Some((id, found)) = self.transactions.find(port, header)
            && !header.is_response()
            && found.phase == Phase::Sent
            && found.is_current(header)
        {
            self.retry(now, id);
        }
    }

    /// Takes a MAD that the device would not send, and ends its transaction with `cause`.
    pub fn handle_send_failure(&mut self, now: Instant, refused: &Transmit, cause: &dyn Display) {
        let (to, header) = (&refused.to, &refused.mad.header);
        let (key, cause) = (Key::leaving(to, header), Failure::SendFailed(cause.to_string()));
        if self.transfers.is_active(&key) {
            // Each of the other segments might block the driver for a second.
            self.out.transmits.retain(|next| Key::leaving(&next.to, &next.mad.header) != key);
            let outcome = self.transfers.fail(key, cause);
            self.settle(now, outcome);
        } else if let Some((id, found)) = self.transactions.find(to.port, header)
            && !header.is_response()
            && found.is_current(header)
        {
            self.fail(now, id, cause);
        }
    }

    /// Ends all transactions and transfers of a port that was removed. Its agents stay, in case it
    /// returns.
    pub fn handle_port_gone(&mut self, now: Instant, port: PortId) {
        // All leave before any window is filled again.
        for transaction in self.transactions.on_port(port) {
            if let Some(ended) = self.end(transaction, false) {
                let cause = Failure::PortGone;
                self.out.events.push_back(Event::Failed { transaction, to: ended.to, cause });
            }
        }
        for key in self.transfers.on_port(port) {
            let outcome = self.transfers.fail(key, Failure::PortGone);
            self.settle(now, outcome);
        }
        self.out.transmits.retain(|transmit| transmit.to.port != port);
        self.redirects.forget_port(port);
        self.redirects.ports.remove(&port);
    }

    /// Repeats or ends what is overdue, a slice at a time. While more is left,
    /// [`Self::poll_timeout`] is not after `now`.
    pub fn handle_timeout(&mut self, now: Instant) {
        for _ in 0..SLICE {
            let Some(id) = self.transactions.timers.pop_due(now) else { break };
            self.retry(now, id);
        }
        for _ in 0..SLICE {
            let Some(key) = self.transfers.pop_due(now) else { break };
            let outcome = self.transfers.handle_timeout(now, key, &self.limits, &mut self.out);
            self.settle(now, outcome);
        }
        for _ in 0..SLICE {
            if !self.transfers.forget_one(now) {
                break;
            }
        }
    }

    /// The next MAD to send.
    pub fn poll_transmit(&mut self) -> Option<Transmit> {
        self.out.transmits.pop_front()
    }

    /// The next event.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.out.events.pop_front()
    }

    /// When [`Self::handle_timeout`] next has work.
    pub fn poll_timeout(&self) -> Option<Instant> {
        Instant::earliest([self.transactions.timers.next(), self.transfers.next_deadline()])
    }

    /// The drops and timeouts so far.
    pub fn stats(&self) -> &Stats {
        &self.out.stats
    }
}
