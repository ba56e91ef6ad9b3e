//! Our declarations against the system's header.

use std::io::Write;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use super::*;

pub(super) struct Layout {
    pub(super) name: &'static str,
    pub(super) size: usize,
    /// The name, offset and size of each.
    pub(super) fields: Vec<(&'static str, usize, usize)>,
}

impl Layout {
    fn claims(&self) -> Vec<String> {
        let Self { name, size, .. } = *self;
        let whole = format!("sizeof(struct {name})");
        let (mut claims, start) = match name {
            "verbs_context" => (vec![], format!("{whole} - {size}")),
            "ibv_device_attr_ex" => (vec![], "0".into()),
            "ibv_port_attr" => (vec![format!("{whole} <= {size}")], "0".into()),
            _ => (vec![format!("{whole} == {size}")], "0".into()),
        };
        for (field, offset, size) in self.fields.iter().filter(|field| !field.0.starts_with('_')) {
            claims.push(format!("offsetof(struct {name}, {field}) == {start} + {offset}"));
            claims.push(format!("sizeof(((struct {name} *)0)->{field}) == {size}"));
        }
        claims
    }
}

#[test]
fn sizes_offsets_and_constants_are_those_of_the_c_header() {
    let mut claims: Vec<String> = types::layouts().iter().flat_map(Layout::claims).collect();
    claims.extend(constants::ALL.iter().map(|(name, value)| format!("{name} == {value}")));
    let targets = [
        ("rdma.remote_addr", offset_of!(ibv_send_wr, wr.rdma.remote_addr)),
        ("rdma.rkey", offset_of!(ibv_send_wr, wr.rdma.rkey)),
        ("ud.ah", offset_of!(ibv_send_wr, wr.ud.ah)),
        ("ud.remote_qpn", offset_of!(ibv_send_wr, wr.ud.remote_qpn)),
        ("ud.remote_qkey", offset_of!(ibv_send_wr, wr.ud.remote_qkey)),
    ];
    claims.extend(
        targets.map(|(name, at)| format!("offsetof(struct ibv_send_wr, wr.{name}) == {at}")),
    );

    let mut cc = Command::new("cc");
    let mut cc = cc.args(["-fsyntax-only", "-xc", "-"]).stdin(Stdio::piped()).spawn().unwrap();
    let mut source = cc.stdin.take().unwrap();
    writeln!(source, "#include <stddef.h>\n#include <infiniband/verbs.h>").unwrap();
    for claim in claims {
        writeln!(source, "_Static_assert({claim}, \"{claim}\");").unwrap();
    }
    drop(source);
    assert!(cc.wait().unwrap().success(), "the compiler's messages name the differences");
}
