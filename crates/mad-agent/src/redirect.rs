//! Following a ClassPortInfo to where a class is served (IBTA volume 1, 13.5.2).

use std::time::Duration;

use foldhash::HashMap;
use mad_wire::{Class, ClassPortInfo, Gid, Lid, Mad, Oui, PKey, PortId, QKey, Qpn};
use zerocopy::FromBytes;

use crate::peer::Peer;
use crate::{Address, Instant, Port};

/// How long later requests go straight to the new address.
const LIFETIME: Duration = Duration::from_secs(60);
/// A full table is emptied, which costs each peer one more round trip.
const CAPACITY: usize = 65_536;

/// A redirection that cannot be followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BadRedirect {
    /// It was the fifth of one request.
    #[error("redirected again and again, probably in a loop")]
    Loop,
    /// It named no unicast address, or queue pair 0.
    #[error("redirected to no valid address")]
    Nowhere,
    /// It named a GID and no LID.
    #[error("redirected to GID {0}; ask the SA for a path, and send the request there")]
    NeedsPath(Gid),
    /// It named a partition that the local port is not in.
    #[error("redirected to partition {0}, which the local port is not in")]
    Partition(PKey),
    /// It named a Q_Key other than that of the GSI.
    #[error("redirected to a queue pair with Q_Key {0}, which umad cannot send")]
    QKey(QKey),
}

/// A redirection holds for one class at one peer, as seen from one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Service {
    port: PortId,
    pkey_index: u16,
    peer: Peer,
    qpn: Option<Qpn>,
    class: Class,
    oui: Option<Oui>,
}

impl Service {
    pub(crate) fn of(to: &Address, request: &Mad) -> Self {
        let Address { port, pkey_index, qpn, .. } = *to;
        let (class, oui) = (request.header.class(), request.oui());
        Self { port, pkey_index, peer: Peer::at(to), qpn, class, oui }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Redirects {
    known: HashMap<Service, (Address, Instant)>,
    pub(crate) ports: HashMap<PortId, Port>,
}

impl Redirects {
    pub(crate) fn recall(&self, now: Instant, service: &Service) -> Option<Address> {
        self.known.get(service).filter(|(_, until)| now < *until).map(|&(to, _)| to)
    }

    pub(crate) fn remember(&mut self, now: Instant, service: Service, to: Address) {
        if self.known.len() >= CAPACITY {
            self.known.clear();
        }
        self.known.insert(service, (to, now + LIFETIME));
    }

    pub(crate) fn forget(&mut self, service: &Service) {
        self.known.remove(service);
    }

    pub(crate) fn forget_port(&mut self, port: PortId) {
        self.known.retain(|service, _| service.port != port);
    }

    /// Where `response` sends a request that had gone to `old`.
    pub(crate) fn follow(&self, old: &Address, response: &Mad) -> Result<Address, BadRedirect> {
        let (info, _) =
            ClassPortInfo::ref_from_prefix(response.payload()).map_err(|_| BadRedirect::Nowhere)?;
        let port = self.ports.get(&old.port);
        let (lid, gid, qkey) = (info.redirect_lid(), info.redirect_gid(), info.redirect_qkey());
        let (has_lid, has_gid) = (lid != Lid(0), gid != Gid::default());
        let is_roce = port.map_or(old.grh.is_some() && old.lid == Lid(0), Port::is_roce);
        if info.redirect_qpn() == Qpn::SMI || lid.0 >= 0xc000 || !has_lid && !has_gid {
            return Err(BadRedirect::Nowhere);
        } else if !has_lid && !is_roce {
            return Err(BadRedirect::NeedsPath(gid));
        } else if qkey != QKey::GSI && info.redirect_qpn() != Qpn::GSI {
            return Err(BadRedirect::QKey(qkey));
        }
        let mut new = *old;
        new.qpn = Some(info.redirect_qpn()).filter(|&qpn| qpn != Qpn::GSI);
        new.sl = info.redirect_sl();
        let pkey = info.redirect_pkey();
        if let Some(port) = port.filter(|_| pkey.partition() != 0) {
            new.pkey_index = port.pkey_index(pkey).ok_or(BadRedirect::Partition(pkey))?;
        }
        if !is_roce {
            new.lid = lid;
            let first_grh = || Address::global(old.port, *port?.gids.first()?, gid).grh;
            new.grh = old.grh.or_else(first_grh).filter(|_| has_gid);
        }
        if let Some(grh) = new.grh.as_mut().filter(|_| has_gid) {
            grh.remote = gid;
            grh.traffic_class = info.redirect_traffic_class();
            grh.flow_label = info.redirect_flow_label();
        }
        Ok(new)
    }
}
