//! The client of the subnet administrator (SA).

mod held;
mod table;

use std::fmt;
use std::time::Duration;

use mad_agent::{Patience, Port};
use mad_engine::protocol::Request;
use mad_engine::{Cause, GroupQuery, Holding, Message, Need, Notice, PortChoice, Upkeep};
use mad_wire::sa::{self, McMemberRecord, Query, Record, ServiceRecord};
use mad_wire::{Attribute, ClassPortInfo, InformInfo, Mad, Method, SmKey};

pub use self::held::{Held, Subscription};
pub use self::table::Table;
use crate::owned_handle::{OwnedHandle, cause_in};
use crate::{Client, Error, Peer, Pending, Result, Stack};

impl Stack {
    /// A client of the subnet administrator, on an InfiniBand port that `choice` allows.
    ///
    /// # Errors
    ///
    /// [`Cause::NoSuchPort`] if `choice` allows no port, and [`Cause::Incapable`] if all of them
    /// are RoCE.
    pub fn sa(&self, choice: &PortChoice) -> Result<Sa> {
        const ASKED: &str = "ask the subnet administrator";
        // A daemon's client may have no right to the port, and needs none to join groups.
        let client = match self.has_daemon_for_groups() {
            true => {
                let port = choice.pick(&self.ports(), Need::Sa).map(|port| port.id);
                self.client_on(port.map_err(|cause| Error::new(ASKED, cause))?)
            }
            false => self.client(choice, Need::Sa, ASKED)?,
        };
        Ok(Sa { client, sm_key: SmKey(0), refresh: Some(Sa::DEFAULT_REFRESH) })
    }

    fn has_daemon_for_groups(&self) -> bool {
        self.0.with(|it| it.session.as_ref().is_some_and(|session| session.revision >= 1))
    }
}

/// Reads the subnet administrator's records, and has it keep joins, services and subscriptions.
///
/// Each request goes to the subnet manager that the port has at that moment. For the path of a
/// connection, [`Stack::find_path`] is better: it has a cache.
///
/// ```
/// use mad_sim::topology::Topology;
/// use madstack::wire::sa::{NodeRecord, query};
/// use madstack::wire::smp::NodeType;
/// use madstack::{PortChoice, Stack};
///
/// let fabric = mad_sim::Fabric::from_topology(1, &Topology::fat_tree(4)?);
/// fabric.start_sm(&fabric.host("host-0-0-0").unwrap());
/// let stack = Stack::open_on(fabric.host("host-1-0-0").unwrap().transport())?;
///
/// let sa = stack.sa(&PortChoice::ANY)?;
/// let switches = sa.table(query!(NodeRecord { node_info.node_type: NodeType::SWITCH })).wait()?;
/// assert_eq!(switches.complete().map(<[_]>::len), Some(20));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Sa {
    client: Client,
    sm_key: SmKey,
    refresh: Option<Duration>,
}

impl Sa {
    /// See [`Self::with_refresh`].
    pub const DEFAULT_REFRESH: Duration = Upkeep::REFRESH;

    /// The port as it is now.
    pub fn port(&self) -> Result<Port> {
        let own = self.client.stack.0.open_engine();
        own.map_err(|cause| Error::new("read the local port", cause))?;
        self.client.port()
    }

    /// Sets how long each request waits.
    #[must_use]
    pub fn with_patience(self, patience: Patience) -> Self {
        Self { client: self.client.with_patience(patience), ..self }
    }

    /// Sets the key that makes this a trusted client, which is shown keys and the members of
    /// groups. OpenSM does not answer a request whose key is wrong.
    #[must_use]
    pub fn with_sm_key(self, sm_key: SmKey) -> Self {
        Self { sm_key, ..self }
    }

    /// Sets how often all that is [`Held`] is asked for again, or with `None`, that it is not.
    ///
    /// umad gives no sign of a subnet manager that restarts at the same LID, so only asking restores
    /// what that one has forgotten. Unless this is `None`, a port also asks after one of its groups
    /// every 5 s. Meanwhile a simulated fabric never settles. A daemon's joins keep the default.
    #[must_use]
    pub fn with_refresh(self, refresh: Option<Duration>) -> Self {
        Self { refresh, ..self }
    }

    /// What the SA can do.
    pub fn class_port_info(&self) -> Pending<Result<ClassPortInfo>> {
        let request = sa::ClassPortInfo::default().to_mad(Method::GET, 0);
        self.ask("its ClassPortInfo".into(), request, |answer| {
            attribute::<sa::ClassPortInfo>(answer).map(|info| *info)
        })
    }

    /// The one record that matches. With none or several, the cause is a [`Cause::SaStatus`].
    pub fn get<R: Record + 'static>(&self, query: Query<R>) -> Pending<Result<R>> {
        self.ask(format!("one {}", R::NAME), query.to_mad(Method::GET), attribute)
    }

    /// The records that match, which may be none.
    pub fn table<R: Record + 'static>(&self, query: Query<R>) -> Pending<Result<Table<R>>> {
        self.ask(format!("its {}s", R::NAME), query.to_mad(Method::GET_TABLE), Table::read)
    }

    /// Joins a multicast group, as a full member unless the query has a `join_state`.
    ///
    /// To create the group, also give `qkey`, `pkey`, `sl`, `flow_label` and `traffic_class`. With
    /// no `mgid`, the SA then makes one up. `port_gid` is always this port's.
    ///
    /// The SA keeps membership by port, and does not count. So the daemon counts the joins of all
    /// its clients, and gives up a kind of membership when the last handle that has it is dropped.
    /// With no daemon, a stack can count only its own.
    ///
    /// The leave waits while the kernel's `rdma_cm` has a datagram ID on the port, and a group of
    /// IPoIB's is not left while IPoIB runs there. The kernel may be a member in either case.
    pub fn join(&self, group: Query<McMemberRecord>) -> Pending<Result<Held<McMemberRecord>>> {
        let what = format!("the membership of group {}", group.record().mgid());
        let stack = &self.client.stack;
        if !stack.has_daemon_for_groups() {
            return self.hold(what, Holding::Group(group));
        }
        let group = Box::new(GroupQuery::new(self.client.port, group, self.sm_key));
        self.granted(what, Ok(stack.begin(|handle| Request::Join { handle, group })))
    }

    /// Like [`Self::get`], but through the daemon if there is one.
    ///
    /// This is for our librdmacm, and no part of the API.
    #[doc(hidden)]
    pub fn group(&self, group: Query<McMemberRecord>) -> Pending<Result<McMemberRecord>> {
        let (stack, mgid) = (&self.client.stack, group.record().mgid());
        if !stack.has_daemon_for_groups() {
            return self.get(group);
        }
        let group = Box::new(GroupQuery::new(self.client.port, group, self.sm_key));
        let owned = stack.begin(|handle| Request::FindGroup { handle, group });
        stack.pending(async move {
            match owned.next(|notice| matches!(notice, Notice::Group(_))).await {
                Ok(Notice::Group(found)) => Ok(*found.answer.attribute()),
                other => Err(failed(format_args!("the record of group {mgid}"), cause_in(other))),
            }
        })
    }

    /// Advertises a service. A `gid`, `pkey` or `lease` of zero stands for this port, the default
    /// partition and no end.
    ///
    /// A lease is renewed while the handle lives. It is what removes the record after a crash.
    pub fn register(&self, service: ServiceRecord) -> Pending<Result<Held<ServiceRecord>>> {
        let what = format!("the record of service {}", service.service_id());
        self.hold(what, Holding::Service(service))
    }

    /// Subscribes to events, such as those of [`InformInfo::subscription`].
    ///
    /// A stack can have any number of subscriptions, but a port's Reports go to one program.
    pub fn subscribe(&self, events: InformInfo) -> Pending<Result<Subscription>> {
        let what = format!("the subscription to trap {}", events.trap_number());
        let held = self.hold(what, Holding::Events(events));
        self.client.stack.pending(async move { held.await.map(Subscription::new) })
    }

    fn hold<R: Attribute>(&self, what: String, holding: Holding) -> Pending<Result<Held<R>>> {
        let Client { stack, port, patience, .. } = &self.client;
        let upkeep = Upkeep { sm_key: self.sm_key, patience: *patience, refresh: self.refresh };
        let hold =
            |()| stack.try_begin(|engine, handle| engine.hold(handle, *port, holding, upkeep));
        self.granted(what, stack.0.open_engine().and_then(hold))
    }

    fn granted<R: Attribute>(
        &self,
        what: String,
        owned: Result<OwnedHandle, Cause>,
    ) -> Pending<Result<Held<R>>> {
        self.client.stack.pending(async move {
            let held = async { Held::granted(owned?, &what).await };
            held.await.map_err(|cause| failed(&what, cause))
        })
    }

    fn ask<T: 'static>(
        &self,
        what: String,
        mut request: Mad,
        read: fn(&Message) -> Result<T, Cause>,
    ) -> Pending<Result<T>> {
        request.sa_header_mut().set_sm_key(self.sm_key);
        let Client { stack, port, .. } = &self.client;
        let address = stack.0.open_engine().and_then(|()| {
            stack.with_engine(|engine| {
                engine.recheck_if_down(*port);
                engine.sa_address(*port)
            })
        });
        let response =
            address.map(|sa| (sa, self.client.transact(Peer::Address(sa), request, None)));
        stack.pending(async move {
            let (sa, response) = response.map_err(|cause| failed(&what, cause))?;
            let answer = response.await.and_then(|answer| read(&answer.ok_or(Cause::Closed)?));
            answer.map_err(|cause| {
                Error::new(format_args!("ask the subnet administrator at {sa} for {what}"), cause)
            })
        })
    }
}

fn attribute<A: Attribute>(answer: &Message) -> Result<A, Cause> {
    Cause::of_response::<A>(&answer.mad).map_or(Ok(*answer.mad.attribute()), Err)
}

fn failed(what: impl fmt::Display, cause: Cause) -> Error {
    Error::new(format_args!("ask the subnet administrator for {what}"), cause)
}
