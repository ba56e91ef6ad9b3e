//! The way to a node, as the ports to leave by.

use core::fmt;
use core::str::FromStr;

use crate::ParseError;

/// The port by which to leave each node in turn. It needs no LIDs and no subnet manager.
///
/// As text it is what infiniband-diags writes: `0` is the local node, and `0,1,3` leaves that by
/// port 1 and the next node by port 3.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DirectedRoute {
    count: u8,
    /// Zero from `count` on, so that the derived comparisons hold.
    ports: [u8; Self::MAX_HOPS],
}

impl DirectedRoute {
    /// The most hops that an SMP has room for.
    pub const MAX_HOPS: usize = 63;
    /// The route of no hops, to the local node.
    pub const LOCAL: Self = Self { count: 0, ports: [0; Self::MAX_HOPS] };

    /// The route out of these ports, without the leading 0. `None` if there are more than 63.
    pub fn new(hops: &[u8]) -> Option<Self> {
        let mut route = Self { count: hops.len().try_into().ok()?, ..Self::LOCAL };
        route.ports.get_mut(..hops.len())?.copy_from_slice(hops);
        Some(route)
    }

    /// The port of each hop, without the leading 0.
    pub fn hops(&self) -> &[u8] {
        &self.ports[..self.count.into()]
    }

    /// This route and one more hop, out of `port`. `None` if that makes more than 63.
    pub fn then(mut self, port: u8) -> Option<Self> {
        *self.ports.get_mut(usize::from(self.count))? = port;
        self.count += 1;
        Some(self)
    }

    /// This route without its last hop. `None` for the local route.
    pub fn parent(&self) -> Option<Self> {
        Self::new(self.hops().split_last()?.1)
    }
}

impl Default for DirectedRoute {
    fn default() -> Self {
        Self::LOCAL
    }
}

impl fmt::Display for DirectedRoute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("0")?;
        self.hops().iter().try_for_each(|port| write!(f, ",{port}"))
    }
}

crate::ids::debug_as_display!(DirectedRoute);

/// Allows spaces around the numbers, and one comma at the end.
impl FromStr for DirectedRoute {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        let mut ports = text.strip_suffix(',').unwrap_or(text).split(',').map(|port| {
            port.trim().parse::<u8>().map_err(|_| ParseError {
                expected: "a directed route of port numbers up to 255 between commas, such as 0,1,3",
            })
        });
        // infiniband-diags ignores the first number, so that "1,3" reaches an unintended node.
        if ports.next().transpose()? != Some(0) {
            let expected = "a directed route that begins with 0 for the local node, such as 0,1,3";
            return Err(ParseError { expected });
        }
        ports.try_fold(Self::LOCAL, |route, port| {
            route.then(port?).ok_or(ParseError { expected: "a directed route of at most 63 hops" })
        })
    }
}
