//! The names and sizes of the nodes in a topology's text.
//!
//! This is not `Topology::parse`, since tests also load fabrics that are faulty on purpose.

#[derive(Debug)]
pub(super) struct Roster(Vec<Entry>);

#[derive(Debug)]
struct Entry {
    is_switch: bool,
    ports: usize,
    id: String,
    description: Option<String>,
}

impl Entry {
    /// Reads a line such as `Switch 36 "S-0002c903007b78b0" # "leaf" base port 0 lid 19 lmc 0`.
    fn parse(line: &str) -> Option<Self> {
        let (heading, rest) = line.split_once('"')?;
        let mut words = heading.split_whitespace();
        let kind = words.next().filter(|kind| matches!(*kind, "Switch" | "Ca" | "Hca" | "Rt"))?;
        let (id, comment) = rest.split_once('"')?;
        let description = comment.split_once('"').and_then(|(_, rest)| rest.rsplit_once('"'));
        Some(Self {
            is_switch: kind == "Switch",
            ports: words.next()?.parse().ok()?,
            id: id.to_owned(),
            description: description.map(|(description, _)| description.to_owned()),
        })
    }
}

impl Roster {
    pub(super) fn of(topology: &str) -> Self {
        Self(topology.lines().filter_map(Entry::parse).collect())
    }

    /// ibsim's flags for tables that are large enough. It counts a port 0 for each switch.
    pub(super) fn size_flags(&self) -> [String; 3] {
        let switches = self.0.iter().filter(|node| node.is_switch).count();
        let ports = self.0.iter().map(|node| node.ports).sum::<usize>() + switches;
        [('N', self.0.len()), ('S', switches), ('P', ports)]
            .map(|(flag, count)| format!("-{flag}{}", count + 1))
    }

    /// The ID of the node with this ID, or else of the first with this description.
    pub(super) fn id(&self, name: &str) -> Option<&str> {
        let described = || self.0.iter().find(|node| node.description.as_deref() == Some(name));
        self.0.iter().find(|node| node.id == name).or_else(described).map(|node| node.id.as_str())
    }

    /// Puts IDs in place of the quoted descriptions in a command. The console knows only IDs.
    pub(super) fn with_ids(&self, command: &str) -> String {
        let parts = command.split('"').enumerate().map(|(index, part)| {
            let is_quoted = index % 2 == 1;
            if is_quoted { self.id(part).unwrap_or(part) } else { part }
        });
        parts.collect::<Vec<_>>().join("\"")
    }
}
