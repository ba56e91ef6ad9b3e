//! Messages that nobody has sent, made from real ones so that they get past the first checks.

use mad_wire::Mad;
use mad_wire::cm::MessageKind;

use super::choices::Choices;
use super::world::Packet;

/// Most messages begin with their sender's communication ID and their receiver's.
const IDS: usize = 8;
/// Beyond this, even a REQ has only its alternate path and private data.
const MAIN_FIELDS: usize = 96;

pub(super) fn forge(choices: &mut Choices<'_>, log: &[Packet]) -> Option<Packet> {
    let mut packet = *choices.recent(log)?;
    for _ in 0..=choices.below(3) {
        let Mad { header, data } = &mut packet.mad;
        match choices.below(10) {
            0 | 1 => data[choices.below(MAIN_FIELDS)] = choices.byte(),
            2 => data[choices.below(Mad::DATA_SIZE)] ^= 1 << choices.below(8),
            3 => _ = header.set_attribute_id(choices.among(&MessageKind::ALL).attribute_id()),
            4 => {
                header.set_attribute_id(choices.among(&MessageKind::ALL).attribute_id());
                data[IDS..].fill(0);
            }
            // A field of another message: its IDs, its GUID, its QPN or a GID.
            5 | 6 => {
                let other = &choices.recent(log)?.mad.data;
                let start = choices.among(&[0, 0, 0, 4, 8, 12, 16, 32, 44, 56, 72]);
                let field = start..start + choices.among(&[4, IDS, 16]);
                data[field.clone()].copy_from_slice(&other[field]);
            }
            7 => data[..IDS].rotate_left(IDS / 2),
            8 => {
                let other = choices.recent(log)?;
                (packet.to, packet.sender) = (other.to, other.sender);
            }
            _ => {
                let mut bytes = *packet.mad.as_bytes();
                bytes[choices.below(Mad::SIZE - Mad::DATA_SIZE)] = choices.byte();
                packet.mad = Mad::from_bytes(&bytes)?;
            }
        }
    }
    Some(packet)
}
