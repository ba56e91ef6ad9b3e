//! The widths and speeds of links.

use core::fmt;
use core::str::FromStr;

use super::{Capabilities, Capabilities2, MlnxExtendedPortInfo, PortInfo};
use crate::codes::codes;
use crate::masks::masks;
use crate::{ParseError, Rate};

codes! {
    /// How many lanes a link uses.
    pub struct LinkWidth(u8) {
        X1 = 1 => "1x",
        X4 = 2 => "4x",
        X8 = 4 => "8x",
        X12 = 8 => "12x",
        X2 = 16 => "2x",
    }
}

masks! {
    /// A set of widths.
    pub struct LinkWidths(u8) {
        X1 = 0 => "1x",
        X4 = 1 => "4x",
        X8 = 2 => "8x",
        X12 = 3 => "12x",
        X2 = 4 => "2x",
    }

    /// A set of the first three speeds.
    pub struct Speeds(u8) {
        SDR = 0 => "SDR",
        DDR = 1 => "DDR",
        QDR = 2 => "QDR",
    }

    /// A set of extended speeds.
    pub struct ExtendedSpeeds(u8) {
        FDR = 0 => "FDR",
        EDR = 1 => "EDR",
        HDR = 2 => "HDR",
        NDR = 3 => "NDR",
    }

    /// A set of the speeds beyond those.
    pub struct ExtendedSpeeds2(u8) {
        XDR = 0 => "XDR",
    }

    /// A set of Mellanox's own speeds.
    pub struct MlnxSpeeds(u8) {
        FDR10 = 0 => "FDR10",
    }
}

impl LinkWidth {
    const LANES: [(Self, u8); 5] =
        [(Self::X1, 1), (Self::X2, 2), (Self::X4, 4), (Self::X8, 8), (Self::X12, 12)];

    /// The number of lanes, if the code is a valid one.
    pub fn lanes(self) -> Option<u8> {
        Self::LANES.into_iter().find_map(|(width, lanes)| (width == self).then_some(lanes))
    }

    /// The width with this many lanes.
    pub fn from_lanes(count: u8) -> Option<Self> {
        Self::LANES.into_iter().find_map(|(width, lanes)| (lanes == count).then_some(width))
    }
}

impl From<LinkWidth> for LinkWidths {
    fn from(width: LinkWidth) -> Self {
        Self(width.0)
    }
}

macro_rules! link_speeds {
    ($($speed:ident = $name:literal, $mbps:literal, $codes:expr;)*) => {
        /// The speed of a lane, whichever field gives it. Slower speeds compare as less.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum LinkSpeed {
            $(#[doc = concat!($name, ": ", stringify!($mbps), " Mb/s.")] $speed,)*
        }

        impl LinkSpeed {
            /// All speeds, from the slowest.
            pub const ALL: &[Self] = &[$(Self::$speed),*];

            /// The usual name, such as `EDR`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$speed => $name,)* }
            }

            /// The nominal speed of one lane in Mb/s, as a path's [`Rate`] counts it.
            pub const fn mbps(self) -> u32 {
                match self { $(Self::$speed => $mbps,)* }
            }

            /// The plain, the extended and the second extended code of a port at this speed.
            const fn codes(self) -> (u8, u8, u8) {
                match self { $(Self::$speed => $codes,)* }
            }
        }
    };
}

link_speeds! {
    Sdr = "SDR", 2_500, (1, 0, 0);
    Ddr = "DDR", 5_000, (2, 0, 0);
    Qdr = "QDR", 10_000, (4, 0, 0);
    Fdr10 = "FDR10", 10_000, (4, 0, 0);
    Fdr = "FDR", 14_000, (4, 1, 0);
    Edr = "EDR", 25_000, (4, 2, 0);
    Hdr = "HDR", 50_000, (4, 4, 0);
    Ndr = "NDR", 100_000, (4, 8, 0);
    Xdr = "XDR", 200_000, (4, 0, 1);
}

impl LinkSpeed {
    /// The speed, given what Mellanox's attribute says: FDR10 is QDR in [`PortInfo`].
    pub fn with_mlnx(self, info: &MlnxExtendedPortInfo) -> Self {
        let is_fdr10 = self == Self::Qdr && info.link_speed_active().contains(MlnxSpeeds::FDR10);
        if is_fdr10 { Self::Fdr10 } else { self }
    }

    /// The highest rate that a link of this speed and `width` carries.
    pub fn rate(self, width: LinkWidth) -> Option<Rate> {
        Rate::at_most(self.mbps() * u32::from(width.lanes()?))
    }
}

impl fmt::Display for LinkSpeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Takes the name in either case.
impl FromStr for LinkSpeed {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let expected = "a speed: SDR, DDR, QDR, FDR10, FDR, EDR, HDR, NDR or XDR";
        let named = |speed: &Self| speed.name().eq_ignore_ascii_case(text.trim());
        Self::ALL.iter().copied().find(named).ok_or(ParseError { expected })
    }
}

impl PortInfo {
    /// The link's speed, or `None` for a code that we do not know. See [`LinkSpeed::with_mlnx`].
    ///
    /// The extended speeds count only if the capabilities say so, and a switch gives those for
    /// port 0 alone. So `end_port` is port 0 on a switch, and `self` on other nodes.
    pub fn link_speed(&self, end_port: &Self) -> Option<LinkSpeed> {
        let (has_extended, has_second) = end_port.has_extended_speeds();
        let (extended, second) =
            (self.link_speed_ext_active().0, self.link_speed_ext2().active().0);
        LinkSpeed::ALL.iter().copied().find(|speed| match speed.codes() {
            (_, _, code) if has_second && second != 0 => code == second,
            (_, code, _) if has_extended && extended != 0 => code == extended,
            codes => codes == (self.link_speed_active().0, 0, 0),
        })
    }

    /// The speeds that the port both supports and has enabled. FDR10 is never among them: see
    /// [`MlnxExtendedPortInfo`]. `end_port` is as for [`Self::link_speed`].
    pub fn enabled_speeds(&self, end_port: &Self) -> impl Iterator<Item = LinkSpeed> + use<> {
        // The code that turns the extended speeds off looks like a set of them.
        const EXTENDED_DISABLED: u8 = 30;
        let (has_extended, has_second) = end_port.has_extended_speeds();
        let (extended, second) = (self.link_speed_ext_enabled().0, self.link_speed_ext2());
        let has_extended = has_extended && extended != EXTENDED_DISABLED;
        let plain = self.link_speed_supported().0 & self.link_speed_enabled().0;
        let extended = self.link_speed_ext_supported().0 & extended;
        let second = second.supported().0 & second.enabled().0;
        LinkSpeed::ALL.iter().copied().filter(move |&speed| match speed.codes() {
            (code, 0, 0) => plain & code != 0 && speed != LinkSpeed::Fdr10,
            (_, code, 0) => has_extended && extended & code != 0,
            (_, _, code) => has_second && second & code != 0,
        })
    }

    /// Whether the capabilities make the first and the second field of extended speeds count.
    fn has_extended_speeds(&self) -> (bool, bool) {
        let has_second = self.capability_mask().contains(Capabilities::CAPABILITY_MASK2)
            && self.capability_mask2().contains(Capabilities2::EXTENDED_SPEEDS2);
        (self.capability_mask().contains(Capabilities::EXTENDED_SPEEDS), has_second)
    }

    /// Sets the three active speeds. The capabilities that make them count are left to the caller.
    pub fn set_link_speed(&mut self, speed: LinkSpeed) -> &mut Self {
        let (plain, extended, second) = speed.codes();
        let second = *self.link_speed_ext2().set_active(ExtendedSpeeds2(second));
        self.set_link_speed_active(Speeds(plain))
            .set_link_speed_ext_active(ExtendedSpeeds(extended))
            .set_link_speed_ext2(second)
    }
}
