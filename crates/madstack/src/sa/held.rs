//! The handles of what the SA keeps for us.

use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};

use mad_engine::{Cause, Notice, Standing};
use mad_wire::sa::{InformInfo, McMemberRecord, Report};
use mad_wire::{Attribute, Mad, NoticeWithGid};
use parking_lot::Mutex;

use crate::mailbox::Inbox;
use crate::owned_handle::{OwnedHandle, cause_in, next_or_cause};
use crate::{Error, Pending, Result};

/// A multicast membership or a service record, which the SA keeps until this is dropped.
///
/// When the port or its subnet manager changes, the stack asks for it again, and goes on asking
/// while the SA is silent. Once the SA has refused it for a minute, it is lost.
///
/// Dropping it never waits. [`Stack::flush`](crate::Stack::flush) waits for the SA's answer.
#[derive(Debug)]
#[must_use = "dropping this has the SA give it up"]
pub struct Held<R> {
    owned: OwnedHandle,
    known: Arc<Known>,
    record: PhantomData<fn() -> R>,
}

/// What a handle shares with its waits.
#[derive(Debug)]
struct Known {
    what: String,
    /// How it stood when it was granted, or when a wait last told of a change.
    told: Mutex<Standing>,
    loss: OnceLock<Cause>,
}

impl Known {
    /// Takes the first notice that is `wanted`. The loss is told to any number of callers.
    fn next(&self, inbox: &mut Inbox, wanted: fn(&Notice) -> bool) -> Option<Result<Notice>> {
        Some(next_or_cause(inbox, wanted)?.map_err(|cause| {
            Error::new(format_args!("keep {}", self.what), self.loss.get_or_init(|| cause).clone())
        }))
    }
}

impl<R: Attribute> Held<R> {
    pub(super) async fn granted(owned: OwnedHandle, what: &str) -> Result<Self, Cause> {
        let first = |inbox: &mut Inbox| match inbox.standing().filter(|_| !inbox.is_over) {
            Some(&standing) => Some(Ok(standing)),
            None => next_or_cause(inbox, |_| false).map(|end| Err(cause_in(end))),
        };
        let told = Mutex::new(owned.mailbox.until(first).await?);
        let known = Known { what: what.into(), told, loss: OnceLock::new() };
        Ok(Self { owned, known: Arc::new(known), record: PhantomData })
    }

    /// The record as the SA last gave it. A group's has the `mlid` and the `qkey` to send with.
    pub fn record(&self) -> R {
        let latest = self.owned.mailbox.lock().standing().copied();
        *latest.unwrap_or_else(|| *self.known.told.lock()).answer.attribute()
    }

    /// Whether the SA has it, as far as we know. False while it is being restored, and once lost.
    pub fn is_confirmed(&self) -> bool {
        let inbox = self.owned.mailbox.lock();
        !inbox.is_over && inbox.standing().is_some_and(|standing| standing.is_confirmed)
    }

    /// Waits until it has been restored, or its record has changed, and gives the record: a new SA
    /// may give a group another `mlid`. Fails, with the cause, once it is lost.
    pub fn changed(&self) -> Pending<Result<R>> {
        let news = self.until(|told, now| {
            now.is_confirmed
                && (told.changes != now.changes || told.answer.payload() != now.answer.payload())
        });
        self.owned.stack.pending(async move { Ok(*news.await?.attribute()) })
    }

    fn until(&self, is_news: fn(&Standing, &Standing) -> bool) -> Pending<Result<Mad>> {
        let known = Arc::clone(&self.known);
        self.owned.watch(move |inbox| {
            let mut told = known.told.lock();
            match inbox.standing().filter(|now| is_news(&told, now)) {
                Some(now) => {
                    *told = *now;
                    Some(Ok(now.answer))
                }
                None => known.next(inbox, |_| false)?.err().map(Err),
            }
        })
    }
}

impl Held<McMemberRecord> {
    /// Waits until the SA has dropped the membership, even for a moment, or has changed its LID.
    ///
    /// This is for our librdmacm, and no part of the API.
    #[doc(hidden)]
    pub fn interrupted(&self) -> Pending<Result<Mad>> {
        self.until(|told, now| {
            let mlid = |it: &Standing| it.answer.attribute::<McMemberRecord>().mlid();
            told.losses != now.losses || mlid(told) != mlid(now)
        })
    }
}

/// A subscription to events. It is kept, restored and lost as all that is [`Held`] is.
///
/// The stack acknowledges each Report, and passes an event on once, however often it is repeated.
/// Up to 4,096 wait here. More are dropped, and counted as overload.
#[derive(Debug)]
#[must_use = "dropping this ends the subscription"]
pub struct Subscription(Held<InformInfo>);

impl Subscription {
    pub(super) const fn new(held: Held<InformInfo>) -> Self {
        Self(held)
    }

    /// The next event. Several threads may wait, and dropping the wait loses no event. Once the
    /// subscription is lost and no event is left, it fails with the cause.
    pub fn next(&self) -> Pending<Result<NoticeWithGid>> {
        let known = Arc::clone(&self.0.known);
        self.0.owned.watch(move |inbox| {
            match known.next(inbox, |notice| matches!(notice, Notice::Inbound(_)))? {
                Ok(Notice::Inbound(report)) => Some(Ok(**report.mad.attribute::<Report>())),
                other => other.err().map(Err),
            }
        })
    }

    /// See [`Held::is_confirmed`].
    pub fn is_confirmed(&self) -> bool {
        self.0.is_confirmed()
    }

    /// Waits until it has been restored, which means that events may have been missed. Fails, with
    /// the cause, once it is lost.
    pub fn restored(&self) -> Pending<Result<()>> {
        let changed = self.0.changed();
        self.0.owned.stack.pending(async move { changed.await.map(drop) })
    }
}
