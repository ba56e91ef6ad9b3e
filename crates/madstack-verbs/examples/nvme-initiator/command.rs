//! The few NVMe commands that are needed here. All their numbers are little-endian.

use madstack_verbs::RemoteMemory;

/// The registers of a controller: its configuration, and its status.
pub(crate) const CC: u32 = 0x14;
pub(crate) const CSTS: u32 = 0x1c;

const FABRICS: u8 = 0x7f;

/// A submission queue entry, without its ID and the place of its data.
#[derive(Clone, Copy)]
pub(crate) struct Command {
    pub(crate) name: &'static str,
    bytes: [u8; Self::SIZE],
}

impl Command {
    pub(crate) const SIZE: usize = 64;

    /// `subject` is a namespace, or the kind of a fabrics command.
    fn new(name: &'static str, opcode: u8, subject: u32) -> Self {
        // The flag says that the data is described by a scatter-gather list.
        Self { name, bytes: [0; Self::SIZE] }.with(0, [opcode, 0x40]).with(4, subject.to_le_bytes())
    }

    fn with<const N: usize>(mut self, offset: usize, field: [u8; N]) -> Self {
        self.bytes[offset..offset + N].copy_from_slice(&field);
        self
    }

    /// It asks for no keep-alive timer.
    pub(crate) fn connect(queue: u16, size: u16) -> Self {
        Self::new("Connect", FABRICS, 1)
            .with(42, queue.to_le_bytes())
            .with(44, size.saturating_sub(1).to_le_bytes())
    }

    pub(crate) fn get_property(register: u32) -> Self {
        Self::new("Property Get", FABRICS, 4).with(44, register.to_le_bytes())
    }

    pub(crate) fn set_property(register: u32, value: u32) -> Self {
        Self::new("Property Set", FABRICS, 0)
            .with(44, register.to_le_bytes())
            .with(48, value.to_le_bytes())
    }

    /// One record of 1,024 bytes from the discovery log. Record 0 is its header.
    pub(crate) fn discovery_log(record: u64) -> Self {
        let last_word = 1024u16 / 4 - 1;
        Self::new("Get Log Page", 0x02, 0)
            .with(40, [0x70])
            .with(42, last_word.to_le_bytes())
            .with(48, (1024 * record).to_le_bytes())
    }

    pub(crate) fn identify_namespace(namespace: u32) -> Self {
        Self::new("Identify", 0x06, namespace)
    }

    pub(crate) fn read(namespace: u32, first_block: u64, count: usize) -> Self {
        Self::new("Read", 0x02, namespace).blocks(first_block, count)
    }

    pub(crate) fn write(namespace: u32, first_block: u64, count: usize) -> Self {
        Self::new("Write", 0x01, namespace).blocks(first_block, count)
    }

    fn blocks(self, first: u64, count: usize) -> Self {
        self.with(40, first.to_le_bytes()).with(48, (count as u16 - 1).to_le_bytes())
    }

    /// The whole entry, with a keyed descriptor of `length` bytes at `data`.
    pub(crate) fn capsule(self, id: u16, data: RemoteMemory, length: usize) -> [u8; Self::SIZE] {
        let [length @ .., _] = (length as u32).to_le_bytes();
        let described = self.with(24, data.address.to_le_bytes()).with(32, length);
        described.with(35, data.key.to_le_bytes()).with(39, [0x40]).with(2, id.to_le_bytes()).bytes
    }
}

/// The number in up to 8 bytes.
pub(crate) fn le(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
