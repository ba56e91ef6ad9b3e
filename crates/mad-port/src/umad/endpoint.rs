//! An open port.

use std::io;
use std::path::Path;
use std::sync::Arc;

use mad_agent::Registration;
use mad_wire::{Class, Method, Qpn};
use umad_sys::Issm;

use super::agents::Agents;
use super::device::{Device, Opener, is_removal, open_error};
use super::sysfs::{Found, Sysfs};
use crate::Error;

/// What the kernel's `ib_cm` registers.
const KERNEL_CM: Registration = Registration::new(Class::CM, 2).method(Method::SEND);

/// The agents of a port's two queue pairs, of which at least one is open.
#[derive(Debug)]
pub(super) struct Endpoint {
    /// `None` if the port has no QP0.
    smi: Option<Result<Agents, Error>>,
    gsi: Option<Result<Agents, Error>>,
    issm: Option<Issm>,
    /// The mark that `SIM_SET_ISSM` asks for under ibsim.
    simulated_issm: Option<Issm>,
}

impl Endpoint {
    /// Opens the port, and corrects its capabilities by what the kernel says.
    pub(super) fn open(found: &mut Found, opener: &dyn Opener) -> Result<Self, Error> {
        let files = found.files.clone()?;
        let device = open_device(opener, &files.gsi);
        let gsi = open_agents(found, device.clone(), Qpn::GSI);
        let smi = files.smi.and_then(|path| {
            let device = if path == files.gsi { device } else { open_device(opener, &path) };
            open_agents(found, device, Qpn::SMI)
        });
        let capabilities = &mut found.port.capabilities;
        capabilities.has_smi = smi.is_some();
        capabilities.has_cm = gsi.is_some();
        capabilities.has_sa &= gsi.is_some();
        capabilities.requires_grh =
            capabilities.has_sa && matches!(&gsi, Some(Ok(agents)) if agents.requires_grh());

        let simulated_issm = Issm::is_asked_for().then(|| mark_for_ibsim(found)).transpose()?;
        let mut endpoint = Self { smi, gsi, issm: None, simulated_issm };
        if !matches!(endpoint.smi, Some(Ok(_))) {
            endpoint.agents(found, Qpn::GSI)?;
        }
        Ok(endpoint)
    }

    /// Each open device once, with the queue pair that it is for. One that has both is GSI's.
    pub(super) fn devices(&self) -> Vec<(Qpn, Arc<dyn Device>)> {
        let both = [(Qpn::GSI, &self.gsi), (Qpn::SMI, &self.smi)].into_iter();
        let mut open: Vec<_> = both
            .filter_map(|(qpn, agents)| Some((qpn, agents.as_ref()?.as_ref().ok()?.device())))
            .collect();
        open.dedup_by(|a, b| Arc::ptr_eq(&a.1, &b.1));
        open
    }

    /// Opens QP0 on a device of its own that came after the port.
    pub(super) fn open_smi(
        &mut self,
        found: &Found,
        opener: &dyn Opener,
        path: &Path,
    ) -> Option<Arc<dyn Device>> {
        let agents = open_agents(found, open_device(opener, path), Qpn::SMI)?.ok()?;
        let device = agents.device();
        self.smi = Some(Ok(agents));
        Some(device)
    }

    /// Closes QP0, and says whether QP1 is left.
    pub(super) fn close_smi(&mut self) -> bool {
        (self.smi, self.issm) = (None, None);
        matches!(self.gsi, Some(Ok(_)))
    }

    pub(super) fn agents(&mut self, found: &Found, qpn: Qpn) -> Result<&mut Agents, Error> {
        match if qpn == Qpn::SMI { &mut self.smi } else { &mut self.gsi } {
            Some(agents) => agents.as_mut().map_err(|error| error.clone()),
            None if qpn == Qpn::SMI => Err(no_smi(found)),
            None => Err(Error::system(
                format_args!("use general services on {}", found.port),
                "it has only QP0; choose another port",
            )),
        }
    }

    pub(super) fn claim(
        &mut self,
        found: &Found,
        sysfs: &Sysfs,
        registration: Registration,
    ) -> Result<(), Error> {
        let port = || found.port.to_string();
        // Trying would only have the kernel log its refusal.
        if registration.overlaps(&KERNEL_CM) && found.has_kernel_cm() {
            return Err(Error::KernelHoldsCm { port: port(), users: sysfs.ib_cm_users() });
        }
        let claimed = self.agents(found, registration.class.qpn())?.claim(registration);
        let refused = |cause: &dyn std::fmt::Display| {
            Error::system(format_args!("receive {registration} on {}", found.port), cause)
        };
        claimed.map_err(|error| match error.raw_os_error() {
            _ if is_removal(&error) => Error::PortGone(found.port.id),
            Some(libc::EINVAL) => match why_invalid(&registration) {
                Some(cause) => refused(&cause),
                None => Error::Taken { port: port(), registration },
            },
            Some(libc::ENOMEM) => {
                refused(&"Linux allows 32 agents to a port, and 8 vendors to a class; close some")
            }
            _ => refused(&error),
        })
    }

    pub(super) fn is_marked_sm(&self) -> bool {
        self.issm.is_some() || self.simulated_issm.is_some()
    }

    pub(super) fn set_is_sm(&mut self, found: &Found, is_sm: bool) -> Result<(), Error> {
        if !is_sm {
            self.issm = None;
        } else if self.issm.is_none() {
            self.agents(found, Qpn::SMI)?;
            self.issm = Some(open_issm(found)?);
        }
        Ok(())
    }
}

fn open_issm(found: &Found) -> Result<Issm, Error> {
    let path = found.files.clone()?.issm.ok_or_else(|| no_smi(found))?;
    Issm::open(&path).map_err(|error| match error.kind() {
        io::ErrorKind::WouldBlock => cannot_mark(
            found,
            "another subnet manager runs on it; stop that one, or choose another port",
        ),
        _ => open_error(&path, &error),
    })
}

/// ibsim lets anyone open issm, but gives a port's requests to just one of its holders.
fn mark_for_ibsim(found: &Found) -> Result<Issm, Error> {
    const HELD: &str = "OpenSM or another program with SIM_SET_ISSM is attached to it; choose \
        another SIM_HOST, or if that program was killed, detach it with `X` on ibsim's console";
    if found.is_marked_sm() { Err(cannot_mark(found, HELD)) } else { open_issm(found) }
}

fn cannot_mark(found: &Found, cause: &str) -> Error {
    Error::system(format_args!("mark {} as a subnet manager's", found.port), cause)
}

fn open_device(opener: &dyn Opener, path: &Path) -> Result<Arc<dyn Device>, Error> {
    opener.open(path).map_err(|error| open_error(path, &error))
}

/// `None` if the port lacks the queue pair.
fn open_agents(
    found: &Found,
    device: Result<Arc<dyn Device>, Error>,
    qpn: Qpn,
) -> Option<Result<Agents, Error>> {
    let failed = |error| Error::system(format_args!("open {}", found.port), error);
    match device.map(|device| Agents::open(device, qpn)) {
        Ok(Err(error)) if error.raw_os_error() == Some(libc::EPROTONOSUPPORT) => None,
        opened => Some(opened.and_then(|agents| agents.map_err(failed))),
    }
}

pub(super) fn no_smi(found: &Found) -> Error {
    let cause = if found.port.is_roce() {
        "RoCE has no subnet management; use an InfiniBand port"
    } else {
        "it is denied QP0, as virtual functions are; use the physical function's port"
    };
    Error::NoSmi { port: found.port.to_string(), cause }
}

/// The causes of `EINVAL` other than a method that has an owner.
fn why_invalid(registration: &Registration) -> Option<&'static str> {
    let Registration { class, class_version, oui, .. } = *registration;
    if class.0 >= 0x50 && class != Class::SUBNET_DIRECTED {
        Some("Linux takes no class above 0x4f")
    } else if class_version > 0x82 {
        Some("Linux takes no class version above 130")
    } else if class.has_oui() && oui.is_none_or(|oui| oui.get() == 0) {
        Some("the classes 0x30 to 0x4f need a vendor's OUI")
    } else {
        None
    }
}
