//! The messages that open a connection, or refuse one.

use super::{Failover, RejReason, Subject, TransportType};
use crate::{
    CommId, Gid, Guid, Lid, Mtu, Oui, PKey, Psn, QKey, Qpn, Rate, ServiceId, TimeoutExp, layout,
};

layout! {
    /// Request: asks for a connection (12.6.5).
    pub struct Req[232] {
        /// The requester's name for the connection.
        local_comm_id: CommId = 0,
        /// The vendor whose options are in the attribute modifier, or zero.
        ece_vendor_id: Oui = 5,
        /// The service that is asked for.
        service_id: ServiceId = 8,
        /// The requester's node GUID.
        local_ca_guid: Guid = 16,
        /// For reliable datagrams only.
        local_qkey: QKey = 28,
        /// The requester's queue pair.
        local_qpn: Qpn = 32,
        /// How many RDMA reads and atomics the requester can serve at once.
        responder_resources: u8 = 35,
        /// For reliable datagrams only.
        local_eecn: Qpn = 36,
        /// How many RDMA reads and atomics the requester wants to issue at once.
        initiator_depth: u8 = 39,
        /// For reliable datagrams only.
        remote_eecn: Qpn = 40,
        /// How long the requester gives the listener to answer a message.
        remote_cm_response_timeout: TimeoutExp = 43[0; 5],
        /// The transport.
        transport_type: TransportType = 43[5; 2],
        /// Whether the requester's receive queue gives end-to-end credits.
        flow_control: bool = 43[7; 1],
        /// The first PSN that the requester expects to *receive*.
        starting_psn: Psn = 44,
        /// How long the listener must give the requester to answer a message.
        local_cm_response_timeout: TimeoutExp = 47[0; 5],
        /// How often both queue pairs repeat a packet that is not acknowledged.
        retry_count: u8 = 47[5; 3],
        /// The partition.
        pkey: PKey = 48,
        /// The MTU of both queue pairs.
        path_mtu: Mtu = 50[0; 4],
        /// For reliable datagrams only.
        rdc_exists: bool = 50[4; 1],
        /// How often the *listener's* queue pair repeats after "receiver not ready".
        rnr_retry_count: u8 = 50[5; 3],
        /// How often either side repeats a REQ, REP or DREQ.
        max_cm_retries: u8 = 51[0; 4],
        /// Whether the requester's queue pair has a shared receive queue.
        srq: bool = 51[4; 1],
        /// 1 for XRC, where the transport is [`TransportType::EXTENDED`].
        extended_transport_type: u8 = 51[5; 3],
        /// The path of the connection.
        primary_path: ReqPath = 52,
        /// The path to fail over to. There is none if its local LID is zero.
        alternate_path: ReqPath = 96,
        /// For the listener's application. An [`IpHeader`](super::IpHeader) may come first.
        private_data: [u8; 92] = 140,
    }

    /// A path in a [`Req`].
    pub struct ReqPath[44] {
        /// The requester's LID, or the permissive one on a routed path.
        local_lid: Lid = 0,
        /// The listener's LID, or the permissive one on a routed path.
        remote_lid: Lid = 2,
        /// The requester's GID.
        local_gid: Gid = 4,
        /// The listener's GID.
        remote_gid: Gid = 20,
        /// The flow label. RoCE v2 derives the UDP source port from it.
        flow_label: u32 = 36[0; 20],
        /// The static rate.
        packet_rate: Rate = 39[2; 6],
        /// The traffic class, which is the ToS on RoCE.
        traffic_class: u8 = 40,
        /// The hop limit. Linux ignores it on receipt.
        hop_limit: u8 = 41,
        /// The service level.
        sl: u8 = 42[0; 4],
        /// Whether both ends are in one subnet.
        subnet_local: bool = 42[4; 1],
        /// How long the listener's queue pair waits for an acknowledgement.
        local_ack_timeout: TimeoutExp = 43[0; 5],
        /// In the alternate path only: whether the requester takes suggested alternate paths.
        sap_supported: bool = 43[5; 1],
    }

    /// Message receipt acknowledgement: asks for more time to answer (12.6.6).
    pub struct Mra[232] {
        /// The sender's name for the connection.
        local_comm_id: CommId = 0,
        /// The receiver's name for it.
        remote_comm_id: CommId = 4,
        /// The message that arrived. [`Subject::OTHER`] is a LAP.
        message_mraed: Subject = 8[0; 2],
        /// How long the answer may take.
        service_timeout: TimeoutExp = 9[0; 5],
        /// For the receiver's application.
        private_data: [u8; 222] = 10,
    }

    /// Reject: refuses or abandons a connection (12.6.7).
    pub struct Rej[232] {
        /// The sender's name for the connection, or zero if it never had one.
        local_comm_id: CommId = 0,
        /// The receiver's name for it, or zero if the sender does not know it.
        remote_comm_id: CommId = 4,
        /// The message that is refused.
        message_rejected: Subject = 8[0; 2],
        /// How many bytes of [`Self::ari`] are valid.
        ari_length: u8 = 9[0; 7],
        /// Why.
        reason: RejReason = 10,
        /// Additional reject information. For a timeout, it is the sender's node GUID.
        ari: [u8; 72] = 12,
        /// For the receiver's application.
        private_data: [u8; 148] = 84,
    }

    /// Reply: accepts a request (12.6.8).
    pub struct Rep[232] {
        /// The listener's name for the connection.
        local_comm_id: CommId = 0,
        /// The requester's name for it.
        remote_comm_id: CommId = 4,
        /// For reliable datagrams only.
        local_qkey: QKey = 8,
        /// The listener's queue pair.
        local_qpn: Qpn = 12,
        /// A part of [`Self::ece_vendor_id`].
        ece_vendor_high: u8 = 15,
        /// The listener's queue pair under XRC.
        local_eecn: Qpn = 16,
        /// A part of [`Self::ece_vendor_id`].
        ece_vendor_mid: u8 = 19,
        /// The first PSN that the listener expects to *receive*.
        starting_psn: Psn = 20,
        /// A part of [`Self::ece_vendor_id`].
        ece_vendor_low: u8 = 23,
        /// How many RDMA reads and atomics the listener can serve at once.
        responder_resources: u8 = 24,
        /// How many RDMA reads and atomics the listener may issue at once.
        initiator_depth: u8 = 25,
        /// The longest that the listener's adapter takes to acknowledge a packet.
        target_ack_delay: TimeoutExp = 26[0; 5],
        /// What became of the alternate path.
        failover_accepted: Failover = 26[5; 2],
        /// Whether the listener's receive queue gives end-to-end credits.
        flow_control: bool = 26[7; 1],
        /// How often the *requester's* queue pair repeats after "receiver not ready".
        rnr_retry_count: u8 = 27[0; 3],
        /// Whether the listener's queue pair has a shared receive queue.
        srq: bool = 27[3; 1],
        /// The listener's node GUID.
        local_ca_guid: Guid = 28,
        /// For the requester's application.
        private_data: [u8; 196] = 36,
    }

    /// Ready to use: confirms a reply (12.6.9).
    pub struct Rtu[232] {
        /// The requester's name for the connection.
        local_comm_id: CommId = 0,
        /// The listener's name for it.
        remote_comm_id: CommId = 4,
        /// For the listener's application.
        private_data: [u8; 224] = 8,
    }
}

impl Rep {
    /// The vendor whose options are in the attribute modifier, or zero.
    pub fn ece_vendor_id(&self) -> Oui {
        let bytes = [0, self.ece_vendor_high(), self.ece_vendor_mid(), self.ece_vendor_low()];
        Oui::from_low_bits(u32::from_be_bytes(bytes))
    }

    /// Sets [`Self::ece_vendor_id`], which is spread over three spare bytes.
    pub fn set_ece_vendor_id(&mut self, vendor: Oui) -> &mut Self {
        let [_, high, mid, low] = vendor.get().to_be_bytes();
        self.set_ece_vendor_high(high).set_ece_vendor_mid(mid).set_ece_vendor_low(low)
    }
}
