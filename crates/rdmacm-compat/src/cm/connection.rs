//! An established connection, and its end.

use std::mem;
use std::task::Waker;

use madstack::{Connection, End};
use madstack_verbs::Side;

use super::id::{Step, ready};
use super::{Event, EventKind, State};
use crate::errors::{Errno, Result, require};

impl Step {
    pub(super) fn established(connection: Connection, side: Side) -> Self {
        Self::Established { closed: connection.closed(), connection, side, is_leaving: false }
    }
}

impl State {
    /// Once a request has been sent or received this succeeds, even if there is nothing to close.
    pub(crate) fn disconnect(&mut self) -> Result {
        use Step::{AddressResolved, Bound, Idle, Resolving, ResolvingRoute, RouteResolved};
        require(!matches!(
            self.step,
            Idle | Bound | Resolving { .. } | AddressResolved | ResolvingRoute(_) | RouteResolved
        ))?;
        self.leave();
        Ok(())
    }

    pub(super) fn leave(&mut self) {
        match &mut self.step {
            Step::Established { connection, is_leaving, .. } => {
                *is_leaving = true;
                drop(connection.disconnect());
            }
            Step::Closed { connection, owes_answer, .. } => {
                *owes_answer = false;
                drop(connection.disconnect());
            }
            Step::Accepting(accepting) => accepting.is_leaving = true,
            _ => {}
        }
    }

    /// The queue pair has received a packet, which stands in for the RTU.
    pub(crate) fn notify_established(&mut self) -> Result {
        match &self.step {
            Step::Accepting(accepting) => accepting.notifier.established(),
            Step::Established { is_leaving: false, .. } => return Err(Errno::EISCONN),
            _ => return Err(Errno::EINVAL),
        }
        Ok(())
    }

    pub(super) fn poll_connection(&mut self, waker: &Waker) -> Option<Event> {
        let end = match &mut self.step {
            Step::Established { closed, .. } => ready(closed, waker)?,
            // As in Linux, timewait does not end for a program that has yet to disconnect.
            Step::Closed { released, owes_answer: false, .. } => {
                ready(released, waker)?;
                self.step = Step::Over;
                return Some(Event::plain(EventKind::TimewaitExit));
            }
            _ => return None,
        };
        let Step::Established { connection, is_leaving, .. } = mem::take(&mut self.step) else {
            return None;
        };
        Event::of_refusal(&end).or_else(|| {
            let owes_answer = matches!(end, End::PeerDisconnected(_)) && !is_leaving;
            self.step = Step::Closed { released: connection.released(), connection, owes_answer };
            Some(match end {
                End::TimedOut(_) => Event::failure(EventKind::Disconnected, Errno::ETIMEDOUT),
                _ => Event::plain(EventKind::Disconnected),
            })
        })
    }
}
