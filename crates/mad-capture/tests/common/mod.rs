//! Captures that are put together byte by byte, without our writer.
#![allow(dead_code, reason = "each test program uses a part")]

use mad_capture::{Content, Error, Frame, Packet, Reader};
use mad_wire::Mad;

pub(crate) fn bytes(hex: &str) -> Vec<u8> {
    let digits = hex.replace(' ', "");
    let pairs = digits.as_bytes().chunks(2);
    pairs.map(|pair| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap()).collect()
}

/// A REJ with rows that repeat, and private data whose text looks like hex or like C.
pub(crate) fn mad() -> Mad {
    let start = "01070203 00000000 00000002 bf0be6d6 00120000 00000000 00000000 d6e60bbf 00000008";
    let mut mad = Mad::from_bytes(&bytes(start)).unwrap();
    mad.data[104..152].copy_from_slice(b"ab cd ef 01 2345 // {=} |# 0x1 deadbeefdeadbeef0");
    mad.data[216..].copy_from_slice(b"cafe 12 34  abcd");
    mad
}

pub(crate) const MACS: &str = "020000000001 020000000002";
pub(crate) const IPV4: &str = "45000134 00004000 40110000 c0000201 c0000202";
pub(crate) const UDP: &str = "c00012b7 01200000";
pub(crate) const GIDS: &str = "20010db8000000000000000000000001 20010db8000000000000000000000002";

/// `headers`, the transport headers from QP1 to QP1, the MAD and a CRC.
pub(crate) fn packet(headers: &str) -> Vec<u8> {
    let headers = bytes(&format!("{headers} 6400ffff 00000001 00000000 80010000 00000001"));
    [&headers[..], mad().as_bytes(), &[0xcc; 4]].concat()
}

pub(crate) fn roce() -> Vec<u8> {
    packet(&format!("{MACS} 0800 {IPV4} {UDP}"))
}

/// Each packet is at 1.5 s.
pub(crate) fn pcap(link: u32, snap_length: usize, packets: &[Vec<u8>]) -> Vec<u8> {
    let mut file = [0xa1b2_c3d4, 0x0004_0002, 0, 0, 0xffff, link].map(u32::to_le_bytes).concat();
    for packet in packets {
        let kept = &packet[..packet.len().min(snap_length)];
        let header = [1, 500_000, kept.len() as u32, packet.len() as u32];
        file.extend(header.map(u32::to_le_bytes).concat());
        file.extend(kept);
    }
    file
}

/// A big-endian pcapng file with each kind of packet block, and frames 1, 3 and 4 as MADs.
pub(crate) fn big_endian_pcapng() -> Vec<u8> {
    let block = |kind: u32, head: &str, data: &[u8]| {
        let mut body = [&bytes(head), data].concat();
        body.resize(body.len().next_multiple_of(4), 0);
        let length = (body.len() as u32 + 12).to_be_bytes();
        [&kind.to_be_bytes()[..], &length, &body, &length].concat()
    };
    [
        block(0x0a0d_0d0a, "1a2b3c4d 00010000 ffffffffffffffff", &[]),
        // Its ticks are quarters of a second, from 100 s on.
        block(1, "00010000 00000000 00090001 82000000 000e0008 0000000000000064 00000000", &[]),
        block(6, "00000000 00000000 00000006 00000142 00000142", &roce()),
        block(0xbad, "00007ed9", b"custom"),
        block(0x7777, "", b"unknown"),
        block(3, "00000142", &roce()),
        block(2, "00000009 00000000 00000007 00000142 00000142", &roce()),
    ]
    .concat()
}

pub(crate) fn read(file: &[u8]) -> (Vec<Frame>, Option<Error>) {
    let mut frames = Vec::new();
    let outcome = Reader::new(file)
        .and_then(|mut reader| reader.try_for_each(|frame| frame.map(|frame| frames.push(frame))));
    (frames, outcome.err())
}

#[track_caller]
pub(crate) fn only_mad(file: &[u8]) -> Packet {
    match read(file) {
        (frames, None) if let [Frame { content: Content::Mad(packet), .. }] = frames[..] => packet,
        other => panic!("{other:?} from\n{}", String::from_utf8_lossy(file)),
    }
}

/// Rows of 16 bytes, each made by `row` from its offset, its bytes in hex, and their text.
pub(crate) fn dump(bytes: &[u8], row: impl Fn(usize, Vec<String>, String) -> String) -> String {
    let rows = bytes.chunks(16).enumerate().map(|(index, bytes)| {
        let text = bytes.iter().map(|&b| if matches!(b, 32..127) { b.into() } else { '.' });
        row(16 * index, bytes.iter().map(|b| format!("{b:02x}")).collect(), text.collect()) + "\n"
    });
    rows.collect()
}

pub(crate) fn wireshark_dump(bytes: &[u8]) -> String {
    dump(bytes, |at, hex, text| format!("{at:04x}   {:47}   {text}", hex.join(" ")))
}

pub(crate) fn c_array(bytes: &[u8]) -> String {
    let rows = dump(bytes, |_, hex, text| format!("0x{}, /* {text} */", hex.join(", 0x")));
    format!("/* Frame (256 bytes) */\nstatic const char pkt1[256] = {{\n{rows}}};\nint len = 10;")
}
