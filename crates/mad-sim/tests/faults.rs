//! Loss, duplication, delay and overflow.

mod common;

use std::time::Duration;

use common::{Pair, fates, received};
use mad_sim::{Fate, Faults, Packet};
use mad_wire::cm::{CmMessage, Req, Rtu};

const MILLISECOND: Duration = Duration::from_millis(1);

/// The trace of 1,000 numbered MADs, and the numbers in the order of their arrival.
fn stormy_run(seed: u64) -> (Vec<Packet>, Vec<u32>) {
    let mut pair = Pair::new(seed);
    let faults = Faults::default().loss(0.2).duplication(0.1).jitter(10 * MILLISECOND);
    pair.fabric.set_faults(faults);
    for number in 0..1000 {
        let mut mad = Req::new().to_mad();
        mad.header.set_tid_low(number);
        pair.send(mad);
    }
    pair.fabric.settle();
    let numbers = received(&mut pair.server).iter().map(|(_, mad)| mad.header.tid_low()).collect();
    (pair.fabric.take_trace(), numbers)
}

#[test]
fn faults_come_at_their_rates_and_follow_the_seed() {
    let (trace, numbers) = stormy_run(1);
    let count = |fate| trace.iter().filter(|packet| packet.fate == fate).count();
    assert!((150..250).contains(&count(Fate::Lost)));
    assert!((50..110).contains(&count(Fate::Duplicated)));
    assert_eq!(numbers.len(), count(Fate::Delivered) + 2 * count(Fate::Duplicated));
    assert!(!numbers.is_sorted());
    assert_ne!(stormy_run(2).1, numbers);
    assert_eq!(stormy_run(1), (trace, numbers));
}

#[test]
fn a_mad_takes_the_delay() {
    let mut pair = Pair::new(0);
    pair.fabric.set_faults(Faults::default().delay(5 * MILLISECOND));
    pair.send(Req::new().to_mad());
    pair.fabric.run_for(4 * MILLISECOND);
    assert_eq!(pair.fabric.take_trace()[0].fate, Fate::InFlight);
    pair.fabric.run_for(2 * MILLISECOND);
    assert_eq!(received(&mut pair.server).len(), 1);
}

#[test]
fn chosen_mads_are_lost_but_injected_ones_are_not() {
    let mut pair = Pair::new(0);
    pair.fabric.lose_next::<Rtu>();
    for mad in [Req::new().to_mad(), Rtu::new().to_mad(), Rtu::new().to_mad()] {
        pair.send(mad);
    }
    pair.fabric.lose_if(|packet| packet.to == "server");
    pair.send(Req::new().to_mad());
    pair.fabric.inject(&pair.hosts[0], &pair.hosts[1], Req::new().to_mad());
    use Fate::{Delivered, Lost};
    assert_eq!(fates(&pair.fabric), [Delivered, Lost, Delivered, Lost, Delivered]);
}

#[test]
fn a_burst_overflows_the_receive_queue() {
    let mut pair = Pair::new(0);
    (0..600).for_each(|_| pair.send(Req::new().to_mad()));
    assert_eq!(
        fates(&pair.fabric),
        [[Fate::Delivered; 512].as_slice(), &[Fate::Overflowed; 88]].concat()
    );

    pair.hosts[1].set_receive_queue(2, MILLISECOND);
    (0..3).for_each(|_| pair.send(Req::new().to_mad()));
    pair.fabric.run_for(MILLISECOND);
    pair.send(Req::new().to_mad());
    use Fate::{Delivered, Overflowed};
    assert_eq!(fates(&pair.fabric), [Delivered, Delivered, Overflowed, Delivered]);
}
