//! Putting one message together.

use mad_wire::Mad;
use mad_wire::rmpp::{RmppHeader, RmppStatus};

use super::{Clock, class_header_size};
use crate::{Address, Failure, Instant, Limits, Refused, TransactionId};

/// The segments that may be on their way, as in Linux.
const WINDOW: u32 = u64::BITS;
/// The first ACK after a gap may look like progress, and the next may be lost.
const ACKS_PER_GAP: u8 = 3;
const BAD_LENGTH: Failure = Failure::Protocol(RmppStatus::BAD_LENGTH);

/// The ACK of all up to `number`.
pub(super) fn ack(number: u32) -> RmppHeader {
    RmppHeader::ack(number, number + WINDOW)
}

#[derive(Clone, Debug)]
pub(super) struct Receiver {
    pub(super) owner: Option<TransactionId>,
    pub(super) from: Address,
    /// The first segment.
    pub(super) head: Mad,
    pub(super) body: Vec<u8>,
    pub(super) clock: Clock,
    /// All up to this segment have come.
    pub(super) received: u32,
    /// Bit *n* stands for segment `received + 1 + n`.
    ahead: u64,
    acked: u32,
    last: Option<u32>,
    gap_acks: u8,
}

impl Receiver {
    pub(super) fn new(
        now: Instant,
        owner: Option<TransactionId>,
        from: Address,
        head: Mad,
    ) -> Self {
        Self {
            owner,
            from,
            head,
            body: Vec::new(),
            clock: Clock::start(now),
            received: 0,
            ahead: 0,
            acked: 0,
            last: None,
            gap_acks: 0,
        }
    }

    pub(super) fn is_done(&self) -> bool {
        self.last == Some(self.received)
    }

    /// Takes a segment, with `spare` bytes to grow by, and says whether an ACK is due.
    pub(super) fn accept(
        &mut self,
        now: Instant,
        segment: &Mad,
        limits: &Limits,
        spare: usize,
    ) -> Result<bool, Failure> {
        let number = segment.rmpp_header().segment_number();
        if number <= self.received {
            self.acked = self.received;
            return Ok(true);
        } else if number > self.acked + WINDOW {
            return Ok(false);
        }
        let place = 1 << (number - self.received - 1);
        if self.ahead & place == 0 {
            self.store(segment, limits, spare)?;
            self.ahead |= place;
        }
        let advance = self.ahead.trailing_ones();
        let is_due = if advance == 0 {
            self.gap_acks = self.gap_acks.saturating_add(1);
            self.gap_acks <= ACKS_PER_GAP
        } else {
            self.received += advance;
            self.ahead = self.ahead.unbounded_shr(advance);
            self.clock.progressed = now;
            let closes_gap = std::mem::take(&mut self.gap_acks) > 0;
            // Two ACKs in each window keep the sender going if one is lost.
            number == 1 || closes_gap || self.is_done() || self.received - self.acked >= WINDOW / 2
        };
        if is_due {
            self.acked = self.received;
        }
        Ok(is_due)
    }

    /// The size of the body, if the first segment states it.
    fn announced(&self) -> Result<Option<usize>, Failure> {
        let payload = self.head.rmpp_header().payload_length() as usize;
        let segments = payload.div_ceil(RmppHeader::SEGMENT_PAYLOAD);
        let size = payload.checked_sub(segments * class_header_size(self.head.header.class()));
        Ok(Some(size.ok_or(BAD_LENGTH)?).filter(|_| payload != 0))
    }

    fn store(&mut self, segment: &Mad, limits: &Limits, spare: usize) -> Result<(), Failure> {
        let (rmpp, class) = (segment.rmpp_header(), segment.header.class());
        let number = rmpp.segment_number();
        let mut data = segment.payload();
        if rmpp.last() {
            let size = (rmpp.payload_length() as usize).checked_sub(class_header_size(class));
            data = size.and_then(|size| data.get(..size)).ok_or(BAD_LENGTH)?;
        }
        let start = (number - 1) as usize * class.data_size();
        let (end, announced) = (start + data.len(), self.announced()?);
        let fits = if rmpp.last() {
            self.last.is_none() && self.body.len() <= start && announced.is_none_or(|n| end == n)
        } else {
            self.last.is_none_or(|last| number < last) && announced.is_none_or(|n| end <= n)
        };
        if !fits {
            return Err(BAD_LENGTH);
        } else if announced.unwrap_or(end) > limits.max_body() {
            return Err(Failure::NoRoom(Refused::TooLarge(limits.max_body())));
        }

        // Memory follows what has come, and never what is merely announced.
        let capacity = self.body.capacity();
        if end > capacity.saturating_add(spare) {
            return Err(Failure::NoRoom(Refused::NoMemory(limits.memory)));
        } else if end > capacity {
            let most = announced.unwrap_or(limits.max_body()).min(capacity.saturating_add(spare));
            self.body.reserve_exact((2 * capacity).clamp(end, most) - self.body.len());
        }
        self.body.resize(self.body.len().max(end), 0);
        self.body[start..end].copy_from_slice(data);
        self.last = self.last.or(rmpp.last().then_some(number));
        Ok(())
    }
}
