//! Random calls, faults and steps of the clock, and what must hold after any of them.
//!
//! `MAD_CM_SEEDS=0..100000` runs other seeds than the usual ones.

use std::collections::{BTreeSet, HashMap};

use fastrand::Rng;

use crate::harness::*;

const STEPS: usize = 150;
const HOSTS: [usize; 3] = [A, B, C];

struct Run {
    net: Net,
    rng: Rng,
    /// The host and ID of each request and lookup, by the number in its private data.
    asked: Vec<(usize, CommId)>,
    /// The queue pair that each end offered.
    qpns: HashMap<(usize, CommId), Qpn>,
    /// The attributes of each connection that was seen established.
    agreed: HashMap<(usize, CommId), QpAttributes>,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut net = Net::idle(infiniband_ports, |config| {
            config.window = rng.choice([1, 3, 128]).unwrap();
            config.max_connections = rng.choice([6, 1000, 1000]).unwrap();
            config.mra_timeout = TimeoutExp::saturating(rng.u8(10..=24));
            config.drep_grace = ms(rng.u64(..1000));
        });
        for host in &mut net.hosts {
            host.restart(rng.u64(..), |_| {});
            for serves in [Serves::Connections, Serves::Lookups] {
                host.cm.listen(BY_ID, serves, rng.usize(1..8)).unwrap();
            }
        }
        let (loss, duplication) = (rng.choice([0, 10, 30, 60]).unwrap(), rng.u8(..40));
        // The protocol counts on no packet outliving its path's lifetime, here 268 ms.
        let max_delay_ms = rng.choice([0, 5, 268]).unwrap();
        net.wire.chaos = Some(Chaos { rng: rng.fork(), loss, duplication, max_delay_ms });
        Self { net, rng, asked: Vec::new(), qpns: HashMap::new(), agreed: HashMap::new() }
    }

    fn offer(&mut self) -> Offer {
        // Now and then a QPN is used again, which makes stale connections.
        let mut offer = if self.rng.u8(..10) == 0 { offer(1) } else { self.net.offer() };
        (offer.responder_resources, offer.initiator_depth) = (self.rng.u8(..17), self.rng.u8(..17));
        offer
    }

    fn ask(&mut self, host: usize) {
        let number = (self.asked.len() as u16).to_be_bytes();
        let mut connect = Connect::new(self.offer().private_data(number));
        let rng = &mut self.rng;
        connect.transport = rng.choice([Transport::Rc, Transport::Uc, Transport::Xrc]).unwrap();
        connect.timing.timeout = ms(rng.choice([1, 50, 1000, 4000]).unwrap());
        connect.timing.retries = rng.u8(..16);
        connect.timing.deadline = (rng.u8(..5) == 0).then(|| ms(rng.u64(..3000)));
        let mut lookup = Lookup::default();
        (lookup.private_data, lookup.timing) = (number.into(), connect.timing);
        let service = if rng.u8(..20) == 0 { Service::Id(ServiceId(1)) } else { BY_ID };
        let route = Route::new(infiniband_path(host, rng.usize(..3), rng.usize(1..=2)));
        let asked = self.net.call(host, |cm, now| match rng.u8(..6) {
            0 => cm.lookup(now, service, &route, &lookup),
            _ => cm.connect(now, service, &route, &connect),
        });
        if let Ok(id) = asked {
            self.asked.push((host, id));
            self.qpns.insert((host, id), connect.offer.qpn);
        }
    }

    /// Mostly the call that the state asks for, and otherwise any, which may well be refused.
    fn act(&mut self, host: usize, id: CommId) {
        let mut offer = self.offer();
        offer.private_data = id.0.to_be_bytes().into();
        let rng = &mut self.rng;
        let action = match self.net.state(host, id) {
            _ if rng.u8(..4) == 0 => rng.u8(..10),
            Some(State::ReqReceived) => 0,
            Some(State::RepReceived) => 1,
            Some(State::Established) => rng.choice([2, 3, 4, 4]).unwrap(),
            Some(State::DreqReceived) => 2,
            None => 5,
            Some(_) => return,
        };
        let mut path = infiniband_path(host, rng.usize(..3), rng.usize(1..=2));
        path.sl = rng.u8(..3);
        let deadline = rng.bool().then(|| ms(rng.u64(..2000)));
        let outcome = self.net.call(host, |cm, now| {
            match action {
                0 => cm.accept(now, id, &offer)?,
                1 => cm.establish(now, id, &[])?,
                2 => cm.disconnect(now, id, &[], deadline)?,
                3 => cm.load_path(now, id, &path, &[])?,
                4 => cm.answer_path(id, AprStatus::SUCCESS, &[])?,
                5 => cm.answer_lookup(now, id, (offer.qpn, QKey(1)), &[])?,
                6 => cm.reject(now, id, RejReason::CONSUMER, &[])?,
                7 => cm.notify_established(now, id),
                8 => cm.notify_migrated(id),
                _ => cm.abandon(now, id),
            }
            Ok::<(), Error>(())
        });
        if action == 0 && outcome.is_ok() {
            self.qpns.insert((host, id), offer.qpn);
        }
    }

    fn step(&mut self) {
        let host = self.rng.usize(..3);
        match self.rng.u8(..200) {
            0 => {
                let port = self.net.hosts[host].ports[self.rng.usize(..2)].clone();
                self.net.call(host, |cm, now| cm.remove_port(now, port.id));
                self.net.hosts[host].cm.set_port(port);
            }
            1..4 => self.net.wait(secs(self.rng.u64(..100))),
            4..35 => self.net.wait(ms(self.rng.u64(..400))),
            35..65 => self.ask(host),
            _ => {
                for id in self.net.hosts[host].cm.ids() {
                    if self.rng.bool() {
                        self.act(host, id);
                    }
                }
            }
        }
        for (index, Host { cm, .. }) in self.net.hosts.iter().enumerate() {
            let established = |id: &CommId| cm.state(*id) == Some(State::Established);
            for id in cm.ids().into_iter().filter(established) {
                self.agreed.entry((index, id)).or_insert_with(|| cm.qp_attributes(id).unwrap());
            }
        }
    }

    /// Only established connections may need the user to end them.
    fn finish(&mut self) {
        self.net.run_out();
        for host in HOSTS {
            for id in self.net.hosts[host].cm.ids() {
                assert_eq!(self.net.state(host, id), Some(State::Established));
                self.net.hosts[host].cm.abandon(self.net.now, id);
            }
        }
        self.net.drain();
    }

    /// Each request reached a listener at most once. Returns how many pairs of ends were compared.
    fn check_pairs(&self) -> usize {
        let (mut seen, mut compared) = (HashMap::new(), 0);
        for (index, host) in self.net.hosts.iter().enumerate() {
            for &id in &host.arrivals {
                let data = match &host.events[&id][0].1 {
                    EventKind::Requested(request) => &request.remote.private_data,
                    _ => &host.question(id).private_data,
                };
                let requester = self.asked[usize::from(u16::from_be_bytes([data[0], data[1]]))];
                if let Some(first) = seen.insert(requester, id) {
                    panic!("arrived twice: {:?} and {:?}", host.events[&first], host.events[&id]);
                }
                let ends = self.agreed.get(&requester).zip(self.agreed.get(&(index, id)));
                let Some((active, passive)) = ends else { continue };
                let reply = self.net.hosts[requester.0].reply(requester.1);
                assert_eq!(reply.private_data[..4], id.0.to_be_bytes());
                assert_eq!(active.rtr.dest_qpn, self.qpns[&(index, id)]);
                assert_eq!(passive.rtr.dest_qpn, self.qpns[&requester]);
                assert_eq!(active.transport, passive.transport);
                for (sender, receiver) in [(active, passive), (passive, active)] {
                    assert_eq!(sender.rts.sq_psn, receiver.rtr.rq_psn);
                    assert_eq!(sender.rts.max_rd_atomic, receiver.rtr.max_dest_rd_atomic);
                }
                compared += 1;
            }
        }
        compared
    }

    /// Each ID ended once and was then released, and the counters match the wire.
    fn check_ends(&mut self, endings: &mut BTreeSet<String>) {
        for &(host, id) in &self.asked {
            assert!(self.net.hosts[host].events.contains_key(&id), "{id} had no event");
        }
        for host in HOSTS {
            let ids: Vec<CommId> = self.net.hosts[host].events.keys().copied().collect();
            for id in ids {
                let story = self.net.story(host, id);
                let events: Vec<&str> = story.split(", ").collect();
                let is_end = |event: &str| event.starts_with("Closed") || event == "Found";
                let [earlier @ .., end, "Released"] = &events[..] else { panic!("{story}") };
                assert!(is_end(end), "{story}");
                assert!(
                    !earlier.iter().any(|event| is_end(event) || *event == "Released"),
                    "{story}"
                );
                assert!(story.matches("Established").count() <= 1, "{story}");
                endings.insert((*end).into());
            }
            let sent = self.net.wire.log.iter().filter(|packet| packet.from == host).count();
            assert_eq!(self.net.counters(host).cm_tx_msgs.total(), sent as u64);
        }
    }
}

/// Names the seed if its run fails.
struct Seed(u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("to repeat: MAD_CM_SEEDS={}..{}", self.0, self.0 + 1);
        }
    }
}

#[test]
fn every_request_is_resolved_exactly_once_and_all_tables_drain() {
    let chosen = std::env::var("MAD_CM_SEEDS").ok().map(|text| {
        let (first, end) = text.split_once("..").expect("MAD_CM_SEEDS must be like 0..1000");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let (mut compared, mut endings) = (0, BTreeSet::new());
    for seed in chosen.clone().unwrap_or(0..1000).map(Seed) {
        let mut run = Run::new(seed.0);
        (0..STEPS).for_each(|_| run.step());
        run.finish();
        compared += run.check_pairs();
        run.check_ends(&mut endings);
    }
    if chosen.is_none() {
        // The runs must reach what they are meant to check.
        assert!(compared > 1000, "{compared}");
        let endings = endings.into_iter().collect::<String>();
        let expected = "(Disconnected, PeerDisconnected, Local, Stale, Undecided, PortGone, Found, \
            Rejected 3, Rejected 4, Rejected 8, Rejected 10, Rejected 28, LookupRefused, \
            TimedOut REQ, TimedOut REP, TimedOut DREQ, TimedOut SIDR_REQ";
        expected
            .split(", ")
            .for_each(|end| assert!(endings.contains(end), "no {end} in {endings}"));
    }
}
