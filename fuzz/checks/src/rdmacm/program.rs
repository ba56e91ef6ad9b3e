//! A program that keeps to librdmacm's rules for pointers, and to no others.

use std::ffi::{c_int, c_uint};
use std::net::SocketAddr;
use std::{io, ptr};

use socket2::SockAddr;

use super::abi::*;
use crate::choices::Choices;

const ADDRESSES: [&str; 8] = [
    "192.0.2.1:7000",
    "0.0.0.0:7000",
    "192.0.2.1:7001",
    "192.0.2.1:0",
    "[::]:7000",
    "127.0.0.1:7000",
    "192.0.2.9:7000",
    "[fe80::1]:7000",
];
/// TCP, UDP and IB.
const PORT_SPACES: [c_uint; 3] = [0x106, 0x111, 0x13f];
static DATA: [u8; 255] = [7; _];

struct Known {
    id: *mut Id,
    channel: *mut Channel,
    seen: Vec<c_uint>,
}

/// Its channels live until [`Self::finish`], and each of `ids` is live.
pub(super) struct Program {
    channels: [*mut Channel; 2],
    ids: Vec<Known>,
    last_qpn: u32,
}

/// A panic in the library shows as EIO.
#[track_caller]
fn check(status: c_int) -> bool {
    let errno = io::Error::last_os_error().raw_os_error();
    assert!(status == 0 || (status == -1 && errno != Some(libc::EIO)), "{status}, {errno:?}");
    status == 0
}

fn address(choose: &mut Choices<'_>) -> SockAddr {
    choose.one_of(&ADDRESSES).parse::<SocketAddr>().unwrap().into()
}

impl Program {
    pub(super) fn new() -> Self {
        // SAFETY: a channel that is not null has a descriptor.
        let channels = [(); 2].map(|()| unsafe {
            let channel = rdma_create_event_channel();
            assert!(
                !channel.is_null()
                    && libc::fcntl((*channel).fd, libc::F_SETFL, libc::O_NONBLOCK) == 0
            );
            channel
        });
        Self { channels, ids: Vec::new(), last_qpn: 0x100 }
    }

    fn create(&mut self, channel: *mut Channel, space: c_uint) -> *mut Id {
        let mut id = ptr::null_mut();
        // SAFETY: the channel is live.
        assert!(check(unsafe { rdma_create_id(channel, &raw mut id, ptr::null_mut(), space) }));
        self.ids.push(Known { id, channel, seen: Vec::new() });
        id
    }

    fn parameters(&mut self, private_data_len: u8, settings: [u8; 6], is_stale: bool) -> ConnParam {
        self.last_qpn += u32::from(!is_stale);
        ConnParam { private_data: DATA.as_ptr(), private_data_len, settings, qp_num: self.last_qpn }
    }

    /// Makes call number `call`, mostly on a recent ID.
    pub(super) fn call(&mut self, call: usize, choose: &mut Choices<'_>) {
        let channel = choose.one_of(&self.channels);
        let id = match choose.recent(&self.ids).filter(|_| call >= 6) {
            Some(known) => known.id,
            None => self.create(channel, choose.one_of(&PORT_SPACES)),
        };
        // SAFETY: the ID and the channel are live, and each buffer is as long as the call is told.
        check(unsafe {
            match call {
                0 | 1 | 6 => {
                    check(rdma_bind_addr(id, address(choose).as_ptr().cast()));
                    if call == 6 { 0 } else { rdma_listen(id, choose.below(4) as c_int) }
                }
                2..=4 | 7 => {
                    let source = choose.any::<bool>().then(|| address(choose));
                    let source = source.as_ref().map_or(ptr::null(), |it| it.as_ptr().cast());
                    rdma_resolve_addr(id, source, address(choose).as_ptr().cast(), 1)
                }
                5 | 8 => {
                    let (level, name) = (choose.below(2) as c_int, choose.below(5) as c_int);
                    rdma_set_option(id, level, name, DATA.as_ptr(), choose.one_of(&[4, 1, 0, 72]))
                }
                9 => rdma_listen(id, choose.any::<i8>().into()),
                10 => rdma_resolve_route(id, 1),
                11 => rdma_connect(id, &self.parameters(choose.any(), choose.any(), choose.any())),
                12 => rdma_accept(id, &self.parameters(choose.any(), choose.any(), choose.any())),
                13 => rdma_reject(id, DATA.as_ptr(), choose.any()),
                14 => rdma_establish(id),
                15 => rdma_notify(id, choose.one_of(&[4, 0])),
                16 | 17 => rdma_disconnect(id),
                18 => {
                    let mut attributes = [choose.below(8) as u64; 32];
                    rdma_init_qp_attr(id, attributes.as_mut_ptr(), &mut 0)
                }
                19 => rdma_write_cm_event(id, USER, choose.any(), 0),
                20 => rdma_resolve_addrinfo(id, ptr::null(), c"7000".as_ptr(), ptr::null()),
                21 => {
                    self.ids
                        .iter_mut()
                        .filter(|it| it.id == id)
                        .for_each(|it| it.channel = channel);
                    rdma_migrate_id(id, channel)
                }
                _ => {
                    self.ids.retain(|known| known.id != id);
                    rdma_destroy_id(id)
                }
            }
        });
    }

    /// Takes what comes without a pause. One that `agrees` answers each event with the next step.
    pub(super) fn take_events(&mut self, agrees: bool) {
        loop {
            let mut waits =
                // SAFETY: the channels are live.
                self.channels.map(|it| libc::pollfd { fd: unsafe { (*it).fd }, events: libc::POLLIN, revents: 0 });
            // SAFETY: there are two.
            unsafe { libc::poll(waits.as_mut_ptr(), 2, 1) };
            let Some(ready) = waits.iter().position(|wait| wait.revents != 0) else { return };
            let (channel, mut taken) = (self.channels[ready], ptr::null_mut());
            // SAFETY: the channel is live, and the event is until it is acknowledged.
            let event = unsafe {
                assert!(
                    check(rdma_get_cm_event(channel, &raw mut taken)),
                    "readable with no event"
                );
                let event = *taken;
                assert!(check(rdma_ack_cm_event(taken)));
                event
            };
            self.note(channel, event);
            if agrees && event.status == 0 {
                self.agree(event);
            }
        }
    }

    fn note(&mut self, channel: *mut Channel, Event { id, listen_id, kind, .. }: Event) {
        if kind == CONNECT_REQUEST {
            assert!(
                self.ids.iter().any(|it| it.id == listen_id)
                    && self.ids.iter().all(|it| it.id != id)
            );
            self.ids.push(Known { id, channel, seen: Vec::new() });
        }
        let known = self.ids.iter_mut().find(|it| it.id == id).expect("an event for a dead ID");
        let has_seen = |kind| known.seen.contains(&kind);
        let is_possible = match kind {
            CONNECT_RESPONSE | ESTABLISHED => !has_seen(kind) && !has_seen(DISCONNECTED),
            DISCONNECTED => {
                !has_seen(kind) && (has_seen(ESTABLISHED) || has_seen(CONNECT_RESPONSE))
            }
            TIMEWAIT_EXIT => !has_seen(kind) && has_seen(DISCONNECTED),
            _ => true,
        };
        assert!(is_possible && known.channel == channel, "event {kind} after {:?}", known.seen);
        known.seen.push(kind);
    }

    fn agree(&mut self, Event { id, kind, .. }: Event) {
        let parameters = self.parameters(0, [0; _], false);
        // SAFETY: the ID is live.
        check(unsafe {
            match kind {
                0 => rdma_resolve_route(id, 1),
                2 => rdma_connect(id, &raw const parameters),
                CONNECT_REQUEST => rdma_accept(id, &raw const parameters),
                CONNECT_RESPONSE => rdma_establish(id),
                DISCONNECTED => rdma_disconnect(id),
                _ => 0,
            }
        });
    }

    pub(super) fn finish(mut self) {
        let any = SockAddr::from(SocketAddr::from(([0; 4], 0)));
        let last = self.create(self.channels[0], PORT_SPACES[0]);
        // SAFETY: all are live, and are destroyed once. A bind waits for the daemon.
        unsafe {
            check(rdma_bind_addr(last, any.as_ptr().cast()));
            self.ids.iter().for_each(|known| assert!(check(rdma_destroy_id(known.id))));
            self.channels.into_iter().for_each(|channel| rdma_destroy_event_channel(channel));
        }
    }
}
