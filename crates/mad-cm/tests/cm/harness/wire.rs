//! What happens to a MAD between two hosts.

use mad_agent::Transmit;
use mad_cm_check::fabric::route;

use super::*;

#[derive(Clone, Copy, Debug)]
pub struct Packet {
    pub sent: Duration,
    pub from: usize,
    pub kind: Kind,
    pub to: Address,
    pub mad: Mad,
    /// The host that has the address, and the sender as that host sees it.
    pub arrival: Option<(usize, Address)>,
    pub is_lost: bool,
}

/// Changes a MAD, and the delay of each of its copies.
type Fault = Box<dyn FnMut(&mut Mad, &mut Vec<Duration>)>;

/// A receive queue from which one MAD is taken each `service_time`. What overflows it is lost.
#[derive(Clone, Copy)]
struct Queue {
    depth: u32,
    service_time: Duration,
    empty_at: Instant,
}

/// It begins with the first message of its kind, which it takes too.
#[derive(Clone, Copy, Debug)]
pub struct Outage {
    pub at: Kind,
    pub length: Duration,
    /// If not, only the sender of that message is cut off.
    pub is_both_ways: bool,
}

#[derive(Default)]
pub struct Wire {
    pub log: Vec<Packet>,
    pub latency: Duration,
    pub overflows: usize,
    faults: Vec<(Kind, usize, Fault)>,
    /// Each with its end and that sender, once it has begun.
    outages: Vec<(Outage, Option<(Instant, usize)>)>,
    queues: [Option<Queue>; 3],
    shown: usize,
}

impl Wire {
    pub fn lose(&mut self, kind: Kind, count: usize) {
        self.faults.push((kind, count, Box::new(|_, copies| copies.clear())));
    }

    pub fn cut(&mut self, outage: Outage) {
        self.outages.push((outage, None));
    }

    pub fn duplicate(&mut self, kind: Kind) {
        self.faults.push((kind, 1, Box::new(|_, copies| copies.push(Duration::ZERO))));
    }

    pub fn delay(&mut self, kind: Kind, count: usize, time: Duration) {
        self.faults.push((kind, count, Box::new(move |_, copies| copies.fill(time))));
    }

    /// Changes the next `M`.
    pub fn edit<M: CmMessage>(&mut self, change: impl Fn(&mut M) -> &mut M + 'static) {
        self.faults.push((M::KIND, 1, Box::new(move |mad, _| _ = change(mad.body_mut()))));
    }

    /// Ends all chosen faults.
    pub fn heal(&mut self) {
        self.faults.clear();
        self.outages.clear();
    }

    /// Empties the log.
    pub fn forget(&mut self) {
        (self.log, self.shown) = Default::default();
    }

    pub fn limit_queue(&mut self, host: usize, depth: u32, service_time: Duration) {
        self.queues[host] = Some(Queue { depth, service_time, empty_at: Instant::ZERO });
    }

    /// The copies of `transmit` that arrive, and when.
    pub(super) fn carry(
        &mut self,
        now: Instant,
        from: usize,
        Transmit { to, mut mad, .. }: Transmit,
        hosts: &[Host; 3],
    ) -> Vec<(Instant, Packet)> {
        let kind = Kind::from_attribute_id(mad.header.attribute_id()).unwrap();
        let arrival = route(&hosts.each_ref().map(|host| &host.ports[..]), from, &to);
        let mut copies = vec![self.latency];
        let applies = |(of, count, _): &&mut (Kind, usize, Fault)| *of == kind && *count > 0;
        if let Some((_, count, fault)) = self.faults.iter_mut().find(applies) {
            *count -= 1;
            fault(&mut mad, &mut copies);
        }
        for (outage, begun) in &mut self.outages {
            *begun = begun.or((outage.at == kind).then_some((now + outage.length, from)));
            if begun.is_some_and(|(end, by)| now < end && (outage.is_both_ways || by == from)) {
                copies.clear();
            }
        }
        let arrivals: Vec<Instant> = copies
            .into_iter()
            .filter_map(|delay| self.through_queue(arrival?.0, now + delay))
            .collect();
        let (sent, is_lost) = (now - Instant::ZERO, arrivals.is_empty());
        let packet = Packet { sent, from, kind, to, mad, arrival, is_lost };
        self.log.push(packet);
        arrivals.into_iter().map(|at| (at, packet)).collect()
    }

    fn through_queue(&mut self, host: usize, at: Instant) -> Option<Instant> {
        let Some(queue) = &mut self.queues[host] else { return Some(at) };
        if queue.empty_at - at >= queue.service_time * queue.depth {
            self.overflows += 1;
            return None;
        }
        queue.empty_at = queue.empty_at.max(at) + queue.service_time;
        Some(queue.empty_at)
    }

    /// What was sent since this was last asked, such as `A:REQ(lost) A:REQ B:REJ8`.
    pub fn ladder(&mut self) -> String {
        let rung = |packet: &Packet| {
            let reason = (packet.kind == Kind::Rej).then(|| packet.mad.body::<Rej>().reason().0);
            let reason = reason.map(|code| code.to_string()).unwrap_or_default();
            let lost = if packet.is_lost { "(lost)" } else { "" };
            format!("{}:{}{reason}{lost}", ["A", "B", "C"][packet.from], packet.kind)
        };
        let shown = std::mem::replace(&mut self.shown, self.log.len());
        self.log[shown..].iter().map(rung).collect::<Vec<_>>().join(" ")
    }

    pub fn all(&self, kind: Kind) -> impl DoubleEndedIterator<Item = &Packet> {
        self.log.iter().filter(move |packet| packet.kind == kind)
    }

    /// The times between one `kind` and the next.
    pub fn gaps(&self, kind: Kind) -> Vec<Duration> {
        let times = || self.all(kind).map(|packet| packet.sent);
        times().zip(times().skip(1)).map(|(first, second)| second - first).collect()
    }

    #[track_caller]
    pub fn last_packet(&self, kind: Kind) -> Packet {
        *self.all(kind).next_back().expect("no such message was sent")
    }

    #[track_caller]
    pub fn last<M: CmMessage>(&self) -> M {
        *self.last_packet(M::KIND).mad.body()
    }
}
