//! Capture files: their headers, their formats, and what can be wrong with them.

mod common;

use std::io::{self, Read, Write};
use std::time::Duration;

use common::*;
use mad_capture::{Content, Error, Reader, Traffic};

#[test]
fn a_mad_is_found_behind_each_kind_of_header() {
    let (ipv4, grh) = (format!("{IPV4} {UDP}"), format!("60000000 01181b40 {GIDS}"));
    let ipv6 = format!("60000000 01201140 {GIDS} {UDP}");
    let (outer, erf) = ("45000000 00000000 40", "0000008001000000");
    let (v4, v6) = ("RoCE v2 192.0.2.1 192.0.2.2", "RoCE v2 2001:db8::1 2001:db8::2");
    let (v1, native) = ("RoCE v1 2001:db8::1 2001:db8::2", "InfiniBand LID 7 LID 9");
    let tunnel = |protocol, header| {
        format!("{outer} {protocol} 0000 0a000001 0a000002 {header} {MACS} 0800 {ipv4}")
    };
    for (link, headers, way) in [
        (1, format!("{MACS} 0800 {ipv4}"), v4),
        (1, format!("{MACS} 86dd {ipv6}"), v6),
        (1, format!("{MACS} 8915 {grh}"), v1),
        (1, format!("{MACS} 88a8 0001 8100 6002 0800 {ipv4}"), v4),
        (1, format!("{MACS} 0800 46{} 01010101 {UDP}", &IPV4[2..]), v4),
        (1, format!("{MACS} 86dd 60000000 01280040 {GIDS} 11000104 00000000 {UDP}"), v6),
        (1, format!("{MACS} 86dd 60000000 01282c40 {GIDS} 11000000 00000001 {UDP}"), v6),
        (1, format!("{MACS} 86dd 60000000 012c3340 {GIDS} 11010000 00000001 00000001 {UDP}"), v6),
        (1, format!("{MACS} 8847 00010040 00020140 {ipv4}"), v4),
        (1, format!("{MACS} 013c aaaa03000000 0800 {ipv4}"), v4),
        (101, tunnel("11", "c00017c1 00000000 01006558 00000100 01020300"), v4),
        (0x4400_0001, format!("{MACS} 0800 {ipv4}"), v4),
        (113, format!("0004 0001 0006 0200000000010000 0800 {ipv4}"), v4),
        (276, format!("8915 0000 00000002 0001 04 06 0200000000010000 {grh}"), v1),
        (101, ipv4.clone(), v4),
        (229, ipv6.clone(), v6),
        (101, tunnel("2f", "100088be 00000001 10000000 00000000"), v4),
        (101, tunnel("11", "c00012b5 00000000 08000000 00000100"), v4),
        (247, "00020009 00480007".into(), native),
        (247, format!("00030009 00520007 {grh}"), native),
        (197, format!("{erf} 15040138 00000120 00020009 00480007"), native),
        (197, format!("{erf} 95040140 00000120 0100000000000000 00020009 00480007"), native),
        (197, format!("{erf} 02040154 00000142 0000 {MACS} 0800 {ipv4}"), v4),
    ] {
        let found = only_mad(&pcap(link, usize::MAX, &[packet(&headers)]));
        let envelope = found.envelope.unwrap();
        let seen = format!("{} {} {}", envelope.carrier, envelope.source, envelope.destination);
        assert_eq!((&*seen, found.mad, found.length), (way, mad(), 256), "{headers}");
    }
}

#[test]
fn an_erf_file_may_begin_with_padding_or_bare_ip() {
    let ip = format!("0000008001000000 16040144 00000134 {IPV4} {UDP}");
    for headers in [format!("0000008001000000 30040010 00000000 {ip}"), ip] {
        assert_eq!(only_mad(&packet(&headers)).mad, mad());
    }
}

#[test]
fn other_frames_are_named() {
    let changed = |at: usize, new: &[u8]| {
        let mut packet = roce();
        packet[at..][..new.len()].copy_from_slice(new);
        packet
    };
    let between_other_qps = changed(49, &bytes("11 00000000 11111111 00000012"));
    for (link, packet, traffic) in [
        (1, changed(13, &[6]), Traffic::Arp),
        (1, changed(23, &[6]), Traffic::Tcp),
        (1, changed(21, &[1]), Traffic::OtherIp),
        (1, changed(36, &[0, 53]), Traffic::Udp),
        (1, changed(42, &[4]), Traffic::Rdma),
        (1, between_other_qps, Traffic::Rdma),
        (1, roce()[..70].to_vec(), Traffic::Runt),
        (105, roce(), Traffic::UnknownLink(105)),
    ] {
        assert_eq!(read(&pcap(link, usize::MAX, &[packet])).0[0].content, Content::Other(traffic));
    }
}

#[test]
fn a_snap_length_is_told_from_a_short_mad() {
    let snapped = only_mad(&pcap(1, 128, &[roce()]));
    assert_eq!((snapped.length, snapped.is_snapped), (66, true));
    let short = only_mad(&pcap(1, usize::MAX, &[roce()[..128].to_vec()]));
    assert_eq!((short.length, short.is_snapped), (62, false));
    assert_eq!(read(&pcap(1, 68, &[roce()])).0[0].content, Content::Other(Traffic::Snapped));
}

#[test]
fn pcapng_is_numbered_and_timed_as_wireshark_does_it() {
    let (frames, error) = read(&big_endian_pcapng().repeat(2));
    let mads = frames.iter().filter(|frame| matches!(frame.content, Content::Mad(_)));
    let mads: Vec<_> = mads.map(|frame| (frame.number, frame.time)).take(4).collect();
    let at = |millis| Some(Duration::from_millis(millis));
    assert_eq!(mads, [(1, at(101_500)), (3, None), (4, at(101_750)), (5, at(101_500))]);
    assert!(error.is_none());
}

#[test]
fn a_cut_anywhere_gives_all_before_it_and_says_where() {
    let file = pcap(1, usize::MAX, &[roce(), roce()]);
    for length in 24..=file.len() {
        let (whole, rest) = ((length - 24) / 338, (length - 24) % 338);
        match read(&file[..length]) {
            (read, None) => assert_eq!((read.len(), rest), (whole, 0)),
            (read, Some(Error::Cut { offset, frames, .. })) => {
                assert_eq!([read.len(), frames as _, offset as _], [whole, whole, length - rest]);
            }
            other => panic!("{other:?}"),
        }
    }
    let file = big_endian_pcapng();
    assert!(matches!(read(&file[..file.len() - 1]).1, Some(Error::Cut { frames: 3, .. })));
}

#[test]
fn a_huge_record_is_refused_without_being_read() {
    let header = [pcap(1, usize::MAX, &[roce()]), vec![0xff; 16]].concat();
    let items: Vec<_> = Reader::new(header.chain(io::repeat(0))).unwrap().collect();
    assert!(matches!(items[..], [Ok(_), Err(Error::Damaged { offset: 362, frames: 1, .. })]));
}

#[test]
fn a_pipe_may_give_one_byte_at_a_time_and_may_be_gzip() {
    struct Trickle<'a>(&'a [u8]);
    impl Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.read(&mut buffer[..1])
        }
    }
    let file = big_endian_pcapng();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&file).unwrap();
    for form in [&file, &gzip.finish().unwrap()] {
        let frames: Result<Vec<_>, _> = Reader::new(Trickle(form)).unwrap().collect();
        assert_eq!(frames.unwrap(), read(&file).0);
    }
}

#[test]
fn mutated_files_end_without_a_panic() {
    let erf = packet("0000008001000000 15040130 00000120 00020009 00480007");
    let (dump, array) = (wireshark_dump(&roce()).into_bytes(), c_array(mad().as_bytes()).into());
    let samples = [pcap(1, 200, &[roce(), roce()]), big_endian_pcapng(), erf, dump, array];
    let mut rng = fastrand::Rng::with_seed(1);
    for sample in samples {
        assert!(read(&sample).1.is_none());
        let mut refused = 0;
        for _ in 0..1000 {
            let mut file = sample.clone();
            for _ in 0..rng.usize(1..4) {
                // Most of what is parsed lies near the start.
                let end = if rng.bool() { 128.min(file.len()) } else { file.len() };
                let at = rng.usize(..end);
                match rng.u8(..8) {
                    0 => file.truncate(at + 1),
                    1 => file.insert(at, rng.u8(..)),
                    2..5 => file[at] = rng.choice(*b"\0\xff\x80*\n: 0").unwrap(),
                    _ => file[at] = rng.u8(..),
                }
            }
            let (frames, error) = read(&file);
            assert!((1..).zip(&frames).all(|(number, frame)| frame.number == number));
            assert!(error.iter().all(|error| !error.to_string().contains(char::is_control)));
            refused += usize::from(error.is_some());
        }
        assert!((50..950).contains(&refused), "{refused}");
    }
}
