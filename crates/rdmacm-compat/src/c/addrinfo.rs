//! `struct rdma_addrinfo`, and the endpoints that are made from one.
//!
//! Its memory is `malloc`'s, since programs build and change such structs themselves.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{mem, ptr, slice};

use libc::socklen_t;
use madstack::PortSpace;
use madstack_verbs::sys::*;

use super::id::{OPTION_IB, OPTION_IB_PATH};
use super::{CmId, SockAddr, guard, made};
use crate::cm::{Event, EventKind};
use crate::errors::{Errno, Result, no_af_ib, require};

const PASSIVE: c_int = 1;
const NUMERIC_HOST: c_int = 2;
const FAMILY: c_int = 8;
const BY_SA: c_int = 0x10;
const BY_DNS: c_int = 0x20;

/// The timeout of each step of `rdma_create_ep`, as in the original.
const ENDPOINT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct AddrInfo {
    flags: c_int,
    family: c_int,
    qp_type: c_uint,
    port_space: c_uint,
    src_len: socklen_t,
    dst_len: socklen_t,
    src_addr: SockAddr,
    dst_addr: SockAddr,
    src_canonname: *mut c_char,
    dst_canonname: *mut c_char,
    route_len: usize,
    route: *mut c_void,
    connect_len: usize,
    connect: *mut c_void,
    next: *mut Self,
}

impl AddrInfo {
    fn empty() -> Self {
        // SAFETY: it is made of integers and raw pointers.
        unsafe { mem::zeroed() }
    }

    /// The inner error is one of `getaddrinfo`.
    ///
    /// # Safety
    ///
    /// `node` and `service` are null or C strings.
    pub(crate) unsafe fn get(
        node: *const c_char,
        service: *const c_char,
        hints: Option<&Self>,
    ) -> Result<std::result::Result<*mut Self, c_int>> {
        let is_named = !node.is_null() || !service.is_null();
        require(is_named || hints.is_some())?;
        let wanted = hints.copied().unwrap_or_else(Self::empty);
        let is_by_sa = wanted.flags & BY_SA != 0;
        if is_by_sa && (!node.is_null() || wanted.flags & BY_DNS != 0) {
            return Err(Errno::ENOTSUP);
        }
        // The subnet administrator's service records give addresses of that family.
        if is_by_sa || (wanted.family == libc::AF_IB && wanted.flags & FAMILY != 0) {
            return Err(no_af_ib());
        }
        let Self { flags, family, qp_type, port_space, .. } = wanted;
        let mut info = Self { flags, family, qp_type, port_space, ..Self::empty() };
        let mut ends = [(wanted.src_addr, wanted.src_len), (wanted.dst_addr, wanted.dst_len)];
        let mut found = ptr::null_mut();
        // SAFETY: the caller vouches for the strings. Each address is as long as its length says,
        // and is copied before its list is freed.
        unsafe {
            if is_named {
                let asked = hints.map(Self::socket_hints);
                let asked = asked.as_ref().map_or(ptr::null(), ptr::from_ref);
                match libc::getaddrinfo(node, service, asked, &raw mut found) {
                    0 => info.describe(&*found),
                    error => return Ok(Err(error)),
                }
                let address = (SockAddr((*found).ai_addr), (*found).ai_addrlen);
                ends = match info.flags {
                    PASSIVE => [address, (address.0, 0)],
                    _ => [ends[0], address],
                };
            }
            let [source, destination] = ends.map(|(address, length)| match length {
                0 => (SockAddr(ptr::null_mut()), 0),
                _ => (SockAddr(duplicate(address.0.cast(), length as usize).cast()), length),
            });
            ((info.src_addr, info.src_len), (info.dst_addr, info.dst_len)) = (source, destination);
            if is_named {
                libc::freeaddrinfo(found);
            }
            Ok(Ok(made(duplicate((&raw const info).cast(), size_of::<Self>()))?.cast()))
        }
    }

    fn socket_hints(&self) -> libc::addrinfo {
        // SAFETY: it is made of integers and raw pointers.
        let mut hints: libc::addrinfo = unsafe { mem::zeroed() };
        for (ours, theirs) in [(PASSIVE, libc::AI_PASSIVE), (NUMERIC_HOST, libc::AI_NUMERICHOST)] {
            hints.ai_flags |= if self.flags & ours != 0 { theirs } else { 0 };
        }
        hints.ai_family = if self.family == libc::AF_IB { libc::AF_UNSPEC } else { self.family };
        hints.ai_socktype = match self.qp_type {
            IBV_QPT_RC | IBV_QPT_UC | IBV_QPT_XRC_SEND | IBV_QPT_XRC_RECV => libc::SOCK_STREAM,
            IBV_QPT_UD => libc::SOCK_DGRAM,
            _ => 0,
        };
        hints.ai_protocol = match self.port_space.try_into().map(PortSpace) {
            Ok(PortSpace::TCP) => libc::IPPROTO_TCP,
            Ok(PortSpace::UDP | PortSpace::IPOIB) => libc::IPPROTO_UDP,
            _ => 0,
        };
        hints
    }

    /// Takes from a socket's address what the hints left open.
    fn describe(&mut self, found: &libc::addrinfo) {
        (self.flags, self.family) = (self.flags & PASSIVE, found.ai_family);
        let (qp_type, space) = match found.ai_socktype {
            libc::SOCK_STREAM => (IBV_QPT_RC, PortSpace::TCP),
            libc::SOCK_DGRAM => (IBV_QPT_UD, PortSpace::UDP),
            _ => return,
        };
        self.qp_type = if self.qp_type == 0 { qp_type } else { self.qp_type };
        self.port_space = if self.port_space == 0 { space.0.into() } else { self.port_space };
    }

    /// # Safety
    ///
    /// `list` is null, or it and all that it points to came from `malloc`.
    pub(crate) unsafe fn free(mut list: *mut Self) {
        // SAFETY: the caller vouches for each.
        unsafe {
            while let Some(info) = list.as_ref().copied() {
                let addresses = [info.src_addr.0.cast(), info.dst_addr.0.cast()];
                let names = [info.src_canonname.cast(), info.dst_canonname.cast()];
                let parts = [addresses, names, [info.route, info.connect]];
                parts.as_flattened().iter().for_each(|&part| libc::free(part));
                libc::free(mem::replace(&mut list, info.next).cast());
            }
        }
    }

    /// A synchronous ID that is ready to listen or connect. It waits outside any [`guard`].
    pub(crate) fn create_endpoint(
        &self,
        pd: *mut ibv_pd,
        qp: Option<&mut ibv_qp_init_attr>,
    ) -> Result<*mut CmId> {
        let id =
            guard(|| CmId::create(None, ptr::null_mut(), self.port_space, Some(self.qp_type)))?;
        // SAFETY: it was just made.
        let fresh = unsafe { &*id };
        let prepared = match self.flags & PASSIVE {
            0 => self.prepare_to_connect(fresh, pd, qp),
            _ => guard(|| {
                fresh.bind(self.src_addr.read()?)?;
                fresh.pd.set(if pd.is_null() { fresh.pd.get() } else { pd });
                let qp_type = self.qp_type;
                fresh.qp_for_requests.set(qp.map(|qp| ibv_qp_init_attr { qp_type, ..*qp }));
                Ok(())
            }),
        };
        // SAFETY: the program has not seen it.
        prepared
            .map(|()| id)
            .or_else(|errno| guard(|| unsafe { CmId::destroy(id) }).and(Err(errno)))
    }

    fn prepare_to_connect(
        &self,
        id: &CmId,
        pd: *mut ibv_pd,
        qp: Option<&mut ibv_qp_init_attr>,
    ) -> Result {
        CmId::call(Some(id), |id| {
            let source = if self.src_len == 0 { None } else { self.src_addr.read_if_any()? };
            id.resolve_address(source, self.dst_addr.read()?, ENDPOINT_TIMEOUT)
        })?;
        CmId::call(Some(id), |id| match self.route_len {
            0 => id.with(|state| state.resolve_route(ENDPOINT_TIMEOUT)),
            length => {
                // SAFETY: the route is as long as its length says.
                let paths = unsafe { slice::from_raw_parts(self.route.cast(), length) };
                id.set_option(OPTION_IB, OPTION_IB_PATH, paths)
            }
        })?;
        let Some(qp) = qp else { return Ok(()) };
        qp.qp_type = self.qp_type;
        guard(|| id.create_qp(pd, qp))
    }
}

impl CmId {
    /// Looks a name up within the call, as the original does, and reports the outcome by an event.
    ///
    /// # Safety
    ///
    /// `node` and `service` are null or C strings.
    pub(crate) unsafe fn resolve_addrinfo(
        &self,
        node: *const c_char,
        service: *const c_char,
        hints: Option<&AddrInfo>,
    ) -> Result {
        if !self.addrinfo.load(Ordering::Acquire).is_null() {
            return Err(Errno::EBUSY);
        }
        let failure = |errno| Event::failure(EventKind::AddrinfoError, errno);
        // SAFETY: the caller vouches for the strings, and a list that is replaced was never given out.
        let event = unsafe {
            match AddrInfo::get(node, service, hints)? {
                Ok(found) => {
                    AddrInfo::free(self.addrinfo.swap(found, Ordering::AcqRel));
                    Event::plain(EventKind::AddrinfoResolved)
                }
                Err(libc::EAI_AGAIN) => failure(Errno::ETIMEDOUT),
                Err(libc::EAI_MEMORY) => failure(Errno::ENOMEM),
                Err(_) => failure(Errno::ENOENT),
            }
        };
        self.raise(event)
    }

    /// Hands over what [`Self::resolve_addrinfo`] has found.
    pub(crate) fn take_addrinfo(&self) -> Result<*mut AddrInfo> {
        let found = self.addrinfo.swap(ptr::null_mut(), Ordering::AcqRel);
        if found.is_null() { Err(Errno::ENOENT) } else { Ok(found) }
    }

    /// The next request to a synchronous listener. It waits outside any [`guard`].
    pub(crate) fn next_request(&self) -> Result<*mut Self> {
        require(self.is_synchronous())?;
        self.complete()?;
        guard(|| {
            // SAFETY: a call that completes leaves its event, and a request's event has a new ID.
            let (child, (kind, _)) = unsafe {
                let event = &*self.event.get();
                (&*event.id, event.outcome())
            };
            require(kind == EventKind::ConnectRequest)?;
            if let Some(mut qp) = self.qp_for_requests.get() {
                child.create_qp(self.pd.get(), &mut qp)?;
            }
            child.event.set(self.event.take());
            Ok(ptr::from_ref(child).cast_mut())
        })
    }
}

/// A copy in `malloc`'s memory, or null.
///
/// # Safety
///
/// `original` has `size` bytes.
unsafe fn duplicate(original: *const c_void, size: usize) -> *mut c_void {
    // SAFETY: both have that size.
    unsafe {
        let copy = libc::malloc(size);
        if copy.is_null() { copy } else { libc::memcpy(copy, original, size) }
    }
}
