//! Answering requests.

use std::sync::Arc;

use mad_wire::rmpp::RmppHeader;
use mad_wire::{Class, Mad, Method};

use crate::peer::Peer;
use crate::rmpp::{self, Key, Sender};
use crate::{Address, Dispatcher, Instant, Refused, TransactionId, Transmit};

impl Dispatcher {
    /// Answers `request`, which came from `to`, with one MAD. No event follows.
    ///
    /// The class, its version, the vendor, the method and all 64 bits of the TID are set from the
    /// request, and so is a directed SMP's direction bit. The rest is the caller's.
    ///
    /// In a class that has RMPP, the MAD goes as a transfer of one segment in two cases. Over IPv4,
    /// Linux drops any other response. After a request by RMPP, umad may refuse a plain response
    /// as a duplicate of the last ACK.
    pub fn respond(
        &mut self,
        now: Instant,
        to: Address,
        request: &Mad,
        response: Mad,
    ) -> Result<(), Refused> {
        let response = in_answer_to(request, response)?;
        let needs_rmpp = rmpp::is_active(request) || Peer::at(&to).is_ipv4();
        if needs_rmpp && can_use_rmpp(&response) {
            return self.send_response(now, None, to, response, response.payload().to_vec());
        }
        self.out.transmits.push_back(Transmit::new(to, response));
        Ok(())
    }

    /// Like [`Self::respond`], but sends the headers of `head` and then `body` by RMPP, even if
    /// they would fit in one MAD. [`Event::Delivered`](crate::Event::Delivered) or
    /// [`Event::Failed`](crate::Event::Failed) follows.
    pub fn respond_with_body(
        &mut self,
        now: Instant,
        to: Address,
        request: &Mad,
        head: Mad,
        body: Vec<u8>,
    ) -> Result<TransactionId, Refused> {
        let head = in_answer_to(request, head)?;
        self.check_body(head.header.class(), &body)?;
        if !can_use_rmpp(&head) {
            return Err(Refused::WrongMethod);
        }
        let id = self.transactions.fresh_id();
        self.send_response(now, Some(id), to, head, body).map(|()| id)
    }

    fn send_response(
        &mut self,
        now: Instant,
        owner: Option<TransactionId>,
        to: Address,
        head: Mad,
        mut body: Vec<u8>,
    ) -> Result<(), Refused> {
        let key = Key::leaving(&to, &head.header);
        if self.transfers.is_active(&key) {
            return Err(Refused::AlreadyAnswered);
        }
        body.shrink_to_fit();
        self.transfers.room(&key, body.capacity(), &self.limits)?;
        let sender = Sender::new(now, owner, to, head, Arc::new(body));
        self.transfers.send(now, sender, &self.limits, &mut self.out);
        Ok(())
    }
}

/// TrapRepress has no response bit for an ACK to flip.
fn can_use_rmpp(response: &Mad) -> bool {
    response.header.class().uses_rmpp() && response.header.method() != Method::TRAP_REPRESS
}

fn in_answer_to(request: &Mad, mut response: Mad) -> Result<Mad, Refused> {
    let asked = &request.header;
    if asked.is_response() || asked.method() == Method::SEND {
        return Err(Refused::WrongMethod);
    }
    let header = &mut response.header;
    header.set_base_version(asked.base_version()).set_method(asked.method().response());
    header.set_class(asked.class()).set_class_version(asked.class_version());
    header.set_tid_high(asked.tid_high()).set_tid_low(asked.tid_low());
    if asked.class() == Class::SUBNET_DIRECTED {
        response.directed_header_mut().set_returning(true);
    }
    if asked.class().uses_rmpp() {
        *response.rmpp_header_mut() = RmppHeader::new();
    }
    if asked.class().has_oui() {
        *response.vendor_header_mut() = *request.vendor_header();
    }
    Ok(response)
}
