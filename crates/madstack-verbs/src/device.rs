//! An open device, with what all of its queue pairs share.

use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use madstack::{Guid, Pending, PortId, Stack, Target};

use crate::error::made;
use crate::events::Events;
use crate::{Context, Error, Result, sys};

/// A port of a verbs device, with one protection domain. Clones are the same.
///
/// It has a thread that passes events between its queue pairs and the CM, so open it once and
/// share it. It lives until the last thing that was made from it is gone.
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    stack: Stack,
    port: PortId,
    limits: sys::ibv_device_attr,
    events: Events,
    domain: Domain,
}

struct Domain {
    pd: NonNull<sys::ibv_pd>,
    context: Arc<Context>,
}

// SAFETY: libibverbs allows calls on a domain from any thread, and from several at once.
unsafe impl Send for Domain {}
// SAFETY: as above.
unsafe impl Sync for Domain {}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: whatever is in the domain holds the device, so it is gone, and the context is not.
        unsafe { sys::ibv_dealloc_pd(self.pd.as_ptr()) };
    }
}

impl Device {
    /// Opens the device of `port`. A listener finds that in the `path` of each request.
    ///
    /// # Errors
    ///
    /// [`Error::NoDevice`] if libibverbs does not list it, as on a
    /// simulated host.
    pub fn open(stack: &Stack, port: PortId) -> Result<Self> {
        if stack.is_simulated() {
            return Err(Error::NoDevice(Guid(0)));
        }
        let context = Arc::new(Context::open(port.guid)?);
        let limits = context.attributes()?;
        // SAFETY: the context is open.
        let pd = made("make a protection domain", unsafe { sys::ibv_alloc_pd(context.as_ptr()) })?;
        let domain = Domain { pd, context };
        let events = Events::start(stack, Arc::clone(&domain.context))?;
        Ok(Self(Arc::new(Shared { stack: stack.clone(), port, limits, events, domain })))
    }

    /// Opens the device by which `target` is reached.
    pub fn toward(stack: &Stack, target: impl Into<Target>) -> Pending<Result<Self>> {
        let (path, owned) = (stack.find_path(target), stack.clone());
        stack.pending(async move { Self::open(&owned, path.await?.port) })
    }

    /// The port.
    pub fn port(&self) -> PortId {
        self.0.port
    }

    /// The device's limits.
    pub fn limits(&self) -> &sys::ibv_device_attr {
        &self.0.limits
    }

    pub(crate) fn stack(&self) -> &Stack {
        &self.0.stack
    }

    pub(crate) fn events(&self) -> &Events {
        &self.0.events
    }

    pub(crate) fn context(&self) -> &Context {
        &self.0.domain.context
    }

    pub(crate) fn pd(&self) -> *mut sys::ibv_pd {
        self.0.domain.pd.as_ptr()
    }
}

/// Whether they are clones, and so take each other's buffers.
impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.0.port).finish()
    }
}
