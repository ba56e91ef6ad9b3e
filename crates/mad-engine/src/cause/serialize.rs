//! A [`Cause`] on its way from the daemon to a client, which may be of another release.

use std::net::IpAddr;

use mad_cm::End;
use mad_wire::Qpn;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Cause;

/// The message always arrives. The detail lets the client match on the cause, if it knows it.
#[derive(Serialize, Deserialize)]
struct Sent<D> {
    message: String,
    detail: D,
}

#[derive(Serialize, Deserialize)]
enum Detail {
    Port(mad_port::Error),
    Cm(mad_cm::Error),
    Ended(End),
    NoPath,
    NoPathInTime,
    NotLocal(IpAddr),
    OutsideNamespace,
    QpnTaken(Qpn),
    Privileged { port: u16, first: u16 },
    Quota { what: String, limit: usize },
    Closed,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum MaybeKnown {
    Known(Detail),
    Unknown(IgnoredAny),
}

impl Serialize for Cause {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use mad_port::Error::{NoSmi, Overloaded, Taken};
        let detail = match self.clone() {
            Self::Port(NoSmi { .. } | Overloaded { .. } | Taken { .. }) => None,
            Self::Port(error) => Some(Detail::Port(error)),
            Self::Cm(error) => Some(Detail::Cm(error)),
            Self::Ended(end) => Some(Detail::Ended(end)),
            Self::NoPath => Some(Detail::NoPath),
            Self::NoPathInTime => Some(Detail::NoPathInTime),
            Self::NotLocal(ip) => Some(Detail::NotLocal(ip)),
            Self::OutsideNamespace => Some(Detail::OutsideNamespace),
            Self::QpnTaken(qpn) => Some(Detail::QpnTaken(qpn)),
            Self::Privileged { port, first } => Some(Detail::Privileged { port, first }),
            Self::Quota { what, limit } => Some(Detail::Quota { what, limit }),
            Self::Closed => Some(Detail::Closed),
            _ => None,
        };
        Sent { message: self.to_string(), detail }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Cause {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // The binary form comes only from a release whose causes we all know.
        let (message, detail) = if deserializer.is_human_readable() {
            match Sent::deserialize(deserializer)? {
                Sent { message, detail: MaybeKnown::Known(detail) } => (message, Some(detail)),
                Sent { message, .. } => (message, None),
            }
        } else {
            Sent::deserialize(deserializer)
                .map(|it: Sent<Option<Detail>>| (it.message, it.detail))?
        };
        let Some(detail) = detail else { return Ok(Self::Daemon(message)) };
        Ok(match detail {
            Detail::Port(error) => Self::Port(error),
            Detail::Cm(error) => Self::Cm(error),
            Detail::Ended(end) => Self::Ended(end),
            Detail::NoPath => Self::NoPath,
            Detail::NoPathInTime => Self::NoPathInTime,
            Detail::NotLocal(ip) => Self::NotLocal(ip),
            Detail::OutsideNamespace => Self::OutsideNamespace,
            Detail::QpnTaken(qpn) => Self::QpnTaken(qpn),
            Detail::Privileged { port, first } => Self::Privileged { port, first },
            Detail::Quota { what, limit } => Self::Quota { what, limit },
            Detail::Closed => Self::Closed,
        })
    }
}
