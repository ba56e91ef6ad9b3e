//! The header of the reliable multi-packet protocol (IBTA volume 1, 13.6.2).
//!
//! [`Class::uses_rmpp`](crate::Class::uses_rmpp) says which classes have it, and
//! [`Class::data_offset`](crate::Class::data_offset) where a segment's data begins.

use crate::codes::codes;
use crate::mad::header_view;
use crate::{Mad, MadHeader, TimeoutExp, layout};

layout! {
    /// What follows the common header in a class that uses RMPP.
    pub struct RmppHeader[12] {
        /// [`Self::VERSION`], or zero in a MAD that stands alone.
        version: u8 = 0,
        /// The kind of packet.
        packet_type: RmppType = 1,
        /// The longest that the sender takes to respond, or [`Self::NO_RESPONSE_TIME`].
        response_time: TimeoutExp = 2[0; 5],
        /// Whether this is the last segment.
        last: bool = 2[5; 1],
        /// Whether this is the first segment.
        first: bool = 2[6; 1],
        /// Whether the MAD is part of a transfer. If not, the other fields mean nothing.
        active: bool = 2[7; 1],
        /// Why a transfer is stopped or aborted.
        status: RmppStatus = 3,
        /// In data, the segment's number, from 1. In an ACK, the last one received in order.
        segment_number: u32 = 4,
        /// In data, [`Self::payload_length`]. In an ACK, [`Self::window_last`].
        length_or_window: u32 = 8,
    }
}

header_view!(rmpp_header, rmpp_header_mut: RmppHeader = 24);

codes! {
    /// The kind of an RMPP packet.
    pub struct RmppType(u8) {
        NONE = 0 => "not RMPP",
        DATA = 1 => "DATA",
        ACK = 2 => "ACK",
        STOP = 3 => "STOP",
        ABORT = 4 => "ABORT",
    }

    /// Why a transfer ends early. STOP takes code 1, and ABORT those from 118.
    pub struct RmppStatus(u8) {
        NORMAL = 0 => "normal",
        RESOURCES_EXHAUSTED = 1 => "resources exhausted",
        TOO_LONG = 118 => "total time too long",
        BAD_LENGTH = 119 => "last flag and payload length disagree",
        BAD_SEGMENT = 120 => "first flag and segment number disagree",
        BAD_TYPE = 121 => "bad packet type",
        WINDOW_TOO_SMALL = 122 => "new window too small",
        SEGMENT_TOO_BIG = 123 => "segment number too big",
        BAD_STATUS = 124 => "illegal status",
        BAD_VERSION = 125 => "version not supported",
        TOO_MANY_RETRIES = 126 => "too many retries",
        UNSPECIFIED = 127 => "unspecified",
    }
}

impl RmppHeader {
    /// The only version of RMPP.
    pub const VERSION: u8 = 1;
    /// The response time of a sender that states none.
    pub const NO_RESPONSE_TIME: TimeoutExp = TimeoutExp::MAX;
    /// What a full segment adds to the payload length: all after this header.
    pub const SEGMENT_PAYLOAD: usize = Mad::SIZE - size_of::<MadHeader>() - size_of::<Self>();

    fn of(packet_type: RmppType) -> Self {
        *Self::new()
            .set_version(Self::VERSION)
            .set_packet_type(packet_type)
            .set_response_time(Self::NO_RESPONSE_TIME)
            .set_active(true)
    }

    /// The header of a segment.
    pub fn data(segment_number: u32, last: bool, payload_length: u32) -> Self {
        *Self::of(RmppType::DATA)
            .set_first(segment_number == 1)
            .set_last(last)
            .set_segment_number(segment_number)
            .set_length_or_window(payload_length)
    }

    /// Acknowledges all up to `segment_number`, and allows all up to `window_last`.
    pub fn ack(segment_number: u32, window_last: u32) -> Self {
        *Self::of(RmppType::ACK)
            .set_segment_number(segment_number)
            .set_length_or_window(window_last)
    }

    /// Ends a transfer for which the receiver has no room.
    pub fn stop() -> Self {
        *Self::of(RmppType::STOP).set_status(RmppStatus::RESOURCES_EXHAUSTED)
    }

    /// Ends a transfer that has gone wrong.
    pub fn abort(status: RmppStatus) -> Self {
        *Self::of(RmppType::ABORT).set_status(status)
    }

    /// In the last segment, the bytes used after this header. In the first, the sum of that over
    /// all segments, or zero if it is not known. The class's own header counts each time.
    pub fn payload_length(&self) -> u32 {
        self.length_or_window()
    }

    /// In an ACK, the last segment that may be sent before the next ACK.
    pub fn window_last(&self) -> u32 {
        self.length_or_window()
    }
}
