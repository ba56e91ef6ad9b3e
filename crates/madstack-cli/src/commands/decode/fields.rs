//! Every field of a MAD, as text or JSON. Their names are those of `mad-wire`'s layouts.

use std::fmt::Display;
use std::io::{self, Write};

use mad_capture::{Endpoint, Envelope, Packet};
use madstack::wire::cm::IpHeader;
use madstack::wire::{Class, Fields, Gid, Layout, Mad, Value};
use serde::{Serialize, Serializer};

use super::{Seen, describe};
use crate::output;

/// Gives `show` the layouts of a packet.
fn with_sections<T>(packet: &Packet, show: impl FnOnce(&[Section<'_>]) -> T) -> T {
    let mad = &packet.mad;
    let mut filled = *mad;
    if let Some(missing) = filled.data.get_mut(packet.length - size_of_val(&mad.header)..) {
        missing.fill(0xff);
    }
    let ip_header = |mad| describe::cm_message(mad).and_then(describe::ip_header);
    let (ip, filled_ip) = (ip_header(mad), ip_header(&filled));
    let twins = (packet.length < Mad::SIZE).then(|| layouts(&filled, &filled_ip));
    let sections =
        layouts(mad, &ip).into_iter().enumerate().filter_map(|(place, (name, fields))| {
            let twin = match &twins {
                Some(twins) => Some(twins.get(place).filter(|twin| twin.0 == name)?.1.clone()),
                None => None,
            };
            Some(Section { name, fields: Captured { fields, twin } })
        });
    show(&sections.filter(|section| section.fields.parts().next().is_some()).collect::<Vec<_>>())
}

fn layouts<'a>(mad: &'a Mad, ip: &'a Option<IpHeader>) -> Vec<(&'static str, Fields<'a>)> {
    let mut layouts: Vec<_> = mad.sections().collect();
    if let Some(message) = describe::cm_message(mad).filter(|_| mad.header.class() != Class::CM) {
        layouts.splice(1.., [(message.kind().name(), message.fields())]);
    }
    layouts.extend(ip.iter().map(|header| (IpHeader::NAME, header.fields())));
    layouts
}

#[derive(Serialize)]
struct Section<'a> {
    name: &'static str,
    fields: Captured<'a>,
}

/// The fields of a layout that are wholly in the capture.
struct Captured<'a> {
    fields: Fields<'a>,
    /// For a short MAD: the same, with ones for the missing bytes. A field that differs needs them.
    twin: Option<Fields<'a>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Part<'a> {
    Plain(Value<'a>),
    Nested(Captured<'a>),
}

impl<'a> Captured<'a> {
    fn parts(&self) -> impl Iterator<Item = (&'static str, Part<'a>)> {
        let mut twins = self.twin.clone();
        self.fields.clone().filter_map(move |(name, value)| {
            let part = match (value, twins.as_mut().and_then(Iterator::next)) {
                (Value::Nested(fields), Some((_, Value::Nested(twin)))) => {
                    let nested = Captured { fields, twin: Some(twin) };
                    nested.parts().next()?;
                    Part::Nested(nested)
                }
                (Value::Nested(fields), _) => Part::Nested(Captured { fields, twin: None }),
                (value, Some((_, twin))) if value.to_string() != twin.to_string() => return None,
                (value, _) => Part::Plain(value),
            };
            Some((name, part))
        })
    }

    fn write_lines(&self, out: &mut impl Write, indent: usize) -> io::Result<()> {
        let parts: Vec<_> = self.parts().collect();
        let width = parts.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
        parts.iter().try_for_each(|(name, part)| match part {
            Part::Plain(value) => writeln!(out, "{:indent$}{name:width$}  {value}", ""),
            Part::Nested(nested) => {
                writeln!(out, "{:indent$}{name}", "")?;
                nested.write_lines(out, indent + 2)
            }
        })
    }
}

impl Serialize for Captured<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.parts())
    }
}

pub(super) fn write_text(out: &mut impl Write, seen: &Seen<'_>) -> io::Result<()> {
    if seen.time.is_some() {
        write!(out, "Frame {} at {:.6} s: ", seen.frame, seen.elapsed.as_secs_f64())?;
    } else if seen.frame > 1 {
        write!(out, "Frame {}: ", seen.frame)?;
    }
    writeln!(out, "{}", describe::summary(seen.packet))?;
    if let Some(Envelope { carrier, source: from, destination: to, pkey, .. }) =
        seen.packet.envelope
    {
        let (from_qp, to_qp) = (from.qpn.get(), to.qpn.get());
        writeln!(out, "  {carrier} from {from} QP {from_qp} to {to} QP {to_qp}, P_Key {pkey}")?;
        if let (Some(_), Some(from), Some(to)) = (from.lid, from.gid, to.gid) {
            writeln!(out, "  from GID {from} to GID {to}")?;
        }
    }
    with_sections(seen.packet, |sections| {
        sections.iter().try_for_each(|Section { name, fields }| {
            writeln!(out, "  {name}")?;
            fields.write_lines(out, 4)
        })
    })?;
    writeln!(out)
}

#[derive(Serialize)]
struct Line<'a, N, C> {
    version: u32,
    frame: u64,
    time: Option<f64>,
    name: N,
    class: u8,
    method: u8,
    attribute_id: u16,
    length: usize,
    snapped: bool,
    carrier: Option<C>,
    source: Option<End>,
    destination: Option<End>,
    pkey: Option<u16>,
    sl: Option<u8>,
    sections: &'a [Section<'a>],
}

#[derive(Serialize)]
struct End {
    address: AsText<Endpoint>,
    lid: Option<u16>,
    gid: Option<Gid>,
    qpn: u32,
}

impl From<Endpoint> for End {
    fn from(end: Endpoint) -> Self {
        Self {
            address: AsText(end),
            lid: end.lid.map(|lid| lid.0),
            gid: end.gid,
            qpn: end.qpn.get(),
        }
    }
}

struct AsText<T>(T);

impl<T: Display> Serialize for AsText<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

/// JSON in printable ASCII. By itself it would let a peer's DEL and C1 controls through.
struct AsciiOnly;

impl serde_json::ser::Formatter for AsciiOnly {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        if text.bytes().fold(0, u8::max) < 0x7f {
            return out.write_all(text.as_bytes());
        }
        text.encode_utf16().try_for_each(|unit| match unit {
            ..0x7f => out.write_all(&[unit as u8]),
            _ => write!(out, "\\u{unit:04x}"),
        })
    }
}

pub(super) fn write_json(out: &mut impl Write, seen: &Seen<'_>) -> io::Result<()> {
    let Packet { envelope, mad, length, is_snapped, .. } = seen.packet;
    with_sections(seen.packet, |sections| {
        let line = Line {
            version: output::JSON_VERSION,
            frame: seen.frame,
            time: seen.time.map(|time| time.as_secs_f64()),
            name: AsText(describe::name(mad)),
            class: mad.header.class().0,
            method: mad.header.method().0,
            attribute_id: mad.header.attribute_id().0,
            length: *length,
            snapped: *is_snapped,
            carrier: envelope.map(|envelope| AsText(envelope.carrier)),
            source: envelope.map(|envelope| envelope.source.into()),
            destination: envelope.map(|envelope| envelope.destination.into()),
            pkey: envelope.map(|envelope| envelope.pkey.0),
            sl: envelope.and_then(|envelope| envelope.source.lid.and(Some(envelope.sl))),
            sections,
        };
        line.serialize(&mut serde_json::Serializer::with_formatter(&mut *out, AsciiOnly))
    })?;
    out.write_all(b"\n")
}
