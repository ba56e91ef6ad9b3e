//! Every message in every state, the ignored pairs included. docs/protocol.md shows this table.

use crate::harness::*;

const EXPECTED: &str = "\
| REQ_SENT |  | waits longer | released | REP_RCVD | - | send DREP | - |
| REP_RCVD |  | - | TIMEWAIT | send MRA | - | - | - |
| REQ_RCVD | send MRA | - | released |  | - | - | - |
| REP_SENT | send REP | waits longer | TIMEWAIT |  | ESTABLISHED | DREQ_RCVD | - |
| ESTABLISHED | - | - | TIMEWAIT | send RTU | - | DREQ_RCVD | - |
| DREQ_SENT | - | - | TIMEWAIT | - | - | send DREP, TIMEWAIT | TIMEWAIT |
| DREQ_RCVD | - | - | - | - | - | - | - |
| TIMEWAIT | send REJ | - | - | - | - | send DREP | - |
";

/// A connection whose end on `host` is in `state`, if its role has that state.
fn reach(state: State, host: usize) -> Option<(Net, [CommId; 2])> {
    let mut net = Net::roce();
    let ids: [CommId; 2] = match (state, host) {
        (State::ReqSent, A) | (State::ReqReceived, B) => net.requested(),
        (State::RepReceived, A) | (State::RepSent, B) => net.replied(),
        _ => net.established(),
    }
    .into();
    let peer = A + B - host;
    let closers: &[usize] = match state {
        State::DreqSent => &[host],
        State::DreqReceived => &[peer],
        State::Timewait => &[peer, host],
        _ => &[],
    };
    closers.iter().for_each(|&closer| net.disconnect(closer, ids[closer]));
    (net.state(host, ids[host]) == Some(state)).then_some((net, ids))
}

/// What `kind` from the peer does to `host` in `state`.
fn outcome(state: State, kind: Kind, host: usize) -> Option<String> {
    let (mut net, ids) = reach(state, host)?;
    let (ours, theirs) = (ids[host], ids[A + B - host]);
    let (req, reply) = (net.wire.last::<Req>(), net.wire.all(Kind::Rep).next().copied());
    let our_qpn = match host {
        A => req.local_qpn(),
        _ => reply.map(|reply| reply.mad.body::<Rep>().local_qpn()).unwrap_or_default(),
    };
    let subject = if state == State::ReqSent { Subject::REQ } else { Subject::REP };
    let mut mad = match (kind, host) {
        (Kind::Req, B) => req.to_mad(),
        (Kind::Rep, A) => Rep::new().to_mad(),
        (Kind::Req | Kind::Rep, _) => return None,
        (Kind::Mra, _) => {
            Mra::new().set_message_mraed(subject).set_service_timeout(TimeoutExp::MAX).to_mad()
        }
        (Kind::Rej, _) => {
            Rej::new().set_message_rejected(subject).set_reason(RejReason::CONSUMER).to_mad()
        }
        (Kind::Rtu, _) => Rtu::new().to_mad(),
        (Kind::Dreq, _) => Dreq::new().set_remote_qpn(our_qpn).to_mad(),
        _ => Drep::new().to_mad(),
    };
    if kind != Kind::Req {
        // All the others begin with the two IDs.
        mad.body_mut::<Rtu>().set_local_comm_id(theirs).set_remote_comm_id(ours);
    }

    let from = roce_path(host, A + B - host).address(&net.hosts[host].ports[0]).unwrap();
    let cm = &mut net.hosts[host].cm;
    let timer = cm.poll_timeout();
    cm.handle_mad(net.now, &from, &mad);
    let sent = std::iter::from_fn(|| cm.poll_transmit());
    let mut effects: Vec<String> =
        sent.map(|sent| format!("send {}", Message::view(&sent.mad).unwrap().kind())).collect();
    match cm.state(ours) {
        None => effects.push("released".into()),
        Some(next) if next != state => effects.push(next.to_string()),
        _ if effects.is_empty() && cm.poll_timeout() > timer => effects.push("waits longer".into()),
        _ => {}
    }
    Some(if effects.is_empty() { "-".into() } else { effects.join(", ") })
}

#[test]
fn each_message_in_each_state() {
    use State::*;
    let cell = |state, kind| match [A, B].map(|host| outcome(state, kind, host)) {
        [Some(active), Some(passive)] if active != passive => format!("{active} or {passive}"),
        [active, passive] => active.or(passive).unwrap_or_default(),
    };
    let row = |state| {
        let cells: Vec<String> = Kind::ALL[..7].iter().map(|&kind| cell(state, kind)).collect();
        format!("| {state} | {} |\n", cells.join(" | "))
    };
    let states =
        [ReqSent, RepReceived, ReqReceived, RepSent, Established, DreqSent, DreqReceived, Timewait];
    let table = states.map(row).concat();
    assert!(table == EXPECTED, "{table}");
}
