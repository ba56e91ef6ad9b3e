//! The life of a request: its turn, its tries, Busy and redirection.

use std::sync::Arc;

use mad_wire::{Class, Mad, Method, Qpn, Status};

use crate::peer::Peer;
use crate::rmpp::Sender;
use crate::transactions::{Lane, MAX_BUSY, MAX_REDIRECTS, Phase, Transaction};
use crate::{
    Address, BadRedirect, Body, Dispatcher, Event, Failure, Instant, Patience, Refused,
    TransactionId, Transmit,
};

impl Dispatcher {
    /// Sends `request` under a TID of ours when the window has room, and repeats it until a
    /// response comes. That suits Get and Set as well as Trap and Report.
    ///
    /// After Busy it is repeated up to 8 times, with a wait that doubles from a sixteenth of the
    /// timeout to twice the timeout; then the Busy response is the result. Up to 4 redirections
    /// are followed, and one that led to a response holds for that class and peer for a minute.
    pub fn request(
        &mut self,
        now: Instant,
        to: Address,
        request: Mad,
        patience: Patience,
    ) -> Result<TransactionId, Refused> {
        if request.header.method() == Method::SEND {
            return Err(Refused::WrongMethod);
        }
        self.begin(now, Transaction::new(now, to, request, patience))
    }

    /// Like [`Self::request`], but sends the headers of `head` and then `body` by RMPP.
    /// A Send has no response, and ends with [`Event::Delivered`].
    pub fn request_with_body(
        &mut self,
        now: Instant,
        to: Address,
        head: Mad,
        body: Vec<u8>,
        patience: Patience,
    ) -> Result<TransactionId, Refused> {
        self.check_body(head.header.class(), &body)?;
        let mut transaction = Transaction::new(now, to, head, patience);
        transaction.body = Some(Arc::new(body));
        self.begin(now, transaction)
    }

    /// Sends `request` once, at once and under a fresh TID, and expects nothing back.
    pub fn send(&mut self, to: Address, mut request: Mad) -> Result<(), Refused> {
        if request.header.is_response() {
            return Err(Refused::WrongMethod);
        }
        request.header.set_tid_low(self.transactions.fresh_id().tid());
        self.out.transmits.push_back(Transmit::new(to, request));
        Ok(())
    }

    /// Ends a transaction with no event. A peer in the midst of a transfer is sent ABORT.
    pub fn cancel(&mut self, now: Instant, transaction: TransactionId) {
        if let Some(ended) = self.end(transaction, true) {
            self.fill_window(now, ended.lane());
        } else if let Some(key) = self.transfers.owned_by(transaction) {
            self.transfers.abandon(key, true, &mut self.out);
        }
    }

    pub(super) fn check_body(&self, class: Class, body: &[u8]) -> Result<(), Refused> {
        if !class.uses_rmpp() {
            Err(Refused::NoRmpp(class))
        } else if body.len() > self.limits.max_body() {
            Err(Refused::TooLarge(self.limits.max_body()))
        } else {
            Ok(())
        }
    }

    fn begin(&mut self, now: Instant, new: Transaction) -> Result<TransactionId, Refused> {
        if new.request.header.is_response() {
            return Err(Refused::WrongMethod);
        }
        let (lane, give_up) = (new.lane(), new.give_up);
        let id = self.transactions.queue(new, &self.limits)?;
        self.transactions.timers.set(id, give_up);
        self.fill_window(now, lane);
        Ok(id)
    }

    pub(super) fn fill_window(&mut self, now: Instant, lane: Lane) {
        while let Some(id) = self.transactions.admit(lane, &self.limits) {
            // One whose deadline has passed stays unsent, and its timer ends it.
            if let Some(next) = self.transactions.get_mut(id).filter(|next| now < next.give_up) {
                next.to = self.redirects.recall(now, &next.service).unwrap_or(next.to);
                self.send_try(now, id);
            }
        }
    }

    fn send_try(&mut self, now: Instant, id: TransactionId) {
        let Some(this) = self.transactions.get_mut(id) else { return };
        if let Some(key) = this.transfer.take() {
            self.transfers.abandon(key, true, &mut self.out);
        }
        this.request.header.set_tid_low(id.tid() | u32::from(this.tries));
        let (to, mad, is_repeat) = (this.to, this.request, this.tries > 0);
        this.tries += 1;
        let rest = this.timeout.saturating_mul(u32::from(this.retries_left) + 1);
        let response_timeout = Some(rest.min(this.give_up - now));
        if let Some(body) = &this.body {
            let mut sender = Sender::new(now, Some(id), to, mad, Arc::clone(body));
            sender.response_timeout =
                response_timeout.filter(|_| mad.header.method() != Method::SEND);
            this.transfer = Some(self.transfers.send(now, sender, &self.limits, &mut self.out));
        } else {
            self.out.transmits.push_back(Transmit { to, mad, response_timeout, is_repeat });
        }
        self.enter(now, id, Phase::Sent);
    }

    /// Changes the phase and its timer. A transfer under way has timers of its own.
    pub(super) fn enter(&mut self, now: Instant, id: TransactionId, phase: Phase) {
        let Some(this) = self.transactions.get_mut(id) else { return };
        this.phase = phase;
        let due = match phase {
            Phase::Queued | Phase::Sending | Phase::Receiving => this.give_up,
            Phase::Sent | Phase::Acknowledged => now + this.timeout,
            Phase::BackingOff => back_off(now, id, this),
        };
        let due = due.min(this.give_up);
        self.transactions.timers.set(id, due);
    }

    /// Sends the next try, or gives up.
    pub(super) fn retry(&mut self, now: Instant, id: TransactionId) {
        let Some(this) = self.transactions.get_mut(id) else { return };
        let is_free = this.phase == Phase::BackingOff;
        if now < this.give_up && (is_free || this.retries_left > 0) {
            this.retries_left -= u8::from(!is_free);
            return self.send_try(now, id);
        }
        self.out.stats.port_mut(this.to.port).transaction_timeouts += 1;
        let tries = this.tries;
        let awaits_response = matches!(this.phase, Phase::Sent | Phase::Acknowledged);
        if awaits_response && Peer::at(&this.to).is_ipv4() {
            self.fail(now, id, Failure::TimedOutOverIpv4 { tries });
        } else {
            self.fail(now, id, Failure::TimedOut { tries });
        }
    }

    /// The peer has all that `transaction` had to send by RMPP.
    pub(super) fn acknowledged(&mut self, now: Instant, transaction: TransactionId) {
        let method = self.transactions.get_mut(transaction).map(|t| t.request.header.method());
        if method.is_some_and(|method| method != Method::SEND) {
            return self.enter(now, transaction, Phase::Acknowledged);
        }
        self.out.events.push_back(Event::Delivered { transaction });
        if let Some(ended) = self.end(transaction, false) {
            self.fill_window(now, ended.lane());
        }
    }

    pub(super) fn answered(
        &mut self,
        now: Instant,
        id: TransactionId,
        from: Address,
        mad: Mad,
        body: Body,
    ) {
        let Some(this) = self.transactions.get_mut(id) else { return };
        let has = |bit: Status| mad.header.outcome().0 & bit.0 != 0;
        let is_redirect = has(Status::REDIRECT) && mad.header.class().qpn() == Qpn::GSI;
        let is_current = this.is_current(&mad.header);
        if is_redirect || has(Status::BUSY) {
            if !is_current {
                // A later try has taken its place, unless this very response held that one up.
                if this.phase == Phase::Receiving && matches!(body, Body::Reassembled(_)) {
                    self.enter(now, id, Phase::Sent);
                }
                return;
            } else if let Some(key) = this.transfer.take() {
                self.transfers.abandon(key, false, &mut self.out);
            }
        }
        if is_redirect {
            this.times_redirected += 1;
            return match self.redirects.follow(&this.to, &mad) {
                Ok(_) if this.times_redirected > MAX_REDIRECTS => {
                    self.fail(now, id, Failure::Redirect(BadRedirect::Loop));
                }
                Ok(_) if now >= this.give_up => self.retry(now, id),
                Ok(to) => {
                    this.to = to;
                    self.send_try(now, id);
                }
                Err(bad) => self.fail(now, id, Failure::Redirect(bad)),
            };
        } else if has(Status::BUSY) {
            this.times_busy += 1;
            if this.times_busy <= MAX_BUSY && back_off(now, id, this) < this.give_up {
                return self.enter(now, id, Phase::BackingOff);
            }
        }
        let Some(ended) = self.end(id, !is_current) else { return };
        if ended.times_redirected > 0 && is_current {
            self.redirects.remember(now, ended.service, ended.to);
        }
        self.out.events.push_back(Event::Response { transaction: id, from, mad, body });
        self.fill_window(now, ended.lane());
    }

    pub(super) fn fail(&mut self, now: Instant, transaction: TransactionId, cause: Failure) {
        let Some(ended) = self.end(transaction, true) else { return };
        self.redirects.forget(&ended.service);
        self.out.events.push_back(Event::Failed { transaction, to: ended.to, cause });
        self.fill_window(now, ended.lane());
    }

    /// Removes a transaction and its transfer. `aloud`, a peer in the midst of that is told.
    pub(super) fn end(&mut self, id: TransactionId, aloud: bool) -> Option<Transaction> {
        let ended = self.transactions.remove(id, &self.limits)?;
        if let Some(key) = ended.transfer {
            self.transfers.abandon(key, aloud, &mut self.out);
        }
        Some(ended)
    }
}

/// When to ask a busy peer again. Up to a quarter is added, so that clients fall out of step.
fn back_off(now: Instant, id: TransactionId, transaction: &Transaction) -> Instant {
    let wait = (transaction.timeout / 32).saturating_mul(1 << transaction.times_busy.min(6));
    let scatter = id.tid().wrapping_mul(0x9e37_79b9) >> 24;
    now + wait + wait / 1024 * scatter
}
