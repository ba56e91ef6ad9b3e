//! `DEVICE/ports/N/GROUP/MESSAGE` in the runtime folder, as the kernel has it in sysfs.
//!
//! A link in each device's folder names its GUID. That marks the folder as ours, and is its key.
//! A folder is made, moved and removed by way of a hidden name, so two devices can swap names.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use mad_engine::protocol::Status;
use mad_stats::{Counters, MessageCounts, Stats};
use mad_wire::{Guid, PortId};

use super::file;

const MARK: &str = ".guid";
const HIDDEN: &str = ".device.";
/// After this many updates the files are read back, in case someone has removed one.
const UPDATES_PER_REVIEW: u32 = 20;

#[derive(Debug)]
pub(super) struct CounterFiles {
    root: PathBuf,
    /// What the files say, unless a write has failed.
    written: Option<(Devices, Stats)>,
    updates: u32,
}

type Devices = BTreeMap<Guid, Device>;

#[derive(Debug, PartialEq, Eq)]
struct Device {
    folder: PathBuf,
    ports: BTreeSet<u8>,
}

impl CounterFiles {
    pub(super) const fn new(root: PathBuf) -> Self {
        Self { root, written: None, updates: 0 }
    }

    /// Does all that it can, and returns the first failure.
    pub(super) fn update(&mut self, status: &Status) -> io::Result<()> {
        self.updates = (self.updates + 1) % UPDATES_PER_REVIEW;
        let devices = self.devices(status);
        let written = self.written.take().filter(|(were, _)| *were == devices && self.updates > 0);
        match written {
            Some((_, before)) => all(devices.iter().map(|(&guid, device)| {
                device.write(&device.folder, guid, &status.stats, Some(&before))
            })),
            None => self.review(&devices, &status.stats),
        }?;
        self.written = Some((devices, status.stats.clone()));
        Ok(())
    }

    fn devices(&self, status: &Status) -> Devices {
        let mut devices = Devices::new();
        for port in status.ports.iter().filter(|it| it.refusal.is_none()).map(|it| &it.port) {
            let folder = self.root.join(folder_name(&port.device));
            // In the middle of a swap two devices can seem to have one name.
            let is_taken = port.device.is_empty() || devices.values().any(|it| it.folder == folder);
            let folder = if is_taken { self.hidden(port.id.guid) } else { folder };
            let device = Device { folder, ports: BTreeSet::new() };
            devices.entry(port.id.guid).or_insert(device).ports.insert(port.id.number);
        }
        devices
    }

    fn hidden(&self, guid: Guid) -> PathBuf {
        self.root.join(format!("{HIDDEN}{guid}"))
    }

    /// Takes nothing for granted, so it also puts right what a predecessor left.
    fn review(&self, devices: &Devices, stats: &Stats) -> io::Result<()> {
        let folders = fs::read_dir(&self.root)?.flatten();
        let folders = folders.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let ours: Vec<_> = folders.filter_map(|it| Some((owner(&it.path())?, it.path()))).collect();
        let cleared = all(ours.iter().map(|(guid, folder)| match devices.get(guid) {
            Some(device) if device.folder == *folder => remove_ports(folder, &device.ports),
            Some(device) => fs::rename(folder, self.hidden(*guid))
                .and_then(|()| remove_ports(&self.hidden(*guid), &device.ports))
                .or_else(|_| remove_device(folder)),
            None => remove_device(folder),
        }));
        let placed = all(devices.iter().map(|(&guid, device)| {
            if owner(&device.folder) == Some(guid) {
                return device.write(&device.folder, guid, stats, None);
            }
            let hidden = self.hidden(guid);
            file::make_folder(&hidden)?;
            if hidden.join(MARK).symlink_metadata().is_err() {
                symlink(guid.to_string(), hidden.join(MARK))?;
            }
            device.write(&hidden, guid, stats, None)?;
            fs::rename(&hidden, &device.folder).map_err(|error| {
                io::Error::new(error.kind(), format!("{:?} is in the way: {error}", device.folder))
            })
        }));
        cleared.and(placed)
    }
}

impl Device {
    fn write(&self, to: &Path, guid: Guid, now: &Stats, before: Option<&Stats>) -> io::Result<()> {
        all(self.ports.iter().map(|&number| {
            let id = PortId { guid, number };
            let before = before.map(|stats| stats.port(id));
            write_port(&to.join("ports"), number, &now.port(id), before.as_ref())
        }))
    }
}

/// The kernel's four folders.
const fn groups(counters: &Counters) -> [(&'static str, &MessageCounts); 4] {
    [
        ("cm_tx_msgs", &counters.cm_tx_msgs),
        ("cm_tx_retries", &counters.cm_tx_retries),
        ("cm_rx_msgs", &counters.cm_rx_msgs),
        ("cm_rx_duplicates", &counters.cm_rx_duplicates),
    ]
}

fn write_port(ports: &Path, n: u8, now: &Counters, before: Option<&Counters>) -> io::Result<()> {
    all(groups(now).into_iter().enumerate().map(|(at, (group, counts))| {
        let before = before.map(|before| groups(before)[at].1);
        if before == Some(counts) {
            return Ok(());
        }
        let port = ports.join(n.to_string());
        let group = port.join(group);
        [ports, &port, &group].into_iter().try_for_each(file::make_folder)?;
        let changed =
            counts.iter().filter(|now| before.is_none_or(|it| it.iter().all(|old| old != *now)));
        let write = if before.is_some() { file::replace } else { file::update };
        all(changed.map(|(name, count)| write(&group.join(name), &format!("{count}\n"))))
    }))
}

fn owner(folder: &Path) -> Option<Guid> {
    let marked = || fs::read_link(folder.join(MARK)).ok()?.to_str()?.parse().ok();
    // A kill can come between the folder and its mark.
    marked().or_else(|| folder.file_name()?.to_str()?.strip_prefix(HIDDEN)?.parse().ok())
}

/// Removes our files by name, so that whatever else is there stays.
fn remove_ports(device: &Path, kept: &BTreeSet<u8>) -> io::Result<()> {
    let ports = fs::read_dir(device.join("ports")).into_iter().flatten().flatten();
    let number = |port: &fs::DirEntry| port.file_name().to_str()?.parse().ok();
    for port in ports.filter(|port| number(port).is_some_and(|it| !kept.contains(&it))) {
        for (group, counts) in groups(&Counters::default()) {
            let group = port.path().join(group);
            counts.iter().try_for_each(|(name, _)| file::remove(&group.join(name)))?;
            file::remove_folder(&group)?;
        }
        file::remove_folder(&port.path())?;
    }
    Ok(())
}

fn remove_device(folder: &Path) -> io::Result<()> {
    remove_ports(folder, &BTreeSet::new())?;
    file::remove_folder(&folder.join("ports"))?;
    file::remove(&folder.join(MARK))?;
    file::remove_folder(folder)
}

/// One path component that is none of the daemon's own, with `%XX` for what could not be in it.
fn folder_name(device: &str) -> String {
    let spell = |(at, c): (usize, char)| match c {
        _ if c.is_control() || "/%".contains(c) || (at, c) == (0, '.') => {
            format!("%{:02X}", u32::from(c))
        }
        _ => c.into(),
    };
    device.char_indices().map(spell).collect()
}

/// Runs every step, and returns the first failure.
fn all(steps: impl Iterator<Item = io::Result<()>>) -> io::Result<()> {
    steps.reduce(Result::and).unwrap_or(Ok(()))
}

#[cfg(test)]
mod tests;
