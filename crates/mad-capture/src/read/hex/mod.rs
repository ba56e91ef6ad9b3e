//! MADs as hex dumps. Bytes are taken only if they are certainly a MAD.

mod bare;
mod digits;
mod libibmad;
mod rows;

use mad_text::Text;
use mad_wire::{Class, Mad, MadHeader};

use self::digits::swapped;
use super::dissect::{self, LINK_COOKED, LINK_COOKED_V2, LINK_INFINIBAND, LINK_RAW_IP};
use super::{Content, Error, Packet};
use crate::numbers::{LINK_ERF, LINK_ETHERNET, UD_SEND};

/// The longest log of libibmad. It takes about 2 KiB for a request and its answer.
pub(super) const LIMIT: usize = 16 << 20;
/// The longest other text. A dump of one packet has under 5 KiB, even in UTF-16.
const DUMP_LIMIT: usize = 256 << 10;
const UMAD_HEADER_SIZE: usize = 64;
/// The base and datagram transport headers.
const TRANSPORT_HEADERS_SIZE: usize = 20;
const SMP_DATA_SIZE: usize = 64;
const ONLY_SMP_DATA: &str = "its 64 bytes have no MAD header; smpdump prints only an SMP's data, \
    and `smpquery -dd` the whole MAD";
const NO_MADS: &str = "it is a log of libibmad, which has the MADs only with -dd";

pub(super) fn read(file: &[u8]) -> Result<Vec<Packet>, Error> {
    // No text begins with this byte, so the file is the MAD itself.
    if file.len() == Mad::SIZE && file[0] == MadHeader::BASE_VERSION {
        return packet(file).map(|packet| vec![packet]).map_err(Error::BadDump);
    }
    let text = Text::decode(file, usize::MAX).or(Err(Error::UnknownFormat))?;
    let has_line = |start: &str| numbered(&text).any(|(_, line)| line.starts_with(start));
    let packets = match libibmad::read(numbered(&text)) {
        Some(_) if file.len() > LIMIT => Err("it is over 16 MiB; decode a part of it".into()),
        Some(packets) => packets,
        None if file.len() > DUMP_LIMIT => {
            Err("it is over 256 KiB; `text2pcap` converts long dumps".into())
        }
        None if has_line("SMP status") => Err(ONLY_SMP_DATA.into()),
        None => {
            let bare = || bare::read(numbered(&text)).map(|dump| vec![dump]);
            let dumps = rows::read(numbered(&text)).unwrap_or_else(bare);
            let dumps =
                dumps.map_err(|cause| if has_line("ibwarn:") { NO_MADS.into() } else { cause });
            dumps.and_then(|dumps| dumps.iter().map(Dump::packet).collect())
        }
    };
    packets.map_err(Error::BadDump)
}

/// Bytes in the order in which the text has them.
struct Dump {
    bytes: Vec<u8>,
    /// The bytes in each group.
    word: usize,
    /// `None` if neither the tool nor the text on the right tells.
    is_little_endian: Option<bool>,
}

impl Dump {
    fn packet(&self) -> Result<Packet, String> {
        let as_shown = packet(&self.bytes);
        if !matches!(self.word, 2 | 4 | 8) {
            return as_shown;
        }
        let reversed = packet(&swapped(&self.bytes, self.word));
        match (self.is_little_endian, as_shown, reversed) {
            (Some(true), _, reversed) => reversed,
            (Some(false), as_shown, _) | (None, as_shown, Err(_)) => as_shown,
            (None, Err(_), reversed) => reversed,
            (None, Ok(a), Ok(b)) => match (is_standard(&a.mad), is_standard(&b.mad)) {
                (true, false) => Ok(a),
                (false, true) => Ok(b),
                _ => Err(format!(
                    "its words of {} bytes make a MAD in either byte order; dump single bytes",
                    self.word
                )),
            },
        }
    }
}

/// Whether the specification has the class, and the attribute's ID is in the range that it uses.
fn is_standard(mad: &Mad) -> bool {
    mad.header.class().name().is_some() && (1..=0xff).contains(&mad.header.attribute_id().0)
}

fn numbered<'a>(text: &'a Text<'_>) -> impl Iterator<Item = (usize, &'a str)> {
    let is_blank = |c: char| c.is_whitespace() || c == '\u{feff}';
    // Mail and Markdown quote with `>`.
    let trim = move |line: &'a str| {
        line.trim_start_matches(|c| is_blank(c) || c == '>').trim_end_matches(is_blank)
    };
    let trimmed = text.lines().map(move |(number, line)| (number, trim(line)));
    trimmed.filter(|(_, line)| !line.is_empty())
}

/// The MAD behind a umad header, or in a packet that begins with its transport headers.
fn behind_headers(bytes: &[u8]) -> Option<Packet> {
    const CRCS_SIZE: usize = 6;
    let start = match (bytes, bytes.len().checked_sub(Mad::SIZE)?) {
        // An agent's ID is small, in either byte order.
        ([_, 0, 0, ..], UMAD_HEADER_SIZE) => UMAD_HEADER_SIZE,
        ([UD_SEND, ..], more) if more.checked_sub(TRANSPORT_HEADERS_SIZE)? <= CRCS_SIZE => {
            TRANSPORT_HEADERS_SIZE
        }
        _ => return None,
    };
    packet(&bytes[start..][..Mad::SIZE]).ok()
}

/// Takes a bare MAD, or the whole packet, which is what Wireshark copies.
fn packet(bytes: &[u8]) -> Result<Packet, String> {
    let length = bytes.len();
    if length > Mad::SIZE {
        let links =
            [LINK_ETHERNET, LINK_RAW_IP, LINK_COOKED, LINK_COOKED_V2, LINK_ERF, LINK_INFINIBAND];
        let found = links.into_iter().find_map(|link| match dissect::frame(link, bytes, true) {
            Content::Mad(packet) if packet.mad.header.base_version() == MadHeader::BASE_VERSION => {
                Some(Packet { is_snapped: false, ..packet })
            }
            _ => None,
        });
        let found = found.or_else(|| behind_headers(bytes));
        // All headers together are far shorter than a second MAD.
        return found.filter(|_| length < 2 * Mad::SIZE).ok_or(format!(
            "its {length} bytes are more than a MAD's 256, and are not one packet with a MAD"
        ));
    }
    let packet @ Packet { mad, .. } = bare_packet(bytes)
        .ok_or(format!("it has {length} bytes in hex, and a MAD's header alone has 24"))?;
    let class = mad.header.class();
    if length == SMP_DATA_SIZE {
        Err(ONLY_SMP_DATA.into())
    } else if bytes[0] != MadHeader::BASE_VERSION {
        Err(format!("it begins with {:02x}, and a MAD begins with 01", bytes[0]))
    } else if class == Class(0) || bytes[18..20] != [0, 0] {
        Err("it has no MAD header, which names a class and has zeros at bytes 18 and 19".into())
    } else if length < Mad::SIZE && (!is_standard(&mad) || class == Class::SUBNET_LID_ROUTED) {
        // A NodeInfo begins as the header of such an SMP does.
        Err(format!("it has only {length} of a MAD's 256 bytes, too few to be sure of it"))
    } else {
        Ok(packet)
    }
}

fn bare_packet(bytes: &[u8]) -> Option<Packet> {
    let (mad, length) = (Mad::from_bytes(bytes)?, bytes.len());
    Some(Packet { envelope: None, psn: None, mad, length, is_snapped: false })
}
