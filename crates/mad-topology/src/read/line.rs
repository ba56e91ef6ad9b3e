//! The syntax of one line.

use mad_text::shown;
use mad_wire::{Guid, Lid};

use super::rate::{Masks, Rate};
use super::stray::{refuse_other_report, resembles_record};
use super::words::{around_quotes, enclosed, expected, guid, hex, lid_in, lmc_in, parsed};
use crate::NodeKind;

pub(super) enum Line<'a> {
    Nothing,
    /// The comment that names the node and port GUIDs where discovery began.
    Origin(Guid, Guid),
    VendorId(u32),
    DeviceId(u16),
    SystemImageGuid(Guid),
    /// The GUID of the next node of a kind, and of its port 0.
    NodeGuid(NodeKind, Guid, Option<Guid>),
    /// The same, as a distance from the last `NodeGuid`.
    NodeGuidOffset(NodeKind, u64),
    Masks(Masks),
    Node(NodeLine<'a>),
    Port(PortLine<'a>),
}

/// `Switch 36 "ID" # "description" enhanced port 0 lid 1 lmc 0`
pub(super) struct NodeLine<'a> {
    pub(super) kind: NodeKind,
    pub(super) port_count: u8,
    pub(super) id: &'a str,
    pub(super) description: &'a str,
    pub(super) enhanced_port0: bool,
    pub(super) lid: Option<Lid>,
    pub(super) lmc: Option<u8>,
}

/// `[1](GUID) "ID"[2](GUID) # lid 1 lmc 0 "description" lid 2 4xEDR`
pub(super) struct PortLine<'a> {
    pub(super) near: End,
    pub(super) far_id: &'a str,
    pub(super) far: End,
    pub(super) lmc: Option<u8>,
    pub(super) rate: Option<Rate>,
    pub(super) masks: Masks,
}

pub(super) struct End {
    pub(super) number: u8,
    pub(super) guid: Option<Guid>,
    pub(super) lid: Option<Lid>,
}

pub(super) fn parse(line: &str) -> Result<Line<'_>, String> {
    // Files that were joined have a BOM at the start of each.
    let line = line.trim_start_matches('\u{feff}').trim();
    match line.chars().next() {
        None => return Ok(Line::Nothing),
        Some('#') => return Ok(origin(&line[1..]).unwrap_or(Line::Nothing)),
        // A prompt or a time can begin with a bracket too.
        Some('[') if has_port_number(line) => return port(line).map(Line::Port),
        Some('@') => return Err("ibsim's aliases are not supported: name the node".into()),
        Some(_) => refuse_other_report(line)?,
    }
    let keyword_end = line.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(line.len());
    let (keyword, rest) = line.split_at(keyword_end);
    match keyword.to_ascii_lowercase().as_str() {
        "switch" => node(NodeKind::Switch, rest),
        "ca" | "hca" => node(NodeKind::Adapter, rest),
        "rt" => node(NodeKind::Router, rest),
        "switchguid" | "switchguids" => node_guid(NodeKind::Switch, rest),
        "caguid" | "hcaguid" | "hcaguids" => node_guid(NodeKind::Adapter, rest),
        "rtguid" => node_guid(NodeKind::Router, rest),
        "vendid" => Ok(Line::VendorId(hex(value('=', rest)?, 24)?)),
        "devid" => Ok(Line::DeviceId(hex(value('=', rest)?, 16)? as u16)),
        "sysimgguid" => guid(value('=', rest)?).map(Line::SystemImageGuid),
        "width" | "speed" | "extspeed" => Masks::parse(keyword, value('=', rest)?).map(Line::Masks),
        "chassis" | "hostname" | "pdebug" => Ok(Line::Nothing),
        "non" if rest.to_ascii_lowercase().starts_with("-chassis") => Ok(Line::Nothing),
        "include" | "module" | "do" => Err(format!(
            "ibsim's {} is not supported: load the file there, and save what ibnetdiscover prints",
            shown(keyword)
        )),
        _ if resembles_record(line) => {
            Err(expected("a Switch, Ca, Rt or [port] line, a setting or a # comment", line))
        }
        _ => Ok(Line::Nothing),
    }
}

fn has_port_number(line: &str) -> bool {
    line[1..].split(']').next().is_some_and(|number| number.trim().parse::<u32>().is_ok())
}

fn origin(comment: &str) -> Option<Line<'static>> {
    let words: Vec<_> = comment.split_whitespace().take(7).collect();
    let [first, _, _, node, _, port] = words[..] else { return None };
    first
        .eq_ignore_ascii_case("initiated")
        .then_some(Line::Origin(guid(node).ok()?, guid(port).ok()?))
}

fn split_comment(rest: &str) -> (&str, &str) {
    rest.split_once('#').unwrap_or((rest, ""))
}

fn value(sign: char, rest: &str) -> Result<&str, String> {
    let setting = split_comment(rest).0.trim();
    setting.strip_prefix(sign).ok_or_else(|| expected("= and a value", setting))
}

fn node_guid(kind: NodeKind, rest: &str) -> Result<Line<'_>, String> {
    if let Ok(offset) = value('+', rest) {
        return Ok(Line::NodeGuidOffset(kind, guid(offset)?.0));
    }
    let value = value('=', rest)?;
    let (node, mut port) = value.split_at(value.find('(').unwrap_or(value.len()));
    Ok(Line::NodeGuid(kind, guid(node)?, port_guid(&mut port)?))
}

fn port_guid(rest: &mut &str) -> Result<Option<Guid>, String> {
    enclosed(rest, '(', ')')?.map(guid).transpose()
}

fn id<'a>(rest: &mut &'a str) -> Result<&'a str, String> {
    enclosed(rest, '"', '"')?.ok_or_else(|| expected("a node's ID in straight quotes", rest))
}

fn node(kind: NodeKind, rest: &str) -> Result<Line<'_>, String> {
    let rest = rest.trim_start();
    let count_end = rest.find(|c: char| c == '"' || c.is_whitespace()).unwrap_or(rest.len());
    let (count, mut rest) = rest.split_at(count_end);
    let port_count = parsed(count, "a number of ports up to 255")?;
    let id = id(&mut rest)?;
    let (stray, comment) = split_comment(rest);
    if !stray.trim().is_empty() {
        return Err(expected("a # comment after the ID", stray));
    }
    let (description, details) = describe(comment.trim())?;
    let enhanced_port0 = details.to_ascii_lowercase().contains("enhanced");
    let (description, lid, lmc) = (description.unwrap_or(id), lid_in(details)?, lmc_in(details)?);
    Ok(Line::Node(NodeLine { kind, port_count, id, description, enhanced_port0, lid, lmc }))
}

/// Splits a node's comment into the description, which old files do not quote, and what follows.
fn describe(comment: &str) -> Result<(Option<&str>, &str), String> {
    if comment.starts_with('"') {
        let (_, inside, after) =
            around_quotes(comment).ok_or("the description has no closing \"")?;
        return Ok((Some(inside), after));
    }
    let padded = format!(" {}", comment.to_ascii_lowercase());
    let starts = [" enhanced port ", " base port ", " lid ", " lmc "].map(|key| padded.find(key));
    let (text, details) =
        comment.split_at(starts.into_iter().flatten().min().unwrap_or(comment.len()));
    Ok((Some(text.trim()).filter(|text| !text.is_empty()), details))
}

/// `[1][ext 7](GUID)`, of which any part may be missing.
fn end(rest: &mut &str) -> Result<End, String> {
    let number =
        enclosed(rest, '[', ']')?.map_or(Ok(1), |n| parsed(n, "a port number up to 255"))?;
    // With grouping, the number on the chassis's panel follows.
    enclosed(rest, '[', ']')?;
    Ok(End { number, guid: port_guid(rest)?, lid: None })
}

fn port(mut rest: &str) -> Result<PortLine<'_>, String> {
    let (mut near, far_id, mut far) = (end(&mut rest)?, id(&mut rest)?, end(&mut rest)?);
    let (options, comment) = split_comment(rest);
    let mut masks = Masks::default();
    for option in options.split_whitespace() {
        let (key, value) =
            option.split_once('=').ok_or_else(|| expected("w=, s=, e= or a # comment", option))?;
        masks = Masks::parse(key, value)?.or(masks);
    }
    let (own, theirs) = match around_quotes(comment) {
        Some((before, _, after)) => (before, after),
        // With no description between them, the near end's part is the one that has an LMC.
        None => {
            let lower = comment.to_ascii_lowercase();
            let own_end = |lmc| lower[lmc..].find("lid ").map_or(lower.len(), |lid| lmc + lid);
            comment.split_at(lower.find("lmc ").map_or(0, own_end))
        }
    };
    (near.lid, far.lid) = (lid_in(own)?, lid_in(theirs)?);
    let rate = Rate::find(theirs)?.or(Rate::find(own)?);
    Ok(PortLine { near, far_id, far, lmc: lmc_in(own)?, rate, masks })
}
