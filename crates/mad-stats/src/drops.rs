//! Why a MAD was thrown away.

use std::fmt;
use std::ops::Index;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

macro_rules! reasons {
    ($($(#[$meta:meta])* $reason:ident = $name:literal,)*) => {
        /// Why a MAD was thrown away.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DropReason { $($(#[$meta])* $reason,)* }

        impl DropReason {
            /// Every reason.
            pub const ALL: &[Self] = &[$(Self::$reason),*];

            /// The reason's key in JSON and in logs.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$reason => $name,)* }
            }
        }
    };
}

reasons! {
    /// A field made the MAD meaningless.
    Malformed = "malformed",
    /// No agent had asked for this class, version, method and vendor.
    NoAgent = "no_agent",
    /// A response came to no request that was still waiting.
    UnmatchedResponse = "unmatched_response",
    /// Someone else's MAD came on the vendor class that the CM uses beside the kernel.
    Foreign = "foreign",
    /// A CM message named a connection that does not exist, or no longer does.
    UnknownConnection = "unknown_connection",
    /// A CM message means nothing in its connection's state.
    WrongState = "wrong_state",
    /// A CM message named a queue pair that is not its connection's.
    WrongQpn = "wrong_qpn",
    /// A listener had as many undecided requests as it allows. The requester will repeat.
    BacklogFull = "backlog_full",
    /// A table or a queue was at its limit.
    Overload = "overload",
    /// The MAD was to or from a GID that the port does not have.
    UnknownGid = "unknown_gid",
    /// The destination had no route, or did not answer ARP or neighbour discovery.
    Unreachable = "unreachable",
    /// The device refused to send the MAD.
    SendFailed = "send_failed",
    /// An RMPP segment belonged to no transfer in progress.
    UnknownTransfer = "unknown_transfer",
}

/// A count for each [`DropReason`].
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct DropCounts(pub(crate) [u64; DropReason::ALL.len()]);

impl DropCounts {
    /// Each count under its reason's name.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> {
        DropReason::ALL.iter().map(|reason| reason.name()).zip(self.0)
    }

    /// The sum over all reasons.
    pub fn total(&self) -> u64 {
        crate::sum(&self.0)
    }
}

impl Index<DropReason> for DropCounts {
    type Output = u64;

    fn index(&self, reason: DropReason) -> &u64 {
        &self.0[reason as usize]
    }
}

impl Serialize for DropCounts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for DropCounts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        crate::counts_by_name(deserializer, |at| DropReason::ALL[at].name()).map(Self)
    }
}

impl fmt::Debug for DropCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().filter(|&(_, count)| count > 0)).finish()
    }
}
