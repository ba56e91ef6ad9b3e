//! The traits that a private field could take away unnoticed. The compiler makes these checks.

use std::error::Error;
use std::panic::UnwindSafe;

use madstack::*;

const fn is_shared<T: Send + Sync + Unpin + 'static>() {}
const fn is_sent<T: Send + Unpin + 'static>() {}
const fn is_error<T: Error + Send + Sync + 'static>() {}
const fn is_plain<T: Clone + Eq + UnwindSafe>() {}

const _: () = {
    is_shared::<(Stack, Config, Binding, Listener, Incoming, Reply, Connection, Notifier)>();
    is_shared::<(LookupListener, IncomingLookup, Client, Server, Inbound, SmMark)>();
    is_shared::<(Sa, Held<wire::sa::McMemberRecord>, Subscription, MadeUpQpns, Capture)>();
    is_sent::<(Pending<Result<Connection>>, Selector<'static, ()>)>();

    is_error::<madstack::Error>();
    is_error::<Returned<Incoming>>();
    is_error::<Cause>();
    is_error::<AddressMapError>();
    is_error::<wire::ParseError>();

    is_plain::<(madstack::Error, End, Target, Connect, Request, QpAttributes, Port, Path)>();
};
