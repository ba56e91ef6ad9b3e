//! Connects the queue pairs of [sideway] through madstack.
//!
//! Open sideway's device with [`open_device`], make a queue pair there, and give it to
//! [`Endpoint::new`]. One call then connects or accepts it, in the order that the protocol needs,
//! and it is stopped when the connection ends. `examples/shared-queue.rs` is a whole program.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use madstack::{Guid, QpType, Qpn};
use madstack_verbs::{Connector, Device, Error, Modify, Result, Transition};
use parking_lot::Mutex;
use sideway::ibverbs::device::{DeviceInfo, DeviceList};
use sideway::ibverbs::device_context::DeviceContext;
use sideway::ibverbs::queue_pair::{QueuePair, QueuePairType};

/// Opens the same device for sideway.
pub fn open_device(device: &Device) -> Result<Arc<DeviceContext>> {
    let wanted = device.port().guid;
    let guid_of = |it: &dyn DeviceInfo| match u64::from_be(it.guid().as_u64()) {
        0 => madstack::stand_in_guid(&it.name()),
        guid => Guid(guid),
    };
    let list = DeviceList::new().map_err(|_| Error::NoDevice(wanted))?;
    let found = list.iter().find(|it| guid_of(it) == wanted);
    found.and_then(|it| it.open().ok()).ok_or(Error::NoDevice(wanted))
}

/// An RC or UC queue pair of sideway's. It derefs to the [`Connector`] that connects it.
pub struct Endpoint<Q> {
    qp: Arc<Shared<Q>>,
    connector: Connector,
}

struct Shared<Q> {
    qp: Mutex<Q>,
    qpn: Qpn,
    transport: QpType,
}

impl<Q: QueuePair + Send + 'static> Endpoint<Q> {
    /// Takes a new queue pair on `device` to INIT, so that receives can be posted.
    pub fn new(device: &Device, qp: Q) -> Result<Self> {
        let transport = match qp.qp_type() {
            QueuePairType::ReliableConnection => QpType::Rc,
            QueuePairType::UnreliableConnection => QpType::Uc,
            _ => return Err(Error::Mismatch("only RC and UC queue pairs can be connected")),
        };
        // SAFETY: a live queue pair has a live context, which keeps its device.
        let guid = unsafe { madstack_verbs::guid_of((*(*qp.qp().as_ptr()).context).device.cast()) };
        if guid != device.port().guid {
            return Err(Error::Mismatch("the queue pair is of another device; use `open_device`"));
        }
        let qpn = Qpn::from_low_bits(qp.qp_number());
        let qp = Arc::new(Shared { qp: Mutex::new(qp), qpn, transport });
        Ok(Self { connector: Connector::new(device, Arc::<Shared<Q>>::clone(&qp))?, qp })
    }

    /// Lends the queue pair, to post work. It cannot be stopped meanwhile, so `work` must not wait,
    /// and must not use the connection.
    pub fn with<T>(&self, work: impl FnOnce(&mut Q) -> T) -> T {
        work(&mut self.qp.qp.lock())
    }
}

impl<Q> Deref for Endpoint<Q> {
    type Target = Connector;

    fn deref(&self) -> &Connector {
        &self.connector
    }
}

impl<Q: QueuePair + Send + 'static> Modify for Shared<Q> {
    fn qpn(&self) -> Qpn {
        self.qpn
    }

    fn transport(&self) -> QpType {
        self.transport
    }

    fn modify(&self, step: Transition) -> Result<()> {
        let qp = self.qp.lock();
        // SAFETY: the queue pair is live, and both bindings mean C's `struct ibv_qp`.
        unsafe { step.apply(qp.qp().as_ptr().cast()) }
    }
}

impl<Q> fmt::Debug for Shared<Q> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} queue pair {}", self.transport, self.qpn)
    }
}

impl<Q> fmt::Debug for Endpoint<Q> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Endpoint").field(&self.qp).finish()
    }
}
