//! Runs a sweep on a port.

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use mad_wire::{Class, PKey, Qpn};
use madstack::{Cause, Client, Error, Failure, Limits, Peer, Pending, Result};

use crate::{Progress, Request, Sweep};

/// Runs `sweep` through `client`, and calls `watch` after each outcome.
///
/// The client sets the patience and the M_Key, and its stack's [`Limits`] the windows. The sweep
/// moves on while it is waited for. It fails only for a fault of the local port: what is wrong in
/// the fabric is in the report.
pub fn run<S: Sweep + Send + 'static>(
    client: &Client,
    mut sweep: S,
    mut watch: impl FnMut(Progress) + Send + 'static,
) -> Pending<Result<S::Report>> {
    let (stack, client) = (client.stack(), client.clone());
    let limits = stack.limits();
    if client.port().is_ok_and(|port| !port.pkeys.contains(&PKey::DEFAULT)) {
        sweep.set_limited_member();
    }
    stack.pending(async move {
        let (mut open, mut room) = (FuturesUnordered::new(), 1);
        loop {
            while open.len() < room
                && let Some(request) = sweep.poll_request()
            {
                let (token, class) = (request.token, request.mad.header.class());
                room = most_open(&limits, class);
                let response = client.request(peer(&request), request.mad);
                open.push(response.map(move |outcome| (token, class, outcome)));
            }
            let Some((token, class, outcome)) = open.next().await else {
                return Ok(sweep.finish());
            };
            match outcome {
                Ok(response) => sweep.handle_response(token, &response.mad),
                // SMPs by LID only name a node, and counters are read without them on a port
                // that has no SMI.
                Err(error) if is_local(&error) && class != Class::SUBNET_LID_ROUTED => {
                    return Err(error);
                }
                Err(_) => sweep.handle_failure(token),
            }
            watch(sweep.progress());
        }
    })
}

/// Twice the window keeps it full. More would queue up for a node that has fallen silent.
fn most_open(limits: &Limits, class: Class) -> usize {
    let window = if class.qpn() == Qpn::SMI { limits.smi_window } else { limits.gsi_window };
    2 * window.clamp(1, Limits::MAX_WINDOW)
}

fn peer(request: &Request) -> Peer {
    let is_directed = request.mad.header.class() == Class::SUBNET_DIRECTED;
    let route = is_directed.then(|| request.mad.directed_header().route()).flatten();
    route.map_or(Peer::Lid(request.lid), Peer::Route)
}

pub(crate) fn is_local(error: &Error) -> bool {
    match error.kind() {
        Cause::Transaction(failure) => {
            matches!(failure, Failure::SendFailed(_) | Failure::PortGone)
        }
        // A port that requires a GRH asks for the path to each LID.
        Cause::NoPath => false,
        _ => true,
    }
}
