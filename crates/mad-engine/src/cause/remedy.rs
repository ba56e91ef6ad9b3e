//! What to do about a connection that has ended badly.

use mad_cm::End;
use mad_wire::cm::{MessageKind, RejReason, SidrStatus};

pub(super) fn remedy(end: &End) -> &'static str {
    const NO_LISTENER: &str = "; there is no listener for it: start one, or check the port";
    match end {
        End::Rejected(rejection) => match rejection.reason {
            RejReason::INVALID_SERVICE_ID => NO_LISTENER,
            RejReason::CONSUMER if !rejection.private_data.trimmed().is_empty() => {
                "; its application refused, and that data is its reason"
            }
            RejReason::CONSUMER => {
                "; its application refused, or listens on another address: see the peer's log"
            }
            RejReason::STALE_CONNECTION => {
                "; it held a connection with the same queue pair number, and has closed it: try again"
            }
            RejReason::INVALID_GID => "; check that it has this GID, and the path's P_Key",
            RejReason::TIMEOUT => "; it gave the request up: answer sooner",
            _ => "",
        },
        End::LookupRefused(SidrStatus::UNSUPPORTED, _) => NO_LISTENER,
        End::TimedOut(silence) if silence.acknowledged => "; its application is too slow to answer",
        End::TimedOut(silence) => match silence.message {
            MessageKind::Req | MessageKind::SidrReq => {
                "; check that a CM runs on the peer, that its listener's backlog is not full, \
                 and that both ends use --beside-kernel or neither does"
            }
            MessageKind::Lap => "; Linux does not answer a LAP",
            _ => "; the peer has gone, or the way to it loses packets",
        },
        End::Undecided => "; accept or reject sooner",
        End::Lost => "; see that `madstack daemon` is running, and try again",
        End::PortGone => "; try again once it is back",
        _ => "",
    }
}
