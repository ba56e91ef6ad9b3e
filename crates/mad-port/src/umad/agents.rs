//! The kernel's agents on one queue pair of a port.

use std::io;
use std::sync::Arc;

use mad_agent::Registration;
use mad_wire::{Class, Mad, Oui, Qpn};
use umad_sys::{AgentId, Header};

use super::device::Device;

/// What can come unasked under ibsim's preload, where a MAD of a class with no agent crashes the
/// process: a subnet manager's sweep and Reports, and a peer's CM in either mode.
const EARLY_CLASSES: [(Class, u8); 5] = [
    (Class::SUBNET_LID_ROUTED, 1),
    (Class::SUBNET_DIRECTED, 1),
    (Class::SUBNET_ADMIN, 2),
    (Class::CM, 2),
    (Class(0x0f), 1),
];

#[derive(Debug)]
pub(super) struct Agents {
    device: Arc<dyn Device>,
    /// Sends everything, so that the upper TID half stays the same while claims come and go.
    /// Under the preload there is none, and each class has one agent for good.
    client: Option<AgentId>,
    /// No two of these overlap.
    registered: Vec<(Registration, AgentId)>,
    claims: Vec<Registration>,
}

impl Agents {
    /// Fails with `EPROTONOSUPPORT` if the port lacks the queue pair.
    pub(super) fn open(device: Arc<dyn Device>, qpn: Qpn) -> io::Result<Self> {
        let mut agents = Self { device, client: None, registered: Vec::new(), claims: Vec::new() };
        if agents.device.as_real_fd().is_some() {
            let client = umad_sys::Registration { qpn: qpn.get() as u8, ..Default::default() };
            agents.client = Some(agents.device.register(&client)?);
        } else {
            for (class, version) in EARLY_CLASSES.into_iter().filter(|early| early.0.qpn() == qpn) {
                agents.sender(Registration::new(class, version))?;
            }
        }
        Ok(agents)
    }

    pub(super) fn device(&self) -> Arc<dyn Device> {
        Arc::clone(&self.device)
    }

    pub(super) fn requires_grh(&self) -> bool {
        self.client.is_some_and(|client| self.device.requires_grh(client))
    }

    pub(super) fn write(&mut self, header: Header, mad: &Mad) -> io::Result<()> {
        let id = self.sender(Registration::of(mad))?;
        self.device.write(&Header { id, ..header }, mad)
    }

    /// Fails with `EINVAL` if someone else receives one of the methods.
    pub(super) fn claim(&mut self, wanted: Registration) -> io::Result<()> {
        let mut missing = wanted;
        missing.methods &= !methods(&wanted, self.registered.iter().map(|(held, _)| held));
        if self.client.is_none() {
            self.sender(wanted)?;
        } else if missing.methods != 0 {
            self.register(missing)?;
        }
        if wanted.methods != 0 {
            self.claims.push(wanted);
        }
        Ok(())
    }

    /// Gives up the methods that only this claim needed.
    pub(super) fn release(&mut self, claim: Registration) -> io::Result<()> {
        let Some(at) = self.claims.iter().position(|held| *held == claim) else { return Ok(()) };
        self.claims.swap_remove(at);
        if self.client.is_none() {
            return Ok(());
        }
        let needed = methods(&claim, self.claims.iter());
        let has_spare =
            |held: &Registration| held.is_same_class(&claim) && held.methods & !needed != 0;
        while let Some(at) = self.registered.iter().position(|(held, _)| has_spare(held)) {
            // An agent's methods cannot be changed, so a narrower one takes its place.
            let (mut rest, agent) = self.registered.swap_remove(at);
            self.device.unregister(agent)?;
            rest.methods &= needed;
            if rest.methods != 0 {
                self.register(rest)?;
            }
        }
        Ok(())
    }

    /// Stands in for the kernel under the preload: refuses a Get or a Set that nobody has claimed,
    /// and says whether `request` was one.
    pub(super) fn refuse_if_unclaimed(&mut self, header: &Header, request: &Mad) -> bool {
        let (wanted, mut refusal) = (Registration::of(request), *request.as_bytes());
        let is_refused = self.client.is_none()
            && !self.claims.iter().any(|claim| claim.overlaps(&wanted))
            && umad_sys::refuse_unclaimed(&mut refusal);
        if is_refused && let Err(error) = self.write(*header, &zerocopy::transmute!(refusal)) {
            tracing::debug!(%error, "cannot refuse {wanted}");
        }
        is_refused
    }

    fn sender(&mut self, of: Registration) -> io::Result<AgentId> {
        let of_class = || self.registered.iter().find(|(held, _)| held.class == of.class);
        match self.client.or_else(|| of_class().map(|&(_, agent)| agent)) {
            Some(agent) => Ok(agent),
            None => self.register(of),
        }
    }

    fn register(&mut self, registration: Registration) -> io::Result<AgentId> {
        let agent = self.device.register(&umad_sys::Registration {
            qpn: registration.class.qpn().get() as u8,
            class: registration.class.0,
            class_version: registration.class_version,
            methods: registration.methods,
            oui: registration.oui.map_or(0, Oui::get),
        })?;
        self.registered.push((registration, agent));
        Ok(agent)
    }
}

/// The methods that `all` have in the class of `like`.
fn methods<'a>(like: &Registration, all: impl Iterator<Item = &'a Registration>) -> u128 {
    all.filter(|one| one.is_same_class(like)).fold(0, |methods, one| methods | one.methods)
}
