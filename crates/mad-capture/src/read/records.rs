//! The records of pcap, pcapng and ERF files.
//!
//! `pcap-parser` gets one whole record at a time. Its own readers want the file's header in the
//! first read, which a pipe does not promise, and do not say why a read failed.

use std::io;
use std::time::Duration;

use pcap_parser::traits::PcapNGPacketBlock;
use pcap_parser::{Block, InterfaceDescriptionBlock, PcapHeader};

use super::dissect::{self, ERF_PADDING};
use super::input::Input;
use super::{Content, Error, Frame, Traffic};
use crate::numbers::*;

pub(super) const SIGNATURE_SIZE: usize = ERF_HEADER_SIZE;
const MAX_RECORD: usize = 16 << 20;
const MAX_INTERFACES: usize = 1 << 16;
const NANOS_PER_SECOND: u128 = 1_000_000_000;

const BLOCK_OLD_PACKET: u32 = 2;
const BLOCK_SIMPLE_PACKET: u32 = 3;
/// Journal entries, system calls and custom blocks, to which Wireshark gives frame numbers too.
const NUMBERED_BLOCKS: [u32; 6] = [9, 0x204, 0x216, 0x221, 0xbad, 0x4000_0bad];

/// An [`Error`] without its place.
pub(super) enum Fault {
    Io(io::Error),
    Cut,
    Damaged(&'static str),
}

const MALFORMED: Fault = Fault::Damaged("its lengths do not agree");

impl Fault {
    pub(super) fn at(self, offset: u64, frames: u64) -> Error {
        match self {
            Self::Io(error) => Error::Io(error),
            Self::Cut => Error::Cut { offset, frames },
            Self::Damaged(cause) => Error::Damaged { offset, frames, cause },
        }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        // That is how gzip reports a cut.
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::Cut } else { Self::Io(error) }
    }
}

fn whole<'a>(input: &'a mut Input<'_>, size: usize) -> Result<&'a [u8], Fault> {
    if size > MAX_RECORD {
        return Err(Fault::Damaged("it claims more than 16 MiB"));
    }
    Some(input.peek(size)?).filter(|bytes| bytes.len() == size).ok_or(Fault::Cut)
}

fn word(bytes: &[u8], at: usize, is_big_endian: bool) -> u32 {
    let word = *bytes[at..].first_chunk().expect("the caller has checked the length");
    if is_big_endian { u32::from_be_bytes(word) } else { u32::from_le_bytes(word) }
}

/// A record's size, and its time and content if it is a frame.
type Record = (usize, Option<(Option<Duration>, Content)>);

pub(super) enum Format {
    Pcap(Option<PcapHeader>),
    Pcapng(Section),
    Erf,
}

impl Format {
    pub(super) fn recognize(start: &[u8]) -> Option<Self> {
        match u32::from_le_bytes(*start.first_chunk()?) {
            0xa1b2_c3d4 | 0xd4c3_b2a1 | 0xa1b2_3c4d | 0x4d3c_b2a1 | 0xa1b2_cd34 => {
                Some(Self::Pcap(None))
            }
            // These are line ends, with which a text could begin.
            BLOCK_SECTION if start.len() < 8 || start[4..8].contains(&0) => {
                Some(Self::Pcapng(Section::default()))
            }
            _ => dissect::looks_like_erf(start).then_some(Self::Erf),
        }
    }

    pub(super) fn next_frame(
        &mut self,
        input: &mut Input<'_>,
        number: u64,
    ) -> Result<Option<Frame>, Fault> {
        while !input.peek(1)?.is_empty() {
            let (size, frame) = match self {
                Self::Pcap(Some(header)) => pcap_record(header, input)?,
                Self::Pcap(header) => {
                    let parsed = pcap_parser::parse_pcap_header(whole(input, 24)?);
                    (header.insert(parsed.or(Err(MALFORMED))?.1).size(), None)
                }
                Self::Pcapng(section) => section.block(input)?,
                Self::Erf => erf_record(input)?,
            };
            input.consume(size);
            if let Some((time, content)) = frame {
                return Ok(Some(Frame { number, time, content }));
            }
        }
        Ok(None)
    }
}

fn pcap_record(header: &PcapHeader, input: &mut Input<'_>) -> Result<Record, Fault> {
    let length = word(whole(input, 16)?, 8, header.is_bigendian()) as usize;
    let size = length.saturating_add(if header.is_modified_format() { 24 } else { 16 });
    let parse = match (header.is_modified_format(), header.is_bigendian()) {
        (true, _) => pcap_parser::parse_pcap_frame_modified,
        (_, true) => pcap_parser::parse_pcap_frame_be,
        _ => pcap_parser::parse_pcap_frame,
    };
    let (_, record) = parse(whole(input, size)?).or(Err(MALFORMED))?;
    let unit = if header.is_nanosecond_precision() { 1 } else { 1000 };
    let time = Duration::from_secs(record.ts_sec.into())
        + Duration::from_nanos(u64::from(record.ts_usec) * unit);
    // The upper bits of the link type tell of a frame check sequence.
    let link = header.network.0 as u16;
    let time = erf_time(link, record.data).unwrap_or(time);
    Ok((size, Some(frame(link, Some(time), record.data, record.origlen))))
}

fn erf_record(input: &mut Input<'_>) -> Result<Record, Fault> {
    let header = whole(input, ERF_HEADER_SIZE)?;
    let size = usize::from(u16::from_be_bytes([header[10], header[11]]));
    if size < ERF_HEADER_SIZE {
        return Err(MALFORMED);
    }
    let record = whole(input, size)?;
    Ok((size, (record[8] & 0x7f != ERF_PADDING).then(|| frame(LINK_ERF, None, record, 0))))
}

fn frame(
    link: u16,
    time: Option<Duration>,
    data: &[u8],
    length_on_wire: u32,
) -> (Option<Duration>, Content) {
    let time = time.or_else(|| erf_time(link, data));
    (time, dissect::frame(link, data, data.len() < length_on_wire as usize))
}

/// ERF's own time, in seconds with 32 bits of fraction. Wireshark prefers it to a pcap record's,
/// but not to a pcapng block's, which is the one that `editcap -t` moves.
fn erf_time(link: u16, data: &[u8]) -> Option<Duration> {
    data.first_chunk().filter(|_| link == LINK_ERF).map(|&stamp| {
        let nanos = (u128::from(u64::from_le_bytes(stamp)) * NANOS_PER_SECOND + (1 << 31)) >> 32;
        Duration::from_nanos(nanos as u64)
    })
}

/// What the current section of a pcapng file has declared.
#[derive(Default)]
pub(super) struct Section {
    is_big_endian: bool,
    interfaces: Vec<Interface>,
}

impl Section {
    fn block(&mut self, input: &mut Input<'_>) -> Result<Record, Fault> {
        let start = whole(input, 12)?;
        let kind = word(start, 0, self.is_big_endian);
        if kind == BLOCK_SECTION {
            let is_big_endian = word(start, 8, true) == BYTE_ORDER_MARK;
            *self = Self { is_big_endian, interfaces: Vec::new() };
        }
        let size = word(start, 4, self.is_big_endian) as usize;
        let block = whole(input, size)?;
        if size < 12 || block[4..8] != block[size - 4..] {
            return Err(MALFORMED);
        }
        let frame = match kind {
            BLOCK_INTERFACE | BLOCK_PACKET | BLOCK_SIMPLE_PACKET => self.parse(block)?,
            BLOCK_OLD_PACKET => self.parse(&self.modernized(block)?)?,
            _ if NUMBERED_BLOCKS.contains(&kind) => Some((None, Content::Other(Traffic::Metadata))),
            _ => None,
        };
        Ok((size, frame))
    }

    /// The obsolete packet block differs only in having 16 bits for its interface.
    fn modernized(&self, old: &[u8]) -> Result<Vec<u8>, Fault> {
        let &[_, _, _, _, a, b, c, d, first, second, _, _, ref rest @ ..] = old else {
            return Err(MALFORMED);
        };
        let start = match self.is_big_endian {
            true => [BLOCK_PACKET.to_be_bytes(), [a, b, c, d], [0, 0, first, second]],
            false => [BLOCK_PACKET.to_le_bytes(), [a, b, c, d], [first, second, 0, 0]],
        };
        Ok([start.as_flattened(), rest].concat())
    }

    fn parse(&mut self, block: &[u8]) -> Result<Option<(Option<Duration>, Content)>, Fault> {
        let parsed = match self.is_big_endian {
            true => pcap_parser::parse_block_be(block),
            false => pcap_parser::parse_block_le(block),
        };
        Ok(match parsed.or(Err(MALFORMED))?.1 {
            Block::InterfaceDescription(_) if self.interfaces.len() == MAX_INTERFACES => {
                return Err(Fault::Damaged("it declares more than 65,536 interfaces"));
            }
            Block::InterfaceDescription(block) => {
                self.interfaces.push(Interface::new(&block, self.is_big_endian));
                None
            }
            Block::EnhancedPacket(packet) => {
                let interface = self.interface(packet.if_id)?;
                let time =
                    interface.time(u64::from(packet.ts_high) << 32 | u64::from(packet.ts_low));
                Some(frame(interface.link, time, packet.packet_data(), packet.origlen))
            }
            Block::SimplePacket(packet) => {
                let (interface, data) = (self.interface(0)?, packet.packet_data());
                let data = data.get(..interface.snap_length).unwrap_or(data);
                Some(frame(interface.link, None, data, packet.origlen))
            }
            _ => None,
        })
    }

    fn interface(&self, id: u32) -> Result<&Interface, Fault> {
        self.interfaces.get(id as usize).ok_or(Fault::Damaged("its interface was never declared"))
    }
}

struct Interface {
    link: u16,
    snap_length: usize,
    ticks_per_second: Option<u64>,
    offset_seconds: i64,
}

impl Interface {
    fn new(block: &InterfaceDescriptionBlock<'_>, is_big_endian: bool) -> Self {
        // The parser takes no base 2, and reads each offset as little-endian.
        let base: u64 = if block.if_tsresol & 0x80 == 0 { 10 } else { 2 };
        let offset = block.if_tsoffset;
        Self {
            link: block.linktype.0 as u16,
            snap_length: if block.snaplen == 0 { usize::MAX } else { block.snaplen as usize },
            ticks_per_second: base.checked_pow((block.if_tsresol & 0x7f).into()),
            offset_seconds: if is_big_endian { offset.swap_bytes() } else { offset },
        }
    }

    fn time(&self, ticks: u64) -> Option<Duration> {
        let rate = self.ticks_per_second?;
        let nanos = match (ticks % rate).checked_mul(NANOS_PER_SECOND as u64) {
            Some(product) => product / rate,
            None => (u128::from(ticks % rate) * NANOS_PER_SECOND / u128::from(rate)) as u64,
        };
        Some(Duration::new((ticks / rate).checked_add_signed(self.offset_seconds)?, nanos as u32))
    }
}
