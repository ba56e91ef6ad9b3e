//! The codes inside CM messages.

use crate::codes::codes;

codes! {
    /// Why a connection was refused (IBTA volume 1, 12.6.7.2).
    pub struct RejReason(u16) {
        NO_QP = 1 => "no QP available",
        NO_EEC = 2 => "no EEC available",
        NO_RESOURCES = 3 => "no resources available",
        TIMEOUT = 4 => "timeout",
        UNSUPPORTED = 5 => "unsupported request",
        INVALID_COMM_ID = 6 => "invalid communication ID",
        INVALID_COMM_INSTANCE = 7 => "invalid communication instance",
        INVALID_SERVICE_ID = 8 => "invalid service ID",
        INVALID_TRANSPORT_TYPE = 9 => "invalid transport type",
        STALE_CONNECTION = 10 => "stale connection",
        NO_SUCH_RDC = 11 => "no such RDC",
        INVALID_GID = 12 => "invalid GID",
        INVALID_LID = 13 => "invalid LID",
        INVALID_SL = 14 => "invalid SL",
        INVALID_TRAFFIC_CLASS = 15 => "invalid traffic class",
        INVALID_HOP_LIMIT = 16 => "invalid hop limit",
        INVALID_PACKET_RATE = 17 => "invalid packet rate",
        INVALID_ALTERNATE_GID = 18 => "invalid alternate GID",
        INVALID_ALTERNATE_LID = 19 => "invalid alternate LID",
        INVALID_ALTERNATE_SL = 20 => "invalid alternate SL",
        INVALID_ALTERNATE_TRAFFIC_CLASS = 21 => "invalid alternate traffic class",
        INVALID_ALTERNATE_HOP_LIMIT = 22 => "invalid alternate hop limit",
        INVALID_ALTERNATE_PACKET_RATE = 23 => "invalid alternate packet rate",
        PORT_AND_CM_REDIRECT = 24 => "port and CM redirect",
        PORT_REDIRECT = 25 => "port redirect",
        INVALID_MTU = 26 => "invalid MTU",
        TOO_FEW_RESPONDER_RESOURCES = 27 => "too few responder resources",
        CONSUMER = 28 => "consumer reject",
        INVALID_RNR_RETRY = 29 => "invalid RNR retry count",
        DUPLICATE_LOCAL_COMM_ID = 30 => "duplicate local communication ID",
        INVALID_CLASS_VERSION = 31 => "invalid class version",
        INVALID_FLOW_LABEL = 32 => "invalid flow label",
        INVALID_ALTERNATE_FLOW_LABEL = 33 => "invalid alternate flow label",
        VENDOR_OPTION_UNSUPPORTED = 35 => "vendor option not supported",
    }

    /// The message that an MRA or a REJ answers.
    pub struct Subject(u8) {
        REQ = 0 => "REQ",
        REP = 1 => "REP",
        OTHER = 2 => "other",
    }

    /// The transport that a REQ asks for.
    pub struct TransportType(u8) {
        RC = 0 => "RC",
        UC = 1 => "UC",
        RD = 2 => "RD",
        EXTENDED = 3 => "extended",
    }

    /// What a REP says of the REQ's alternate path.
    pub struct Failover(u8) {
        ACCEPTED = 0 => "accepted",
        UNSUPPORTED = 1 => "not supported",
        REJECTED = 2 => "rejected",
    }

    /// The outcome of a service ID resolution.
    pub struct SidrStatus(u8) {
        SUCCESS = 0 => "success",
        UNSUPPORTED = 1 => "service ID not supported",
        REJECTED = 2 => "rejected",
        NO_QP = 3 => "no QP available",
        REDIRECT = 4 => "redirected",
        UNSUPPORTED_VERSION = 5 => "class version not supported",
    }

    /// The outcome of loading an alternate path.
    pub struct AprStatus(u8) {
        SUCCESS = 0 => "success",
        INVALID_COMM_ID = 1 => "invalid communication ID",
        UNSUPPORTED = 2 => "alternate paths not supported",
        REJECTED = 3 => "rejected",
        REDIRECT = 4 => "redirected",
        IS_PRIMARY = 5 => "the same as the primary path",
        INVALID_QPN = 6 => "invalid QPN",
        INVALID_LID = 7 => "invalid LID",
        INVALID_GID = 8 => "invalid GID",
        INVALID_FLOW_LABEL = 9 => "invalid flow label",
        INVALID_TRAFFIC_CLASS = 10 => "invalid traffic class",
        INVALID_HOP_LIMIT = 11 => "invalid hop limit",
        INVALID_PACKET_RATE = 12 => "invalid packet rate",
        INVALID_SL = 13 => "invalid SL",
    }
}
