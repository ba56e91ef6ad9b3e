//! Both decoders' values, in one form.

use std::collections::HashMap;
use std::net::IpAddr;

use anyhow::{Context, Result};
use mad_wire::cm::{IpHeader, Message, Req};
use mad_wire::{Fields, Layout, Mad, Value};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Datum {
    Number(u64),
    Bytes(Vec<u8>),
}

impl From<IpAddr> for Datum {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(v4) => Self::Bytes(v4.octets().into()),
            IpAddr::V6(v6) => Self::Bytes(v6.octets().into()),
        }
    }
}

impl Datum {
    /// Reads what tshark prints for a field of this type.
    pub(super) fn from_tshark(field_type: &str, text: &str) -> Result<Self> {
        Ok(match (field_type, text.strip_prefix("0x")) {
            ("FT_BYTES", _) => Self::Bytes(from_hex(text)?),
            ("FT_IPv4" | "FT_IPv6", _) => text.parse::<IpAddr>()?.into(),
            (_, Some(digits)) => Self::Number(u64::from_str_radix(digits, 16)?),
            (_, None) => Self::Number(text.parse()?),
        })
    }
}

pub(super) fn from_hex(text: &str) -> Result<Vec<u8>> {
    let byte = |at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
    (0..text.len()).step_by(2).map(byte).collect::<Option<_>>().context("it is not hexadecimal")
}

type Named = HashMap<String, Datum>;

/// Each field that we print, and what our accessors make of addresses and service IDs.
pub(super) fn our_fields(mad: &Mad) -> Named {
    let mut all = Named::new();
    mad.sections().for_each(|(_, fields)| add_fields(&mut all, "", fields));
    let tid = u64::from(mad.header.tid_high()) << 32 | u64::from(mad.header.tid_low());
    all.insert("tid".into(), Datum::Number(tid));
    // A SIDR_REP has a field of the same name.
    all.insert("status".into(), Datum::Number(mad.header.status().0.into()));
    all.insert("payload".into(), Datum::Bytes(mad.payload().into()));
    if let Some(Message::Req(req)) = Message::view(mad) {
        add_ip_addressing(&mut all, req);
    }
    all
}

fn add_fields(all: &mut Named, prefix: &str, fields: Fields<'_>) {
    for (name, value) in fields {
        let name = format!("{prefix}{name}");
        match value {
            Value::Nested(fields) => add_fields(all, &format!("{name}."), fields),
            Value::Bytes(bytes) => all.extend([(name, Datum::Bytes(bytes.into()))]),
            Value::Gid(gid) => all.extend([
                (format!("{name}.ip"), gid.to_ip().into()),
                (name, Datum::Bytes(gid.0.into())),
            ]),
            number => all.extend(number.as_u64().map(|number| (name, Datum::Number(number)))),
        }
    }
}

fn add_ip_addressing(all: &mut Named, req: &Req) {
    let Some((space, port)) = req.service_id().to_port() else { return };
    let private_data = req.private_data();
    let (header, rest) = private_data.split_first_chunk().expect("a REQ has room for the header");
    let header = IpHeader::from_bytes(*header);
    add_fields(all, "ip.", header.fields());

    let mut add = |name: &str, value| all.insert(name.to_owned(), value);
    let [prefix, protocol] = space.0.to_be_bytes();
    add("service_id.prefix", Datum::Bytes(vec![0, 0, 0, 0, prefix]));
    add("service_id.protocol", Datum::Number(protocol.into()));
    add("service_id.port", Datum::Number(port.into()));
    add("ip.major_version", Datum::Number((header.version() >> 4).into()));
    add("ip.minor_version", Datum::Number((header.version() & 0xf).into()));
    add("ip.private_data", Datum::Bytes(rest.into()));
    if let Some((source, destination)) = header.addresses() {
        add("ip.source", source.ip().into());
        add("ip.destination", destination.into());
    }
}
