//! Telling the eleven messages apart, and checking one.

use core::fmt;

use super::{Apr, Drep, Dreq, Lap, Mra, Rej, Rep, Req, Rtu, SidrRep, SidrReq, Subject};
use crate::{AttributeId, Class, CommId, Fields, Layout, Mad, MadHeader, Method};

/// The version of the CM class that Linux speaks.
pub const CLASS_VERSION: u8 = 2;

mod private {
    pub trait Sealed {}
}

/// One of the eleven messages. No other type can implement this.
pub trait CmMessage: Layout + private::Sealed {
    /// Which one.
    const KIND: MessageKind;

    /// The message behind a standard header, whose transaction ID is zero.
    fn to_mad(&self) -> Mad {
        let attribute = Self::KIND.attribute_id();
        let mut mad = Mad::new(MadHeader::of(Class::CM, CLASS_VERSION, Method::SEND, attribute));
        *mad.body_mut() = *self;
        mad
    }
}

macro_rules! messages {
    ($($type:ident = $id:literal, $name:literal, $lower_case:literal;)*) => {
        /// The kinds of CM message that Linux has. There will be no more here, so a `match` needs
        /// no wildcard.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        pub enum MessageKind {
            $(#[doc = concat!("A [`", stringify!($type), "`].")] $type,)*
        }

        impl MessageKind {
            /// All kinds, in the order of their attribute IDs.
            pub const ALL: [Self; 11] = [$(Self::$type),*];

            /// The attribute ID that marks this kind.
            pub const fn attribute_id(self) -> AttributeId {
                match self { $(Self::$type => AttributeId($id),)* }
            }

            /// The kind that `attribute` marks.
            pub const fn from_attribute_id(attribute: AttributeId) -> Option<Self> {
                match attribute.0 { $($id => Some(Self::$type),)* _ => None }
            }

            /// The name in the specification, such as `SIDR_REQ`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$type => $name,)* }
            }

            /// The bytes of private data that it holds. In a request by IP address and port, an
            /// [`IpHeader`](super::IpHeader) takes 36 of them.
            pub fn private_data_size(self) -> usize {
                match self { $(Self::$type => $type::new().private_data().len(),)* }
            }

            /// The name of the kernel's counter for this kind, such as `sidr_req`.
            pub const fn counter_name(self) -> &'static str {
                match self { $(Self::$type => $lower_case,)* }
            }
        }

        $(impl private::Sealed for $type {})*

        $(impl CmMessage for $type {
            const KIND: MessageKind = MessageKind::$type;
        })*

        /// A view of a MAD as the CM message that it is.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Message<'a> {
            $(#[doc = concat!("A ", $name, ".")] $type(&'a $type),)*
        }

        impl<'a> Message<'a> {
            /// Views `mad` by its attribute ID alone, which is enough to print it.
            pub fn view(mad: &'a Mad) -> Option<Self> {
                Some(match MessageKind::from_attribute_id(mad.header.attribute_id())? {
                    $(MessageKind::$type => Self::$type(mad.body()),)*
                })
            }

            /// Which message this is.
            pub const fn kind(self) -> MessageKind {
                match self { $(Self::$type(_) => MessageKind::$type,)* }
            }

            /// Each field's name and value.
            pub fn fields(self) -> Fields<'a> {
                match self { $(Self::$type(message) => message.fields(),)* }
            }
        }
    };
}

messages! {
    Req = 0x10, "REQ", "req";
    Mra = 0x11, "MRA", "mra";
    Rej = 0x12, "REJ", "rej";
    Rep = 0x13, "REP", "rep";
    Rtu = 0x14, "RTU", "rtu";
    Dreq = 0x15, "DREQ", "dreq";
    Drep = 0x16, "DREP", "drep";
    SidrReq = 0x17, "SIDR_REQ", "sidr_req";
    SidrRep = 0x18, "SIDR_REP", "sidr_rep";
    Lap = 0x19, "LAP", "lap";
    Apr = 0x1a, "APR", "apr";
}

impl fmt::Display for MessageKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A field that makes a MAD meaningless. No answer is owed to such a MAD.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field} cannot be {value:#x}")]
#[non_exhaustive]
pub struct Malformed {
    /// The field's name.
    pub field: &'static str,
    /// What it held.
    pub value: u64,
}

fn check(field: &'static str, value: impl Into<u64>, valid: bool) -> Result<(), Malformed> {
    if valid { Ok(()) } else { Err(Malformed { field, value: value.into() }) }
}

impl<'a> Message<'a> {
    /// Views `mad` and checks it. The class is not checked, since the CM can run on another.
    ///
    /// A request that makes sense but cannot be granted, such as one with a bad MTU, passes:
    /// it is owed a REJ.
    pub fn parse(mad: &'a Mad) -> Result<Self, Malformed> {
        let header = &mad.header;
        let (base, version) = (header.base_version(), header.class_version());
        check("base_version", base, base == MadHeader::BASE_VERSION)?;
        check("class_version", version, version == CLASS_VERSION)?;
        check("method", header.method().0, header.method() == Method::SEND)?;
        let unknown = Malformed { field: "attribute_id", value: header.attribute_id().0.into() };
        let message = Self::view(mad).ok_or(unknown)?;
        message.check_body().map(|()| message)
    }

    fn check_body(self) -> Result<(), Malformed> {
        let named = |id: CommId| check("local_comm_id", id.0, id != CommId(0));
        let known = |field, subject: Subject| check(field, subject.0, subject.name().is_some());
        let fits =
            |field, length: u8, area: &[u8]| check(field, length, length as usize <= area.len());
        match self {
            Self::Req(req) => named(req.local_comm_id()),
            Self::Rep(rep) => named(rep.local_comm_id()),
            Self::Mra(mra) => known("message_mraed", mra.message_mraed()),
            Self::Rej(rej) => {
                known("message_rejected", rej.message_rejected())?;
                fits("ari_length", rej.ari_length(), &rej.ari())
            }
            Self::SidrRep(rep) => fits("info_length", rep.info_length(), &rep.info()),
            Self::Apr(apr) => fits("info_length", apr.info_length(), &apr.info()),
            Self::Rtu(_) | Self::Dreq(_) | Self::Drep(_) | Self::SidrReq(_) | Self::Lap(_) => {
                Ok(())
            }
        }
    }
}
