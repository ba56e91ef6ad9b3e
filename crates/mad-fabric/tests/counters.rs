//! The counter sweep, against agents that are old, new, mute or moved.

use mad_fabric::{CounterSweep, Discovered, Problem, Readings, Request, Sweep};
use mad_topology::Topology;
use mad_wire::pma::{Capabilities, ClassPortInfo, PortCounters, PortCountersExtended};
use mad_wire::smp::{NodeDescription, NodeInfo};
use mad_wire::{Lid, Mad, Method, Status, Text};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

const FABRIC: &str = r#"
    Switch 36 "s"  # "s" enhanced port 0 lid 1 lmc 0
    Ca 3 "h"
    [1] "s"[1]  # lid 2 lmc 0
    [3] "s"[2]  # lid 3 lmc 0
"#;
const OLD: Capabilities = Capabilities(0);
const WIDE: Capabilities = Capabilities::EXTENDED_WIDTH;
const NEW: Capabilities = Capabilities(WIDE.0 | Capabilities::EXTENDED_ERRORS.0);

fn fabric() -> Topology {
    Topology::parse(FABRIC).unwrap()
}

fn sweep_of(topology: Topology) -> CounterSweep {
    let mut found = Discovered::default();
    found.topology = topology;
    CounterSweep::of_fabric(&found)
}

/// Every port has sent 2^40 words, and has had 1,000 symbol errors for each of its number.
fn answer(fabric: &Topology, capabilities: Capabilities, request: &Request) -> Option<Mad> {
    let (node, number) = fabric.nodes().find_map(|(_, node)| {
        let has_lid = |&n: &u8| node.port(n).is_some_and(|port| port.lid == request.lid);
        Some((node, (0..=node.port_count()).find(has_lid)?))
    })?;
    let mut mad = request.mad;
    let port = u64::from(mad.attribute::<PortCounters>().port_select());
    let count = |name| match name {
        "port_xmit_data" => 1 << 40,
        "symbol_error_counter" => 1000 * port,
        "link_downed_counter" => 300,
        _ => 0,
    };
    if mad.carries::<ClassPortInfo>() {
        mad.attribute_mut::<ClassPortInfo>().set_capabilities(capabilities);
    } else if mad.carries::<PortCounters>() {
        mad.attribute_mut::<PortCounters>().set_counters(count);
    } else if mad.carries::<PortCountersExtended>() {
        assert!(capabilities.has_extended_counters());
        mad.attribute_mut::<PortCountersExtended>().set_counters(count);
    } else if mad.carries::<NodeInfo>() {
        let info = mad.attribute_mut::<NodeInfo>().set_node_type(node.kind().into());
        info.set_node_guid(node.guid()).set_num_ports(node.port_count()).set_local_port_num(number);
    } else {
        mad.attribute_mut::<NodeDescription>().set_text(node.description);
    }
    Some(mad)
}

/// Completes requests out of order, with no window. Also counts those that got no reply.
fn run(
    mut sweep: CounterSweep,
    mut respond: impl FnMut(&Request) -> Option<Mad>,
) -> (Readings, usize) {
    let (mut in_flight, mut silences) = (Vec::<Request>::new(), 0);
    loop {
        while let Some(request) = sweep.poll_request() {
            assert_eq!(request.mad.header.method(), Method::GET, "a Set would reset counters");
            assert!(in_flight.iter().filter(|other| other.lid == request.lid).count() < 4);
            in_flight.push(request);
        }
        if sweep.is_finished() {
            assert_eq!(Some(sweep.progress().done), sweep.progress().total);
            return (sweep.finish(), silences);
        }
        let request = in_flight.swap_remove(sweep.progress().requests * 7919 % in_flight.len());
        match respond(&request) {
            Some(mad) => sweep.handle_response(request.token, &mad),
            None => silences += 1,
        }
        // After a response, this must change nothing.
        sweep.handle_failure(request.token);
    }
}

fn read(sweep: CounterSweep, capabilities: Capabilities) -> Readings {
    let fabric = fabric();
    run(sweep, |request| answer(&fabric, capabilities, request)).0
}

fn complete_ports(readings: &Readings) -> Vec<(u16, u8)> {
    let complete = readings.ports.iter().filter(|port| port.is_complete());
    complete.map(|port| (port.lid.0, port.port)).collect()
}

#[test]
fn every_switch_port_and_every_cabled_adapter_port_is_read() {
    let expected: Vec<_> = (0..=36).map(|port| (1, port)).chain([(2, 1), (3, 3)]).collect();
    for sweep in [sweep_of(fabric()), CounterSweep::of_saved(&fabric())] {
        let readings = read(sweep, WIDE);
        assert_eq!(
            (complete_ports(&readings), &readings.problems[..]),
            (expected.clone(), &[][..])
        );
        for port in &readings.ports {
            assert_eq!(port.counters().next().unwrap().value, 1000 * u64::from(port.port));
        }
    }
}

#[test]
fn a_sweep_of_errors_reads_a_switchs_ports_only_if_their_sum_has_one_or_fails() {
    let with_sum =
        |capabilities: Capabilities| Capabilities(capabilities.0 | Capabilities::ALL_PORT_SELECT.0);
    // The switch's port 7 may have an error. Each of the two adapter ports takes 3 or 2 requests.
    for (capabilities, has_error, has_sum, requests) in [
        (with_sum(WIDE), false, true, 2 + 6),
        (with_sum(NEW), false, true, 2 + 4),
        (with_sum(WIDE), true, true, 2 + 74 + 6),
        (with_sum(NEW), true, true, 2 + 37 + 4),
        (with_sum(NEW), true, false, 2 + 37 + 4),
        (NEW, true, true, 1 + 37 + 4),
    ] {
        let (fabric, mut asked) = (fabric(), 0);
        let (readings, _) = run(sweep_of(fabric.clone()).only_errors(), |request| {
            asked += 1;
            let mut mad = answer(&fabric, capabilities, request)?;
            let port = request.mad.attribute::<PortCounters>().port_select();
            let count = |name| match name {
                "port_rcv_errors" => u64::from(has_error && matches!(port, 7 | 0xff)),
                "port_xmit_data" | "port_xmit_wait" => 5,
                _ => 0,
            };
            if mad.carries::<PortCounters>() {
                mad.attribute_mut::<PortCounters>().set_counters(count);
            } else if mad.carries::<PortCountersExtended>() {
                mad.attribute_mut::<PortCountersExtended>().set_counters(count);
            }
            (has_sum || port != 0xff).then_some(mad)
        });
        let faulty = usize::from(has_error);
        assert_eq!(complete_ports(&readings), [(1, 7)][..faulty]);
        assert_eq!((asked, readings.clean_ports), (requests, Some(39 - faulty)));
        let text = readings.to_string();
        assert!(text.ends_with(&format!("Ports with errors: {faulty} of 39\n")), "{text}");
        assert_eq!(text.matches("port_").count(), faulty, "{text}");
    }
}

#[test]
fn each_counter_comes_once_in_its_widest_form() {
    for (capabilities, count, data, downed, saturated) in [
        (OLD, 16, u32::MAX.into(), 255, json!(["link_downed_counter", "port_xmit_data"])),
        (Capabilities::EXTENDED_WIDTH_NO_IETF, 16, 1 << 40, 255, json!(["link_downed_counter"])),
        (WIDE, 20, 1 << 40, 255, json!(["link_downed_counter"])),
        (NEW, 22, 1u64 << 40, 300, json!([])),
    ] {
        let readings = read(CounterSweep::of_lid(Lid(2), None), capabilities);
        let port = &serde_json::to_value(&readings).unwrap()["ports"][0];
        assert_eq!(readings.ports[0].counters().count(), count);
        assert_eq!(port["counters"].as_object().unwrap().len(), count);
        assert_eq!(port["counters"]["port_xmit_data"], data);
        assert_eq!(port["counters"]["link_downed_counter"], downed);
        assert_eq!(port["saturated"], saturated);
    }
}

#[test]
fn zeros_and_saturation_show_in_every_form() {
    let readings = read(CounterSweep::of_lid(Lid(1), Some(7)), WIDE);
    let text = readings.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        text.starts_with("port 7 of 0x0000000000200000 \"s\", LID 1 symbol_error_counter 7000")
    );
    assert!(text.contains(" 255 (saturated: stuck at its maximum) port_rcv_errors 0 "), "{text}");

    let mut json = serde_json::to_value(&readings).unwrap();
    assert_eq!(json["ports"][0]["counters"].take()["port_rcv_errors"], 0);
    let port = json!({
        "node_guid": "0x0000000000200000", "description": "s", "name": null, "port": 7, "lid": 1, "peer": null,
        "complete": true, "counters": null, "saturated": ["link_downed_counter"],
    });
    let all = json!({"version": 1, "time": null, "filtered": false, "ports": [port], "complete": true, "problems": [], "omitted_problems": 0});
    assert_eq!(json, all);

    let metrics = readings.prometheus().to_string();
    let labels = r#"node_guid="0x0000000000200000",port="7""#;
    for sample in [
        format!("madstack_port_rcv_errors_total{{{labels}}} 0"),
        format!("madstack_port_symbol_error_total{{{labels}}} 7000"),
        format!("madstack_port_xmit_data_bytes_total{{{labels}}} {}", 1u64 << 42),
        format!("madstack_port_saturated{{{labels},counter=\"link_downed_counter\"}} 1"),
    ] {
        assert!(metrics.lines().any(|line| line == sample), "{sample} in {metrics}");
    }
}

#[test]
fn a_description_stays_text() {
    let mut topology = fabric();
    let host = topology.find_described("h").unwrap();
    topology[host].description = Text::new(b"a\"} 1\n\x1b\\\xff").unwrap();
    let readings = read(sweep_of(topology), OLD);
    let metrics = readings.prometheus().to_string();
    assert!(metrics.contains(r#",description="a\"} 1\\n\\u{1b}\\\\\\xff","#), "{metrics}");
    assert!(readings.to_string().contains(r#""a"} 1\n\u{1b}\\\xff", LID 2"#));
}

#[test]
fn a_mute_switch_costs_one_request_and_one_that_falls_silent_a_few() {
    let fabric = fabric();
    let silent_to = [
        ((|_| true) as fn(&Mad) -> bool, "ClassPortInfo", 1),
        (Mad::carries::<PortCounters>, "PortCounters", 7),
        (Mad::carries::<PortCountersExtended>, "PortCountersExtended", 7),
    ];
    for (is_silent, name, most) in silent_to {
        let (readings, silences) = run(sweep_of(fabric.clone()), |request| {
            answer(&fabric, WIDE, request).filter(|mad| request.lid.0 != 1 || !is_silent(mad))
        });
        assert!(silences <= most, "{silences} for {name}");
        assert_eq!((readings.ports.len(), complete_ports(&readings)), (39, vec![(2, 1), (3, 3)]));
        assert!(
            matches!(readings.problems[..], [Problem::Unread { lid: Lid(1), attribute, .. }] if attribute == name)
        );
        assert!(readings.ports[1].counters().all(|counter| counter.name != "port_xmit_data"));
        assert!(readings.prometheus().to_string().contains("\nmadstack_sweep_complete 0\n"));
    }
}

#[test]
fn a_refusal_loses_only_what_was_refused() {
    let fabric = fabric();
    let (readings, _) = run(CounterSweep::of_lid(Lid(1), None), |request| {
        let mut mad = answer(&fabric, OLD, request)?;
        if mad.carries::<ClassPortInfo>() || mad.attribute::<PortCounters>().port_select() == 9 {
            mad.header.set_status(Status::BAD_ATTRIBUTE);
        }
        Some(mad)
    });
    assert_eq!((complete_ports(&readings).len(), readings.problems.len()), (35, 1));
}

#[test]
fn a_port_with_no_lid_or_with_anothers_is_not_read() {
    let with_lid = |lid| sweep_of(Topology::parse(FABRIC.replace("lid 3", lid)).unwrap());
    let readings = read(with_lid("lid 0"), OLD);
    assert!(matches!(&readings.problems[..], [Problem::NoLid { place, .. }] if place.port == 3));
    assert!(readings.to_string().ends_with("not read: it has no LID\n"));
    let readings = read(with_lid("lid 2"), OLD);
    assert!(matches!(readings.problems[..], [Problem::DuplicateLid { lid: Lid(2), .. }]));
    assert_eq!(complete_ports(&readings).len(), 37);
}

#[test]
fn a_saved_topology_is_checked_where_smps_are_answered() {
    let swapped =
        FABRIC.replace("lid 2", "lid 9").replace("lid 3", "lid 2").replace("lid 9", "lid 3");
    let readings = read(CounterSweep::of_saved(&Topology::parse(swapped).unwrap()), OLD);
    assert!(matches!(readings.problems[..], [Problem::StaleLid { .. }, Problem::StaleLid { .. }]));
    assert_eq!(complete_ports(&readings).len(), 37);

    let fabric = fabric();
    let without_smps =
        |request: &_| answer(&fabric, OLD, request).filter(|mad| !mad.carries::<NodeInfo>());
    let (readings, _) = run(CounterSweep::of_saved(&fabric), without_smps);
    assert!(matches!(readings.problems[..], [Problem::UncheckedLid { .. }]));
    assert_eq!((complete_ports(&readings).len(), readings.problems.leave_gap()), (39, false));

    let (readings, _) = run(CounterSweep::of_lid(Lid(1), Some(5)), without_smps);
    assert_eq!((complete_ports(&readings), readings.ports[0].node_guid), (vec![(1, 5)], None));
    let (readings, _) = run(CounterSweep::of_lid(Lid(1), None), without_smps);
    assert!(readings.problems[0].to_string().contains("give a port number"));
}

#[test]
fn a_port_that_the_node_lacks_is_named() {
    for (lid, port) in [(1, 37), (1, 255), (2, 0)] {
        let readings = read(CounterSweep::of_lid(Lid(lid), Some(port)), OLD);
        assert!(readings.problems[0].to_string().contains(&format!("has no port {port}")));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn whatever_the_answers_it_ends_and_owns_up_to_each_gap(
        kind in 0..4,
        lies in prop::collection::vec((0..30u8, any::<u8>()), 64),
    ) {
        let (fabric, mut lies) = (fabric(), lies.into_iter().cycle());
        let sweep = match kind {
            0 => sweep_of(fabric.clone()),
            1 => CounterSweep::of_saved(&fabric),
            _ => CounterSweep::of_lid(Lid(1), (kind == 2).then_some(3)),
        };
        let (readings, _) = run(sweep, |request| {
            let ((luck, byte), mut mad) = (lies.next()?, answer(&fabric, NEW, request)?);
            match luck {
                0 => return None,
                1 => _ = mad.header.set_status(Status(byte.into())),
                2..10 => mad.data.fill(byte),
                _ => {}
            }
            Some(mad)
        });
        let has_gap = readings.ports.iter().any(|port| !port.is_complete());
        prop_assert!(!has_gap || readings.problems.leave_gap());
    }
}
