//! Reads any bytes as a capture or a hex dump.
//!
//! The bytes are also put where they get past the first checks: in a pcap file as a packet of each
//! link type, in a pcapng file as a block, and in a hex dump as a MAD.

use std::time::Duration;

use mad_capture::{Content, Error, Packet, Reader, Writer};
use mad_wire::Mad;

const LINK_TYPES: [u32; 7] = [0, 1, 101, 113, 197, 247, 276];

/// Panics if a property does not hold.
pub fn run(bytes: &[u8]) {
    check(bytes);
    let Some((&choice, rest)) = bytes.split_first() else { return };
    for link in LINK_TYPES {
        let length = rest.len() as u32;
        let on_wire = length + u32::from(choice & 1);
        let headers = [0xa1b2_c3d4, 0x0004_0002, 0, 0, 0, link, 0, 0, length, on_wire];
        check(&[&words(&headers), rest].concat());
    }
    check(&pcapng(choice, rest));
    check_dumps(rest);
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// A section, an Ethernet interface, and a block of this kind.
fn pcapng(kind: u8, body: &[u8]) -> Vec<u8> {
    let body = &body[..body.len() & !3];
    let length = 12 + body.len() as u32;
    let section = words(&[0x0a0d_0d0a, 28, 0x1a2b_3c4d, 1, !0, !0, 28]);
    let before = words(&[1, 20, 1, 0, 20, u32::from(kind % 10), length]);
    [&section, &before, body, &length.to_le_bytes()].concat()
}

fn read(file: &[u8]) -> Result<Vec<Packet>, Error> {
    let mut packets = Vec::new();
    // gzip can make much of little.
    for (number, frame) in (1..1000).zip(Reader::new(file)?) {
        let frame = frame?;
        assert_eq!(frame.number, number);
        if let Content::Mad(packet) = frame.content {
            packets.push(packet);
        }
    }
    Ok(packets)
}

/// An error is one clean line, and a MAD that was found survives being written.
fn check(file: &[u8]) {
    let packets = match read(file) {
        Ok(packets) => packets,
        Err(error) => return assert!(!error.to_string().contains(char::is_control)),
    };
    for packet in packets {
        assert!(packet.mad.as_bytes()[packet.length..].iter().all(|&byte| byte == 0));
        let Some(envelope) = packet.envelope else { continue };
        let mut file = Vec::new();
        Writer::new(&mut file).unwrap().write(Duration::ZERO, &envelope, &packet.mad).unwrap();
        assert_eq!(read(&file).unwrap()[0].mad, packet.mad);
    }
}

/// No text column, whatever it looks like, changes what is read.
fn check_dumps(bytes: &[u8]) {
    let Some(mut mad) = Mad::from_bytes(bytes) else { return };
    mad.header.set_base_version(1);
    let (mut wireshark, mut array) = (String::new(), String::from("char mad[] = {\n"));
    for (row, bytes) in mad.as_bytes().chunks(16).enumerate() {
        let hex: Vec<_> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        let text = bytes.iter().map(|&b| if matches!(b, 32..127) { b.into() } else { '.' });
        let text: String = text.collect();
        wireshark += &format!("{:04x}   {}   {text}\n", 16 * row, hex.join(" "));
        array += &format!("0x{}, /* {text} */\n", hex.join(", 0x"));
    }
    for dump in [wireshark, array + "};"] {
        assert_eq!(read(dump.as_bytes()).unwrap()[0].mad, mad, "{dump}");
    }
}
