//! What holds for a whole CM.

use std::ops::RangeInclusive;
use std::time::Duration;

use mad_agent::Registration;
use mad_wire::cm::CLASS_VERSION;
use mad_wire::{Class, MadHeader, Method, TimeoutExp};

/// The settings and limits of a [`Cm`](crate::Cm).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// The class that the CM speaks on.
    pub mode: Mode,
    /// When messages are repeated.
    pub timers: TimerProfile,
    /// The most unanswered REQs, DREQs, LAPs and SIDR_REQs that one peer gets at a time; more wait
    /// their turn. The default of 128 leaves room in a receive queue of 512.
    pub window: usize,
    /// The time that our MRA asks for. The default is Linux's, about 69 s.
    pub mra_timeout: TimeoutExp,
    /// How long a DREQ waits for the user to stop the queue pair before we confirm it anyway.
    /// 500 ms by default.
    pub drep_grace: Duration,
    /// The deadline of every wait for the peer whose caller gives none, which includes the wait for
    /// an RTU. One hour by default: a peer's timers and MRAs could ask for 39 hours.
    pub default_deadline: Duration,
    /// The most connections and lookups at a time, timewait included: 4,194,304 by default.
    /// Beyond it calls fail, and requests are rejected for lack of resources.
    pub max_connections: usize,
    /// The most rejects and closes remembered: 262,144 by default. Beyond it, the one closest to
    /// its expiry is forgotten.
    pub max_remembered: usize,
    /// The ports given to requesters, and to listeners that ask for port 0.
    pub ephemeral_ports: RangeInclusive<u16>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            mode: Mode::STANDARD,
            timers: TimerProfile::default(),
            window: 128,
            mra_timeout: TimeoutExp::saturating(24),
            drep_grace: Duration::from_millis(500),
            default_deadline: Duration::from_secs(3600),
            max_connections: 1 << 22,
            max_remembered: 1 << 18,
            ephemeral_ports: 32768..=60999,
        }
    }
}

/// When an unanswered message is repeated. Both profiles wait equally long before they give up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TimerProfile {
    /// As soon as the peer's usual response time shows it to be lost, which can be after 20 ms.
    /// The windows of unanswered requests shrink under loss.
    #[default]
    Adaptive,
    /// Only at the fixed interval that the REQ names, as the kernel does: over 4 s by default.
    Linux,
}

/// The management class that the CM speaks on. Both ends must use the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mode(Class);

impl Mode {
    /// Class 0x07, as everyone speaks it. The kernel's `ib_cm` must not be loaded.
    pub const STANDARD: Self = Self(Class::CM);
    /// The same messages on vendor class 0x0f, which works while `ib_cm` is loaded. This is no
    /// standard: only madstack peers in the same mode answer.
    pub const BESIDE_KERNEL: Self = Self(Class(0x0f));

    /// Those classes name no vendor, so this in the class-specific field marks a MAD as ours.
    /// It reads "M" and version 1.
    const MARK: u16 = 0x4d01;

    /// Like [`Self::BESIDE_KERNEL`], on another class. `None` unless it is 0x09 to 0x0f.
    pub const fn beside_kernel_on(class: Class) -> Option<Self> {
        if class.is_plain_vendor() { Some(Self(class)) } else { None }
    }

    /// The mode that a MAD with this header was sent in. `None` if it is not the CM's.
    pub fn of(header: &MadHeader) -> Option<Self> {
        let mode = Self::beside_kernel_on(header.class()).unwrap_or(Self::STANDARD);
        mode.owns(header).then_some(mode)
    }

    /// The class.
    pub const fn class(self) -> Class {
        self.0
    }

    /// Whether this is a vendor class.
    pub const fn is_beside_kernel(self) -> bool {
        self.0.is_plain_vendor()
    }

    /// What the CM must receive on each port.
    pub const fn registration(self) -> Registration {
        Registration::new(self.0, CLASS_VERSION).method(Method::SEND)
    }

    pub(crate) fn stamp(self, header: &mut MadHeader) {
        header.set_class(self.0);
        if self.is_beside_kernel() {
            header.set_class_specific(Self::MARK);
        }
    }

    pub(crate) fn owns(self, header: &MadHeader) -> bool {
        header.class() == self.0
            && (self == Self::STANDARD || header.class_specific() == Self::MARK)
    }
}
