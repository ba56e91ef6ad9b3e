//! Unreliable datagrams, and the lookups that say where to send them.

use std::ptr::NonNull;
use std::sync::Arc;

use madstack::wire::{Mtu, Rate};
use madstack::{
    Address, IncomingLookup, Lookup, PKey, Pending, PrivateData, Psn, QKey, Qpn, Target,
};

use crate::error::{made, within};
use crate::{
    Buffer, Completion, Depth, Device, Error, QueuePair, Result, Status, Transition, Work,
    address_vector, sys,
};

/// The kind of an unreliable datagram [`QueuePair`].
#[derive(Debug)]
pub struct Ud {
    pkey_index: u16,
    qkey: QKey,
    mtu: u32,
}

impl Ud {
    /// The Q_Key of every service in rdma_cm's UDP port space.
    pub const RDMA_CM_QKEY: QKey = QKey(0x0123_4567);
}

impl QueuePair<Ud> {
    /// A queue pair that is ready to send and receive, in the default partition and with
    /// [`Ud::RDMA_CM_QKEY`].
    pub fn ud(device: &Device, depth: Depth) -> Result<Self> {
        Self::ud_with_keys(device, depth, PKey::DEFAULT, Ud::RDMA_CM_QKEY)
    }

    /// The same with other keys.
    pub fn ud_with_keys(device: &Device, depth: Depth, pkey: PKey, qkey: QKey) -> Result<Self> {
        let (id, ports) = (device.port(), device.stack().ports());
        let pkey_index = ports.iter().find(|port| port.id == id).and_then(|it| it.pkey_index(pkey));
        let outside = "the port is not in that partition; use a P_Key from its table";
        let pkey_index = pkey_index.ok_or(Error::Mismatch(outside))?;
        let mtu = Mtu(device.context().port_attributes(id.number)?.active_mtu as u8);
        let kind = Ud { pkey_index, qkey, mtu: mtu.bytes().unwrap_or(0) };
        let new = Self::new(device, sys::IBV_QPT_UD, depth, kind)?;
        new.queues.apply(Transition::datagram(
            id.number,
            pkey_index,
            qkey,
            Psn::from_low_bits(0),
        ))?;
        Ok(new)
    }

    /// The longest message: the port's MTU when the queue pair was made.
    pub const fn mtu(&self) -> usize {
        self.kind.mtu as usize
    }

    /// Asks where to send datagrams for a service. The result has the peer's private data too.
    pub fn lookup(
        &self,
        target: impl Into<Target>,
        lookup: Lookup,
    ) -> Pending<Result<(Destination, PrivateData)>> {
        let (device, pkey_index) = (self.device().clone(), self.kind.pkey_index);
        let found = device.stack().lookup(target.into().leaving_by(device.port()), lookup);
        self.device().stack().pending(async move {
            let found = found.await?;
            check_reach(&device, pkey_index, &found.address)?;
            let mut vector = address_vector(&found.address, Rate::PORT_CURRENT);
            // SAFETY: the domain is live.
            let ah = unsafe { sys::ibv_create_ah(device.pd(), &raw mut vector) };
            Ok((Destination::new(&device, ah, found.qpn, found.qkey)?, found.private_data))
        })
    }

    /// Answers a lookup with this queue pair. A failure refuses it.
    pub fn answer(&self, lookup: IncomingLookup, private_data: &[u8]) -> Result<()> {
        check_reach(self.device(), self.kind.pkey_index, &lookup.request().from)?;
        Ok(lookup.answer(self.qpn(), self.kind.qkey, private_data)?)
    }

    /// The sender of a message that this queue pair received, taken to have the same Q_Key.
    pub fn sender_of(&self, message: &Completion) -> Result<Destination> {
        let mut raw = message.raw;
        let is_message = (message.work, message.status) == (Work::Receive, Status::SUCCESS);
        if !is_message || raw.qp_num != self.qpn().get() {
            return Err(Error::Mismatch("the completion is not of a message to this queue pair"));
        }
        let (device, sender) = (self.device(), Qpn::from_low_bits(raw.src_qp));
        // SAFETY: the domain is live, and the slice is as long as a GRH, which any bytes are.
        let ah = unsafe {
            let mut grh = message.buffer.grh().as_ptr().cast::<sys::ibv_grh>().read_unaligned();
            sys::ibv_create_ah_from_wc(
                device.pd(),
                &raw mut raw,
                &raw mut grh,
                device.port().number,
            )
        };
        Destination::new(device, ah, sender, self.kind.qkey)
    }

    /// Sends the message in `buffer`, and with it `immediate` data if there is any.
    pub fn send_to(
        &mut self,
        id: u64,
        buffer: Buffer,
        to: &Destination,
        immediate: Option<u32>,
    ) -> Result<()> {
        if to.handle.device != *self.device() {
            return Err(Error::Mismatch(
                "the destination is of another Device than the queue pair",
            ));
        }
        within("bytes in a datagram", buffer.len() as u64, self.kind.mtu.into())?;
        let opcode = immediate.map_or(sys::IBV_WR_SEND, |_| sys::IBV_WR_SEND_WITH_IMM);
        let imm_data = immediate.unwrap_or(0).to_be();
        let mut request = sys::ibv_send_wr { opcode, imm_data, ..Default::default() };
        let ah = to.handle.ah.as_ptr();
        request.wr.ud = sys::ibv_send_ud { ah, remote_qpn: to.qpn.get(), remote_qkey: to.qkey.0 };
        self.post(id, buffer, request, Some(to.clone()))
    }
}

fn check_reach(device: &Device, pkey_index: u16, peer: &Address) -> Result<()> {
    let complaint = "the peer is on another port or in another partition than the queue pair";
    let is_reached = (peer.port, peer.pkey_index) == (device.port(), pkey_index);
    is_reached.then_some(()).ok_or(Error::Mismatch(complaint))
}

/// A peer's datagram queue pair, and the way to it.
#[derive(Clone, Debug)]
pub struct Destination {
    handle: Arc<AddressHandle>,
    qpn: Qpn,
    qkey: QKey,
}

impl Destination {
    fn new(device: &Device, ah: *mut sys::ibv_ah, qpn: Qpn, qkey: QKey) -> Result<Self> {
        let ah = made("make an address handle", ah)?;
        Ok(Self { handle: Arc::new(AddressHandle { ah, device: device.clone() }), qpn, qkey })
    }

    /// The queue pair's number.
    pub const fn qpn(&self) -> Qpn {
        self.qpn
    }
}

#[derive(Debug)]
struct AddressHandle {
    ah: NonNull<sys::ibv_ah>,
    device: Device,
}

// SAFETY: an address handle belongs to no thread, and never changes.
unsafe impl Send for AddressHandle {}
// SAFETY: as above.
unsafe impl Sync for AddressHandle {}

impl Drop for AddressHandle {
    fn drop(&mut self) {
        // SAFETY: it is live, and no send that is under way uses it.
        unsafe { sys::ibv_destroy_ah(self.ah.as_ptr()) };
    }
}
