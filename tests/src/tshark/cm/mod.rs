//! Our decoder against tshark's, field by field, on the CM messages of a capture.

mod names;
mod values;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::Path;

use anyhow::{Context, Result};
use mad_wire::Mad;
use mad_wire::cm::MessageKind;

use self::names::{PAIRS, misreading};
use self::values::{Datum, from_hex, our_fields};
use crate::process::{output, tool};

/// What came of [`compare_cm`]. `Display` prints the counts and the differences.
#[derive(Debug, Default)]
pub struct Comparison {
    /// How many messages of each kind there were.
    pub messages: BTreeMap<MessageKind, usize>,
    /// How often each field was compared, by tshark's name without `infiniband.`.
    pub fields: BTreeMap<String, usize>,
    /// How many values differ only by a known fault of tshark 4.0: it shows 12 of the 20 bits of a
    /// REQ's flow label, and 6 of those again as its packet rate.
    pub misread_by_tshark: usize,
    /// A line for each field on which the decoders differ, or which only tshark has.
    pub differences: Vec<String>,
}

/// Compares each field that tshark shows of each CM message, apart from reserved ones.
///
/// Of MRA, SIDR, LAP and APR messages, tshark shows only the common header.
pub fn compare_cm(pcap: &Path) -> Result<Comparison> {
    let catalogue = output(tool("tshark").args(["-G", "fields"]))?;
    let known: Vec<_> = catalogue.lines().filter_map(TheirField::parse).collect();
    let mut columns = vec!["frame.number", "infiniband.mad"];
    columns.extend(known.iter().map(|field| field.name));

    let mut comparison = Comparison::default();
    for row in super::fields(pcap, "infiniband.mad.mgmtclass == 7", &columns)? {
        let [frame, bytes, texts @ ..] = &row[..] else { anyhow::bail!("tshark printed {row:?}") };
        let mad = Mad::from_bytes(&from_hex(bytes)?).with_context(|| format!("frame {frame}"))?;
        if let Some(kind) = MessageKind::from_attribute_id(mad.header.attribute_id()) {
            *comparison.messages.entry(kind).or_default() += 1;
        }
        let ours = our_fields(&mad);
        for (field, text) in known.iter().zip(texts).filter(|(_, text)| !text.is_empty()) {
            *comparison.fields.entry(field.short_name().to_owned()).or_default() += 1;
            match field.difference(text, &ours) {
                None => {}
                Some(_) if field.is_misread(text, &ours) => comparison.misread_by_tshark += 1,
                Some(what) => comparison.differences.push(format!("frame {frame}: {what}")),
            }
        }
    }
    Ok(comparison)
}

/// An entry in tshark's catalogue.
struct TheirField<'a> {
    name: &'a str,
    field_type: &'a str,
}

impl<'a> TheirField<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let mut columns = line.strip_prefix("F\t")?.split('\t').skip(1);
        let (name, field_type) = (columns.next()?, columns.next()?);
        let is_ours = name.starts_with("infiniband.cm.") || name.starts_with("infiniband.mad.");
        (is_ours && !name.contains("reserved")).then_some(Self { name, field_type })
    }

    fn short_name(&self) -> &'a str {
        self.name.trim_start_matches("infiniband.")
    }

    fn is_misread(&self, text: &str, ours: &HashMap<String, Datum>) -> bool {
        let number = |name: &str| match ours.get(name)? {
            Datum::Number(number) => Some(*number),
            Datum::Bytes(_) => None,
        };
        let theirs = Datum::from_tshark(self.field_type, text).ok();
        misreading(self.short_name(), number).is_some_and(|n| theirs == Some(Datum::Number(n)))
    }

    fn difference(&self, text: &str, ours: &HashMap<String, Datum>) -> Option<String> {
        let Some((_, our_name)) = PAIRS.iter().find(|(name, _)| *name == self.short_name()) else {
            return Some(format!("{} is paired with no field of ours", self.name));
        };
        let (theirs, ours) = (Datum::from_tshark(self.field_type, text).ok(), ours.get(*our_name));
        let agree = ours.is_some() && theirs.as_ref() == ours;
        (!agree).then(|| format!("{} is {text}, but our {our_name} is {ours:x?}", self.name))
    }
}

impl Comparison {
    /// The fields that no message had.
    pub fn never_compared(&self) -> Vec<&'static str> {
        let names = PAIRS.iter().map(|(name, _)| *name);
        names.filter(|name| !self.fields.contains_key(*name)).collect()
    }

    /// Panics unless the decoders agree, on messages of each of these kinds.
    #[track_caller]
    pub fn assert_agreement_on(&self, kinds: &[MessageKind]) {
        assert!(self.differences.is_empty(), "{self}");
        for kind in kinds {
            assert!(self.messages.contains_key(kind), "the capture has no {kind}\n{self}");
        }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.messages.iter().try_for_each(|(kind, count)| write!(f, "{count} {kind}, "))?;
        let (values, fields) = (self.fields.values().sum::<usize>(), self.fields.len());
        let (misread, differ) = (self.misread_by_tshark, self.differences.len());
        write!(
            f,
            "{values} values of {fields} fields: {misread} misread by tshark, {differ} differ"
        )?;
        self.differences.iter().take(40).try_for_each(|line| write!(f, "\n  {line}"))
    }
}
