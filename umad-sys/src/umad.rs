//! An open umad device.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use zerocopy::{FromZeros, IntoBytes};

use crate::abi::{self, HEADER_SIZE, Header, LEGACY_HEADER_SIZE, RegReq, RegReq2};
use crate::descriptor::Descriptor;
use crate::exit;

pub(crate) const MAD_SIZE: usize = 256;

/// An agent on one descriptor. The kernel reuses the number as soon as it is free.
pub type AgentId = u32;

/// What an agent receives. The kernel never does RMPP for it: segments pass one by one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registration {
    /// 0 for subnet management, and 1 for every other class.
    pub qpn: u8,
    /// The class. With 0, the agent receives only responses to its own requests.
    pub class: u8,
    /// The class version.
    pub class_version: u8,
    /// Bit *m* claims the requests with method *m*. Each has one owner on a port.
    pub methods: u128,
    /// The vendor, for classes 0x30 to 0x4f.
    pub oui: u32,
}

/// What [`Umad::poll`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// Nothing came in time.
    Idle,
    /// A packet can be read.
    Readable,
    /// The device was removed.
    Gone,
}

/// An open `/dev/infiniband/umadN`. Reads never block.
#[derive(Debug)]
pub struct Umad {
    descriptor: Arc<Descriptor>,
    /// Whether `REGISTER_AGENT2` is in use, and with it the header that has a P_Key index.
    is_modern: bool,
}

impl Umad {
    /// Opens the device, and settles which registration call and header size it uses.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let descriptor = Arc::new(Descriptor::open(path.as_ref())?);
        if descriptor.is_invented() {
            exit::keep(Arc::clone(&descriptor));
        }
        let mut umad = Self { descriptor, is_modern: true };
        // Class 0 never conflicts, so here EINVAL can only mean that the call is unknown.
        // A port lacks one of the two queue pairs at most.
        let probe = |qpn| umad.register(&Registration { qpn, ..Registration::default() });
        match probe(1).or_else(|_| probe(0)) {
            Ok(agent) => umad.unregister(agent)?,
            Err(error) if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENOTTY)) => {
                // ENABLE_PKEY is not tried: the preload says yes to it, and keeps the old header.
                umad.is_modern = false;
            }
            Err(error) => return Err(error),
        }
        Ok(umad)
    }

    /// The descriptor, to poll with others. Under ibsim's preload there is no real one, and only
    /// [`Self::poll`] can wait for it.
    pub fn as_real_fd(&self) -> Option<BorrowedFd<'_>> {
        self.descriptor.as_real_fd()
    }

    /// Adds an agent.
    ///
    /// # Errors
    ///
    /// `EINVAL` if one of the methods has an owner already, such as the kernel's `ib_cm`;
    /// `EPROTONOSUPPORT` if the port lacks the queue pair; `ENOMEM` for a 33rd agent.
    pub fn register(&self, registration: &Registration) -> io::Result<AgentId> {
        let &Registration { qpn, class, class_version, methods, oui } = registration;
        let method_mask = abi::method_bitmap(methods);
        let _preloaded = self.hold_off_exit();
        if self.is_modern {
            let qpn = qpn.into();
            let mut request =
                RegReq2 { qpn, class, class_version, method_mask, oui, ..RegReq2::default() };
            // SAFETY: this ioctl takes a `RegReq2`, which holds only integers.
            unsafe { self.descriptor.ioctl(abi::REGISTER_AGENT2, &mut request) }?;
            Ok(request.id)
        } else {
            let [_, oui @ ..] = oui.to_be_bytes();
            let mut request =
                RegReq { qpn, class, class_version, method_mask, oui, ..RegReq::default() };
            // SAFETY: this ioctl takes a `RegReq`, which holds only integers.
            unsafe { self.descriptor.ioctl(abi::REGISTER_AGENT, &mut request) }?;
            Ok(request.id)
        }
    }

    /// Removes an agent and cancels its sends. Packets already queued for it can still be read.
    ///
    /// Under ibsim's preload the agent stays, because a late MAD of a class with no agent would
    /// crash the process.
    pub fn unregister(&self, mut agent: AgentId) -> io::Result<()> {
        if self.descriptor.is_invented() {
            return Ok(());
        }
        // SAFETY: this ioctl takes a pointer to the agent's number.
        unsafe { self.descriptor.ioctl(abi::UNREGISTER_AGENT, &mut agent) }
    }

    fn hold_off_exit(&self) -> Option<impl Sized> {
        self.descriptor.is_invented().then(exit::hold_off)
    }

    fn header_size(&self) -> usize {
        if self.is_modern { HEADER_SIZE } else { LEGACY_HEADER_SIZE }
    }

    /// Sends one MAD.
    ///
    /// On RoCE this blocks for up to a second, and freezes the descriptor meanwhile, unless the
    /// destination's neighbour entry is already valid.
    pub fn write(&self, header: &Header, mad: &[u8; MAD_SIZE]) -> io::Result<()> {
        let (mut packet, at) = ([0; HEADER_SIZE + MAD_SIZE], self.header_size());
        packet[..HEADER_SIZE].copy_from_slice(header.as_bytes());
        packet[at..at + MAD_SIZE].copy_from_slice(mad);
        let preloaded = self.hold_off_exit();
        self.descriptor.write(&packet[..at + MAD_SIZE])?;
        if preloaded.is_some() && header.timeout_ms != 0 {
            exit::note_request();
        }
        Ok(())
    }

    /// Whether the port sends only packets that have a GRH. Nothing is sent.
    ///
    /// Neither sysfs nor netlink shows that. But the kernel checks a MAD's address before it copies
    /// the body, so a body that cannot be read gives `EINVAL` for a bad address, and else `EFAULT`.
    pub fn requires_grh(&self, agent: AgentId) -> bool {
        /// The kernel reads a MAD's first bytes together with the umad header.
        const RMPP_HEADERS_SIZE: usize = 36;
        let refusal = |grh_present| {
            let (qpn, lid) = (1.into(), 1.into());
            let header = Header { id: agent, qpn, lid, grh_present, ..Header::default() };
            let (mut start, at) = ([0; HEADER_SIZE + RMPP_HEADERS_SIZE], self.header_size());
            start[..at].copy_from_slice(&header.as_bytes()[..at]);
            let written =
                self.descriptor.write_cut(&start[..at + RMPP_HEADERS_SIZE], at + MAD_SIZE);
            written.err()?.raw_os_error()
        };
        !self.descriptor.is_invented()
            && refusal(0) == Some(libc::EINVAL)
            && refusal(1) == Some(libc::EFAULT)
    }

    /// Takes the next packet, with a short MAD padded by zeroes. `None` if there is none.
    ///
    /// # Errors
    ///
    /// `EIO` once the device is gone.
    pub fn read(&self) -> io::Result<Option<(Header, [u8; MAD_SIZE])>> {
        let (at, preloaded) = (self.header_size(), self.hold_off_exit());
        let packet = match self.descriptor.read() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            result => result?,
        };
        if preloaded.is_some() {
            exit::note_read(&packet);
        }
        let (mut header, mut mad) = (Header::new_zeroed(), [0; MAD_SIZE]);
        header.as_mut_bytes()[..at].copy_from_slice(&packet[..at]);
        mad.copy_from_slice(&packet[at..at + MAD_SIZE]);
        Ok(Some((header, mad)))
    }

    /// Waits up to `timeout`, and at most a minute, for a packet on this descriptor alone.
    ///
    /// Under ibsim's preload, the process cannot exit meanwhile.
    pub fn poll(&self, timeout: Duration) -> io::Result<Readiness> {
        // The preload keeps microseconds in an `int`.
        let millis = timeout.as_micros().div_ceil(1000).min(60_000) as libc::c_int;
        let _preloaded = self.hold_off_exit();
        Ok(match self.descriptor.poll(millis)? {
            0 => Readiness::Idle,
            events if events & libc::POLLIN != 0 => Readiness::Readable,
            _ => Readiness::Gone,
        })
    }
}
