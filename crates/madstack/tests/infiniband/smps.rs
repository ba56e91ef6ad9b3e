//! Subnet management, as a client and as a server.

use madstack::wire::smp::{
    NodeDescription, NodeInfo, PortInfo, SmInfo, SmState, Subnet as Smi, Trap,
};
use madstack::wire::{Class, DirectedRoute, LinkStateTrap, MKey, Method, Status, TimeoutExp};
use madstack::{Cause, Client, Lid, Peer, PortChoice, Registration, Stack};

use crate::subnet::{SECOND, Subnet};

fn smi(stack: &Stack) -> Client {
    stack.smi(&PortChoice::ANY).unwrap()
}

fn route(text: &str) -> Peer {
    text.parse::<DirectedRoute>().unwrap().into()
}

/// From `host-1-0-0` to `host-3-1-0`.
const THERE: &str = "0,1,3,3,4,2,1";

fn name_at(client: &Client, peer: impl Into<Peer>) -> String {
    client.get::<NodeDescription>(peer, 0).wait().unwrap().text().to_string()
}

#[test]
fn directed_routes_need_no_sm_and_lids_say_that_they_do() {
    let subnet = Subnet::unmanaged(1);
    let client = smi(&subnet.ours);
    let names = ["0", "0,1", THERE].map(|text| name_at(&client, route(text)));
    assert_eq!(names, ["host-1-0-0", "leaf-1-0", "host-3-1-0"]);
    let error = client.get::<NodeInfo>(Lid(1), 0).wait().unwrap_err();
    assert!(matches!(error.kind(), Cause::NoSubnetManager { .. }), "{error}");

    subnet.start_sm("host-0-0-0");
    assert_eq!(name_at(&client, subnet.there.lid()), "host-3-1-0");
    assert_eq!(name_at(&client, subnet.there.gid()), "host-3-1-0");
}

#[test]
fn a_switch_asks_from_its_port_0() {
    let subnet = Subnet::unmanaged(1);
    let client = smi(&Stack::open_on(subnet.host("leaf-1-0").transport()).unwrap());
    assert_eq!(client.port().unwrap().id.number, 0);
    let names = ["0", "0,2", "0,3"].map(|text| name_at(&client, route(text)));
    assert_eq!(names, ["leaf-1-0", "host-1-0-1", "spine-1-0"]);
    subnet.start_sm("host-0-0-0");
    assert_eq!(name_at(&client, subnet.there.lid()), "host-3-1-0");
}

#[test]
fn a_protected_port_is_read_and_set_only_with_its_key() {
    let subnet = Subnet::new();
    subnet.there.set_m_key(MKey(0xfeed), 2);
    let (plain, keyed) = (smi(&subnet.ours), smi(&subnet.ours).with_m_key(MKey(0xfeed)));
    for (life, peer) in [(9, subnet.there.lid().into()), (11, route(THERE))] {
        let error = plain.get::<PortInfo>(peer, 1).wait().unwrap_err();
        assert!(error.to_string().contains("no response after 4 tries"), "{error}");

        let mut info = keyed.get::<PortInfo>(peer, 1).wait().unwrap();
        info.set_state(Default::default()).set_physical_state(Default::default());
        info.set_hoq_life(TimeoutExp::saturating(life));
        plain.set(peer, &info, 1).wait().unwrap_err();
        assert_ne!(keyed.get::<PortInfo>(peer, 1).wait().unwrap().hoq_life().get(), life);
        keyed.set(peer, &info, 1).wait().unwrap();
        assert_eq!(keyed.get::<PortInfo>(peer, 1).wait().unwrap().hoq_life().get(), life);
    }
    let error = keyed.get::<PortInfo>(route("0,1"), 99).wait().unwrap_err();
    assert_eq!(*error.kind(), Cause::Status(Status::BAD_VALUE));
}

#[test]
fn a_program_answers_sminfo_by_lid_and_by_route() {
    let subnet = Subnet::new();
    let theirs = smi(&subnet.theirs);
    let _mark = theirs.mark_as_sm().unwrap();
    let info = *SmInfo::new().set_priority(3).set_state(SmState::STANDBY);
    let by_lid = (Class::SUBNET_LID_ROUTED, subnet.there.lid().into());
    for (class, peer) in [by_lid, (Class::SUBNET_DIRECTED, route(THERE))] {
        let server = theirs.serve(Registration::new(class, 1).method(Method::GET)).unwrap();
        let answer = smi(&subnet.ours).get::<SmInfo>(peer, 0);
        server.next().wait().unwrap().answer(&info).unwrap();
        assert_eq!(answer.wait().unwrap(), info);
    }
}

#[test]
fn a_program_in_the_place_of_the_sm_receives_a_trap_and_represses_it() {
    let subnet = Subnet::new();
    subnet.fabric.stop_sm();
    subnet.fabric.run_for(SECOND);
    let client = smi(&Stack::open_on(subnet.host("host-0-0-0").transport()).unwrap());
    let traps = client.serve(Registration::of_class::<Smi>().method(Method::TRAP)).unwrap();
    subnet.there.set_link_up(false);

    let trap = traps.next().wait().unwrap();
    let switch = trap.attribute::<Trap>().unwrap().details_as().map(LinkStateTrap::lid);
    assert_eq!(switch, Some(subnet.host("leaf-3-1").lid()));
    trap.echo(Status::SUCCESS).unwrap();
    subnet.fabric.run_for(SECOND);
    let last = subnet.fabric.take_trace().pop().unwrap();
    assert_eq!((last.mad.header.method(), &*last.to), (Method::TRAP_REPRESS, "leaf-3-1"));
}

#[test]
fn a_host_with_roce_too_asks_on_its_infiniband_port() {
    let subnet = Subnet::new();
    subnet.here.add_roce_port();
    let stack = Stack::open_on(subnet.here.transport()).unwrap();
    assert_eq!(stack.ports().len(), 2);
    assert_eq!(name_at(&smi(&stack), route("0,1")), "leaf-1-0");
    assert_eq!(stack.sa(&PortChoice::ANY).unwrap().port().unwrap().id, subnet.here.port());
}
