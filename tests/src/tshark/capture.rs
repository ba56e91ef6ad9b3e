//! A file from `--capture` beside the capture of the wire.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use crate::OrPanic;

/// For each source and destination, the attribute, TID and data of its MADs in their order.
fn by_direction(pcap: &Path) -> Result<BTreeMap<String, Vec<String>>> {
    let names = [
        "ip.src",
        "ip.dst",
        "ipv6.src",
        "ipv6.dst",
        "infiniband.mad.attributeid",
        "infiniband.mad.transactionid",
        "infiniband.mad.data",
    ];
    let mut mads = BTreeMap::<_, Vec<_>>::new();
    for row in super::fields(pcap, "infiniband.mad", &names)? {
        let (addresses, [attribute, tid, data]) = row.split_last_chunk().expect("it has 7 fields");
        anyhow::ensure!(!data.is_empty(), "tshark shows no data in {row:?}");
        // The kernel rewrites the upper half of a TID, after we have captured it.
        let mad = format!("{attribute} {} {data}", &tid[tid.len() - 8..]);
        mads.entry(addresses.join(" ")).or_default().push(mad);
    }
    Ok(mads)
}

/// Panics unless each of `ours` is sound, and holds in each direction an unbroken run of the MADs
/// in `wire`. Returns how many each has.
#[track_caller]
pub fn assert_captured_from<const N: usize>(
    wire: &Path,
    ours: [impl AsRef<Path>; N],
) -> [usize; N] {
    let on_wire = by_direction(wire).or_panic();
    ours.map(|file| {
        let file = file.as_ref();
        for (direction, mads) in by_direction(file).or_panic() {
            let mut runs =
                on_wire.get(&direction).into_iter().flat_map(|it| it.windows(mads.len()));
            assert!(runs.any(|run| run == mads), "{} differs for {direction}", file.display());
        }
        super::assert_no_malformed_mad(file)
    })
}
