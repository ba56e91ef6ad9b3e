//! Sorting what arrives.

use mad_stats::DropReason;
use mad_wire::rmpp::RmppType;
use mad_wire::{Mad, MadHeader, Method, Status};

use crate::peer::Peer;
use crate::rmpp::{self, Key, Outcome};
use crate::transactions::Phase;
use crate::{Address, Body, Dispatcher, Event, Failure, Instant, Registration};

impl Dispatcher {
    /// Takes a MAD that has arrived.
    pub fn handle_mad(&mut self, now: Instant, from: &Address, mad: &Mad) {
        if let Err(reason) = self.sort(now, from, mad) {
            self.out.stats.count_drop(from.port, reason);
        }
    }

    fn sort(&mut self, now: Instant, from: &Address, mad: &Mad) -> Result<(), DropReason> {
        let header = &mad.header;
        if header.base_version() != MadHeader::BASE_VERSION {
            return Err(DropReason::Malformed);
        }
        let is_active = rmpp::is_active(mad);
        // Version 0 is a message as its sender hands it to the kernel's RMPP, which ibsim lacks.
        let is_cut = is_active && header.is_response() && mad.rmpp_header().version() == 0;
        if is_active && !is_cut {
            self.sort_rmpp(now, from, mad)
        } else if header.is_response() {
            let found = self.transactions.find(from.port, header);
            let (id, _) = found.ok_or(DropReason::UnmatchedResponse)?;
            self.answered(now, id, *from, *mad, if is_cut { Body::CutShort } else { Body::Single });
            Ok(())
        } else if header.class().uses_rmpp()
            && self.transfers.is_active(&Key::arriving(from, header))
        {
            // Linux repeats a request until all of the response has come.
            Ok(())
        } else {
            self.deliver(now, *from, *mad, Body::Single)
        }
    }

    fn sort_rmpp(&mut self, now: Instant, from: &Address, mad: &Mad) -> Result<(), DropReason> {
        let key = Key::arriving(from, &mad.header);
        let mut owner = None;
        if mad.header.is_response() {
            let found = self.transactions.find(from.port, &mad.header);
            // A response to any try may begin, unless one has. The rest is about the latest try.
            let is_data = mad.rmpp_header().packet_type() == RmppType::DATA;
            let wanted = found.filter(|(_, found)| match found.phase {
                Phase::Receiving => found.transfer == Some(key),
                _ => is_data || found.is_current(&mad.header),
            });
            owner = wanted.map(|(id, _)| id);
            if owner.is_none() && !self.transfers.knows(&key) {
                return Err(DropReason::UnmatchedResponse);
            }
        } else if !self.transfers.knows(&key) {
            self.agents.find(from.port, &Registration::of(mad)).ok_or(DropReason::NoAgent)?;
        }
        let outcome = self.transfers.handle(now, (from, mad), owner, &self.limits, &mut self.out);
        if let Some(Outcome::Receiving(id)) = outcome
            && let Some(old) = self.transactions.get_mut(id).and_then(|t| t.transfer.replace(key))
            && old != key
        {
            self.transfers.abandon(old, true, &mut self.out);
        }
        self.settle(now, outcome);
        Ok(())
    }

    fn deliver(
        &mut self,
        now: Instant,
        from: Address,
        mad: Mad,
        body: Body,
    ) -> Result<(), DropReason> {
        let wanted = Registration::of(&mad);
        if let Some(agent) = self.agents.find(from.port, &wanted) {
            self.out.events.push_back(Event::Request { agent, from, mad, body });
            return Ok(());
        }
        // The kernel would have answered so, had the method not been claimed for its ACKs.
        if mad.header.method() == Method::GET && self.agents.claim_for_acks(from.port, &wanted) {
            let mut refusal = mad;
            refusal.header.set_status(Status::BAD_ATTRIBUTE);
            self.respond(now, from, &mad, refusal).map_err(|_| DropReason::Overload)?;
        }
        Err(DropReason::NoAgent)
    }

    /// Passes the news of a transfer to its transaction or its agent.
    pub(super) fn settle(&mut self, now: Instant, outcome: Option<Outcome>) {
        match outcome {
            None => {}
            Some(Outcome::Sending(id)) => self.enter(now, id, Phase::Sending),
            Some(Outcome::Receiving(id)) => self.enter(now, id, Phase::Receiving),
            Some(Outcome::Sent(id)) => self.acknowledged(now, id),
            Some(Outcome::Received { owner: Some(id), from, head, body }) => {
                self.answered(now, id, from, head, Body::Reassembled(body));
            }
            Some(Outcome::Received { owner: None, from, head, body }) => {
                if let Err(reason) = self.deliver(now, from, head, Body::Reassembled(body)) {
                    self.out.stats.count_drop(from.port, reason);
                }
            }
            Some(Outcome::Failed(transaction, to, cause)) => {
                let phase = self.transactions.get_mut(transaction).map(|found| found.phase);
                let cause = match cause {
                    // Until the peer is heard, the transaction's own patience decides.
                    Failure::Stalled(_) if phase == Some(Phase::Sent) => return,
                    Failure::Stalled(time) if Peer::at(&to).is_ipv4() => {
                        Failure::StalledOverIpv4(time)
                    }
                    cause => cause,
                };
                match phase {
                    None => self.out.events.push_back(Event::Failed { transaction, to, cause }),
                    Some(_) => self.fail(now, transaction, cause),
                }
            }
        }
    }
}
