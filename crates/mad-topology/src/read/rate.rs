//! The two ways in which a file gives a link's width and speed.

use mad_wire::smp::{LinkSpeed, LinkWidth};

use super::words::{at_most, expected};

/// What ibnetdiscover saw, such as `4xEDR`. It prints question marks for a code it does not know.
#[derive(Clone, Copy)]
pub(super) struct Rate {
    pub(super) width: Option<LinkWidth>,
    pub(super) speed: Option<LinkSpeed>,
}

impl Rate {
    /// Finds the rate in a comment, which may also be free text.
    pub(super) fn find(comment: &str) -> Result<Option<Self>, String> {
        let mut before = ["", ""];
        for word in comment.split_whitespace() {
            if let Some(rate) = Self::parse(word) {
                return Ok(Some(rate));
            }
            let starts_with_digit = word.starts_with(|c: char| c.is_ascii_digit());
            if before[0].eq_ignore_ascii_case("lid") && starts_with_digit {
                let what = "a width (1x, 2x, 4x, 8x, 12x) and a speed (SDR to XDR), such as 4xEDR";
                return Err(expected(what, word));
            }
            before = [before[1], word];
        }
        Ok(None)
    }

    fn parse(word: &str) -> Option<Self> {
        let (width, speed) = match word.strip_prefix("??") {
            Some(speed) => (None, speed),
            None => {
                let (lanes, speed) = word.split_once(['x', 'X'])?;
                (Some(LinkWidth::from_lanes(lanes.parse().ok()?)?), speed)
            }
        };
        Some(Self { width, speed: if speed == "???" { None } else { Some(speed.parse().ok()?) } })
    }
}

/// What ibsim lets a port train to, as PortInfo's masks. Each is `None` until the file sets it.
#[derive(Clone, Copy, Default)]
pub(super) struct Masks {
    widths: Option<u8>,
    speeds: Option<u8>,
    extended: Option<u8>,
}

impl Masks {
    /// Reads a setting such as `width=3`, or its short form on a port, `w=3`.
    pub(super) fn parse(key: &str, value: &str) -> Result<Self, String> {
        let mut masks = Self::default();
        match key.to_ascii_lowercase().as_str() {
            "w" | "width" => masks.widths = Some(at_most(31, value, "a mask of widths")?),
            "s" | "speed" => masks.speeds = Some(at_most(7, value, "a mask of speeds")?),
            "e" | "extspeed" => masks.extended = Some(at_most(15, value, "a mask of speeds")?),
            _ => return Err(expected("w=, s= or e=", key)),
        }
        Ok(masks)
    }

    pub(super) fn or(self, other: Self) -> Self {
        Self {
            widths: self.widths.or(other.widths),
            speeds: self.speeds.or(other.speeds),
            extended: self.extended.or(other.extended),
        }
    }

    /// The best rate that both ends allow, if there is one.
    pub(super) fn train(self, far: Self) -> Option<Rate> {
        use LinkSpeed::{Ddr, Edr, Fdr, Hdr, Ndr, Qdr, Sdr};
        let ([widths, speeds, extended], far) = (self.values(), far.values());
        let widths = (0..5).map(|bit| LinkWidth(widths & far[0] & 1 << bit));
        let width = widths.filter(|width| width.0 != 0).max_by_key(|width| width.lanes())?;
        let speeds = speeds & far[1] | (extended & far[2]) << 3;
        let speed = [Sdr, Ddr, Qdr, Fdr, Edr, Hdr, Ndr][speeds.checked_ilog2()? as usize];
        Some(Rate { width: Some(width), speed: Some(speed) })
    }

    /// Two ends that set nothing train to 4x SDR. To ibsim, a speed mask of 0 means QDR.
    fn values(self) -> [u8; 3] {
        let speeds = self.speeds.map_or(1, |mask| if mask == 0 { 4 } else { mask });
        [self.widths.unwrap_or(3), speeds, self.extended.unwrap_or(0)]
    }
}
