//! The state of a link, and whether it runs as fast as it could.

use std::fmt::{self, Display, Formatter};

use mad_wire::smp::{
    LinkSpeed, LinkWidth, LinkWidths, MlnxExtendedPortInfo, MlnxSpeeds, PhysicalState, PortInfo,
    PortState,
};
use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

use crate::{Port, PortRef, Topology};

/// What a port's PortInfo says beyond what a topology file keeps.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Status {
    state: PortState,
    physical_state: PhysicalState,
    /// Those that are both supported and enabled.
    widths: LinkWidths,
    /// The same, with a bit for each [`LinkSpeed`].
    speeds: u16,
}

fn bit(speed: LinkSpeed) -> u16 {
    1 << speed as u16
}

impl Port {
    /// Takes the port's state, width and speed. `end_port` is as for [`PortInfo::link_speed`].
    pub fn take_info(&mut self, info: &PortInfo, end_port: &PortInfo) {
        let width = info.link_width_active();
        (self.width, self.speed) = (width.lanes().map(|_| width), info.link_speed(end_port));
        let mut enabled = info.link_width_enabled();
        // One lane is the fallback of a failing cable. Even as a setting, it is a mistake.
        if width == LinkWidth::X1 {
            enabled = enabled | LinkWidths::X4;
        }
        self.status = Some(Status {
            state: info.state(),
            physical_state: info.physical_state(),
            widths: LinkWidths(info.link_width_supported().0 & enabled.0),
            speeds: info.enabled_speeds(end_port).map(bit).sum(),
        });
    }

    /// Takes what Mellanox's attribute adds, after [`Self::take_info`].
    pub fn take_mlnx_info(&mut self, info: &MlnxExtendedPortInfo) {
        self.speed = self.speed.map(|speed| speed.with_mlnx(info));
        let usable = MlnxSpeeds(info.link_speed_supported().0 & info.link_speed_enabled().0);
        if let Some(status) = self.status.as_mut().filter(|_| usable.contains(MlnxSpeeds::FDR10)) {
            status.speeds |= bit(LinkSpeed::Fdr10);
        }
    }
}

/// A width and a speed. It prints as `4x EDR`, with `?` for what is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LinkRate {
    /// The width, if known.
    pub width: Option<LinkWidth>,
    /// The speed, if known.
    pub speed: Option<LinkSpeed>,
}

/// A link, as the port at one end sees it.
///
/// As JSON it has `state`, `physical_state`, `width`, `speed`, `degraded` and `could_be`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Link {
    /// `None` if the port was not asked, or did not answer.
    pub state: Option<PortState>,
    /// The same.
    pub physical_state: Option<PhysicalState>,
    /// Unknown while the link is down.
    pub rate: LinkRate,
    /// The best rate that both ends support and have enabled, if the link runs below it.
    ///
    /// A link at 1x counts even if it was set so, provided that both ends support 4x.
    pub could_be: Option<LinkRate>,
}

impl Link {
    /// The link at `near`, whose cable leads to `far`.
    pub fn between(near: &Port, far: Option<&Port>) -> Self {
        let mut link = Self {
            state: near.status.map(|status| status.state),
            physical_state: near.status.map(|status| status.physical_state),
            ..Self::default()
        };
        if !link.is_down() {
            link.rate = LinkRate { width: near.width, speed: near.speed };
            link.could_be = far.and_then(|far| best_rate(near, far)).filter(|&it| it != link.rate);
        }
        link
    }

    /// Whether the port is known to be down.
    pub fn is_down(&self) -> bool {
        self.state == Some(PortState::DOWN)
    }

    /// Whether the link is up, but waits for a subnet manager to let it carry data.
    pub fn is_inactive(&self) -> bool {
        matches!(self.state, Some(PortState::INITIALIZE | PortState::ARMED))
    }

    /// Whether it has a [`Self::could_be`].
    pub fn is_degraded(&self) -> bool {
        self.could_be.is_some()
    }
}

/// The best that both ends allow, and never less than what the link has.
fn best_rate(near: &Port, far: &Port) -> Option<LinkRate> {
    let (ours, theirs) = (near.status?, far.status?);
    let common = ours.widths.0 & theirs.widths.0;
    let widths = (0..5).map(|bit| LinkWidth(common & 1 << bit)).chain([near.width?]);
    let speeds = LinkSpeed::ALL.iter().copied();
    let speeds = speeds.filter(|&speed| ours.speeds & theirs.speeds & bit(speed) != 0);
    Some(LinkRate {
        width: widths.max_by_key(|width| width.lanes()),
        speed: speeds.chain([near.speed?]).max(),
    })
}

impl Topology {
    /// The link at `port`. One that was read from a file has a rate, but no state.
    pub fn link(&self, port: PortRef) -> Link {
        Link::between(&self[port], self[port].peer().map(|peer| &self[peer]))
    }
}

impl Display for LinkRate {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let width = self.width.and_then(LinkWidth::name).unwrap_or("?");
        write!(f, "{width} {}", self.speed.map_or("?", LinkSpeed::name))
    }
}

/// Such as `Active 4x EDR` or `Down (Polling)`.
impl Display for Link {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match (self.state, self.physical_state) {
            (Some(PortState::DOWN), Some(physical)) => {
                write!(f, "Down ({})", physical.name().unwrap_or("?"))?;
            }
            (Some(state), _) => write!(f, "{} {}", state.name().unwrap_or("?"), self.rate)?,
            (None, _) => f.write_str("Unknown")?,
        }
        self.could_be.iter().try_for_each(|best| write!(f, " (degraded: could be {best})"))
    }
}

impl Serialize for LinkRate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_struct("LinkRate", 2)?;
        object.serialize_field("width", &self.width.and_then(LinkWidth::name))?;
        object.serialize_field("speed", &self.speed.map(LinkSpeed::name))?;
        object.end()
    }
}

impl Serialize for Link {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Json {
            state: Option<&'static str>,
            physical_state: Option<&'static str>,
            #[serde(flatten)]
            rate: LinkRate,
            degraded: bool,
            could_be: Option<LinkRate>,
        }

        Json {
            state: self.state.and_then(PortState::name),
            physical_state: self.physical_state.and_then(PhysicalState::name),
            rate: self.rate,
            degraded: self.is_degraded(),
            could_be: self.could_be,
        }
        .serialize(serializer)
    }
}
