//! A made-up sysfs, and made-up network interfaces.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs;
use std::net::IpAddr;
use std::path::PathBuf;

use mad_agent::Namespace;
use mad_wire::{Gid, Guid, PKey, PortId};
use tempfile::TempDir;

use crate::umad::interfaces;
use crate::umad::netlink::{Link, Namespaces};
use crate::umad::sysfs::{Found, Sysfs};

pub(in crate::umad) struct Tree(TempDir, RefCell<BTreeMap<Namespace, Vec<Link>>>);

impl Tree {
    pub(in crate::umad) fn new() -> Self {
        Self(TempDir::new().unwrap(), RefCell::new([(Namespace::OWN, Vec::new())].into()))
    }

    pub(in crate::umad) fn sysfs(&self) -> Sysfs {
        Sysfs::new(self.0.path())
    }

    pub(in crate::umad) fn scan(&self) -> Vec<Found> {
        let mut all = self.sysfs().scan(&self.sysfs().names(), &[]);
        interfaces::assign(&mut all, &self.namespaces(), &[]);
        all
    }

    pub(in crate::umad) fn namespaces(&self) -> Namespaces {
        Namespaces::fixed(self.1.borrow().clone())
    }

    pub(in crate::umad) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join("sys").join(name)
    }

    pub(in crate::umad) fn set(&self, folder: &str, attributes: &[(&str, &str)]) {
        for (name, value) in attributes {
            let path = self.path(folder).join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{value}\n")).unwrap();
        }
    }

    /// Sets attributes of a port, given by its label.
    pub(in crate::umad) fn set_port(&self, port: &str, attributes: &[(&str, &str)]) {
        self.set(&format!("class/infiniband/{}", port.replace('/', "/ports/")), attributes);
    }

    pub(in crate::umad) fn remove(&self, name: &str) {
        let path = self.path(name);
        fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).unwrap();
    }

    /// Adds device files, such as `umad0`.
    pub(in crate::umad) fn files(&self, port: &str, files: &[&str]) {
        let (device, number) = port.split_once('/').unwrap();
        for file in files {
            self.set(
                &format!("class/infiniband_mad/{file}"),
                &[("ibdev", device), ("port", number)],
            );
        }
    }

    fn port(&self, port: &str, guid: u16, link_layer: &str) -> PortId {
        let (device, number) = port.split_once('/').unwrap();
        let node = [("node_guid", &*format!("0000:0000:0000:{guid:04x}")), ("node_type", "1: CA")];
        self.set(&format!("class/infiniband/{device}"), &node);
        self.set_port(port, &[("link_layer", link_layer), ("state", "4: ACTIVE")]);
        self.set_port(port, &[("pkeys/0", "0xffff"), ("cap_mask", "0x00010000")]);
        for index in 0..8 {
            self.set_gid(port, index, Gid::default());
        }
        PortId { guid: Guid(guid.into()), number: number.parse().unwrap() }
    }

    pub(in crate::umad) fn set_gid(&self, port: &str, index: u8, gid: Gid) {
        let groups: Vec<_> = gid.0.chunks(2).map(|b| format!("{:02x}{:02x}", b[0], b[1])).collect();
        self.set_port(port, &[(&format!("gids/{index}"), &groups.join(":"))]);
    }

    /// Adds an active InfiniBand port, whose port GUID is its node's.
    pub(in crate::umad) fn infiniband(&self, port: &str, guid: u16, files: &[&str]) -> PortId {
        let id = self.port(port, guid, "InfiniBand");
        self.set_port(port, &[("lid", "0x1c"), ("lid_mask_count", "2"), ("sm_lid", "0x1")]);
        self.set_gid(port, 0, Gid::new(Gid::DEFAULT_PREFIX, id.guid));
        self.set_gid(port, 1, Gid::new(Gid::DEFAULT_PREFIX, Guid(0)));
        self.files(port, files);
        id
    }

    /// Adds an active RoCE port with no GIDs.
    pub(in crate::umad) fn roce(&self, port: &str, guid: u16, files: &[&str]) -> PortId {
        self.files(port, files);
        self.port(port, guid, "Ethernet")
    }

    /// Adds a GID, and gives its address to our own interface of that name.
    pub(in crate::umad) fn roce_gid(&self, port: &str, index: u8, ip: &str, version: u8, on: &str) {
        self.change_link(on, |link| link.addresses.push((ip.parse().unwrap(), 24)));
        self.foreign_gid(port, index, ip, version, on);
    }

    pub(in crate::umad) fn foreign_gid(
        &self,
        port: &str,
        index: u8,
        ip: &str,
        version: u8,
        on: &str,
    ) {
        self.set_gid(port, index, ip.parse::<IpAddr>().unwrap().into());
        let kind = if version == 1 { "IB/RoCE v1" } else { "RoCE v2" };
        let (types, ndevs) =
            (format!("gid_attrs/types/{index}"), format!("gid_attrs/ndevs/{index}"));
        self.set_port(port, &[(&types, kind), (&ndevs, on)]);
    }

    /// Adds an interface to the stack's own namespace.
    pub(in crate::umad) fn ethernet(&self, name: &str, index: u32, mtu: u32) {
        self.add_link(Namespace::OWN, Link { mtu, ..link(name, index) });
    }

    pub(in crate::umad) fn ipoib(&self, name: &str, index: u32, guid: u8, pkey: u16) {
        self.add_link(Namespace::OWN, ipoib_link(name, index, guid, pkey));
    }

    pub(in crate::umad) fn add_link(&self, namespace: Namespace, link: Link) {
        self.1.borrow_mut().entry(namespace).or_default().push(link);
    }

    /// Changes the interface of this name in the stack's own namespace, if there is one.
    pub(in crate::umad) fn change_link(&self, name: &str, change: impl FnOnce(&mut Link)) {
        let mut links = self.1.borrow_mut();
        links.entry(Namespace::OWN).or_default().iter_mut().find(|it| it.name == name).map(change);
    }
}

/// An Ethernet interface that is up.
pub(in crate::umad) fn link(name: &str, index: u32) -> Link {
    let flags = (libc::IFF_UP | libc::IFF_LOWER_UP) as u32;
    Link { name: name.into(), index, mtu: 1500, flags, ..Link::default() }
}

pub(in crate::umad) fn ipoib_link(name: &str, index: u32, guid: u8, pkey: u16) -> Link {
    let address = |gid: Gid| [&[0; 4], &gid.0[..]].concat();
    Link {
        hardware_address: address(Gid::new(Gid::DEFAULT_PREFIX, Guid(guid.into()))),
        broadcast_address: address(format!("ff12:401b:{pkey:x}::ffff:ffff").parse().unwrap()),
        pkey: Some(PKey(pkey)),
        ..link(name, index)
    }
}
