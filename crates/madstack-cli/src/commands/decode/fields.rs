//! Every field of a MAD. Their names are those of `mad-wire`'s layouts.

use mad_capture::{Envelope, Packet};
use madstack::wire::cm::IpHeader;
use madstack::wire::{Fields, Layout, Mad, MadHeader, Value};

use super::{Seen, describe};
use crate::append::Append;

/// Gives `show` the name and fields of each layout of a whole MAD.
pub(super) fn for_each_layout(mad: &Mad, mut show: impl FnMut(&'static str, Fields<'_>)) {
    visit_layouts(mad, &ip_header(mad), &mut show);
}

/// The same for a packet that may lack some bytes.
pub(super) fn for_each_captured(packet: &Packet, mut show: impl FnMut(&str, &Captured<'_>)) {
    if packet.length == Mad::SIZE {
        return for_each_layout(&packet.mad, |name, fields| {
            show(name, &Captured { fields, twin: None });
        });
    }
    let mut filled = packet.mad;
    filled.data[packet.length - size_of_val(&packet.mad.header)..].fill(0xff);
    let (filled_ip, mut twins) = (ip_header(&filled), Vec::new());
    visit_layouts(&filled, &filled_ip, |name, fields| twins.push((name, fields)));
    let mut twins = twins.into_iter();
    for_each_layout(&packet.mad, |name, fields| {
        if let Some((_, twin)) = twins.next().filter(|twin| twin.0 == name) {
            let captured = Captured { fields, twin: Some(twin) };
            if captured.parts().next().is_some() {
                show(name, &captured);
            }
        }
    });
}

fn ip_header(mad: &Mad) -> Option<IpHeader> {
    describe::cm_message(mad).and_then(describe::ip_header)
}

fn visit_layouts<'a>(
    mad: &'a Mad,
    ip: &'a Option<IpHeader>,
    mut visit: impl FnMut(&'static str, Fields<'a>),
) {
    match describe::cm_message(mad) {
        // On a vendor's class too, the message follows the common header.
        Some(message) => {
            visit(MadHeader::NAME, mad.header.fields());
            visit(message.kind().name(), message.fields());
        }
        None => mad.sections().for_each(|(name, fields)| visit(name, fields)),
    }
    if let Some(header) = ip {
        visit(IpHeader::NAME, header.fields());
    }
}

/// The fields of a layout that are wholly in the capture.
pub(super) struct Captured<'a> {
    fields: Fields<'a>,
    /// For a short MAD: the same, with ones for the missing bytes. A field that differs needs them.
    twin: Option<Fields<'a>>,
}

pub(super) enum Part<'a> {
    Plain(Value<'a>),
    Nested(Captured<'a>),
}

impl<'a> Captured<'a> {
    pub(super) fn parts(&self) -> impl Iterator<Item = (&'static str, Part<'a>)> {
        let mut twins = self.twin.clone();
        self.fields.clone().filter_map(move |(name, value)| {
            let part = match (value, twins.as_mut().and_then(Iterator::next)) {
                (Value::Nested(fields), Some((_, Value::Nested(twin)))) => {
                    let nested = Captured { fields, twin: Some(twin) };
                    nested.parts().next()?;
                    Part::Nested(nested)
                }
                (Value::Nested(fields), _) => Part::Nested(Captured { fields, twin: None }),
                (value, Some((_, twin))) if !is_same(&value, &twin) => return None,
                (value, _) => Part::Plain(value),
            };
            Some((name, part))
        })
    }

    fn write_lines(&self, out: &mut Vec<u8>, indent: usize) {
        let parts: Vec<_> = self.parts().collect();
        let width = parts.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
        for (name, part) in parts {
            out.repeated(b' ', indent).text(name);
            match part {
                Part::Plain(value) => {
                    out.repeated(b' ', width - name.len() + 2).display(value).text("\n");
                }
                Part::Nested(nested) => nested.write_lines(out.text("\n"), indent + 2),
            }
        }
    }
}

fn is_same(value: &Value<'_>, twin: &Value<'_>) -> bool {
    match (value, twin, value.as_u64()) {
        (.., Some(number)) => twin.as_u64() == Some(number),
        (Value::Bytes(bytes), Value::Bytes(others), _) => bytes == others,
        (Value::Gid(gid), Value::Gid(other), _) => gid == other,
        _ => value.to_string() == twin.to_string(),
    }
}

pub(super) fn write_text(out: &mut Vec<u8>, seen: &Seen<'_>) {
    describe::write_summary(out, seen.packet);
    if let Some(Envelope { carrier, source: from, destination: to, pkey, sl, .. }) =
        seen.packet.envelope
    {
        let (from_qp, to_qp) = (from.qpn.get(), to.qpn.get());
        out.display(format_args!("\n  {carrier} from {from} QP {from_qp} to {to} QP {to_qp}"));
        out.text(", P_Key ").display(pkey);
        if from.lid.is_some() {
            out.text(", SL ").number(sl);
        }
        if let (Some(_), Some(from), Some(to)) = (from.lid, from.gid, to.gid) {
            out.display(format_args!("\n  from GID {from} to GID {to}"));
        }
    }
    out.text("\n");
    for_each_captured(seen.packet, |name, fields| {
        fields.write_lines(out.text("  ").text(name).text("\n"), 4);
    });
    out.text("\n");
}
