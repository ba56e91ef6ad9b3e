//! What an SMP has beside its attribute (IBTA volume 1, 14.2.1).

use super::DirectedRoute;
use crate::mad::header_view;
use crate::{Array, Class, Lid, MKey, Mad, layout};

layout! {
    /// What follows the common header in every SMP, routed either way.
    pub struct SmpHeader[8] {
        /// The key that the port was given, if it is protected.
        m_key: MKey = 0,
    }

    /// The routing fields of a directed-route SMP. They lie all over it, so this spans the MAD.
    pub struct DirectedHeader[256] {
        /// The direction bit: whether the SMP is on its way back.
        returning: bool = 4[0; 1],
        /// The index, in the paths, of the hop being made.
        hop_pointer: u8 = 6,
        /// The number of hops, at most 63.
        hop_count: u8 = 7,
        /// The key that the port was given, if it is protected.
        m_key: MKey = 24,
        /// The requester, if the route begins with a part by LID. Else the permissive LID.
        dr_slid: Lid = 32,
        /// The responder, if the route ends with a part by LID. Else the permissive LID.
        dr_dlid: Lid = 34,
        /// The port by which each hop leaves, from index 1.
        initial_path: Array<u8, 64> = 128,
        /// The port by which each hop arrived, from index 1.
        return_path: Array<u8, 64> = 192,
    }
}

header_view!(smp_header, smp_header_mut: SmpHeader = 24);
header_view!(directed_header, directed_header_mut: DirectedHeader = 0);

impl DirectedHeader {
    /// The way out. `None` if the hop count is above 63.
    pub fn route(&self) -> Option<DirectedRoute> {
        DirectedRoute::new(self.initial_path().get(1..=usize::from(self.hop_count()))?)
    }
}

impl Mad {
    /// Makes this SMP one that is about to leave along `route`, with no part by LID.
    pub fn set_route(&mut self, route: &DirectedRoute) -> &mut Self {
        const PATHS: usize = 128;
        // A sweep sends a route with each MAD, and an `Array` is written one entry at a time.
        let paths = &mut zerocopy::IntoBytes::as_mut_bytes(self)[PATHS..];
        paths.fill(0);
        paths[1..=route.hops().len()].copy_from_slice(route.hops());
        self.header.set_class(Class::SUBNET_DIRECTED);
        self.directed_header_mut()
            .set_returning(false)
            .set_hop_pointer(0)
            .set_hop_count(route.hops().len() as u8)
            .set_dr_slid(Lid::PERMISSIVE)
            .set_dr_dlid(Lid::PERMISSIVE);
        self
    }
}
