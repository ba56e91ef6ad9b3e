//! Addresses and paths, as C has them.

use std::cell::Cell;
use std::ffi::c_int;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::{mem, ptr};

use libc::{sockaddr, sockaddr_in, sockaddr_in6, sockaddr_storage};
use madstack::{GidKind, Path};
use madstack_verbs::sys::ibv_gid;

use crate::cm::{Ends, any_like};
use crate::errors::{Errno, Result, no_af_ib};

/// The flags of a path for both directions, that carries the CM's messages too.
pub(super) const PRIMARY_PATH: u8 = 0x2b;

/// A `struct sockaddr *` from the program: null, or as long as its family says.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct SockAddr(pub(super) *mut sockaddr);

impl SockAddr {
    pub(crate) fn read(self) -> Result<SocketAddr> {
        self.read_if_any()?.ok_or(Errno::EINVAL)
    }

    pub(crate) fn read_if_any(self) -> Result<Option<SocketAddr>> {
        if self.0.is_null() {
            return Ok(None);
        }
        // SAFETY: the family comes first, and says what follows.
        unsafe {
            match self.0.cast::<libc::sa_family_t>().read_unaligned().into() {
                libc::AF_INET => {
                    let v4 = self.0.cast::<sockaddr_in>().read_unaligned();
                    let ip = Ipv4Addr::from_bits(u32::from_be(v4.sin_addr.s_addr));
                    Ok(Some((ip, u16::from_be(v4.sin_port)).into()))
                }
                libc::AF_INET6 => {
                    let v6 = self.0.cast::<sockaddr_in6>().read_unaligned();
                    let (ip, port) = (Ipv6Addr::from(v6.sin6_addr.s6_addr), v6.sin6_port);
                    let (port, flow, scope) =
                        (u16::from_be(port), v6.sin6_flowinfo, v6.sin6_scope_id);
                    Ok(Some(SocketAddrV6::new(ip, port, flow, scope).into()))
                }
                libc::AF_IB => Err(no_af_ib()),
                _ => Err(Errno::EINVAL),
            }
        }
    }
}

fn stored(address: SocketAddr) -> sockaddr_storage {
    let storage = socket2::SockAddr::from(address).as_storage();
    // SAFETY: that type is a transparent wrapper of this one.
    unsafe { mem::transmute(storage) }
}

/// `struct rdma_route`, with the structs in it laid flat.
#[repr(C)]
pub(super) struct Route {
    source: Cell<sockaddr_storage>,
    destination: Cell<sockaddr_storage>,
    sgid: Cell<ibv_gid>,
    dgid: Cell<ibv_gid>,
    pkey: Cell<u16>,
    path_rec: Cell<*mut PathRec>,
    num_paths: Cell<c_int>,
}

const _: () = assert!(size_of::<Route>() == 296 + 2 * size_of::<usize>());

impl Route {
    pub(super) fn empty() -> Self {
        // SAFETY: it is made of integers and a raw pointer.
        unsafe { mem::zeroed() }
    }

    pub(super) fn show(&self, ends: &Ends) {
        let Some(local) = ends.local else { return };
        self.source.set(stored(local));
        self.destination.set(stored(ends.remote.unwrap_or_else(|| any_like(local))));
        if let Some(attachment) = ends.attachment {
            self.sgid.set(ibv_gid { raw: attachment.gid.gid.0 });
            self.dgid.set(ibv_gid { raw: ends.remote_gid.0 });
            // Linux reads it from the link's broadcast address, which on Ethernet has none.
            let has_pkey = attachment.gid.kind == GidKind::InfiniBand;
            self.pkey.set(if has_pkey { attachment.pkey.0.to_be() } else { 0 });
        }
    }

    pub(super) fn show_destination(&self, address: SocketAddr) {
        self.destination.set(stored(address));
    }

    /// `place` must outlive this route.
    pub(super) fn show_path(&self, path: &Path, place: &Cell<PathRec>) {
        const EXACTLY: u8 = 2;
        place.set(PathRec {
            dgid: ibv_gid { raw: path.remote_gid.0 },
            sgid: ibv_gid { raw: path.local_gid.gid.0 },
            dlid: path.remote_lid.0.to_be(),
            slid: path.local_lid.0.to_be(),
            raw_traffic: 0,
            flow_label: path.flow_label.to_be(),
            hop_limit: path.hop_limit,
            traffic_class: path.traffic_class,
            reversible: 1,
            numb_path: 1,
            pkey: path.pkey.0.to_be(),
            sl: path.sl,
            mtu: [EXACTLY, path.mtu.0],
            rate: [EXACTLY, path.rate.0],
            packet_life_time: [EXACTLY, path.packet_lifetime.get()],
            preference: PRIMARY_PATH,
        });
        self.path_rec.set(place.as_ptr());
        self.num_paths.set(1);
    }

    /// Our port and the peer's, in network byte order.
    pub(super) fn ports(&self) -> [u16; 2] {
        [&self.source, &self.destination].map(|cell| {
            let address = SockAddr(ptr::from_ref(cell).cast_mut().cast()).read();
            address.map_or(0, |address| address.port().to_be())
        })
    }
}

/// `struct ibv_sa_path_rec`. Each pair is a selector and a value.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct PathRec {
    dgid: ibv_gid,
    sgid: ibv_gid,
    dlid: u16,
    slid: u16,
    raw_traffic: c_int,
    flow_label: u32,
    hop_limit: u8,
    traffic_class: u8,
    reversible: c_int,
    numb_path: u8,
    pkey: u16,
    sl: u8,
    mtu: [u8; 2],
    rate: [u8; 2],
    packet_life_time: [u8; 2],
    preference: u8,
}

const _: () = assert!(size_of::<PathRec>() == 64);
