//! What the seeded test and the long simulation share.

use std::env;

use madstack::{Cause, End, Error};

pub(crate) fn setting(name: &str) -> Option<u64> {
    let text = env::var(name).ok()?;
    Some(text.trim().parse().unwrap_or_else(|_| panic!("{name} must be a number, not {text:?}")))
}

pub(crate) fn name_of(end: &End) -> &'static str {
    match end {
        End::Disconnected(_) => "disconnected",
        End::PeerDisconnected(_) => "peer disconnected",
        End::Rejected(rejection) => rejection.reason.name().expect("we send no unknown reason"),
        End::TimedOut(silence) if silence.by_deadline => "deadline",
        End::TimedOut(_) => "out of retries",
        End::Undecided => "undecided",
        End::Stale => "stale",
        End::PortGone => "port gone",
        _ => panic!("a connection cannot end so: {end}"),
    }
}

pub(crate) fn name_of_error(error: &Error) -> &'static str {
    match error.kind() {
        Cause::Ended(end) => name_of(end),
        Cause::Port(_) | Cause::Transaction(_) => "no way out",
        Cause::NoPath | Cause::NoPathInTime | Cause::SaSilent { .. } => "no path",
        _ => panic!("a request cannot fail so: {error}"),
    }
}
