//! Finding a connection's state from outside, in the same way for both CMs.

use std::time::Duration;

use anyhow::{Result, bail};
use mad_wire::Qpn;
use mad_wire::cm::{Message, RejReason, Subject};

use crate::peer::{Peer, TIMEOUT};
use crate::table::State;

/// The state that has followed on `before`, where the program has since had `events`.
/// It ends the connection.
pub(crate) fn state(peer: &mut Peer, before: State, events: &[String]) -> Result<State> {
    let was_told = |name: &&str| events.iter().any(|event| event.starts_with(name));
    let is_over = before >= State::DreqRcvd
        || ["DISCONNECTED", "REJECTED", "UNREACHABLE"].iter().any(was_told);
    // A program hears nothing of a request that it has not accepted, so that may be over too.
    let may_be_over = is_over || matches!(before, State::NoSuchId | State::MraReqSent);

    if may_be_over && is_in_timewait(peer)? {
        return Ok(State::Timewait);
    }
    if !may_be_over && awaits_drep(peer)? {
        return Ok(State::DreqSent);
    }
    let is_held = before.is_asking() && events.is_empty() && !repeats(peer)?;

    // What a CM sends when the ID is destroyed differs from state to state.
    peer.call("destroy")?;
    peer.settle()?;
    if !may_be_over {
        // A DREQ may have to wait for its turn.
        peer.listen(Duration::from_secs(30), |peer| !peer.messages.is_empty());
    }
    Ok(match peer.messages.first().and_then(Message::view) {
        None if may_be_over => State::Idle,
        Some(Message::Dreq(_)) => State::Established,
        Some(Message::Drep(_)) => State::DreqRcvd,
        Some(Message::Rej(rej)) => match (rej.reason(), rej.message_rejected(), is_held) {
            (RejReason::TIMEOUT, _, false) => State::ReqSent,
            (RejReason::TIMEOUT, _, true) => State::MraReqRcvd,
            (_, Subject::REQ, _) => State::MraReqSent,
            (_, Subject::REP, _) => State::MraRepSent,
            (_, _, false) => State::RepSent,
            (_, _, true) => State::MraRepRcvd,
        },
        _ => bail!("destroying the ID gave {:?}", peer.take_answers()),
    })
}

/// Timewait answers a DREQ only if it names the right queue pair. A CM that has forgotten the
/// connection answers both, and any other state neither.
fn is_in_timewait(peer: &mut Peer) -> Result<bool> {
    peer.send_dreq()?;
    peer.send_dreq_for(Qpn::from_low_bits(0xbad))?;
    peer.settle()?;
    Ok(peer.take_answers().iter().filter(|answer| answer.starts_with("DREP")).count() == 1)
}

fn awaits_drep(peer: &mut Peer) -> Result<bool> {
    peer.send_drep()?;
    peer.settle()?;
    Ok(peer.take_answers() == ["DISCONNECTED"])
}

/// Whether the REQ or REP still comes again. After an MRA it does not.
fn repeats(peer: &mut Peer) -> Result<bool> {
    let copies = peer.copies;
    // A guest that has stalled gets the time to catch up with its timers.
    for wait in [TIMEOUT.duration() * 3 / 2, Duration::from_secs(1)] {
        if peer.listen(wait, |peer| peer.copies > copies) {
            break;
        }
        peer.settle()?;
    }
    Ok(peer.copies > copies)
}
