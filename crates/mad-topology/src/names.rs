//! The names that an operator gives to nodes.

use std::collections::HashMap;
use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use mad_text::shown;
use mad_wire::{Guid, Text};
use serde::{Serialize, Serializer};

use crate::{ReadError, Topology};

const MAX_NAME: usize = 255;

/// A node's name in a [`NameMap`]. `Display` spells out control characters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name(Arc<Text<MAX_NAME>>);

impl Name {
    /// The name as it is in the file.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    /// What to call a node: its name, or else its description.
    pub fn or<'a>(name: &'a Option<Self>, description: &'a Text<64>) -> &'a dyn Display {
        name.as_ref().map_or(description, |name| name)
    }
}

impl Display for Name {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for Name {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

/// Names by node GUID: the node name map of infiniband-diags and OpenSM.
#[derive(Clone, Debug, Default)]
pub struct NameMap(HashMap<Guid, Name>);

impl NameMap {
    /// The file that infiniband-diags reads unless it is given another.
    pub const DEFAULT_FILE: &str = "/etc/rdma/ib-node-name-map";
    /// The largest file. Read no more than this and one byte.
    pub const MAX_FILE_SIZE: usize = 32 << 20;
    /// The most names.
    pub const MAX_NAMES: usize = 1 << 18;

    /// Reads lines such as `0x0002c903007b78b0 "leaf 1"`, and comments after `#`.
    ///
    /// The GUID is in hex, with or without `0x`. A name has up to 255 bytes, and may lack its
    /// quotes. If a GUID is listed twice, the first name counts, as in infiniband-diags.
    pub fn parse(file: impl AsRef<[u8]>) -> Result<Self, ReadError> {
        let text = mad_text::Text::decode(file.as_ref(), Self::MAX_FILE_SIZE).map_err(ReadError)?;
        let mut map = Self::default();
        text.read_lines(|_, line| map.add(line)).map_err(ReadError)?;
        Ok(map)
    }

    fn add(&mut self, line: &str) -> Result<(), String> {
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() || line.starts_with('#') {
            return Ok(());
        }
        let is_gap = |c: char| c.is_whitespace() || c == ',' || c == ';';
        let (guid, rest) = line.split_once(is_gap).unwrap_or((line, ""));
        let guid = guid.trim_matches('"');
        let guid: Guid = guid.parse().map_err(|_| {
            format!("expected a node GUID in hex and then a name, found {}", shown(guid))
        })?;
        let rest = rest.trim_start_matches(is_gap);
        let name = match rest.strip_prefix(['"', '“']) {
            Some(quoted) => quoted.split_once(['"', '”']).ok_or("the name has no closing \"")?.0,
            None => rest.split('#').next().unwrap_or_default().trim_end_matches(is_gap),
        };
        let name = Text::new(name).filter(|_| !name.is_empty());
        let name = name.ok_or(format!("expected a name of 1 to {MAX_NAME} bytes for {guid}"))?;
        if self.0.len() == Self::MAX_NAMES {
            return Err(format!("a map holds at most {} names", Self::MAX_NAMES));
        }
        self.0.entry(guid).or_insert_with(|| Name(Arc::new(name)));
        Ok(())
    }

    /// The name of the node with this GUID.
    pub fn get(&self, guid: Guid) -> Option<Name> {
        self.0.get(&guid).cloned()
    }

    /// Whether it has no names.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Topology {
    /// Gives each node its name in `names`, if it has one.
    pub fn name_nodes(&mut self, names: &NameMap) {
        self.nodes.iter_mut().for_each(|node| node.name = names.get(node.guid()));
    }
}
