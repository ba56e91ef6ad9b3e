//! Hex dumps. The tests with peers give the reader those of od and tshark themselves.

mod common;

use common::*;
use mad_capture::Content;

const NODE_INFO: &str =
    "0101010100000000001000000000000000100000000000000010000100400000000000a101000000";

fn pairs(hex: &[String]) -> String {
    hex.chunks(2).map(<[_]>::concat).collect::<Vec<_>>().join(" ")
}

/// Little-endian words of four bytes.
fn words(hex: &[String]) -> String {
    let words = hex.chunks(4).map(|word| word.iter().rev().cloned().collect::<String>());
    words.collect::<Vec<_>>().join(" ")
}

fn forms() -> Vec<String> {
    let mad = *mad().as_bytes();
    let canonical = dump(&mad, |at, hex, text| match at {
        0x40 => "*".into(),
        0x50..0x80 => String::new(),
        _ => format!("{at:08x}  {}  {}  |{text}|", hex[..8].join(" "), hex[8..].join(" ")),
    });
    vec![
        dump(&mad, |_, hex, _| hex.concat()),
        format!("0x{}", dump(&mad, |_, hex, _| hex.concat()).replace('\n', "")),
        dump(&mad, |_, hex, _| hex.join(" ").to_uppercase()),
        dump(&mad, |_, hex, _| hex.join(":")),
        dump(&mad, |_, hex, _| pairs(&hex)),
        dump(&mad, |_, hex, _| format!("\"\\x{}\" \\", hex.join("\\x"))),
        format!("{mad:#x?}"),
        c_array(&mad),
        dump(&mad, |at, hex, text| format!("{at:08x}: {}  {text}", pairs(&hex))),
        canonical + "00000100",
        dump(&mad, |at, hex, _| format!("{at:07o} {}", hex.join(" "))) + "0000400",
        dump(&mad, |at, hex, _| format!("[  12.345678] mad: {at:08x}: {}", hex.join(" "))),
        dump(&mad, |at, mut hex, _| {
            hex.chunks_mut(2).for_each(<[_]>::reverse);
            format!("{at:07x} {}", pairs(&hex))
        }),
        dump(&mad, |at, hex, _| format!("2026-01-02T10:00:00,5+00:00 {at:08x}: {}", hex.join(" "))),
        dump(&mad, |at, hex, _| format!("[  12.345678] ffff8880123451{at:02x}: {}", hex.join(" "))),
        dump(&mad, |at, hex, _| format!("[  12.345678] {at:08x}: {}", words(&hex))),
        dump(&mad, |_, hex, _| format!("[12.345678]\t{}", hex.join(" "))),
        dump(&mad, |at, hex, _| format!("0x7fffffffd1{at:02x}:\t0x{}", hex.join("\t0x"))),
        dump(&mad, |at, hex, _| format!("0x4041{at:02x} <mad+{at}>:\t0x{}", hex.join("\t0x"))),
        dump(&mad, |at, hex, text| format!("> > {at:08x}: {} {text}", pairs(&hex))),
        dump(&mad, |at, hex, text| format!("{at:04x} {} {text}", hex.join(" "))),
        dump(&mad, |at, hex, text| format!("{at:08x}: {}  {text}", words(&hex))),
        dump(&[&[0; 64][..], &mad].concat(), |_, hex, _| pairs(&hex)),
        dump(&packet(""), |_, hex, _| hex.concat()),
        wireshark_dump(&mad),
        wireshark_dump(&roce()),
        dump(&roce()[14..], |at, hex, text| format!("\t0x{at:04x}:  {:39}  {text}", pairs(&hex))),
    ]
}

#[test]
fn each_form_is_read_however_it_was_saved() {
    for form in forms() {
        let utf_16 = format!("\u{feff}{form}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for file in [
            form.clone().into_bytes(),
            format!("\u{feff}{}", form.replace('\n', "\r\n\r\n")).into_bytes(),
            format!("$ xxd mad.bin\n```\n{form}\n```\nAny idea?\n").into_bytes(),
            form.replace(' ', "\u{a0}").replace("\u{a0}mad:\u{a0}", " mad: ").into_bytes(),
            utf_16,
        ] {
            let packet = only_mad(&file);
            assert_eq!((packet.mad, packet.length), (mad(), 256), "{form}");
        }
    }
}

#[test]
fn the_kernels_label_and_text_are_left_out_without_offsets_too() {
    let log = dump(mad().as_bytes(), |_, hex, text| {
        format!("[ 1.000000] mad: {}  {text}", hex.join(" "))
    });
    assert_eq!(only_mad(log.as_bytes()).mad, mad());
}

#[test]
fn the_order_in_a_word_is_found_or_refused() {
    // A Get begins with 01 in either order.
    let get = bytes("01030201 00000000 00000000 00000007 00110000 00000000 00000000 00000000");
    let found = only_mad(dump(&get, |_, hex, _| words(&hex)).as_bytes());
    assert_eq!(found.mad.as_bytes()[..32], get);

    let either = "0103020101020301 0000000000000007 0011000000001100";
    let error = read(either.as_bytes()).1.unwrap().to_string();
    assert!(error.contains("in either byte order"), "{error}");
}

#[test]
fn a_log_gives_each_of_its_mads_and_none_of_its_other_dumps() {
    let rows = |bytes: &[u8]| dump(bytes, |_, hex, _| pairs(&hex));
    let mad = mad();
    let (sent, whole) = (rows(&[&[0; 64][..], mad.as_bytes()].concat()), rows(mad.as_bytes()));
    let exchange = format!(
        "ibwarn: [7] _do_madrpc: >>> sending: len 256 pktsz 320\nsend buf\n{sent}\
         ibwarn: [7] _do_madrpc: rcv buf:\nrcv buf\n{whole}\
         ibwarn: [7] mad_rpc: data offs 64 sz 64\nmad data\n{NODE_INFO}\nBaseVers:....1\n"
    );
    let two_dumps = format!("first\n{0}second\n{0}", wireshark_dump(mad.as_bytes()));
    for (log, count) in [(exchange.repeat(300), 600), (two_dumps, 2)] {
        let (frames, error) = read(log.replace('\n', "\r\n").as_bytes());
        assert!(error.is_none(), "{error:?}");
        assert!(frames.iter().map(|frame| frame.number).eq(1..=count));
        let is_ours = |it: &Content| matches!(it, Content::Mad(packet) if packet.mad == mad);
        assert!(frames.iter().all(|frame| is_ours(&frame.content)));
    }
}

#[test]
fn the_256_bytes_themselves_are_read_too() {
    assert_eq!(only_mad(mad().as_bytes()).mad, mad());
}

#[test]
fn a_dump_that_stops_early_is_known_to_be_short() {
    assert_eq!(only_mad(wireshark_dump(&mad().as_bytes()[..130]).as_bytes()).length, 130);
}

#[test]
fn a_slip_is_named_and_never_misread() {
    let (plain, rows) = (forms().swap_remove(0), wireshark_dump(mad().as_bytes()));
    for (text, cause) in [
        (rows.replace("0020 ", "0030 "), "line 3 has the offset 0030, but 32 bytes"),
        (rows.replace("bf 0b", "bf Ob"), "line 2 has the offset 0010, but 13 bytes"),
        (plain.replacen("0012", "0O12", 1), "line 2 has \"0O12"),
        (plain.replacen("0012", "012", 1), "line 2 has \"012"),
        (plain.replacen('\n', "\n[snip]\n", 1), "line 2 has \"snip\""),
        (plain.repeat(2), "512 bytes are more than a MAD's 256"),
        (plain[2..].into(), "it begins with 07"),
        ("0000 ".repeat(32), "smpdump prints only an SMP's data"),
        ("0101 ".repeat(32), "smpdump prints only an SMP's data"),
        ("0107".into(), "it has 2 bytes"),
        ("\x1b[2J".into(), "\\u{1b}"),
        ("00 ".repeat(100_000), "over 256 KiB"),
        // A NodeInfo, whole and without its padding, and bytes that only begin as a MAD does.
        (format!("{NODE_INFO}{}", "00".repeat(24)), "smpdump prints only an SMP's data"),
        (NODE_INFO.into(), "only 40 of a MAD's 256 bytes"),
        (format!("{}\nSMP status: 0x0", NODE_INFO.repeat(7)), "smpdump prints only"),
        ("01".repeat(256), "it has no MAD header"),
        (format!("rcv buf\n{}", &plain[..99]), "the MAD after line 1 ends after 48 bytes"),
        ("\x7fELF\0".into(), "not pcap, pcapng, ERF or a hex dump"),
        (String::new(), "it is empty"),
    ] {
        let error = read(text.as_bytes()).1.expect(cause).to_string();
        assert!(error.contains(cause), "{error}");
    }
}
