//! What goes wrong on the wire.

use std::time::Duration;

use mad_wire::cm::{CLASS_VERSION, MessageKind};
use mad_wire::{Class, Mad, Method};

use crate::Packet;

/// What may happen to each MAD between two hosts. By default, nothing does.
///
/// ```
/// use std::time::Duration;
/// let faults = mad_sim::Faults::default().loss(0.1).jitter(Duration::from_millis(5));
/// mad_sim::Fabric::new(1).set_faults(faults);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Faults {
    /// The chance that it is lost, from 0 to 1.
    pub loss: f64,
    /// The chance that it arrives twice, from 0 to 1.
    pub duplication: f64,
    /// The time that it takes at least.
    pub delay: Duration,
    /// It takes up to this much longer, so that others overtake it.
    pub jitter: Duration,
}

impl Faults {
    /// Sets the chance of loss.
    #[must_use]
    pub const fn loss(self, loss: f64) -> Self {
        Self { loss, ..self }
    }

    /// Sets the chance of duplication.
    #[must_use]
    pub const fn duplication(self, duplication: f64) -> Self {
        Self { duplication, ..self }
    }

    /// Sets the least delay.
    #[must_use]
    pub const fn delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Sets the most that is added to the delay.
    #[must_use]
    pub const fn jitter(self, jitter: Duration) -> Self {
        Self { jitter, ..self }
    }
}

pub(crate) type Filter = Box<dyn FnMut(&Packet) -> bool + Send>;

/// The losses that a test has asked for by name.
#[derive(Default)]
pub(crate) struct Losses {
    pub(crate) next: Vec<MessageKind>,
    pub(crate) filter: Option<Filter>,
}

impl Losses {
    /// Whether `mad` is one of the next CM messages to lose, in the CM's class or a vendor's.
    pub(crate) fn take_next(&mut self, mad: &Mad) -> bool {
        let header = &mad.header;
        let is_wanted = |kind: &MessageKind| {
            (header.class() == Class::CM || header.class().is_plain_vendor())
                && (header.class_version(), header.method()) == (CLASS_VERSION, Method::SEND)
                && header.attribute_id() == kind.attribute_id()
        };
        self.next.iter().position(is_wanted).map(|found| self.next.remove(found)).is_some()
    }
}
