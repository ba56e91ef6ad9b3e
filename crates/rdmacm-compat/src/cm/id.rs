//! One ID: its state, and how that moves on without a thread of its own.

use std::collections::VecDeque;
use std::mem;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering, fence};
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll, Wake, Waker};

use madstack::{
    Binding, Connection, End, Found, HostEvent, Incoming, IncomingLookup, Notifier, Pending,
    PortSpace, QpAttributes, QpType, Reply, Route,
};
use madstack_verbs::Side;
use parking_lot::{Condvar, Mutex, MutexGuard, RwLock};

use super::changes::Dependencies;
use super::host::RouteKey;
use super::multicast::Group;
use super::options::Options;
use super::passive::Listening;
use super::{Channel, Ends, Event, EventKind, Host};

/// The kind of queue pair that an ID is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Connected(QpType),
    Datagram,
}

/// Whoever wakes it moves it on, which is mostly the stack's thread. So an event is in its channel,
/// and the state is past it, whether or not the program is in a call.
#[derive(Debug)]
pub(crate) struct Id {
    state: Mutex<State>,
    /// A wake never waits for the lock, whose holder may be the same thread, or be waiting for it.
    /// It leaves this mark, which the holder looks at after unlocking.
    is_woken: AtomicBool,
    /// How many of its channel's events are its own. The channel's lock guards it.
    pub(super) queued: AtomicUsize,
    /// The changes of the host that it has yet to look at.
    host_events: Mutex<VecDeque<HostEvent>>,
    unacknowledged: (Mutex<usize>, Condvar),
    /// Read-locked for the length of each call of the program.
    pub(crate) calls: RwLock<()>,
    /// The address of the struct that C knows it by.
    pub(crate) owner: OnceLock<usize>,
}

#[derive(Debug)]
pub(crate) struct State {
    id: Weak<Id>,
    pub(super) host: Arc<Host>,
    pub(super) channel: Arc<Channel>,
    pub(super) space: PortSpace,
    pub(super) kind: Kind,
    pub(super) options: Options,
    pub(super) binding: Option<Binding>,
    pub(super) has_chosen_port: bool,
    pub(crate) ends: Ends,
    pub(super) dependencies: Dependencies,
    pub(super) step: Step,
    pub(super) groups: Vec<Group>,
    /// Whether it has put an event into its channel, which is to be announced after unlocking.
    has_raised: bool,
}

#[derive(Debug, Default)]
pub(super) enum Step {
    Idle,
    Bound,
    Resolving {
        route: Pending<madstack::Result<Route>>,
        key: RouteKey,
    },
    AddressResolved,
    ResolvingRoute(Pending<madstack::Result<Route>>),
    RouteResolved,
    Listening(Listening),

    Connecting {
        reply: Pending<madstack::Result<Reply>>,
        serves_reads: bool,
    },
    Replied {
        reply: Reply,
        closed: Pending<End>,
    },
    LookingUp(Pending<madstack::Result<Found>>),

    Requested(Incoming),
    Asked(IncomingLookup),
    Accepting(Box<Accepting>),

    Established {
        connection: Connection,
        side: Side,
        closed: Pending<End>,
        is_leaving: bool,
    },
    Closed {
        connection: Connection,
        released: Pending<()>,
        /// The peer has disconnected, and the program has yet to do so too.
        owes_answer: bool,
    },
    #[default]
    Over,
}

#[derive(Debug)]
pub(super) struct Accepting {
    pub(super) connection: Pending<madstack::Result<Connection>>,
    pub(super) agreed: QpAttributes,
    pub(super) notifier: Notifier,
    /// The program disconnected before the RTU came, as it may once data has come.
    pub(super) is_leaving: bool,
}

impl Id {
    pub(crate) fn new(
        host: &Arc<Host>,
        channel: &Arc<Channel>,
        space: PortSpace,
        kind: Kind,
    ) -> Arc<Self> {
        let id = Arc::new_cyclic(|id| Self {
            state: Mutex::new(State {
                id: Weak::clone(id),
                host: Arc::clone(host),
                channel: Arc::clone(channel),
                space,
                kind,
                options: Options::default(),
                binding: None,
                has_chosen_port: true,
                ends: Ends::default(),
                dependencies: Dependencies::default(),
                step: Step::Idle,
                groups: Vec::new(),
                has_raised: false,
            }),
            is_woken: AtomicBool::new(false),
            queued: AtomicUsize::new(0),
            host_events: Mutex::default(),
            unacknowledged: Default::default(),
            calls: RwLock::default(),
            owner: OnceLock::new(),
        });
        channel.add_id(&id);
        host.add_id(&id);
        id
    }

    /// Never waits for the ID, whose holder may be waiting for the caller's thread.
    pub(super) fn tell(self: Arc<Self>, events: &[HostEvent]) {
        self.host_events.lock().extend(events.iter().cloned());
        self.wake();
    }

    /// Works on the state, and then takes it as far as it can go.
    pub(crate) fn with<T>(self: &Arc<Self>, work: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = work(&mut state);
        self.advance(state);
        result
    }

    fn advance<'a>(self: &'a Arc<Self>, mut state: MutexGuard<'a, State>) {
        let waker = Waker::from(Arc::clone(self));
        loop {
            self.is_woken.swap(false, Ordering::SeqCst);
            state.advance(&waker);
            let changes = mem::take(&mut *self.host_events.lock());
            for change in changes {
                state.on_host_event(change).into_iter().for_each(|event| state.raise(event));
            }
            let channel = mem::take(&mut state.has_raised).then(|| Arc::clone(&state.channel));
            drop(state);
            channel.iter().for_each(|channel| channel.announce());
            fence(Ordering::SeqCst);
            match self.is_woken.load(Ordering::SeqCst).then(|| self.state.try_lock()) {
                Some(Some(again)) => state = again,
                _ => return,
            }
        }
    }

    /// Sends what the peer is owed, and withdraws the events that the program has not taken.
    pub(crate) fn close(self: &Arc<Self>) {
        self.with(|state| {
            (state.step, state.binding, state.groups) = Default::default();
            (state.ends, state.dependencies) = Default::default();
            // So that a late call raises no event for an ID that is about to be freed.
            state.id = Weak::new();
            state.host.remove_id(self);
            state.channel.remove_id(self);
        });
    }

    /// Moves to another channel, with the events that the program has not taken. Those that it has
    /// taken are acknowledged first, so that it never handles events of both channels at once.
    pub(crate) fn migrate(self: &Arc<Self>, to: &Arc<Channel>) {
        let interim = Channel::without_descriptor(Arc::clone(&to.host));
        self.move_to(&interim);
        self.wait_for_acknowledgements();
        self.move_to(to);
    }

    fn move_to(self: &Arc<Self>, to: &Arc<Channel>) {
        self.with(|state| {
            let events = mem::replace(&mut state.channel, Arc::clone(to)).remove_id(self);
            to.add_id(self);
            events.into_iter().for_each(|event| state.raise(event));
        });
    }

    pub(super) fn expect_acknowledgement(&self) {
        *self.unacknowledged.0.lock() += 1;
    }

    pub(crate) fn acknowledge(&self) {
        *self.unacknowledged.0.lock() -= 1;
        self.unacknowledged.1.notify_all();
    }

    /// Waits until the program is done with every event that it has taken.
    pub(crate) fn wait_for_acknowledgements(&self) {
        let (count, changed) = &self.unacknowledged;
        changed.wait_while(&mut count.lock(), |count| *count > 0);
    }
}

impl Wake for Id {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, Ordering::SeqCst);
        fence(Ordering::SeqCst);
        if let Some(state) = self.state.try_lock() {
            self.advance(state);
        }
    }
}

impl State {
    pub(crate) fn raise(&mut self, event: Event) {
        if let Some(id) = self.id.upgrade() {
            self.has_raised = true;
            self.dependencies.is_device_removed |= event.kind == EventKind::DeviceRemoval;
            self.channel.put(&id, event);
        }
    }

    pub(super) fn withdraw(&self, unwanted: impl Fn(&Event) -> bool) {
        if let Some(id) = self.id.upgrade() {
            self.channel.withdraw(&id, unwanted);
        }
    }

    fn advance(&mut self, waker: &Waker) {
        while let Some(event) = self.next_event(waker) {
            self.raise(event);
        }
    }

    /// Takes one step, if what it waits for has come.
    fn next_event(&mut self, waker: &Waker) -> Option<Event> {
        let event = match self.step {
            Step::Resolving { .. } => self.poll_resolving(waker),
            Step::ResolvingRoute(_) => self.poll_resolving_route(waker),
            Step::Listening(_) => self.poll_listening(waker),
            Step::Connecting { .. } | Step::Replied { .. } | Step::LookingUp(_) => {
                self.poll_active(waker)
            }
            Step::Accepting(_) => self.poll_accepting(waker),
            Step::Established { .. } | Step::Closed { .. } => self.poll_connection(waker),
            _ => None,
        };
        event.or_else(|| self.groups.iter_mut().find_map(|group| group.poll(waker)))
    }
}

/// The result, if it is there. If not, `waker` hears when it is.
pub(super) fn ready<T>(pending: &mut Pending<T>, waker: &Waker) -> Option<T> {
    match madstack::without_awaiting(|| Pin::new(pending).poll(&mut Context::from_waker(waker))) {
        Poll::Ready(result) => Some(result),
        Poll::Pending => None,
    }
}
