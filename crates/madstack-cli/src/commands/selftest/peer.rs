//! The checks of the CM: a connection to the peer, and one from it.

use std::net::{Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, join, select};
use madstack::{
    Cause, Connect, Connection, End, Instant, Listener, MadeUpQpns, Offer, Path, Qpn, RejReason,
    Target,
};

use super::Role;
use super::check::{Check, Miss, Outcome, not_run, within};
use super::suite::Suite;
use crate::interrupt::unless_interrupted;
use crate::output;

/// Those on the CM's own class, and those on a vendor class.
pub(super) const NAMES: [[&str; 2]; 2] =
    [["cm_connect", "cm_accept"], ["vendor_connect", "vendor_accept"]];

/// Between two requests to a peer that has no listener yet.
const PAUSE: Duration = Duration::from_millis(500);
/// How long a requester keeps its connection, so that the RTU is seen before the DREQ.
const HOLD: Duration = Duration::from_millis(200);
/// How long a listener leaves the closing to the requester. `ucmatose` would wait for ever.
const LISTENERS_HOLD: Duration = Duration::from_secs(2);
/// The wait for a DREP.
const CLOSING: Duration = Duration::from_secs(10);
/// What a check may take beyond `--wait`, and a path by itself.
const LIMIT: Duration = Duration::from_secs(30);
/// How long we stay for a requester that has lost our DREP.
const LINGER: Duration = Duration::from_secs(3);

pub(super) async fn check(suite: &Suite<'_>) -> Vec<Check> {
    let is_vendor = suite.class.is_plain_vendor();
    let (path, outcomes) = match Meeting::prepare(suite).await {
        Ok(meeting) => (Some(meeting.path), meeting.hold().await),
        Err(miss @ Miss::Failed(_)) if suite.args.role == Role::Both => {
            (None, [Err(miss), Err(not_run("there is no path to the peer; see the check above"))])
        }
        Err(miss) => (None, [Err(miss.clone()), Err(miss)]),
    };
    let port = path.and_then(|path| suite.stack.ports().into_iter().find(|it| it.id == path.port));
    let roles = [Role::Connect, Role::Accept];
    let tried = NAMES[usize::from(is_vendor)].into_iter().zip(roles).zip(outcomes);
    let tried = tried.map(|((name, role), outcome)| {
        Check::new(name, port.as_ref(), is_wanted(suite, role).and(outcome))
    });
    let other_class = Miss::Inapplicable(format!(
        "this run speaks on class {:#04x}; run it again {}",
        suite.class.0,
        if is_vendor {
            "without --beside-kernel, on a port that the kernel does not serve"
        } else {
            "with --beside-kernel at both ends"
        },
    ));
    let others =
        NAMES[usize::from(!is_vendor)].map(|it| Check::new(it, None, Err(other_class.clone())));
    tried.chain(others).collect()
}

fn is_wanted(suite: &Suite<'_>, role: Role) -> Result<(), Miss> {
    if [Role::Both, role].contains(&suite.args.role) {
        return Ok(());
    }
    Err(Miss::Inapplicable("--role leaves it out; run it again in the other role".into()))
}

pub(super) fn describe(path: &Path) -> String {
    let Path { local_gid, remote_gid, local_lid, remote_lid, pkey, sl, mtu, .. } = path;
    let lids = match local_lid.is_unicast() {
        true => format!(", LID {local_lid} to {remote_lid}, SL {sl}"),
        false => String::new(),
    };
    let (kind, from, to) = (local_gid.kind, local_gid.gid.to_ip(), remote_gid.to_ip());
    format!("{kind} from {from} to {to}{lids}, P_Key {pkey}, MTU {mtu}")
}

struct Meeting<'a> {
    suite: &'a Suite<'a>,
    peer: Target,
    /// It gives the GID by which the peer's request is known.
    path: Path,
    /// When the wait for the peer is over.
    end: Instant,
}

impl<'a> Meeting<'a> {
    async fn prepare(suite: &'a Suite<'a>) -> Result<Self, Miss> {
        let stack = suite.stack;
        let remedy = "name another host, as in `madstack selftest 192.0.2.2:7471`";
        let peer = suite.peer.ok_or_else(|| not_run(format!("no peer was given; {remedy}")))?;
        let path = within(stack, LIMIT, async { Ok(stack.find_path(peer).await?) }).await?;
        // The stack would answer itself, and no adapter would see a message.
        if stack
            .ports()
            .iter()
            .any(|it| it.id == path.port && it.find_gid(path.remote_gid).is_some())
        {
            return Err(not_run(format!("the peer is this very port; {remedy}")));
        }
        stack.claim_cm(path.port).map_err(|error| not_run(error.kind()))?;
        Ok(Self { suite, peer, path, end: stack.now() + suite.args.wait })
    }

    /// Gives the outcome of connecting, and that of accepting.
    async fn hold(&self) -> [Outcome; 2] {
        let Suite { stack, args, .. } = self.suite;
        let mut qpns = MadeUpQpns::new();
        let (ours, theirs) = (qpns.take().map_err(not_run), qpns.take().map_err(not_run));
        let listener = is_wanted(self.suite, Role::Accept).and_then(|()| self.listen());
        let wait = humantime::format_duration(args.wait);
        output::note(format_args!("waiting up to {wait} for the peer, {}", self.peer));
        let connecting = async {
            is_wanted(self.suite, Role::Connect)?;
            self.connect(ours?).await
        };
        let accepting = async { self.accept(listener?, theirs?).await };
        let limit = args.wait + LIMIT;
        let outcomes =
            join(within(stack, limit, connecting), within(stack, limit, accepting)).await;
        if outcomes.1.is_ok() {
            unless_interrupted(stack.sleep(LINGER)).await;
        }
        outcomes.into()
    }

    fn listen(&self) -> Result<Listener, Miss> {
        let port = self.peer.service().socket_addr().map_or(0, |address| address.port());
        self.suite.stack.listen(SocketAddr::from((Ipv6Addr::UNSPECIFIED, port))).map_err(not_run)
    }

    async fn connect(&self, qpn: Qpn) -> Outcome {
        let Suite { stack, args, .. } = self.suite;
        loop {
            let (mut request, began) = (Connect::new(Offer::new(qpn)), stack.now());
            request.timing.timeout = args.requests.timeout;
            request.timing.deadline = Some((self.end - began).max(PAUSE));
            let error = match stack.connect(self.peer, request).await {
                Ok(reply) => {
                    let connection = reply.establish(&[]).map_err(madstack::Error::from)?;
                    return self.close(connection, &self.path, HOLD).await;
                }
                Err(error) => error,
            };
            let has_no_listener =
                error.rejection().is_some_and(|it| it.reason == RejReason::INVALID_SERVICE_ID);
            let is_silent = matches!(error.kind(), Cause::Ended(End::TimedOut(_)));
            if (has_no_listener || is_silent) && stack.now() + 2 * PAUSE < self.end {
                stack.sleep(PAUSE).await;
            } else {
                return Err(if has_no_listener { not_run(error) } else { error.into() });
            }
        }
    }

    async fn accept(&self, listener: Listener, qpn: Qpn) -> Outcome {
        let stack = self.suite.stack;
        let (mut time_is_up, mut stranger) = (stack.sleep(self.end - stack.now()), None);
        while let Either::Right((incoming, _)) = select(&mut time_is_up, listener.next()).await {
            let incoming = incoming?;
            let path = incoming.request().path;
            if path.remote_gid == self.path.remote_gid {
                drop(listener);
                let accepting = incoming.accept(Offer::new(qpn)).map_err(madstack::Error::from)?;
                return self.close(accepting.await?, &path, LISTENERS_HOLD).await;
            }
            // Dropping the request rejects it.
            stranger = Some(path.remote_gid);
        }
        let refused = stranger.map(|gid| format!(", and one from {gid} was refused"));
        Err(not_run(format!(
            "no request came from {}{}; start a selftest or a client there within --wait. If it \
             got no answer, its requests do not get through",
            self.path.remote_gid,
            refused.unwrap_or_default(),
        )))
    }

    /// Leaves the closing to the peer for `hold`. It must be clean, whoever begins it.
    async fn close(&self, connection: Connection, path: &Path, hold: Duration) -> Outcome {
        select(connection.closed(), pin!(self.suite.stack.sleep(hold))).await;
        let (peer, class) = (connection.remote().guid, self.suite.class.0);
        let closed = connection.disconnect_with(&[], Some(CLOSING));
        let end = closed.unwrap_or_else(|_| connection.closed()).await;
        let evidence = format!(
            "established with node {peer} on class {class:#04x} by {}, then {end}",
            describe(path)
        );
        if end.is_clean() { Ok(evidence) } else { Err(Miss::Failed(evidence)) }
    }
}
