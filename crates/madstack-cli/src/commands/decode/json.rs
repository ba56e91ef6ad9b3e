//! A MAD as a line of JSON, in printable ASCII.
//!
//! The fields come out as serde gives them for `mad-wire`'s values, in a fraction of its time.

use mad_capture::{Endpoint, Packet};
use madstack::wire::{Fields, Gid, Mad, Value};

use super::fields::{self, Captured, Part};
use super::{Seen, describe};
use crate::append::Append;
use crate::output;

pub(super) fn write(out: &mut Vec<u8>, seen: &Seen<'_>) {
    let Packet { envelope, mad, length, is_snapped, .. } = seen.packet;
    out.text("{\"version\":").number(output::JSON_VERSION).text(",\"frame\":").number(seen.frame);
    let seconds = seen.time.map(|time| time.as_secs_f64());
    serde_json::to_writer(out.text(",\"time\":"), &seconds).expect("a vector takes any number");
    describe::write_name(out.text(",\"name\":\""), mad);
    out.text("\",\"class\":").number(mad.header.class().0);
    out.text(",\"method\":").number(mad.header.method().0);
    out.text(",\"attribute_id\":").number(mad.header.attribute_id().0);
    out.text(",\"length\":").number(*length as u64);
    flag(out.text(",\"snapped\":"), *is_snapped);
    if let Some(way) = envelope {
        out.text(",\"carrier\":\"").display(way.carrier);
        endpoint(out.text("\",\"source\":"), way.source);
        endpoint(out.text(",\"destination\":"), way.destination);
        out.text(",\"pkey\":").number(way.pkey.0);
        optional(out.text(",\"sl\":"), way.source.lid.and(Some(way.sl.into())));
    } else {
        out.text(r#","carrier":null,"source":null,"destination":null,"pkey":null,"sl":null"#);
    }
    out.text(",\"sections\":[");
    if *length == Mad::SIZE {
        fields::for_each_layout(mad, |name, fields| {
            object(begin_section(out, name), fields);
            out.text("},");
        });
    } else {
        fields::for_each_captured(seen.packet, |name, fields| {
            partial_object(begin_section(out, name), fields);
            out.text("},");
        });
    }
    close(out, "]}\n");
}

fn begin_section<'a>(out: &'a mut Vec<u8>, name: &str) -> &'a mut Vec<u8> {
    out.text("{\"name\":\"").text(name).text("\",\"fields\":")
}

/// Ends a list, each of whose items came with a comma.
#[inline]
fn close(out: &mut Vec<u8>, end: &str) {
    out.pop_if(|last| *last == b',');
    out.text(end);
}

fn flag(out: &mut Vec<u8>, flag: bool) {
    _ = if flag { out.text("true") } else { out.text("false") };
}

fn optional(out: &mut Vec<u8>, number: Option<u16>) {
    match number {
        Some(number) => out.number(number),
        None => out.text("null"),
    };
}

fn gid(out: &mut Vec<u8>, gid: Gid) -> &mut Vec<u8> {
    out.text("\"").ipv6(gid.0.into()).text("\"")
}

fn endpoint(out: &mut Vec<u8>, end: Endpoint) {
    describe::write_host(out.text("{\"address\":\""), end.into());
    optional(out.text("\",\"lid\":"), end.lid.map(|lid| lid.0));
    match end.gid {
        Some(address) => gid(out.text(",\"gid\":"), address),
        None => out.text(",\"gid\":null"),
    };
    out.text(",\"qpn\":").number(end.qpn.get()).text("}");
}

fn object(out: &mut Vec<u8>, fields: Fields<'_>) {
    out.text("{");
    for (name, field) in fields {
        value(out.text("\"").text(name).text("\":"), &field);
        out.text(",");
    }
    close(out, "}");
}

fn partial_object(out: &mut Vec<u8>, fields: &Captured<'_>) {
    out.text("{");
    for (name, part) in fields.parts() {
        out.text("\"").text(name).text("\":");
        match part {
            Part::Plain(field) => value(out, &field),
            Part::Nested(nested) => partial_object(out, &nested),
        }
        out.text(",");
    }
    close(out, "}");
}

#[inline]
fn value(out: &mut Vec<u8>, value: &Value<'_>) {
    match *value {
        Value::Number(n) | Value::Hex(n, ..54) | Value::Code(n, _) | Value::Mask(n, ..) => {
            out.number(n);
        }
        Value::Flag(is_set) => flag(out, is_set),
        _ => compound(out, value),
    }
}

fn compound(out: &mut Vec<u8>, value: &Value<'_>) {
    match value {
        Value::Timeout(timeout) => _ = out.number(timeout.get()),
        Value::Hex(n, 64) => _ = out.text("\"0x").hex(&n.to_be_bytes()).text("\""),
        Value::Guid(guid) => _ = out.text("\"0x").hex(&guid.0.to_be_bytes()).text("\""),
        Value::Gid(address) => _ = gid(out, *address),
        Value::Bytes(bytes) => _ = out.text("\"").hex(bytes).text("\""),
        Value::Nested(fields) => object(out, fields.clone()),
        _ => crate::output::write_json(out, value).expect("any value has a form in JSON"),
    }
}

#[cfg(test)]
mod tests {
    use madstack::wire::{AttributeId, Class, Method};

    use super::*;

    #[test]
    fn every_layout_comes_out_as_serde_gives_it() {
        let (mut rng, mut names) = (fastrand::Rng::with_seed(1), std::collections::HashSet::new());
        for (class, id) in (1..=7).flat_map(|class| (0..=0x40).map(move |id| (class, id))) {
            let mut bytes = [0; Mad::SIZE];
            rng.fill(&mut bytes[28..]);
            let mut mad = Mad::from_bytes(&bytes).unwrap();
            mad.header.set_class(Class(class)).set_attribute_id(AttributeId(id));
            mad.header.set_method(Method::SEND);
            for (name, fields) in mad.sections() {
                let mut ours = Vec::new();
                object(&mut ours, fields.clone());
                assert!(ours.iter().all(|byte| matches!(byte, 32..127)), "{name}");
                let ours: serde_json::Value = serde_json::from_slice(&ours).unwrap();
                assert_eq!(ours.to_string(), serde_json::to_string(&fields).unwrap());
                names.insert(name);
            }
        }
        assert!(["REQ", "LAP", "PortInfo", "NodeRecord"].iter().all(|name| names.contains(name)));
    }
}
