use std::os::unix::fs::MetadataExt;

use mad_agent::Port;
use mad_engine::protocol::PortStatus;
use mad_wire::cm::MessageKind;

use super::*;

/// Each device has sent as many REQs as its GUID says.
fn status(devices: &[(&str, u64)]) -> Status {
    let mut status = Status::default();
    for &(name, guid) in devices {
        let mut port = Port::default();
        (port.device, port.id) = (name.into(), PortId { guid: Guid(guid), number: 1 });
        status.stats.port_mut(port.id).cm_tx_msgs[MessageKind::Req] = guid;
        status.ports.push(PortStatus::new(port, None, &Default::default()));
    }
    status
}

/// Each name in the folder, with its count of REQs.
fn listing(root: &Path) -> String {
    let describe = |entry: fs::DirEntry| {
        let count = fs::read_to_string(entry.path().join("ports/1/cm_tx_msgs/req"));
        format!("{}={}", entry.file_name().display(), count.unwrap_or_default().trim())
    };
    let names: BTreeSet<String> = fs::read_dir(root).unwrap().flatten().map(describe).collect();
    Vec::from_iter(names).join(" ")
}

#[test]
fn folders_follow_their_guids() {
    let root = tempfile::tempdir().unwrap();
    let mut files = CounterFiles::new(root.path().into());
    for (devices, expected) in [
        (&[("a", 1), ("b", 2)][..], "a=1 b=2"),
        (&[("b", 1), ("a", 2)], "a=2 b=1"),
        (&[("c", 1), ("a", 2), ("b", 3)], "a=2 b=3 c=1"),
        (&[("a", 1), ("a", 2)], ".device.0x0000000000000002=2 a=1"),
        (&[("a", 4), ("b", 2)], "a=4 b=2"),
        (&[("../x", 4), (".lock", 2), ("%\n", 5)], "%25%0A=5 %2E.%2Fx=4 %2Elock=2"),
        (&[], ""),
    ] {
        files.update(&status(devices)).unwrap();
        assert_eq!(listing(root.path()), expected);
    }
}

#[test]
fn a_file_is_rewritten_only_when_its_count_changes() {
    let root = tempfile::tempdir().unwrap();
    let mut files = CounterFiles::new(root.path().into());
    files.update(&status(&[("a", 1)])).unwrap();
    let group = |device| root.path().join(device).join("ports/1/cm_tx_msgs");
    let [req, rep] = ["req", "rep"].map(|name| fs::File::open(group("a").join(name)).unwrap());
    let mut later = status(&[("b", 1)]);
    for _ in 0..=UPDATES_PER_REVIEW {
        later.stats.port_mut(later.ports[0].port.id).cm_tx_msgs[MessageKind::Req] += 1;
        files.update(&later).unwrap();
    }
    assert_eq!([&req, &rep].map(|file| file.metadata().unwrap().nlink()), [0, 1]);
    assert_eq!(io::read_to_string(req).unwrap(), "1\n");
    assert_eq!(listing(root.path()), "b=22");
}

#[test]
fn a_successor_clears_stale_folders_and_nothing_else() {
    let root = tempfile::tempdir().unwrap();
    let update = |devices| CounterFiles::new(root.path().into()).update(&status(devices));
    update(&[("a", 1), ("b", 2), ("c", 3)]).unwrap();
    fs::create_dir_all(root.path().join("other/ports/1/cm_tx_msgs")).unwrap();
    fs::write(root.path().join("other/ports/1/cm_tx_msgs/req"), "9").unwrap();
    fs::write(root.path().join("c/notes"), "mine").unwrap();
    update(&[("b", 1)]).unwrap();
    assert_eq!(listing(root.path()), "b=1 c= other=9");
    assert!(root.path().join("c/notes").exists());

    assert!(update(&[("other", 1)]).unwrap_err().to_string().contains("is in the way"));
    assert!(listing(root.path()).ends_with("other=9"));
}

#[test]
fn files_that_were_removed_come_back() {
    let root = tempfile::tempdir().unwrap();
    let mut files = CounterFiles::new(root.path().into());
    files.update(&status(&[("a", 1)])).unwrap();
    fs::remove_dir_all(root.path().join("a")).unwrap();
    (0..UPDATES_PER_REVIEW).for_each(|_| files.update(&status(&[("a", 1)])).unwrap());
    assert_eq!(listing(root.path()), "a=1");
}
