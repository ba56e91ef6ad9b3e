//! Why a transaction is refused, or ends badly. The caller adds what was asked, and of whom.

use std::time::Duration;

use mad_wire::Class;
use mad_wire::rmpp::RmppStatus;

use crate::BadRedirect;

/// Why a message was not taken. Nothing was sent, and no event follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refused {
    /// The queue behind the window is full, or the destination's share of it.
    #[error("{0} requests are queued already; wait for some to end, or raise the queue's limit")]
    QueueFull(usize),
    /// The body is over [`Limits::body_size`](crate::Limits::body_size).
    #[error("the message is over the limit of {0} bytes; ask for less, or raise the limit")]
    TooLarge(usize),
    /// [`Limits::memory`](crate::Limits::memory) is used up.
    #[error("RMPP transfers hold all their {0} bytes; try again later, or raise the limit")]
    NoMemory(usize),
    /// [`Limits::transfers`](crate::Limits::transfers) is reached, or the peer's share of it.
    #[error("{0} RMPP transfers are in progress already; try again later, or raise the limit")]
    TooManyTransfers(usize),
    /// A body was given in a class that cannot carry one.
    #[error("class {:#04x} has no RMPP, so a message must fit in one MAD", .0.0)]
    NoRmpp(Class),
    /// A response was given as a request, or answers what takes no answer.
    #[error("the method does not fit: a request must be no response, and a Send has none")]
    WrongMethod,
    /// A response to the same request is on its way.
    #[error("a response to this request is being sent already")]
    AlreadyAnswered,
}

/// Why a transaction ended with neither a response nor delivery.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// No response came. With no tries, the deadline passed in the queue.
    #[error("no response after {tries} {}", if *tries == 1 { "try" } else { "tries" })]
    #[non_exhaustive]
    TimedOut {
        /// How often the request was sent.
        tries: u8,
    },
    /// No response came from an IPv4 GID, where Linux lets only RMPP responses through.
    #[error(
        "no response after {tries} {}; Linux drops a response that comes over IPv4 unless it \
         uses RMPP, so use the peer's IPv6 address",
        if *tries == 1 { "try" } else { "tries" }
    )]
    #[non_exhaustive]
    TimedOutOverIpv4 {
        /// How often the request was sent.
        tries: u8,
    },
    /// The device would not send, for the reason that the driver gave.
    #[error("the device refused to send: {0}")]
    SendFailed(String),
    /// The local port was removed.
    #[error("the local port is gone")]
    PortGone,
    /// The peer redirected the request, and it cannot follow.
    #[error(transparent)]
    Redirect(BadRedirect),
    /// The peer sent STOP or ABORT.
    #[error("the peer ended the RMPP transfer: {0}")]
    PeerAborted(RmppStatus),
    /// The peer broke the rules of RMPP, and was sent ABORT.
    #[error("the peer sent a bad RMPP packet: {0}")]
    Protocol(RmppStatus),
    /// There was no room for the response, and the peer was sent STOP.
    #[error(transparent)]
    NoRoom(Refused),
    /// A transfer made no progress for [`Limits::stall_time`](crate::Limits::stall_time).
    #[error("the RMPP transfer made no progress for {0:?}")]
    Stalled(Duration),
    /// A transfer with an IPv4 GID stalled, as each does whose other end is the kernel's RMPP.
    #[error(
        "the RMPP transfer made no progress for {0:?}; over IPv4 the kernel's RMPP misses every \
         ACK and response, so use the peer's IPv6 address"
    )]
    StalledOverIpv4(Duration),
    /// A transfer outlasted [`Limits::transfer_time`](crate::Limits::transfer_time).
    #[error("the RMPP transfer took longer than its limit of {0:?}")]
    TooSlow(Duration),
}
