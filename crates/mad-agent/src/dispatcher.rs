//! Sorting what arrives.

use std::collections::VecDeque;

use mad_stats::{DropReason, Stats};
use mad_wire::{Mad, MadHeader, PortId};

use crate::agents::Agents;
use crate::transactions::Transactions;
use crate::{Address, AgentId, Instant, Patience, Registration, Taken, TransactionId, Transmit};

/// Something for an agent, or for the maker of a request.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A request came for `agent`.
    #[non_exhaustive]
    Request {
        /// Who had asked for it.
        agent: AgentId,
        /// Who sent it.
        from: Address,
        /// The request.
        mad: Mad,
    },
    /// A transaction ended with a response, whatever its status.
    #[non_exhaustive]
    Response {
        /// Which one.
        transaction: TransactionId,
        /// Who answered.
        from: Address,
        /// The response.
        mad: Mad,
    },
    /// A transaction ended with no response.
    #[non_exhaustive]
    TimedOut {
        /// Which one.
        transaction: TransactionId,
        /// How often the request was sent.
        tries: u8,
    },
}

/// The agents and transactions of all local ports.
///
/// After any call, drain [`Self::poll_transmit`] and [`Self::poll_event`], and call
/// [`Self::handle_timeout`] no later than [`Self::poll_timeout`] says.
#[derive(Clone, Debug)]
pub struct Dispatcher {
    agents: Agents,
    transactions: Transactions,
    transmits: VecDeque<Transmit>,
    events: VecDeque<Event>,
    stats: Stats,
}

impl Dispatcher {
    /// A dispatcher with no agents. `seed` picks the first transaction ID.
    pub fn new(seed: u64) -> Self {
        Self {
            agents: Agents::default(),
            transactions: Transactions::new(seed as u32),
            transmits: VecDeque::new(),
            events: VecDeque::new(),
            stats: Stats::default(),
        }
    }

    /// Adds an agent on `port`.
    pub fn register(&mut self, port: PortId, registration: Registration) -> Result<AgentId, Taken> {
        self.agents.add(port, registration)
    }

    /// Removes an agent.
    pub fn unregister(&mut self, agent: AgentId) {
        self.agents.remove(agent);
    }

    /// Sends `request` under a transaction ID of ours, and repeats it until a response comes.
    pub fn request(
        &mut self,
        now: Instant,
        to: Address,
        request: Mad,
        patience: Patience,
    ) -> TransactionId {
        let transaction = self.transactions.begin(now, to, request, patience);
        self.transmits.extend(self.transactions.try_again(now, transaction));
        transaction
    }

    /// Ends a transaction with no event.
    pub fn cancel(&mut self, transaction: TransactionId) {
        self.transactions.end(transaction);
    }

    /// Takes a MAD that has arrived.
    pub fn handle_mad(&mut self, _now: Instant, from: &Address, mad: &Mad) {
        match self.sort(*from, *mad) {
            Ok(event) => self.events.push_back(event),
            Err(reason) => self.stats.count_drop(from.port, reason),
        }
    }

    fn sort(&mut self, from: Address, mad: Mad) -> Result<Event, DropReason> {
        if mad.header.base_version() != MadHeader::BASE_VERSION {
            Err(DropReason::Malformed)
        } else if mad.header.is_response() {
            let transaction = self.transactions.answered_by(from.port, &mad);
            let transaction = transaction.ok_or(DropReason::UnmatchedResponse)?;
            self.transactions.end(transaction);
            Ok(Event::Response { transaction, from, mad })
        } else {
            let agent = self.agents.find(from.port, &Registration::of(&mad));
            Ok(Event::Request { agent: agent.ok_or(DropReason::NoAgent)?, from, mad })
        }
    }

    /// Repeats or ends the requests whose time has come.
    pub fn handle_timeout(&mut self, now: Instant) {
        while let Some(transaction) = self.transactions.pop_due(now) {
            if let Some(transmit) = self.transactions.try_again(now, transaction) {
                self.transmits.push_back(transmit);
            } else if let Some(ended) = self.transactions.end(transaction) {
                self.stats.port_mut(ended.to.port).transaction_timeouts += 1;
                self.events.push_back(Event::TimedOut { transaction, tries: ended.tries });
            }
        }
    }

    /// The next MAD to send.
    pub fn poll_transmit(&mut self) -> Option<Transmit> {
        self.transmits.pop_front()
    }

    /// The next event.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// When [`Self::handle_timeout`] next has work.
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.transactions.next_deadline()
    }

    /// The drops and timeouts so far.
    pub fn stats(&self) -> &Stats {
        &self.stats
    }
}
