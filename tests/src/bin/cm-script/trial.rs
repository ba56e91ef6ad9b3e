//! One cell: leading the CM into the state, prodding it, and hearing its answer.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use mad_wire::TimeoutExp;
use mad_wire::cm::{MessageKind, RejReason};

use crate::link::Link;
use crate::peer::{Peer, TIMEOUT};
use crate::probe;
use crate::table::{Cell, Role, State, Stimulus};

/// An MRA's time that outlasts the run, and one that is over at once.
const LONG: TimeoutExp = TimeoutExp::saturating(27);
const SHORT: TimeoutExp = TimeoutExp::saturating(10);

/// More messages than any timer sends during one round trip.
const BURST: usize = 24;

/// What came back, and the state that followed.
pub(crate) fn run(link: &Link, cell: Cell) -> Result<(Vec<String>, State)> {
    let began = Instant::now();
    let mut peer = enter(link, cell).context("on the way to the state")?;
    let mut answers = Vec::new();
    if cell.stimulus == Stimulus::Silence {
        answers.extend(wait_for_the_end(&mut peer, began)?);
    } else {
        let copies = peer.copies;
        prod(&mut peer, cell)?;
        peer.settle()?;
        if peer.copies > copies && answers_by_repeating(link, cell)? {
            answers.extend(peer.describe_repeated());
        }
    }
    if cell.stimulus == Stimulus::Mra && cell.state.is_asking() && !had_mra(cell.state) {
        keep_sending_mras(&mut peer)?;
    }
    let events = peer.events.clone();
    answers.extend(peer.take_answers());
    Ok((answers, probe::state(&mut peer, cell.state, &events).context("in the probe")?))
}

fn enter(link: &Link, cell: Cell) -> Result<Peer<'_>> {
    let mut peer = Peer::new(link);
    if cell.state == State::Idle {
        peer.ack_timeout = SHORT;
    }
    match cell.role {
        _ if cell.state == State::NoSuchId => peer.make_up_ids(),
        Role::Requester => be_asked(&mut peer, cell)?,
        Role::Listener => ask(&mut peer, cell)?,
    }
    if had_mra(cell.state) && cell.stimulus != Stimulus::Silence {
        keep_sending_mras(&mut peer)?;
    }
    if cell.state > State::Established {
        close(&mut peer, cell.state)?;
    }
    peer.settle()?;
    let unasked = peer.take_answers();
    ensure!(unasked.is_empty(), "the CM also said {unasked:?}");
    Ok(peer)
}

/// The time in the MRA that leads to a state. Before silence, it must run out.
fn first_mra(cell: Cell) -> TimeoutExp {
    if cell.stimulus == Stimulus::Silence { TIMEOUT } else { LONG }
}

/// Linux sends an MRA only in answer to a second try, so we do too.
fn outwait_first_try(peer: &mut Peer, cell: Cell) -> Result<()> {
    if had_mra(cell.state) || (cell.state.is_asking() && cell.stimulus == Stimulus::Mra) {
        peer.listen(TIMEOUT.duration() * 5 / 4, |_| false);
        peer.settle()?;
    }
    Ok(())
}

/// Answers each further repeat with an MRA, as Linux does, until they stop. madstack does not let an
/// MRA hold it back that one of its early repeats may have drawn.
fn keep_sending_mras(peer: &mut Peer) -> Result<()> {
    const MOST: usize = 6;
    for _ in 0..MOST {
        let copies = peer.copies;
        if !peer.listen(TIMEOUT.duration() * 3 / 2, |peer| peer.copies > copies) {
            break;
        }
        peer.send_mra(LONG)?;
    }
    Ok(())
}

fn had_mra(state: State) -> bool {
    matches!(state, State::MraReqRcvd | State::MraRepRcvd)
}

fn be_asked(peer: &mut Peer, cell: Cell) -> Result<()> {
    // The ACK timeout lengthens each of the REQ's waits, so it is short unless timewait needs it.
    let ends_before_rep = cell.state.is_asking() && cell.stimulus == Stimulus::StaleRej;
    peer.call(&format!("connect {}", if ends_before_rep { 24 } else { SHORT.get() }))?;
    peer.expect(MessageKind::Req)?;
    outwait_first_try(peer, cell)?;
    match cell.state {
        State::ReqSent => return Ok(()),
        State::MraReqRcvd => return peer.send_mra(first_mra(cell)),
        _ => peer.send_rep()?,
    }
    peer.expect_event("CONNECT_RESPONSE")?;
    if cell.state >= State::Established {
        peer.call("establish")?;
        peer.expect(MessageKind::Rtu)?;
        // The silence of other cells looks like loss, after which madstack sends each RTU twice.
        peer.settle()?;
        peer.messages.pop_if(|mad| mad.header.attribute_id() == MessageKind::Rtu.attribute_id());
    }
    Ok(())
}

fn ask(peer: &mut Peer, cell: Cell) -> Result<()> {
    if cell.stimulus == Stimulus::Silence {
        // After an MRA, each wait includes the ACK timeout.
        (peer.retries, peer.ack_timeout) = (3, TimeoutExp::saturating(21));
    }
    peer.send_req()?;
    peer.expect_event("CONNECT_REQUEST")?;
    if cell.state == State::MraReqSent {
        // Only an MRA tells the listener's ID this early.
        peer.send_req()?;
        return peer.expect(MessageKind::Mra);
    }
    peer.call("accept")?;
    peer.expect(MessageKind::Rep)?;
    outwait_first_try(peer, cell)?;
    match cell.state {
        State::RepSent => Ok(()),
        State::MraRepRcvd => peer.send_mra(first_mra(cell)),
        _ => peer.send_rtu().and_then(|()| peer.expect_event("ESTABLISHED")),
    }
}

fn close(peer: &mut Peer, state: State) -> Result<()> {
    if state == State::DreqSent {
        // Early repeats of the REQ or REP must not be taken for news once the DREQ has come.
        peer.settle()?;
        peer.call("disconnect")?;
        return peer.expect(MessageKind::Dreq);
    }
    peer.send_dreq()?;
    peer.expect_event("DISCONNECTED")?;
    if state >= State::Timewait {
        peer.call("disconnect")?;
        peer.expect(MessageKind::Drep)?;
    }
    if state == State::Idle {
        peer.expect_event("TIMEWAIT_EXIT")?;
    }
    Ok(())
}

fn prod(peer: &mut Peer, cell: Cell) -> Result<()> {
    match cell.stimulus {
        Stimulus::Nothing | Stimulus::Silence => Ok(()),
        Stimulus::Req => peer.send_req(),
        // If a second MRA counts, the repeats begin again.
        Stimulus::Mra => peer.send_mra(if had_mra(cell.state) { SHORT } else { LONG }),
        Stimulus::Rej => peer.send_rej(RejReason::CONSUMER),
        Stimulus::StaleRej => peer.send_rej(RejReason::STALE_CONNECTION),
        Stimulus::Rep => peer.send_rep(),
        Stimulus::Rtu => peer.send_rtu(),
        Stimulus::Dreq => peer.send_dreq(),
        Stimulus::Drep => peer.send_drep(),
    }
}

/// The CM has repeated its last message, which a timer may have done as well. On a connection of
/// its own, a burst tells the two apart: only an answer comes once for each message.
fn answers_by_repeating(link: &Link, cell: Cell) -> Result<bool> {
    // Many bursts at once could overrun a receive queue.
    static TURN: Mutex<()> = Mutex::new(());
    let mut peer = enter(link, cell)?;
    let _turn = TURN.lock().unwrap();
    let copies = peer.copies;
    (0..BURST).try_for_each(|_| prod(&mut peer, cell))?;
    peer.settle()?;
    Ok(peer.copies - copies >= BURST)
}

/// Waits for the CM to give up. Says so if it broke the REQ's promise of tries or of time.
fn wait_for_the_end(peer: &mut Peer, began: Instant) -> Result<Option<String>> {
    let tries = u32::from(peer.retries) + 1;
    let promised = TIMEOUT.duration() * tries;
    let limit = 2 * promised + Duration::from_secs(60);
    ensure!(peer.listen(limit, |peer| !peer.events.is_empty()), "the CM never gave up");
    let waited = began.elapsed();
    peer.settle()?;
    // Linux's timers are 5% short.
    let is_kept = peer.copies >= tries as usize && waited >= promised.mul_f32(0.94);
    Ok((!is_kept).then(|| format!("only {} tries in {waited:.0?}", peer.copies)))
}
