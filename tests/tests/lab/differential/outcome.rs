//! What the two programs of a case saw, and the rule that compares it with Linux's.

use std::fmt;

use super::cases::Case;

/// In seconds. The guests are emulated and busy, and one lost try costs over twice as much.
const MARGIN: f64 = 2.0;
/// Where a program starts anew, our unoptimised library has taken 1.4 s longer to start in such a
/// guest. This is still less than one lost try.
const MARGIN_WITH_RESTART: f64 = 3.5;
const STALE: (&str, i32) = ("REJECTED", 10);
const ENDS: [&str; 2] = ["requester", "listener"];

#[derive(Debug)]
struct Event {
    /// In seconds from the first `rdma_connect`.
    time: f64,
    name: String,
    status: i32,
}

pub(super) struct Outcome([Vec<Event>; 2]);

impl Outcome {
    pub(super) fn read(logs: &[String; 2], vlan: u16) -> Self {
        let mut ends = logs.each_ref().map(|log| {
            let lines = log.lines().filter_map(|line| line.strip_prefix(&format!("{vlan} ")));
            let event = |line: &str| {
                let [time, name, status] = line.split(' ').collect::<Vec<_>>().try_into().unwrap();
                Event {
                    time: time.parse().unwrap(),
                    name: name.into(),
                    status: status.parse().unwrap(),
                }
            };
            lines.map(event).collect::<Vec<_>>()
        });
        let began = ends[0].first().map_or(0.0, |event| event.time);
        ends.iter_mut().flatten().for_each(|event| event.time -= began);
        Self(ends)
    }

    pub(super) fn duration(&self) -> f64 {
        self.0.iter().flatten().map(|event| event.time).fold(0.0, f64::max)
    }

    fn times(&self, end: usize, (name, status): (&str, i32)) -> Vec<f64> {
        let events = self.0[end].iter().filter(|it| it.name == name && it.status == status);
        events.map(|event| event.time).collect()
    }

    /// The events that a program waits for.
    fn goals(case: &Case) -> &'static [(&'static str, i32)] {
        if case.refuses { &[("REJECTED", 28)] } else { &[("ESTABLISHED", 0), ("DISCONNECTED", 0)] }
    }

    /// Whether the requester got what it asked for. After a restart, Linux may instead refuse each of
    /// its requests as stale.
    pub(super) fn is_complete(&self, case: &Case) -> bool {
        Self::goals(case).iter().all(|&goal| !self.times(0, goal).is_empty())
            || self.times(0, STALE).len() > 1
    }

    /// How many more requests the listener got than the requester made and its CM let through.
    fn surplus_requests(&self) -> usize {
        let made = self.times(0, ("CONNECT", 0)).len().saturating_sub(self.times(0, STALE).len());
        self.times(1, ("CONNECT_REQUEST", 0)).len().saturating_sub(made)
    }

    fn failures(&self, end: usize) -> usize {
        self.0[end].iter().filter(|it| it.status != 0 || it.name.starts_with("BROKEN")).count()
    }

    /// The connections that the living program has been told of, and has not seen end.
    fn left_open(&self, end: usize) -> usize {
        self.0[end].iter().fold(0, |open, event| match event.name.as_str() {
            "ESTABLISHED" => open + 1,
            "DISCONNECTED" | "REJECTED" => open.saturating_sub(1),
            "KILLED" => 0,
            _ => open,
        })
    }

    pub(super) fn worse_than(&self, linux: &Self, case: &Case) -> Option<String> {
        let requests = |outcome: &Self| outcome.times(1, ("CONNECT_REQUEST", 0)).len();
        if requests(self) > requests(linux) && self.surplus_requests() > 0 {
            return Some("the listener gets more requests".into());
        }
        let has_restart = linux.0.iter().flatten().any(|event| event.name == "KILLED");
        let margin = if has_restart { MARGIN_WITH_RESTART } else { MARGIN };
        for (end, who) in ENDS.iter().enumerate() {
            if self.failures(end) > linux.failures(end) {
                return Some(format!("the {who} sees more failures"));
            } else if self.left_open(end) > linux.left_open(end) {
                return Some(format!("the {who} is left open"));
            }
            for &goal in Self::goals(case) {
                let [ours, theirs] = [self, linux].map(|outcome| outcome.times(end, goal));
                let is_late = ours.iter().zip(&theirs).any(|(ours, theirs)| ours - theirs > margin);
                if ours.len() < theirs.len() || is_late {
                    return Some(format!("the {who} gets {} later or never", goal.0));
                }
            }
        }
        None
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (who, events) in ENDS.iter().zip(&self.0) {
            write!(f, "[{who}:")?;
            for Event { time, name, status } in events {
                write!(f, " {name}({status})@{time:.1}")?;
            }
            f.write_str("] ")?;
        }
        Ok(())
    }
}
