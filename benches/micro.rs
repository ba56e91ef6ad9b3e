//! The codecs and the CM, one operation at a time: `cargo bench -p madstack-benches`.

use std::fmt::Write;
use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, Throughput};
use mad_wire::cm::{CmMessage, Message, Req};
use mad_wire::smp::PortInfo;
use mad_wire::{Attribute, CommId, Lid, Mad, Method, Qpn};
use madstack_tests::hosts::{Host, Pair};

/// A REQ from host 0 to host 1, as the CM writes it.
fn real_req() -> Mad {
    let mut host = Host::new(0, Default::default(), 1);
    host.connect(Default::default(), 1);
    host.send().expect("the window is open").1.mad
}

fn codecs(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("codec");
    let mad = real_req();
    let req: &Req = mad.body();
    group.bench_function("write a REQ", |bencher| {
        bencher.iter(|| {
            let req = black_box(req);
            Req::new()
                .set_local_comm_id(black_box(CommId(7)))
                .set_local_qpn(black_box(Qpn::from_low_bits(0x11)))
                .set_service_id(req.service_id())
                .set_local_ca_guid(req.local_ca_guid())
                .set_starting_psn(req.starting_psn())
                .set_path_mtu(req.path_mtu())
                .set_primary_path(req.primary_path())
                .set_private_data(req.private_data())
                .to_mad()
        });
    });
    group.bench_function("check and read a REQ", |bencher| {
        bencher.iter(|| {
            let mad = Mad::from_bytes(black_box(mad.as_bytes())).expect("it has 256 bytes");
            let Ok(Message::Req(req)) = Message::parse(&mad) else { panic!("it is a REQ") };
            (req.local_comm_id(), req.service_id(), req.local_qpn(), req.primary_path())
        });
    });
    group.bench_function("print a REQ", |bencher| {
        let mut text = String::new();
        bencher.iter(|| {
            text.clear();
            write!(black_box(&mut text), "{:?}", black_box(req))
        });
    });
    group.bench_function("write and read a PortInfo", |bencher| {
        let route = "0,1,17,3".parse().expect("it is a route");
        bencher.iter(|| {
            let mut mad = PortInfo::new().set_lid(black_box(Lid(12))).to_mad(Method::GET, 3);
            mad.set_route(black_box(&route));
            let info: &PortInfo = black_box(&mad).attribute();
            (info.lid(), info.state())
        });
    });
    group.finish();
}

fn cm(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("cm");
    for batch in [1, 64] {
        group.throughput(Throughput::Elements(batch.into()));
        let (mut pair, mut ids) = (Pair::new(Duration::from_millis(1)), Vec::new());
        group.bench_function(format!("whole connections, {batch} at a time"), |bencher| {
            bencher.iter(|| {
                pair.open(batch, &mut ids);
                pair.close(ids.drain(..));
            });
        });
    }
    group.throughput(Throughput::Elements(1));
    group.bench_function("take a repeated REQ", |bencher| {
        let (mut listener, req) = (Host::new(1, Default::default(), 2), real_req());
        let now = Default::default();
        bencher.iter(|| {
            listener.receive(now, 0, black_box(&req));
            while listener.answer_event(now).is_some() || listener.send().is_some() {}
        });
    });
    group.finish();
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    codecs(&mut criterion);
    cm(&mut criterion);
    criterion.final_summary();
}
