//! The structures and ioctl numbers of `<rdma/ib_user_mad.h>` and `<rdma/rdma_user_ioctl.h>`.

use std::mem::offset_of;

use libc::c_ulong;
use nix::sys::ioctl::ioctl_num_type;
use nix::{request_code_readwrite, request_code_write};
use zerocopy::byteorder::big_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// What `/sys/class/infiniband_mad/abi_version` must hold.
pub const ABI_VERSION: u32 = 5;

/// What comes before each MAD that is read or written. The byte order is mixed, as in the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    /// The agent that sends or receives.
    pub id: u32,
    /// On a read, 0 or a positive errno. With `ETIMEDOUT`, the MAD is a request of ours.
    pub status: u32,
    /// How long the kernel expects a response. With 0 it drops any response as unmatched.
    pub timeout_ms: u32,
    /// How often the kernel repeats the request.
    pub retries: u32,
    /// On a read, the size of this header and the MAD. It is stale in a timeout notice.
    pub length: u32,
    /// The peer's queue pair.
    pub qpn: U32,
    /// Ignored: the queue pair's own key is always used.
    pub qkey: U32,
    /// The peer's LID.
    pub lid: U16,
    /// The service level.
    pub sl: u8,
    /// The low bits of our own LID.
    pub path_bits: u8,
    /// 1 if the five fields below are in use, as they always are on RoCE.
    pub grh_present: u8,
    /// The index of our own GID.
    pub gid_index: u8,
    /// The hop limit.
    pub hop_limit: u8,
    /// The traffic class.
    pub traffic_class: u8,
    /// The peer's GID.
    pub gid: [u8; 16],
    /// The flow label.
    pub flow_label: U32,
    /// The index of the P_Key. The legacy header ends before it, and always means 0.
    pub pkey_index: u16,
    /// Zero.
    pub reserved: [u8; 6],
}

pub(crate) const HEADER_SIZE: usize = size_of::<Header>();
pub(crate) const LEGACY_HEADER_SIZE: usize = offset_of!(Header, pkey_index);

/// A set of 128 methods as the kernel's bitmap, which is made of native `long`s.
pub(crate) fn method_bitmap(methods: u128) -> [u8; 16] {
    let mut bitmap = [0; 16];
    for (index, word) in bitmap.chunks_exact_mut(size_of::<c_ulong>()).enumerate() {
        let bits = (methods >> (index as u32 * c_ulong::BITS)) as c_ulong;
        word.copy_from_slice(&bits.to_ne_bytes());
    }
    bitmap
}

/// `struct ib_user_mad_reg_req`.
#[derive(Default)]
#[repr(C)]
pub(crate) struct RegReq {
    pub(crate) id: u32,
    pub(crate) method_mask: [u8; 16],
    pub(crate) qpn: u8,
    pub(crate) class: u8,
    pub(crate) class_version: u8,
    pub(crate) oui: [u8; 3],
    pub(crate) rmpp_version: u8,
    pub(crate) padding: u8,
}

/// `struct ib_user_mad_reg_req2`.
#[derive(Default)]
#[repr(C)]
pub(crate) struct RegReq2 {
    pub(crate) id: u32,
    pub(crate) qpn: u32,
    pub(crate) class: u8,
    pub(crate) class_version: u8,
    pub(crate) reserved: u16,
    pub(crate) flags: u32,
    pub(crate) method_mask: [u8; 16],
    pub(crate) oui: u32,
    pub(crate) rmpp_version: u8,
    pub(crate) padding: [u8; 3],
}

const MAGIC: u8 = 0x1b;
pub(crate) const REGISTER_AGENT: ioctl_num_type =
    request_code_readwrite!(MAGIC, 1, size_of::<RegReq>());
pub(crate) const UNREGISTER_AGENT: ioctl_num_type = request_code_write!(MAGIC, 2, size_of::<u32>());
pub(crate) const REGISTER_AGENT2: ioctl_num_type =
    request_code_readwrite!(MAGIC, 4, size_of::<RegReq2>());

macro_rules! assert_layout {
    ($type:ty[$size:literal] { $($field:ident: $offset:literal),* }) => {
        const _: () = {
            assert!(size_of::<$type>() == $size);
            $(assert!(offset_of!($type, $field) == $offset);)*
        };
    };
}

assert_layout!(Header[64] {
    id: 0, status: 4, timeout_ms: 8, retries: 12, length: 16, qpn: 20, qkey: 24, lid: 28, sl: 30,
    path_bits: 31, grh_present: 32, gid_index: 33, hop_limit: 34, traffic_class: 35, gid: 36,
    flow_label: 52, pkey_index: 56, reserved: 58
});
assert_layout!(RegReq[28] {
    id: 0, method_mask: 4, qpn: 20, class: 21, class_version: 22, oui: 23, rmpp_version: 26
});
assert_layout!(RegReq2[40] {
    id: 0, qpn: 4, class: 8, class_version: 9, flags: 12, method_mask: 16, oui: 32, rmpp_version: 36
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    fn ioctl_numbers_are_those_of_the_kernel_headers() {
        let numbers = [REGISTER_AGENT, UNREGISTER_AGENT, REGISTER_AGENT2].map(|code| code as u32);
        assert_eq!(numbers, [0xc01c_1b01, 0x4004_1b02, 0xc028_1b04]);
    }

    #[test]
    #[cfg(target_pointer_width = "64")]
    fn a_method_is_a_bit_of_a_native_word() {
        let expected = [(1u64 << 3).to_ne_bytes(), (1u64 << 1).to_ne_bytes()].concat();
        assert_eq!(method_bitmap(1 << 3 | 1 << 65)[..], expected);
    }
}
