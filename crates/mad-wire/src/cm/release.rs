//! The messages that close a connection.

use crate::{CommId, Qpn, layout};

layout! {
    /// Disconnect request (12.6.10).
    pub struct Dreq[232] {
        /// The sender's name for the connection.
        local_comm_id: CommId = 0,
        /// The receiver's name for it.
        remote_comm_id: CommId = 4,
        /// The *receiver's* queue pair.
        remote_qpn: Qpn = 8,
        /// For the receiver's application.
        private_data: [u8; 220] = 12,
    }

    /// Disconnect reply (12.6.11).
    pub struct Drep[232] {
        /// The sender's name for the connection.
        local_comm_id: CommId = 0,
        /// The receiver's name for it.
        remote_comm_id: CommId = 4,
        /// For the receiver's application.
        private_data: [u8; 224] = 8,
    }
}
