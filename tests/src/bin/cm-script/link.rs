//! The two ways to the other guest: raw umad to its CM, and TCP to the puppet on top of that.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use anyhow::{Context, Result, ensure};
use mad_wire::cm::{CLASS_VERSION, IpHeader, Message};
use mad_wire::{Class, CommId, Gid, Mad, Method};
use umad_sys::{Header, Registration, Umad};

/// Our communication ID for a connection is this plus its number.
const FIRST_ID: u32 = 0x5c00_0000;

/// What the CM under test did.
#[derive(Debug)]
pub(crate) enum Heard {
    Message(Box<Mad>),
    /// A line of the puppet's.
    Event(String),
}

#[derive(Debug)]
pub(crate) struct Link {
    pub(crate) local: IpAddr,
    pub(crate) remote: IpAddr,
    /// When the last round trip began. It is held while one is under way.
    pub(crate) last_round_trip: Mutex<Instant>,
    umad: Umad,
    header: Header,
    tid: AtomicU32,
    puppet: Mutex<TcpStream>,
    /// By connection number.
    inboxes: Mutex<Vec<Sender<Heard>>>,
}

pub(crate) fn comm_id(number: u32) -> CommId {
    CommId(FIRST_ID + number)
}

impl Link {
    /// Takes the CM class, and waits for the puppet to call.
    pub(crate) fn open(port: u16) -> Result<Arc<Self>> {
        let umad = Umad::open("/dev/infiniband/umad0")?;
        let (class, methods) = (Class::CM.0, 1 << Method::SEND.0);
        let wanted = Registration { qpn: 1, class, class_version: CLASS_VERSION, methods, oui: 0 };
        let id = umad.register(&wanted).context("cannot take the CM class")?;
        let listener = TcpListener::bind(("0.0.0.0", port))?;
        eprintln!("listening");
        let (puppet, remote) = listener.accept()?;
        puppet.set_nodelay(true)?;
        let mut lines = BufReader::new(puppet.try_clone()?).lines();
        ensure!(lines.next().transpose()?.as_deref() == Some("listening"), "the puppet failed");

        let (local, remote) = (puppet.local_addr()?.ip(), remote.ip());
        let header = Header {
            id,
            qpn: 1.into(),
            grh_present: 1,
            gid_index: gid_index(local)?,
            hop_limit: 64,
            gid: Gid::from(remote).0,
            ..Header::default()
        };
        let link = Arc::new(Self {
            local,
            remote,
            last_round_trip: Mutex::new(Instant::now()),
            umad,
            header,
            tid: AtomicU32::new(1),
            puppet: Mutex::new(puppet),
            inboxes: Mutex::default(),
        });
        link.in_background(Self::sort_messages);
        link.in_background(move |link| {
            lines.try_for_each(|line| link.sort_event(&line?))?;
            anyhow::bail!("the puppet has ended")
        });
        Ok(link)
    }

    fn in_background(self: &Arc<Self>, work: impl FnOnce(&Self) -> Result<()> + Send + 'static) {
        let link = Arc::clone(self);
        thread::spawn(move || {
            if let Err(error) = work(&link) {
                eprintln!("cm-script: {error:#}");
                process::exit(1);
            }
        });
    }

    /// A new connection's number, and all that will be heard of it.
    pub(crate) fn enrol(&self) -> (u32, Receiver<Heard>) {
        let (sender, receiver) = mpsc::channel();
        let mut inboxes = self.inboxes.lock().unwrap();
        inboxes.push(sender);
        (inboxes.len() as u32 - 1, receiver)
    }

    pub(crate) fn send(&self, mut mad: Mad) -> Result<()> {
        mad.header.set_tid_low(self.tid.fetch_add(1, Ordering::Relaxed));
        Ok(self.umad.write(&self.header, mad.as_bytes())?)
    }

    pub(crate) fn call(&self, number: u32, call: &str) -> Result<()> {
        Ok(self.puppet.lock().unwrap().write_all(format!("{number} {call}\n").as_bytes())?)
    }

    fn deliver(&self, number: u32, heard: Heard) -> Result<()> {
        let inboxes = self.inboxes.lock().unwrap();
        let inbox = inboxes.get(number as usize);
        // A cell that is done no longer listens.
        _ = inbox.with_context(|| format!("no connection fits {heard:?}"))?.send(heard);
        Ok(())
    }

    fn sort_event(&self, line: &str) -> Result<()> {
        let (number, event) = line.split_once(' ').context("the puppet's line has no number")?;
        self.deliver(number.parse()?, Heard::Event(event.into()))
    }

    fn sort_messages(&self) -> Result<()> {
        // A requester that takes its REQ back names only its own ID.
        let mut requests = HashMap::new();
        loop {
            let Some((_, bytes)) = self.umad.read()? else {
                self.umad.poll(Duration::from_secs(60))?;
                continue;
            };
            let mad = Mad::from_bytes(&bytes).context("a MAD is short")?;
            let number = match (Message::parse(&mad)?, ids(&mad)) {
                (Message::Req(req), [theirs, _]) => {
                    let data = req.private_data();
                    let text = str::from_utf8(&data[size_of::<IpHeader>()..])?;
                    *requests.entry(theirs).or_insert(text.trim_end_matches('\0').parse()?)
                }
                (_, [theirs, CommId(0)]) => requests.get(&theirs).copied().unwrap_or(u32::MAX),
                (_, [_, ours]) => ours.0.wrapping_sub(FIRST_ID),
            };
            self.deliver(number, Heard::Message(Box::new(mad)))?;
        }
    }
}

/// The sender's ID and the receiver's, with which every message but the REQ begins.
pub(crate) fn ids(mad: &Mad) -> [CommId; 2] {
    let words = mad.data.as_chunks().0;
    [0, 1].map(|at| CommId(u32::from_be_bytes(words[at])))
}

fn gid_index(address: IpAddr) -> Result<u8> {
    let has_address = |index: &u8| {
        let text = fs::read_to_string(format!("/sys/class/infiniband/rxe0/ports/1/gids/{index}"));
        text.is_ok_and(|text| text.trim().parse().ok() == Some(Gid::from(address)))
    };
    (0..16).find(has_address).with_context(|| format!("rxe0 has no GID for {address}"))
}
