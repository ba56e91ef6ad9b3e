//! What all IDs share that a process has in one network namespace.

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Weak};
use std::task::Wake;
use std::time::{Duration, Instant};

use madstack::{PKey, PortId, PortSpace, QKey, Route, Service, Stack};
use parking_lot::{Mutex, RwLock};

use super::Id;
use super::changes::Watcher;
use crate::errors::Result;

/// Long enough for a burst of connections to share one question to the daemon.
const BURST: Duration = Duration::from_millis(100);

/// While one connection asks for a route again, the others use the old one, up to this age.
const STALE: Duration = Duration::from_millis(500);

/// The most source ports that are fetched at once, and for how long they are used. The daemon gives
/// the same ones out again once it has been through all the others.
const MOST_PORTS: u16 = 128;
const PORTS_LAST: Duration = Duration::from_secs(2);

/// How long the Q_Key of a broadcast group is used before it is asked for again.
const QKEY_LASTS: Duration = Duration::from_secs(60);

/// Where to, from which address, and the source that the host's routes give now. So a route that
/// has moved or gone counts at once.
pub(super) type RouteKey = (Service, IpAddr, Option<IpAddr>);

#[derive(Debug)]
struct Recent {
    route: Route,
    found: Instant,
    is_asked_again: bool,
}

#[derive(Debug)]
struct SparePorts {
    space: PortSpace,
    fetched: Instant,
    /// How many were fetched, and those that are left.
    count: u16,
    ports: VecDeque<u16>,
}

#[derive(Debug)]
pub(crate) struct Host {
    /// `None` once the last channel and ID have gone.
    stack: RwLock<Option<Stack>>,
    /// Tells the process that made it from a forked child.
    pub(crate) process: usize,
    ids: Mutex<foldhash::HashMap<usize, Weak<Id>>>,
    routes: Mutex<HashMap<RouteKey, Recent>>,
    spare_ports: Mutex<Option<SparePorts>>,
    broadcast_qkeys: Mutex<HashMap<(PortId, PKey), (QKey, Instant)>>,
}

impl Host {
    pub(crate) fn new(stack: Stack, process: usize) -> Arc<Self> {
        let (stack, (ids, routes, spare_ports, broadcast_qkeys)) =
            (Some(stack).into(), Default::default());
        let host = Arc::new(Self { stack, process, ids, routes, spare_ports, broadcast_qkeys });
        Arc::new(Watcher(Arc::downgrade(&host))).wake();
        host
    }

    pub(crate) fn stack(&self) -> Stack {
        self.stack_if_open().expect("each channel and ID keeps its host open")
    }

    pub(crate) fn stack_if_open(&self) -> Option<Stack> {
        self.stack.read().clone()
    }

    /// Ends the stack's thread and closes its descriptors. See [`Stack::close`].
    pub(crate) fn close(&self, patience: Duration) {
        let stack = self.stack.write().take();
        stack.into_iter().for_each(|stack| stack.close(patience));
    }

    pub(super) fn add_id(&self, id: &Arc<Id>) {
        self.ids.lock().insert(Arc::as_ptr(id).addr(), Arc::downgrade(id));
    }

    pub(super) fn remove_id(&self, id: &Arc<Id>) {
        self.ids.lock().remove(&Arc::as_ptr(id).addr());
    }

    pub(super) fn ids(&self) -> Vec<Arc<Id>> {
        self.ids.lock().values().filter_map(Weak::upgrade).collect()
    }

    /// After `None`, ask the daemon, and pass the outcome to [`Self::remember_route`].
    pub(super) fn recent_route(&self, route_key: &RouteKey) -> Option<Route> {
        let mut routes = self.routes.lock();
        let recent = routes.get_mut(route_key)?;
        let age = recent.found.elapsed();
        let is_good =
            age < BURST || (age < STALE && mem::replace(&mut recent.is_asked_again, true));
        is_good.then_some(recent.route)
    }

    pub(super) fn remember_route(&self, route_key: RouteKey, route: Option<Route>) {
        let (mut routes, found) = (self.routes.lock(), Instant::now());
        if routes.len() == routes.capacity() {
            routes.retain(|_, recent| found - recent.found < STALE);
        }
        match route {
            Some(route) => routes.insert(route_key, Recent { route, found, is_asked_again: false }),
            None => routes.remove(&route_key),
        };
    }

    /// The Q_Key of a partition's broadcast group. While `ask` fails, an old one is used.
    pub(super) fn broadcast_qkey(
        &self,
        of: (PortId, PKey),
        ask: impl FnOnce() -> Result<QKey>,
    ) -> Result<QKey> {
        let known = self.broadcast_qkeys.lock().get(&of).copied();
        if let Some((qkey, _)) = known.filter(|(_, found)| found.elapsed() < QKEY_LASTS) {
            return Ok(qkey);
        }
        let qkey = ask().or_else(|errno| known.map(|(qkey, _)| qkey).ok_or(errno))?;
        self.broadcast_qkeys.lock().insert(of, (qkey, Instant::now()));
        Ok(qkey)
    }

    /// A free port to connect from, or else 0. In a burst of connections, most need no word with
    /// the daemon: each question asks for twice as many as the last.
    pub(super) fn source_port(&self, space: PortSpace) -> u16 {
        let mut spare = self.spare_ports.lock();
        spare.take_if(|it| it.space != space || it.fetched.elapsed() > PORTS_LAST);
        if spare.as_ref().is_none_or(|it| it.ports.is_empty()) {
            let count = spare.as_ref().map_or(1, |it| (2 * it.count).min(MOST_PORTS));
            let ports = self.stack().source_ports(space, count).into();
            *spare = Some(SparePorts { space, fetched: Instant::now(), count, ports });
        }
        spare.as_mut().and_then(|it| it.ports.pop_front()).unwrap_or(0)
    }
}

/// RDMA has no loopback device, so Linux takes a loopback address for any of the host's.
pub(super) fn stands_for_any(address: SocketAddr) -> bool {
    let ip = address.ip().to_canonical();
    ip.is_unspecified() || ip.is_loopback()
}
