//! `struct rdma_cm_id`: making one, its addresses and options, and synchronous operation.

use std::cell::Cell;
use std::ffi::{c_int, c_uint, c_void};
use std::net::SocketAddr;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::time::Duration;

use madstack::wire::sa::PathRecord;
use madstack::{PortSpace, QpType};
use madstack_verbs::sys::*;

use super::device::Device;
use super::route::{PRIMARY_PATH, PathRec, Route};
use super::{AddrInfo, CmEvent, EventChannel, HostRef, Process, guard};
use crate::cm::{Channel, Event, EventKind, Host, Id, Kind, Request, State};
use crate::errors::{Errno, Result, require};

#[repr(C)]
pub(crate) struct CmId {
    pub(super) verbs: Cell<*mut ibv_context>,
    channel: Cell<*mut EventChannel>,
    context: Cell<*mut c_void>,
    pub(super) qp: Cell<*mut ibv_qp>,
    route: Route,
    pub(super) ps: c_uint,
    pub(super) port_num: Cell<u8>,
    pub(super) event: Cell<*mut CmEvent>,
    pub(super) send_cq_channel: Cell<*mut ibv_comp_channel>,
    pub(super) send_cq: Cell<*mut ibv_cq>,
    pub(super) recv_cq_channel: Cell<*mut ibv_comp_channel>,
    pub(super) recv_cq: Cell<*mut ibv_cq>,
    pub(super) srq: Cell<*mut ibv_srq>,
    pub(super) pd: Cell<*mut ibv_pd>,
    pub(super) qp_type: Cell<c_uint>,

    // The program sees nothing from here on.
    core: Arc<Id>,
    host: HostRef,
    /// Then the channel is its own, and each call waits for its event.
    is_synchronous: Cell<bool>,
    pub(super) device: Cell<Option<&'static Device>>,
    path: Cell<PathRec>,
    /// The responder resources and initiator depth that match the peer's request.
    pub(super) asked_depths: Cell<[u8; 2]>,
    pub(super) local_ece: Cell<ibv_ece>,
    pub(super) remote_ece: Cell<ibv_ece>,
    /// The queue pair that each request to a listening endpoint gets.
    pub(super) qp_for_requests: Cell<Option<ibv_qp_init_attr>>,
    /// What `rdma_resolve_addrinfo` has found, until the program fetches it.
    pub(super) addrinfo: AtomicPtr<AddrInfo>,
}

impl CmId {
    /// With no channel, the ID is synchronous.
    pub(crate) fn create(
        channel: Option<&EventChannel>,
        context: *mut c_void,
        ps: c_uint,
        qp_type: Option<c_uint>,
    ) -> Result<*mut Self> {
        let space = PortSpace(ps.try_into().or(Err(Errno::EINVAL))?);
        let kind = match (space, qp_type) {
            (PortSpace::UDP | PortSpace::IPOIB, _) | (PortSpace::IB, Some(IBV_QPT_UD)) => {
                Kind::Datagram
            }
            (PortSpace::IB, Some(IBV_QPT_UC)) => Kind::Connected(QpType::Uc),
            (PortSpace::IB, Some(IBV_QPT_XRC_SEND | IBV_QPT_XRC_RECV)) => {
                Kind::Connected(QpType::Xrc)
            }
            (PortSpace::TCP | PortSpace::IB, _) => Kind::Connected(QpType::Rc),
            _ => return Err(Errno::EINVAL),
        };
        let usual = if kind == Kind::Datagram { IBV_QPT_UD } else { IBV_QPT_RC };
        // As in Linux, it belongs to the network namespace of the thread that makes it.
        let host = Process::current().host()?;
        Self::on(host, channel, context, (ps, qp_type.unwrap_or(usual)), |host, channel| {
            Id::new(host, channel, space, kind)
        })
    }

    /// The ID of a request that came to this listener.
    pub(super) fn adopt(&self, request: Request) -> Result<*mut Self> {
        let channel = Some(self.channel()).filter(|_| !self.is_synchronous.get());
        let child = Self::on(
            self.host.clone(),
            channel,
            self.context.get(),
            (self.ps, self.qp_type.get()),
            |_, channel| self.core.adopt(request, channel),
        );
        self.core.with(State::make_room);
        child
    }

    fn on(
        host: HostRef,
        channel: Option<&EventChannel>,
        context: *mut c_void,
        (ps, qp_type): (c_uint, c_uint),
        make_core: impl FnOnce(&Arc<Host>, &Arc<Channel>) -> Arc<Id>,
    ) -> Result<*mut Self> {
        let (is_synchronous, channel) = (channel.is_none(), given_or_new(channel, &host)?);
        let id = Box::into_raw(Box::new(Self {
            verbs: Cell::default(),
            channel: Cell::new(ptr::from_ref(channel).cast_mut()),
            context: Cell::new(context),
            qp: Cell::default(),
            route: Route::empty(),
            ps,
            port_num: Cell::new(0),
            event: Cell::default(),
            send_cq_channel: Cell::default(),
            send_cq: Cell::default(),
            recv_cq_channel: Cell::default(),
            recv_cq: Cell::default(),
            srq: Cell::default(),
            pd: Cell::default(),
            qp_type: Cell::new(qp_type),
            core: make_core(&host, &channel.core),
            host,
            is_synchronous: Cell::new(is_synchronous),
            device: Cell::new(None),
            path: Cell::default(),
            asked_depths: Cell::default(),
            local_ece: Cell::default(),
            remote_ece: Cell::default(),
            qp_for_requests: Cell::new(None),
            addrinfo: AtomicPtr::default(),
        }));
        // SAFETY: it was just made.
        unsafe { (&*id).core.owner.get_or_init(|| id.expose_provenance()) };
        Ok(id)
    }

    /// Runs a call of the program. That may raise an event, upon which another thread may destroy the
    /// ID at once. So [`Self::destroy`] waits for the call, and nothing may use the ID after it.
    pub(crate) fn enter(&self, work: impl FnOnce(&Self) -> Result) -> Result {
        guard(|| {
            Process::check_owner(&self.host)?;
            let core = Arc::clone(&self.core);
            let _call = core.calls.read();
            work(self)
        })
    }

    /// Closes it, waits until the program has acknowledged its events, and frees it.
    ///
    /// # Safety
    ///
    /// `id` is a live ID, and is destroyed once.
    pub(crate) unsafe fn destroy(id: *mut Self) -> Result {
        // SAFETY: the caller vouches for it. With its last call and event, all other use has ended.
        let id = unsafe {
            Process::check_owner(&(*id).host)?;
            drop((&*id).core.calls.write());
            (*id).core.close();
            (*id).release_event();
            (*id).core.wait_for_acknowledgements();
            // A thread that had yet to acknowledge its event may have made a call since.
            drop((&*id).core.calls.write());
            AddrInfo::free((*id).addrinfo.load(Ordering::Acquire));
            Box::from_raw(id)
        };
        if id.is_synchronous.get() {
            // SAFETY: the channel was this ID's own.
            unsafe { EventChannel::destroy(id.channel.get()) };
        }
        Ok(())
    }

    /// With no channel, the ID becomes synchronous.
    pub(crate) fn migrate(&self, to: Option<&EventChannel>) -> Result {
        Process::check_owner(&self.host)?;
        require(to.is_some() || !self.is_synchronous.get())?;
        let (is_synchronous, to) = (to.is_none(), given_or_new(to, &self.host)?);
        if ptr::eq(to, self.channel()) && self.is_synchronous.get() {
            return Ok(());
        }
        let from = self.channel.replace(ptr::from_ref(to).cast_mut());
        let was_synchronous = self.is_synchronous.replace(is_synchronous);
        if was_synchronous {
            self.release_event();
        }
        self.core.migrate(&Arc::clone(&to.core));
        if was_synchronous {
            // SAFETY: the channel was this ID's own.
            unsafe { EventChannel::destroy(from) };
        }
        Ok(())
    }

    pub(crate) fn with<T>(&self, work: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        Process::check_owner(&self.host)?;
        self.core.with(work)
    }

    pub(crate) fn raise(&self, event: Event) -> Result {
        self.with(|state| {
            state.raise(event);
            Ok(())
        })
    }

    pub(super) fn channel(&self) -> &EventChannel {
        // SAFETY: a program destroys a channel only after its IDs.
        unsafe { &*self.channel.get() }
    }

    pub(super) fn is_synchronous(&self) -> bool {
        self.is_synchronous.get()
    }

    /// Acknowledges the event that a synchronous call left.
    pub(super) fn release_event(&self) {
        // SAFETY: an event in this field has not been acknowledged.
        let _ = unsafe { CmEvent::acknowledge(self.event.take()) };
    }

    /// Does `work` and then, on a synchronous ID, waits for its event outside any [`guard`].
    pub(crate) fn call(id: Option<&Self>, work: impl FnOnce(&Self) -> Result) -> Result {
        let id = id.ok_or(Errno::EINVAL)?;
        // Once the work has begun, another thread may take its event and destroy the ID.
        let must_wait = id.is_synchronous.get();
        id.enter(work)?;
        if must_wait { id.complete() } else { Ok(()) }
    }

    pub(super) fn complete(&self) -> Result {
        guard(|| {
            self.release_event();
            Ok(())
        })?;
        self.event.set(self.channel().next_event()?);
        // SAFETY: it was just made.
        match unsafe { (*self.event.get()).outcome() } {
            (_, 0) => Ok(()),
            (EventKind::Rejected, _) => Err(Errno::ECONNREFUSED),
            (_, status) => Err(Errno::from_raw(status.abs())),
        }
    }

    /// Brings the addresses and the device that the program sees up to date.
    pub(super) fn show_ends(&self) -> Result {
        let ends = self.with(|state| Ok(state.ends))?;
        self.route.show(&ends);
        let Some(attachment) = ends.attachment else { return Ok(()) };
        if let Some(device) = Process::current().devices.of(attachment.port, &self.host.stack())?
            && self.verbs.get() != device.context
        {
            self.pd.set(device.default_pd()?);
            self.verbs.set(device.context);
            self.device.set(Some(device));
        }
        self.port_num.set(attachment.port.number);
        Ok(())
    }

    pub(super) fn show_path(&self) -> Result {
        let path = self.with(|state| Ok(state.ends.path))?;
        path.iter().for_each(|path| self.route.show_path(path, &self.path));
        Ok(())
    }

    /// Our port and the peer's, in network byte order.
    pub(crate) fn ports(&self) -> [u16; 2] {
        self.route.ports()
    }

    pub(crate) fn bind(&self, address: SocketAddr) -> Result {
        self.with(|state| state.bind(address)).and_then(|()| self.show_ends())
    }

    pub(crate) fn listen(&self, backlog: c_int) -> Result {
        self.with(|state| state.listen(backlog)).and_then(|()| self.show_ends())
    }

    pub(crate) fn resolve_address(
        &self,
        source: Option<SocketAddr>,
        destination: SocketAddr,
        timeout: Duration,
    ) -> Result {
        self.with(|state| {
            // Under the lock, since another thread may take the event at once.
            state.resolve_address(source, destination, timeout)?;
            self.route.show_destination(destination);
            Ok(())
        })
    }

    pub(crate) fn set_option(&self, level: c_int, name: c_int, value: &[u8]) -> Result {
        let byte = || value.try_into().map(u8::from_ne_bytes).or(Err(Errno::EINVAL));
        let flag =
            || value.try_into().map(|int| c_int::from_ne_bytes(int) != 0).or(Err(Errno::EINVAL));
        self.with(|state| match (level, name) {
            (OPTION_ID, OPTION_ID_TOS) => byte().map(|tos| state.set_tos(tos)),
            (OPTION_ID, OPTION_ID_REUSEADDR) => state.set_address_reuse(flag()?),
            (OPTION_ID, OPTION_ID_AFONLY) => state.set_one_family(flag()?),
            (OPTION_ID, OPTION_ID_ACK_TIMEOUT) => state.set_ack_timeout(byte()?),
            (OPTION_IB, OPTION_IB_PATH) => state.set_path(&primary_path(value)?),
            _ => Err(Errno::ENOSYS),
        })
    }
}

const OPTION_ID: c_int = 0;
const OPTION_ID_TOS: c_int = 0;
const OPTION_ID_REUSEADDR: c_int = 1;
const OPTION_ID_AFONLY: c_int = 2;
const OPTION_ID_ACK_TIMEOUT: c_int = 3;
pub(super) const OPTION_IB: c_int = 1;
pub(super) const OPTION_IB_PATH: c_int = 1;

/// Picks from an array of `struct ibv_path_data`: flags, padding, and a record as on the wire.
fn primary_path(paths: &[u8]) -> Result<PathRecord> {
    let (paths, rest) = paths.as_chunks::<72>();
    require(rest.is_empty())?;
    let primary =
        paths.iter().find(|path| path.starts_with(&u32::from(PRIMARY_PATH).to_ne_bytes()));
    primary
        .and_then(|path| path.last_chunk())
        .copied()
        .map(PathRecord::from_bytes)
        .ok_or(Errno::EINVAL)
}

fn given_or_new<'a>(channel: Option<&'a EventChannel>, host: &HostRef) -> Result<&'a EventChannel> {
    match channel {
        Some(channel) => Process::check_owner(&channel.core.host).map(|()| channel),
        // SAFETY: it was just made, and lives until its ID destroys it.
        None => EventChannel::create_on(host.clone()).map(|channel| unsafe { &*channel }),
    }
}
