//! The tables of ports and switches, each read and written a block at a time.

use crate::{Array, Guid, PKey, layout};

layout! {
    /// A block of a port's GUIDs. The modifier is the block's number.
    pub struct GuidInfo[64] {
        /// The GUIDs. Zero marks a free entry.
        guids: Array<Guid, 8> = 0,
    }

    /// A block of a port's partitions.
    ///
    /// The modifier's lower half is the block's number. On a switch, its upper half is the port's.
    pub struct PKeyTable[64] {
        /// The keys. Partition zero marks a free entry.
        pkeys: Array<PKey, 32> = 0,
    }

    /// The virtual lane of each service level.
    ///
    /// On a switch, the modifier is the port of arrival times 256 plus the port of departure.
    pub struct SlToVlTable[8] {
        /// The lanes, by service level. Lane 15 drops the packet.
        lanes: Array<u8, 16> = 0[0; 64],
    }

    /// One turn of a virtual lane.
    pub struct VlWeight[2] {
        /// The lane.
        vl: u8 = 0[4; 4],
        /// How much it may send, in units of 64 bytes.
        weight: u8 = 1,
    }

    /// A block of the turns that a port's lanes take.
    ///
    /// The modifier's upper half is 1 or 2 for the blocks of low priority, and 3 or 4 for those of
    /// high priority. On a switch, its lower half is the port's number.
    pub struct VlArbitrationTable[64] {
        /// The turns, in order.
        entries: Array<VlWeight, 32> = 0,
    }

    /// Where a switch sends 64 unicast LIDs. The modifier is the first of them divided by 64.
    pub struct LinearForwardingTable[64] {
        /// The port for each LID, or [`Self::NO_PORT`].
        ports: Array<u8, 64> = 0,
    }

    /// Which of 16 ports a switch sends 32 multicast LIDs to.
    ///
    /// The modifier's low 9 bits count blocks from LID 0xc000, and its top 4 count groups of ports.
    pub struct MulticastForwardingTable[64] {
        /// For each LID, a bit for each port, from the least significant.
        port_masks: Array<u16, 32> = 0,
    }
}

impl LinearForwardingTable {
    /// The entry of a LID that has no route.
    pub const NO_PORT: u8 = 0xff;
}
