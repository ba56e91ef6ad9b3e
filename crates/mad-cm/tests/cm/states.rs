//! Every call, message and timeout in every state, the ignored pairs included.
//!
//! The diagram and the tables in docs/protocol.md are made of the outcomes.
//! `UPDATE_DOCS=1 cargo test -p mad-cm states` rewrites them.

use std::fmt::Write;
use std::{env, fs};

use crate::harness::*;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/protocol.md");

/// Something that happens to one end.
#[derive(Clone, Copy)]
enum Cause {
    Call(&'static str, fn(&mut Cm, Instant, CommId) -> Result<(), Error>),
    Message(Kind),
    /// Nothing more comes, from the peer or from the user.
    Silence,
}

const CALLS: [Cause; 6] = [
    Cause::Call("accept", |cm, now, id| cm.accept(now, id, &offer(7))),
    Cause::Call("establish", |cm, now, id| cm.establish(now, id, &[])),
    Cause::Call("notify_established", |cm, now, id| {
        cm.notify_established(now, id);
        Ok(())
    }),
    Cause::Call("reject", |cm, now, id| cm.reject(now, id, RejReason::CONSUMER, &[])),
    Cause::Call("disconnect", |cm, now, id| cm.disconnect(now, id, &[], None)),
    Cause::Call("abandon", |cm, now, id| {
        cm.abandon(now, id);
        Ok(())
    }),
];

/// A lookup has no state but its wait.
fn messages() -> impl Iterator<Item = Cause> {
    let is_of_connections = |kind: &Kind| !matches!(kind, Kind::SidrReq | Kind::SidrRep);
    Kind::ALL.into_iter().filter(is_of_connections).map(Cause::Message)
}

impl Cause {
    fn name(self) -> String {
        match self {
            Self::Call(name, _) => format!("{name}()"),
            Self::Message(kind) => kind.to_string(),
            Self::Silence => "timeout".into(),
        }
    }
}

/// What came of a cause.
#[derive(PartialEq)]
struct Outcome {
    effects: Vec<String>,
    /// The new state, if it is another.
    next: Option<String>,
}

impl Outcome {
    fn cell(&self) -> String {
        let parts: Vec<&str> = self.effects.iter().chain(&self.next).map(String::as_str).collect();
        if parts.is_empty() { "-".into() } else { parts.join(", ") }
    }
}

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

/// The `kind` that the peer would send to `host`, if its role sends that at all.
fn message(net: &Net, ids: [CommId; 2], kind: Kind, host: usize) -> Option<Mad> {
    let (req, reply) = (net.wire.last::<Req>(), net.wire.all(Kind::Rep).next());
    let our_qpn = match host {
        A => req.local_qpn(),
        _ => reply.map(|reply| reply.mad.body::<Rep>().local_qpn()).unwrap_or_default(),
    };
    let awaits_rep = net.state(host, ids[host]) == Some(State::ReqSent);
    let subject = if awaits_rep { Subject::REQ } else { Subject::REP };
    let mut mad = match (kind, host) {
        (Kind::Req, B) => return Some(req.to_mad()),
        (Kind::Rep, A) => Rep::new().to_mad(),
        (Kind::Mra, _) => {
            Mra::new().set_message_mraed(subject).set_service_timeout(TimeoutExp::MAX).to_mad()
        }
        (Kind::Rej, _) => {
            Rej::new().set_message_rejected(subject).set_reason(RejReason::CONSUMER).to_mad()
        }
        (Kind::Rtu, _) => Rtu::new().to_mad(),
        (Kind::Dreq, _) => Dreq::new().set_remote_qpn(our_qpn).to_mad(),
        (Kind::Drep, _) => Drep::new().to_mad(),
        (Kind::Lap, B) => {
            let path = roce_path_by(A, B, 3);
            let mut lap = Lap::new();
            lap.set_local_gid(path.local_gid.gid).set_remote_gid(path.remote_gid);
            lap.set_hop_limit(64).set_remote_qpn(our_qpn).to_mad()
        }
        (Kind::Apr, A) => Apr::new().to_mad(),
        _ => return None,
    };
    // All but the REQ begin with the two IDs.
    mad.body_mut::<Rtu>().set_local_comm_id(ids[A + B - host]).set_remote_comm_id(ids[host]);
    Some(mad)
}

/// Fires timers until `id` leaves its state, and returns when that is.
fn time_out(cm: &mut Cm, id: CommId) -> Option<Instant> {
    let state = cm.state(id);
    loop {
        let now = cm.poll_timeout()?;
        cm.handle_timeout(now);
        if cm.state(id) != state {
            return Some(now);
        }
    }
}

fn sent_by(cm: &mut Cm) -> Vec<String> {
    let sent = std::iter::from_fn(|| cm.poll_transmit());
    let mut sent: Vec<String> = sent
        .map(|sent| match Message::view(&sent.mad).unwrap() {
            Message::Rej(rej) => format!("send REJ {}", rej.reason().0),
            message => format!("send {}", message.kind()),
        })
        .collect();
    sent.dedup();
    sent
}

/// What `cause` does to `host` in `state`, if it can happen there.
fn outcome(state: State, cause: Cause, host: usize) -> Option<Outcome> {
    let (net, ids) = reach(state, host)?;
    let (mut cm, id) = (net.hosts[host].cm.clone(), ids[host]);
    let would_end = time_out(&mut cm.clone(), id);
    let mut effects = Vec::new();
    match cause {
        Cause::Call(_, call) => {
            effects.extend(call(&mut cm, net.now, id).err().map(|_| "error".into()))
        }
        Cause::Message(kind) => {
            let from = roce_path(host, A + B - host).address(&net.hosts[host].ports[0]).unwrap();
            cm.handle_mad(net.now, &from, &message(&net, ids, kind, host)?);
        }
        Cause::Silence => _ = time_out(&mut cm, id),
    }
    effects.extend(sent_by(&mut cm));
    if std::iter::from_fn(|| cm.poll_event())
        .any(|it| matches!(it.kind, EventKind::PathProposed(_)))
    {
        effects.push("propose the path".into());
    }
    let next = match cm.state(id) {
        Some(next) if next == state => None,
        Some(next) => Some(next.to_string()),
        None => Some("released".into()),
    };
    if next.is_none() && effects.is_empty() && time_out(&mut cm, id) > would_end {
        effects.push("wait longer".into());
    }
    Some(Outcome { effects, next })
}

fn table(causes: impl Iterator<Item = Cause>) -> String {
    let causes: Vec<Cause> = causes.collect();
    let names: Vec<String> = causes.iter().map(|cause| cause.name()).collect();
    let mut table =
        format!("| State | {} |\n|---|{}\n", names.join(" | "), "---|".repeat(names.len()));
    for &state in State::ALL {
        let cell = |&cause| match [A, B].map(|host| outcome(state, cause, host).map(|it| it.cell()))
        {
            [Some(active), Some(passive)] if active != passive => format!("{active} or {passive}"),
            [active, passive] => active.or(passive).unwrap_or_default(),
        };
        let cells: Vec<String> = causes.iter().map(cell).collect();
        writeln!(table, "| {state} | {} |", cells.join(" | ")).unwrap();
    }
    table
}

fn diagram() -> String {
    let mut net = Net::roce();
    let (a, b) = net.requested();
    let mut diagram = String::from("```mermaid\nstateDiagram-v2\n");
    for (host, id, cause) in [(A, a, "connect()"), (B, b, "REQ")] {
        writeln!(diagram, "    [*] --> {}: {cause}", net.state(host, id).unwrap()).unwrap();
    }
    for &state in State::ALL {
        let mut edges: Vec<(String, Vec<String>)> = Vec::new();
        for cause in CALLS.into_iter().chain(messages()).chain([Cause::Silence]) {
            let Some(next) = [A, B].into_iter().find_map(|host| outcome(state, cause, host)?.next)
            else {
                continue;
            };
            match edges.iter_mut().find(|(known, _)| *known == next) {
                Some((_, causes)) => causes.push(cause.name()),
                None => edges.push((next, vec![cause.name()])),
            }
        }
        for (next, causes) in edges {
            let next = next.replace("released", "[*]");
            writeln!(diagram, "    {state} --> {next}: {}", causes.join(", ")).unwrap();
        }
    }
    diagram + "```\n"
}

#[test]
fn the_docs_show_what_each_state_does() {
    let old = fs::read_to_string(PAGE).unwrap().replace("\r\n", "\n");
    let mut new = old.clone();
    for (name, text) in [
        ("diagram", diagram()),
        ("calls", table(CALLS.into_iter().chain([Cause::Silence]))),
        ("messages", table(messages())),
    ] {
        let marker = format!("<!-- generated: {name} -->\n");
        let start = new.find(&marker).expect("a marker is missing") + marker.len();
        let end = start + new[start..].find("<!-- end -->").expect("a marker has no end");
        new.replace_range(start..end, &format!("\n{text}\n"));
    }
    if env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(PAGE, new).unwrap();
    }
    let news: Vec<&str> = new.lines().filter(|&line| old.lines().all(|old| old != line)).collect();
    assert!(
        new == old,
        "the CM no longer does what docs/protocol.md says, but this:\n{}\n\
         If that is meant, run `UPDATE_DOCS=1 cargo test -p mad-cm states`",
        news.join("\n")
    );
}
