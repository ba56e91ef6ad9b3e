//! Any bytes as a capture or a hex dump, through the reader and each view of `decode`.
//!
//! A low first byte puts the rest where it gets past the first checks: in a pcap file as a packet of
//! some link type, in a pcapng file as a block, in a hex dump as a MAD, or in a capture as the
//! choices for a row of CM messages.

use std::io::{self, Read};
use std::time::Duration;

use mad_capture::{Content, Envelope, Frame, Reader, Writer};
use mad_wire::{AttributeId, Class, Lid, Mad, MadHeader, Method};

use crate::choices::Choices;

const LINK_TYPES: [u32; 7] = [0, 1, 101, 113, 197, 247, 276];
/// gzip can make much of little.
const MAX_FRAMES: usize = 1000;

/// Panics if a property does not hold.
pub fn run(bytes: &[u8]) {
    match *bytes {
        [2, choice, ref packet @ ..] => {
            let (link, length) = (LINK_TYPES[usize::from(choice / 2) % 7], packet.len() as u32);
            let on_wire = length + u32::from(choice & 1);
            let headers = [0xa1b2_c3d4, 0x0004_0002, 0, 0, 0, link, 0, 0, length, on_wire];
            check(&[&words(&headers), packet].concat());
        }
        [3, kind, ref body @ ..] => check(&pcapng(kind, body)),
        [4, ref mad @ ..] => check_dumps(mad),
        [5, ref choices @ ..] => check(&conversations(&mut Choices::new(choices))),
        _ => check(bytes),
    }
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

/// Few hosts and few IDs, so that messages meet.
fn conversations(choose: &mut Choices<'_>) -> Vec<u8> {
    let (mut file, mut time) = (Vec::new(), Duration::ZERO);
    let mut writer = Writer::new(&mut file).unwrap();
    while choose.are_left() {
        let kind = AttributeId(0x10 + choose.below(11) as u16);
        let mut mad = Mad::new(MadHeader::of(Class(7), 2, Method::SEND, kind));
        let which = choose.below(64);
        (mad.data[3], mad.data[7]) = (which as u8 >> 2 & 3, which as u8 >> 4);
        choose.garble(&mut mad.data);
        let out = match which & 2 {
            0 => Envelope::roce([192, 0, 2, 1].into(), [192, 0, 2, 2].into()),
            _ => Envelope::infiniband(Lid(1), Lid(2)),
        };
        // A capture's clock can also be set back.
        let step = choose.time();
        time = if choose.below(8) == 7 { time.saturating_sub(step) } else { time + step };
        writer.write(time, &[out, out.reversed()][which & 1], &mad).unwrap();
    }
    file
}

/// A pipe that gives this many bytes at a time.
struct Trickle<'a>(&'a [u8], usize);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let size = buffer.len().min(self.1);
        self.0.read(&mut buffer[..size])
    }
}

/// The frames, and why they end early.
fn read(source: impl Read) -> (Vec<Frame>, Option<String>) {
    let mut frames = Vec::new();
    let read = Reader::new(source).and_then(|reader| {
        reader.take(MAX_FRAMES).try_for_each(|frame| frame.map(|frame| frames.push(frame)))
    });
    (frames, read.err().map(|error| error.to_string()))
}

fn first_mad(file: &[u8]) -> Mad {
    match read(file) {
        (frames, None) if let Content::Mad(packet) = frames[0].content => packet.mad,
        other => panic!("{other:?}"),
    }
}

fn check(file: &[u8]) {
    let (frames, fault) = read(file);
    assert!(frames.iter().map(|frame| frame.number).eq(1..=frames.len() as u64));
    assert!(fault.as_ref().is_none_or(|error| !error.contains(char::is_control)));

    let chance = crc32fast::hash(file) as usize;
    // How much of a damaged gzip stream comes out depends on the size of the reads.
    if fault.is_none() || !file.starts_with(b"\x1f\x8b") {
        let piped = read(Trickle(file, 1 + chance % 97));
        assert!(piped.0 == frames && piped.1 == fault, "a pipe gives {piped:?}, not {fault:?}");
        let (before, _) = read(&file[..chance % file.len().max(1)]);
        // What is left of a hex dump, or of a file's signature, can be another hex dump.
        let is_dump = matches!(before[..], [Frame { time: None, .. }, ..]);
        assert!(is_dump || frames.is_empty() || frames.starts_with(&before));
    }

    let mut mads = 0;
    for frame in &frames {
        let Content::Mad(packet) = frame.content else { continue };
        mads += 1;
        assert!(packet.mad.as_bytes()[packet.length..].iter().all(|&byte| byte == 0));
        let Some(envelope) = packet.envelope.filter(|_| mads <= 2) else { continue };
        let mut file = Vec::new();
        Writer::new(&mut file).unwrap().write(Duration::ZERO, &envelope, &packet.mad).unwrap();
        assert_eq!(first_mad(&file), packet.mad);
    }
    if mads > 0 && frames.len() < MAX_FRAMES {
        check_views(file, mads);
    }
}

/// Nothing in a MAD reaches the terminal raw, and the JSON has one object for each.
fn check_views(file: &[u8], mads: usize) {
    let views = madstack_cli::print_all_views(file).unwrap();
    let [json, fields, overview] = views.map(|view| String::from_utf8(view).unwrap());
    for text in [&fields, &overview] {
        assert!(!text.is_empty() && text.chars().all(|c| c == '\n' || !c.is_control()), "{text}");
    }
    let objects = json.lines().map(serde_json::from_str::<serde::de::IgnoredAny>);
    assert_eq!(objects.map(Result::unwrap).count(), mads);
}

/// No text column, whatever it looks like, changes what is read.
fn check_dumps(bytes: &[u8]) {
    let Some(mut mad) = Mad::from_bytes(bytes) else { return };
    let class = mad.header.class().0.max(1);
    mad.header.set_base_version(1).set_class(mad_wire::Class(class));
    let mut bytes = *mad.as_bytes();
    bytes[18..20].fill(0);
    let mad = Mad::from_bytes(&bytes).unwrap();
    let (mut wireshark, mut array) = (String::new(), String::from("char mad[] = {\n"));
    for (row, bytes) in mad.as_bytes().chunks(16).enumerate() {
        let hex: Vec<_> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        let text = bytes.iter().map(|&b| if matches!(b, 32..127) { b.into() } else { '.' });
        let text: String = text.collect();
        wireshark += &format!("{:04x}   {}   {text}\n", 16 * row, hex.join(" "));
        array += &format!("0x{}, /* {text} */\n", hex.join(", 0x"));
    }
    for dump in [wireshark, array + "};"] {
        assert_eq!(first_mad(dump.as_bytes()), mad, "{dump}");
    }
}
