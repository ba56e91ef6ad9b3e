//! The messages that give an established connection a path to fail over to.

use super::AprStatus;
use crate::{CommId, Gid, Lid, Qpn, Rate, TimeoutExp, layout};

layout! {
    /// Load alternate path (12.8.1). Its path is laid out differently from a REQ's.
    pub struct Lap[232] {
        /// The sender's name for the connection.
        local_comm_id: CommId = 0,
        /// The receiver's name for it.
        remote_comm_id: CommId = 4,
        /// The receiver's queue pair.
        remote_qpn: Qpn = 12,
        /// How long the sender gives the receiver to answer.
        remote_cm_response_timeout: TimeoutExp = 15[0; 5],
        /// The sender's LID on the new path.
        local_lid: Lid = 20,
        /// The receiver's LID on the new path.
        remote_lid: Lid = 22,
        /// The sender's GID on the new path.
        local_gid: Gid = 24,
        /// The receiver's GID on the new path.
        remote_gid: Gid = 40,
        /// The flow label.
        flow_label: u32 = 56[0; 20],
        /// The traffic class.
        traffic_class: u8 = 59,
        /// The hop limit.
        hop_limit: u8 = 60,
        /// The static rate.
        packet_rate: Rate = 61[2; 6],
        /// The service level.
        sl: u8 = 62[0; 4],
        /// Whether both ends are in one subnet.
        subnet_local: bool = 62[4; 1],
        /// How long the receiver's queue pair waits for an acknowledgement.
        local_ack_timeout: TimeoutExp = 63[0; 5],
        /// For the receiver's application.
        private_data: [u8; 168] = 64,
    }

    /// Alternate path response (12.8.2).
    pub struct Apr[232] {
        /// The sender's name for the connection.
        local_comm_id: CommId = 0,
        /// The receiver's name for it.
        remote_comm_id: CommId = 4,
        /// How many bytes of [`Self::info`] are valid.
        info_length: u8 = 8,
        /// The outcome.
        status: AprStatus = 9,
        /// More about the status, such as a value that would be taken.
        info: [u8; 72] = 12,
        /// For the receiver's application.
        private_data: [u8; 148] = 84,
    }
}
