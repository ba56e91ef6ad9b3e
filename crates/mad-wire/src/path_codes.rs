//! The codes for what a path can carry.

use crate::codes::codes;

codes! {
    /// The largest payload of a packet.
    pub struct Mtu(u8) {
        BYTES_256 = 1 => "256 bytes",
        BYTES_512 = 2 => "512 bytes",
        BYTES_1024 = 3 => "1024 bytes",
        BYTES_2048 = 4 => "2048 bytes",
        BYTES_4096 = 5 => "4096 bytes",
    }

    /// The fastest that a sender may inject packets. The codes are not in order of speed.
    pub struct Rate(u8) {
        PORT_CURRENT = 0 => "the port's rate",
        GBPS_2_5 = 2 => "2.5 Gb/s",
        GBPS_10 = 3 => "10 Gb/s",
        GBPS_30 = 4 => "30 Gb/s",
        GBPS_5 = 5 => "5 Gb/s",
        GBPS_20 = 6 => "20 Gb/s",
        GBPS_40 = 7 => "40 Gb/s",
        GBPS_60 = 8 => "60 Gb/s",
        GBPS_80 = 9 => "80 Gb/s",
        GBPS_120 = 10 => "120 Gb/s",
        GBPS_14 = 11 => "14 Gb/s",
        GBPS_56 = 12 => "56 Gb/s",
        GBPS_112 = 13 => "112 Gb/s",
        GBPS_168 = 14 => "168 Gb/s",
        GBPS_25 = 15 => "25 Gb/s",
        GBPS_100 = 16 => "100 Gb/s",
        GBPS_200 = 17 => "200 Gb/s",
        GBPS_300 = 18 => "300 Gb/s",
        GBPS_28 = 19 => "28 Gb/s",
        GBPS_50 = 20 => "50 Gb/s",
        GBPS_400 = 21 => "400 Gb/s",
        GBPS_600 = 22 => "600 Gb/s",
        GBPS_800 = 23 => "800 Gb/s",
        GBPS_1200 = 24 => "1200 Gb/s",
    }
}

impl Rate {
    /// The speed in Mb/s, if the code stands for one.
    pub fn mbps(self) -> Option<u32> {
        const GBPS_FROM_CODE_3: [u32; 22] = [
            10, 30, 5, 20, 40, 60, 80, 120, 14, 56, 112, 168, 25, 100, 200, 300, 28, 50, 400, 600,
            800, 1200,
        ];
        match self {
            Self::GBPS_2_5 => Some(2500),
            Self(code) => Some(GBPS_FROM_CODE_3.get(usize::from(code.checked_sub(3)?))? * 1000),
        }
    }

    /// The fastest rate of at most `mbps`.
    pub fn at_most(mbps: u32) -> Option<Self> {
        let fits = |rate: &Self| rate.mbps().is_some_and(|speed| speed <= mbps);
        (0..64).map(Self).filter(fits).max_by_key(|rate| rate.mbps())
    }
}

impl Mtu {
    /// The size, if the code is a valid one.
    pub const fn bytes(self) -> Option<u32> {
        match self.0 {
            code @ 1..=5 => Some(128 << code),
            _ => None,
        }
    }

    /// The largest MTU of at most `bytes`.
    pub fn at_most(bytes: u32) -> Option<Self> {
        (1..=5).rev().map(Self).find(|mtu| mtu.bytes().is_some_and(|size| size <= bytes))
    }
}
