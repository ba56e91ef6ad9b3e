//! Made-up umad devices.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use mad_wire::Mad;
use nix::sys::eventfd::{EfdFlags, EventFd};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use umad_sys::{AgentId, Header, Readiness, Registration};

use crate::umad::device::{Device, Opener};

#[derive(Debug, Default)]
pub(super) struct State {
    pub(super) is_forbidden: bool,
    pub(super) is_invented: bool,
    pub(super) is_gone: bool,
    pub(super) missing_qpn: Option<u8>,
    /// A class whose requests go to someone else.
    pub(super) taken_class: Option<u8>,
    pub(super) agents: BTreeMap<AgentId, Registration>,
    pub(super) written: Vec<(Header, Mad)>,
    inbox: VecDeque<(Header, Mad)>,
    /// Of the latest opening.
    readable: Option<Arc<EventFd>>,
}

impl State {
    pub(super) fn deliver(&mut self, header: Header, mad: Mad) {
        self.inbox.push_back((header, mad));
        self.signal();
    }

    pub(super) fn signal(&self) {
        self.readable.as_ref().unwrap().write(1).unwrap();
    }

    pub(super) fn qpns(&self) -> Vec<u8> {
        self.agents.values().map(|agent| agent.qpn).collect()
    }
}

/// The devices, by file name.
#[derive(Clone, Debug, Default)]
pub(super) struct Devices(Arc<Mutex<BTreeMap<String, State>>>);

impl Devices {
    pub(super) fn at(&self, name: &str) -> MappedMutexGuard<'_, State> {
        MutexGuard::map(self.0.lock(), |all| all.entry(name.to_owned()).or_default())
    }
}

impl Opener for Devices {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn Device>> {
        let name = path.file_name().unwrap().to_str().unwrap().to_owned();
        let mut state = self.at(&name);
        if state.is_forbidden {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let readable = Arc::new(EventFd::from_flags(EfdFlags::EFD_NONBLOCK)?);
        state.readable = Some(Arc::clone(&readable));
        state.agents.clear();
        Ok(Arc::new(Opened { devices: self.clone(), name, readable }))
    }
}

#[derive(Debug)]
struct Opened {
    devices: Devices,
    name: String,
    readable: Arc<EventFd>,
}

impl Device for Opened {
    fn as_real_fd(&self) -> Option<BorrowedFd<'_>> {
        (!self.devices.at(&self.name).is_invented).then(|| self.readable.as_fd())
    }

    fn register(&self, new: &Registration) -> io::Result<AgentId> {
        let mut state = self.devices.at(&self.name);
        let overlaps =
            |old: &Registration| old.class == new.class && old.methods & new.methods != 0;
        if state.missing_qpn == Some(new.qpn) {
            return Err(io::Error::from_raw_os_error(libc::EPROTONOSUPPORT));
        }
        if state.taken_class == Some(new.class) || state.agents.values().any(overlaps) {
            return Err(io::Error::from_raw_os_error(libc::EINVAL));
        }
        let id = (0..32).find(|id| !state.agents.contains_key(id)).unwrap();
        state.agents.insert(id, *new);
        Ok(id)
    }

    fn unregister(&self, agent: AgentId) -> io::Result<()> {
        self.devices.at(&self.name).agents.remove(&agent).unwrap();
        Ok(())
    }

    fn write(&self, header: &Header, mad: &Mad) -> io::Result<()> {
        self.devices.at(&self.name).written.push((*header, *mad));
        Ok(())
    }

    fn read(&self) -> io::Result<Option<(Header, Mad)>> {
        let mut state = self.devices.at(&self.name);
        _ = self.readable.read();
        if state.is_gone {
            return Err(io::Error::from_raw_os_error(libc::EIO));
        }
        Ok(state.inbox.pop_front())
    }

    fn poll(&self, _: Duration) -> io::Result<Readiness> {
        let is_empty = self.devices.at(&self.name).inbox.is_empty();
        Ok(if is_empty { Readiness::Idle } else { Readiness::Readable })
    }

    fn requires_grh(&self, _: AgentId) -> bool {
        false
    }
}
