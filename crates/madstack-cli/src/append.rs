//! Text that is put together without `std::fmt`, which would be most of the time that a large
//! capture takes.

use std::fmt::Display;
use std::io::Write;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

/// Appends to a buffer. Numbers and addresses come out as their `Display` prints them.
pub(crate) trait Append {
    fn buffer(&mut self) -> &mut Vec<u8>;

    #[inline]
    fn text(&mut self, text: &str) -> &mut Self {
        self.buffer().extend_from_slice(text.as_bytes());
        self
    }

    /// For all that is rare.
    fn display(&mut self, value: impl Display) -> &mut Self {
        write!(self.buffer(), "{value}").expect("a vector takes any text");
        self
    }

    #[inline]
    fn repeated(&mut self, byte: u8, count: usize) -> &mut Self {
        let buffer = self.buffer();
        buffer.resize(buffer.len() + count, byte);
        self
    }

    #[inline]
    fn number(&mut self, number: impl Into<u64>) -> &mut Self {
        match number.into() {
            digit @ ..10 => self.buffer().push(b'0' + digit as u8),
            number => _ = self.text(itoa::Buffer::new().format(number)),
        }
        self
    }

    /// `number` on the right of at least `width` columns.
    fn padded(&mut self, number: u64, fill: u8, width: usize) -> &mut Self {
        let digits = number.checked_ilog10().unwrap_or(0) as usize + 1;
        self.repeated(fill, width.saturating_sub(digits)).number(number)
    }

    /// Two hex digits for each byte.
    #[inline]
    fn hex(&mut self, bytes: &[u8]) -> &mut Self {
        let start = self.buffer().len();
        let (pairs, _) = self.repeated(0, 2 * bytes.len()).buffer()[start..].as_chunks_mut();
        for (pair, byte) in pairs.iter_mut().zip(bytes) {
            *pair = [hex_digit(byte >> 4), hex_digit(byte & 0xf)];
        }
        self
    }

    fn ip(&mut self, address: IpAddr) -> &mut Self {
        match address {
            IpAddr::V4(address) => {
                let [a, b, c, d] = address.octets();
                self.number(a).text(".").number(b).text(".").number(c).text(".").number(d)
            }
            IpAddr::V6(address) => self.ipv6(address),
        }
    }

    /// In the form of RFC 5952: the first of the longest runs of zero groups becomes `::`.
    fn ipv6(&mut self, address: Ipv6Addr) -> &mut Self {
        if let Some(mapped) = address.to_ipv4_mapped() {
            return self.text("::ffff:").ip(mapped.into());
        }
        let groups = address.segments();
        let (mut longest, mut start) = (0..0, 0);
        for (end, &group) in (1..).zip(&groups) {
            if group != 0 {
                start = end;
            } else if end - start > longest.len() {
                longest = start..end;
            }
        }
        if longest.len() < 2 {
            append_groups(self.buffer(), &groups);
        } else {
            append_groups(self.buffer(), &groups[..longest.start]);
            append_groups(self.text("::").buffer(), &groups[longest.end..]);
        }
        self
    }

    fn socket(&mut self, socket: SocketAddr) -> &mut Self {
        match socket.ip() {
            IpAddr::V6(address) => self.text("[").ipv6(address).text("]"),
            address => self.ip(address),
        };
        self.text(":").number(socket.port())
    }
}

impl Append for Vec<u8> {
    #[inline]
    fn buffer(&mut self) -> &mut Vec<u8> {
        self
    }
}

/// Unlike a table, this lets the compiler do many bytes at once.
fn hex_digit(value: u8) -> u8 {
    value + if value < 10 { b'0' } else { b'a' - 10 }
}

fn append_groups(out: &mut Vec<u8>, groups: &[u16]) {
    for (index, group) in groups.iter().enumerate() {
        if index > 0 {
            out.push(b':');
        }
        let places = (0..=group.checked_ilog2().unwrap_or(0) / 4).rev();
        out.extend(places.map(|place| hex_digit((group >> (4 * place)) as u8 & 0xf)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_and_numbers_come_out_as_std_prints_them() {
        for zeroes in 0..=u8::MAX {
            let values = [0x2001, 0xdb8, 0x10, 0x1, 0xabcd, 0xffff, 0xc000, 0x20a];
            let groups: [u16; 8] =
                std::array::from_fn(|at| values[at] * u16::from(zeroes >> at & 1));
            let address = Ipv6Addr::from(groups);
            for ip in [IpAddr::V6(address), address.to_canonical()] {
                let socket = SocketAddr::new(ip, 9);
                assert_eq!(Vec::new().socket(socket), socket.to_string().as_bytes());
            }
        }
        for number in [0, 9, 10, 999, 1000, u64::MAX] {
            let expected = format!("{number:03} {number:016x}");
            let mut out = Vec::new();
            out.padded(number, b'0', 3).text(" ").hex(&number.to_be_bytes());
            assert_eq!(out, expected.as_bytes());
        }
    }
}
