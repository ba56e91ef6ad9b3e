//! Any MAD as a list of named layouts.

use core::fmt;

use zerocopy::FromBytes;

use crate::rmpp::{RmppHeader, RmppType};
use crate::sa::{SaHeader, SaStatus};
use crate::{
    Attribute, AttributeId, CapabilityTrap, Class, ClassPortInfo, Field, FieldType, Fields,
    GidTrap, Layout, LinkStateTrap, Mad, MadHeader, Method, Notice, Qpn, SharedAttribute, Span,
    Status, cm, pma, sa, smp,
};

type Section<'a> = (&'static str, Fields<'a>);

/// An attribute's description, without its type.
#[derive(Clone, Copy)]
pub(crate) struct Known {
    id: AttributeId,
    name: &'static str,
    fields: &'static [Field],
    size: usize,
}

impl Known {
    pub(crate) const fn of<A: Attribute>() -> Self {
        Self { id: A::ID, name: A::NAME, fields: A::FIELDS, size: size_of::<A>() }
    }

    fn find(class: Class, id: AttributeId) -> Option<Self> {
        let known = match class {
            Class::SUBNET_LID_ROUTED | Class::SUBNET_DIRECTED => smp::KNOWN,
            Class::SUBNET_ADMIN => sa::KNOWN,
            Class::PERFORMANCE => pma::KNOWN,
            // Every class on QP1 has this one, though a vendor's may put it elsewhere.
            _ if class.name().is_some() || class.has_oui() => {
                return (id == ClassPortInfo::ID).then_some(Self::of::<pma::ClassPortInfo>());
            }
            _ => &[],
        };
        known.iter().copied().find(|known| known.id == id)
    }
}

const HEADER_FIELDS: usize = MadHeader::FIELDS.len();

/// The common header's fields, for a class that reads the status in its own way.
const fn header_with_status<T: FieldType>(span: Span) -> [Field; HEADER_FIELDS] {
    let mut fields = *MadHeader::FIELDS.first_chunk().expect("the length is its own");
    let mut index = 0;
    while MadHeader::FIELDS[index].span().end() != span.end() {
        index += 1;
    }
    fields[index] = Field::new::<T>("status", span);
    fields
}

static DIRECTED_HEADER: [Field; HEADER_FIELDS] = header_with_status::<Status>(Span::new(4, 1, 15));
static SA_HEADER: [Field; HEADER_FIELDS] = header_with_status::<SaStatus>(Span::new(4, 0, 16));
static UNKNOWN_DATA: [Field; 1] = [Field::rest("data")];

fn section<T: Layout>(layout: &T) -> Section<'_> {
    (T::NAME, layout.fields())
}

impl Mad {
    /// The name and fields of each layout in the MAD, in wire order.
    ///
    /// First comes `MadHeader`, then the class's headers, then the attribute and a trap's details.
    /// The first segment of an SA table gives each record that it holds whole, so a name can
    /// repeat. Data that we cannot decode is a section `Data` with one field, `data`.
    pub fn sections(&self) -> impl Iterator<Item = (&'static str, Fields<'_>)> {
        let class = self.header.class();
        let headers = [
            Some((MadHeader::NAME, Fields::new(self.header_fields(), self.header.as_bytes()))),
            (class == Class::SUBNET_LID_ROUTED).then(|| section(self.smp_header())),
            (class == Class::SUBNET_DIRECTED).then(|| section(self.directed_header())),
            class.uses_rmpp().then(|| section(self.rmpp_header())),
            (class == Class::SUBNET_ADMIN).then(|| section(self.sa_header())),
            class.has_oui().then(|| section(self.vendor_header())),
        ];
        let known = self.known_attribute();
        let attributes = known.into_iter().flat_map(|known| self.attributes(known));
        let rest = if known.is_some() { self.trap_details() } else { self.other_data() };
        headers.into_iter().flatten().chain(attributes).chain(rest)
    }

    fn header_fields(&self) -> &'static [Field] {
        match self.header.class() {
            Class::SUBNET_DIRECTED => &DIRECTED_HEADER,
            Class::SUBNET_ADMIN if SaStatus::of(self.header.status()).is_some() => &SA_HEADER,
            _ => MadHeader::FIELDS,
        }
    }

    fn transfer(&self) -> Option<&RmppHeader> {
        Some(self.rmpp_header()).filter(|rmpp| self.header.class().uses_rmpp() && rmpp.active())
    }

    /// The attribute with which the data begins.
    fn known_attribute(&self) -> Option<Known> {
        let begins = |rmpp: &RmppHeader| {
            matches!(rmpp.packet_type(), RmppType::NONE | RmppType::DATA)
                && rmpp.segment_number() <= 1
        };
        Known::find(self.header.class(), self.header.attribute_id())
            .filter(|_| self.transfer().is_none_or(begins))
    }

    fn attributes(&self, known: Known) -> impl Iterator<Item = Section<'_>> {
        let (mut data, mut stride) = (self.payload(), Mad::SIZE);
        let class = self.header.class();
        if class == Class::SUBNET_ADMIN && self.header.method() == Method::GET_TABLE_RESP {
            stride = self.sa_header().record_size().max(known.size);
            if let Some(rmpp) = self.transfer().filter(|rmpp| rmpp.last()) {
                let used = (rmpp.payload_length() as usize).saturating_sub(size_of::<SaHeader>());
                data = &data[..used.min(data.len())];
            }
        }
        let whole = data.chunks(stride).filter(move |bytes| bytes.len() >= known.size);
        whole.map(move |bytes| (known.name, Fields::new(known.fields, bytes)))
    }

    fn trap_details(&self) -> Option<Section<'_>> {
        let class = self.header.class();
        let of_subnet = class.qpn() == Qpn::SMI || class == Class::SUBNET_ADMIN;
        if !of_subnet || self.header.attribute_id() != Notice::ID {
            return None;
        }
        let (notice, _) = Notice::ref_from_prefix(self.payload()).ok()?;
        (notice.details_as::<GidTrap>().map(section))
            .or_else(|| notice.details_as::<LinkStateTrap>().map(section))
            .or_else(|| notice.details_as::<CapabilityTrap>().map(section))
    }

    fn other_data(&self) -> Option<Section<'_>> {
        if let Some(message) = cm::Message::view(self).filter(|_| self.header.class() == Class::CM)
        {
            return Some((message.kind().name(), message.fields()));
        }
        let is_empty = |rmpp: &RmppHeader| rmpp.packet_type() == RmppType::ACK;
        let data = ("Data", Fields::new(&UNKNOWN_DATA, self.payload()));
        (!self.transfer().is_some_and(is_empty)).then_some(data)
    }
}

/// Prints every field, one on each line, with a title over each section after the common header.
impl fmt::Display for Mad {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.sections().enumerate().try_for_each(|(index, (name, fields))| match index {
            0 => write!(f, "{fields}"),
            _ => write!(f, "{name}\n{fields}"),
        })
    }
}
