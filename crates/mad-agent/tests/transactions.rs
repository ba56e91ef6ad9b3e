//! Windows, Busy, redirection, and what a driver reports.

mod common;

use common::*;
use mad_agent::*;
use mad_wire::{Class, ClassPortInfo, Lid, Mad, Method, PKey, QKey, Qpn, Status};
use zerocopy::FromBytes;

fn get() -> Mad {
    mad(Class::PERFORMANCE, Method::GET)
}

fn answer(request: &Transmit, status: Status) -> Mad {
    let mut response = request.mad;
    response.header.set_method(request.mad.header.method().response()).set_status(status);
    response
}

/// Redirects the one request that is waiting to be sent.
fn redirect(dispatcher: &mut Dispatcher, change: impl FnOnce(&mut ClassPortInfo)) {
    let mut response = answer(&sent(dispatcher)[0], Status::REDIRECT);
    let (info, _) = ClassPortInfo::mut_from_prefix(response.payload_mut()).unwrap();
    change(info.set_redirect_lid(Lid(20)).set_redirect_qpn(Qpn::GSI));
    dispatcher.handle_mad(START, &PEER, &response);
}

#[test]
fn a_port_has_two_windows_and_at_most_256_in_flight() {
    let mut dispatcher = limited(|limits| (limits.smi_window, limits.gsi_window) = (999, 999));
    for peer in 1..=300 {
        ask(&mut dispatcher, lid(peer), get());
        ask(&mut dispatcher, lid(peer), mad(Class::SUBNET_LID_ROUTED, Method::GET));
    }
    let flying = sent(&mut dispatcher);
    assert_eq!(flying.len(), 256);
    dispatcher.handle_mad(START, &PEER, &answer(&flying[0], Status::SUCCESS));
    let next: Vec<_> = sent(&mut dispatcher).iter().map(|t| (t.to, t.mad.header.class())).collect();
    assert_eq!(next, [(lid(129), Class::PERFORMANCE)]);

    // Timeouts come in slices, and each transaction ends once.
    dispatcher.handle_timeout(START + ms(1000));
    assert_eq!(sent(&mut dispatcher).len(), 64);
    run_out(&mut dispatcher);
    assert_eq!(events(&mut dispatcher).len(), 600);
}

#[test]
fn a_dead_destination_gets_half_of_the_window_and_of_the_queue() {
    let by_route = |route: &str| {
        let smp = *mad(Class::SUBNET_DIRECTED, Method::GET).set_route(&route.parse().unwrap());
        (lid(0xffff), smp)
    };
    for (dead, live) in [((lid(1), get()), (lid(2), get())), (by_route("0,1"), by_route("0,2"))] {
        let mut dispatcher = limited(|l| (l.smi_window, l.gsi_window, l.queue) = (4, 4, 10));
        let mut ask = |(to, mad)| dispatcher.request(START, to, mad, Patience::default());
        assert_eq!((0..20).filter(|_| ask(dead).is_ok()).count(), 2 + 5);
        assert_eq!(ask(dead), Err(Refused::QueueFull(5)));
        assert_eq!((0..20).filter(|_| ask(live).is_ok()).count(), 2 + 5);
        assert_eq!(ask((lid(3), live.1)), Err(Refused::QueueFull(10)));
        assert_eq!(sent(&mut dispatcher).len(), 4);
    }
}

#[test]
fn a_deadline_runs_in_the_queue_and_cancelling_frees_a_place() {
    let mut dispatcher = limited(|limits| limits.gsi_window = 1);
    let first = ask(&mut dispatcher, PEER, get());
    let mut hurried = Patience::default();
    hurried.deadline = Some(ms(5));
    dispatcher.request(START, PEER, get(), hurried).unwrap();
    ask(&mut dispatcher, PEER, get());
    dispatcher.handle_timeout(START + ms(5));
    assert!(matches!(failure(&mut dispatcher), Failure::TimedOut { tries: 0, .. }));
    assert_eq!(sent(&mut dispatcher).len(), 1);
    dispatcher.cancel(START + ms(5), first);
    assert_eq!((sent(&mut dispatcher).len(), dispatcher.poll_event()), (1, None));
}

#[test]
fn busy_is_asked_again_ever_more_slowly_and_then_delivered() {
    for (class, busy) in [(Class::SUBNET_ADMIN, 0x0001), (Class::SUBNET_DIRECTED, 0x8001)] {
        let (mut dispatcher, mut now) = (Dispatcher::new(3), START);
        ask(&mut dispatcher, PEER, mad(class, Method::GET));
        for least in [62, 125, 250, 500, 1000, 2000, 2000, 2000] {
            let response = answer(&sent(&mut dispatcher)[0], Status(busy));
            dispatcher.handle_mad(now, &PEER, &response);
            dispatcher.handle_mad(now, &PEER, &response);
            let due = dispatcher.poll_timeout().unwrap();
            assert!((ms(least)..=ms(least + least / 4 + 2)).contains(&(due - now)));
            now = due;
            dispatcher.handle_timeout(now);
        }
        let response = answer(&sent(&mut dispatcher)[0], Status(busy));
        dispatcher.handle_mad(now, &PEER, &response);
        let ended = events(&mut dispatcher);
        assert!(matches!(ended[..], [Event::Response { mad, .. }] if mad == response));
    }
}

#[test]
fn a_redirection_is_followed_and_kept_until_it_fails() {
    let (mut dispatcher, mut port) = (Dispatcher::new(0), Port::default());
    (port.id, port.pkeys) = (PORT, vec![PKey(0xffff), PKey(0x8002)]);
    dispatcher.set_port(&port);
    ask(&mut dispatcher, PEER, get());
    let qpn = Qpn::from_low_bits(77);
    redirect(&mut dispatcher, |info| {
        info.set_redirect_qpn(qpn).set_redirect_qkey(QKey(0x8001_0000));
        info.set_redirect_sl(3).set_redirect_pkey(PKey(2));
    });
    let moved = sent(&mut dispatcher)[0];
    let Address { lid, sl, pkey_index, .. } = moved.to;
    assert_eq!((lid, sl, pkey_index, moved.to.qpn), (Lid(20), 3, 1, Some(qpn)));
    dispatcher.handle_mad(START, &moved.to, &answer(&moved, Status::SUCCESS));
    assert!(matches!(events(&mut dispatcher)[..], [Event::Response { .. }]));

    ask(&mut dispatcher, PEER, get());
    ask(&mut dispatcher, PEER, mad(Class::SUBNET_ADMIN, Method::GET));
    assert_eq!(sent(&mut dispatcher).iter().map(|t| t.to).collect::<Vec<_>>(), [moved.to, PEER]);
    run_out(&mut dispatcher);
    ask(&mut dispatcher, PEER, get());
    assert_eq!(sent(&mut dispatcher).last().unwrap().to, PEER);
}

#[test]
fn a_redirection_that_leads_nowhere_says_why() {
    let gid = "fe80::7".parse().unwrap();
    type Change<'a> = &'a dyn Fn(&mut ClassPortInfo) -> &mut ClassPortInfo;
    let cases: [(Change, _, _); 4] = [
        (&|info| info, 5, BadRedirect::Loop),
        (&|info| info.set_redirect_lid(Lid(0)), 1, BadRedirect::Nowhere),
        (&|i| i.set_redirect_lid(Lid(0)).set_redirect_gid(gid), 1, BadRedirect::NeedsPath(gid)),
        (&|info| info.set_redirect_qpn(Qpn::from_low_bits(5)), 1, BadRedirect::QKey(QKey(0))),
    ];
    for (change, times, why) in cases {
        let mut dispatcher = Dispatcher::new(0);
        ask(&mut dispatcher, PEER, get());
        (0..times).for_each(|_| redirect(&mut dispatcher, |info| _ = change(info)));
        assert_eq!(failure(&mut dispatcher), Failure::Redirect(why));
    }
}

#[test]
fn an_undelivered_try_is_repeated_at_once_and_only_once() {
    let mut dispatcher = Dispatcher::new(0);
    ask(&mut dispatcher, PEER, get());
    for _ in 0..4 {
        let [returned] = sent(&mut dispatcher)[..] else { panic!() };
        dispatcher.handle_undelivered(START, PORT, &returned.mad.header);
        dispatcher.handle_undelivered(START, PORT, &returned.mad.header);
    }
    assert_eq!(failure(&mut dispatcher).to_string(), "no response after 4 tries");
}

#[test]
fn a_refused_send_and_a_lost_port_end_transactions_with_their_cause() {
    let mut dispatcher = limited(|limits| limits.gsi_window = 1);
    (0..4).for_each(|_| _ = ask(&mut dispatcher, PEER, get()));
    let refused = dispatcher.poll_transmit().unwrap();
    dispatcher.handle_send_failure(START, &refused, &"no route");
    assert_eq!(failure(&mut dispatcher), Failure::SendFailed("no route".into()));

    dispatcher.handle_port_gone(START, PORT);
    let is_gone = |event: &Event| matches!(event, Event::Failed { cause: Failure::PortGone, .. });
    assert_eq!(events(&mut dispatcher).iter().filter(|event| is_gone(event)).count(), 3);
    assert_eq!((dispatcher.poll_transmit(), dispatcher.poll_timeout()), (None, None));
}

#[test]
fn traps_and_reports_are_answered_with_the_whole_tid() {
    let cases = [(Class::SUBNET_LID_ROUTED, 0x05, 0x07), (Class::SUBNET_ADMIN, 0x06, 0x86)];
    for (class, method, response_method) in cases {
        let mut dispatcher = Dispatcher::new(0);
        ask(&mut dispatcher, PEER, mad(class, Method(method)));
        let mut notice = sent(&mut dispatcher)[0].mad;
        notice.header.set_tid_high(0xabcd);
        dispatcher.respond(START, PEER, &notice, mad(class, Method::GET)).unwrap();
        let response = sent(&mut dispatcher)[0].mad;
        assert_eq!(response.header.method(), Method(response_method));
        assert_eq!(response.as_bytes()[8..16], notice.as_bytes()[8..16]);
        dispatcher.handle_mad(START, &PEER, &response);
        assert!(matches!(events(&mut dispatcher)[..], [Event::Response { .. }]));
    }
}

#[test]
fn sends_wait_for_nothing_and_differ_in_tid() {
    let mut dispatcher = Dispatcher::new(0);
    (0..2).for_each(|_| dispatcher.send(PEER, mad(Class(9), Method::SEND)).unwrap());
    let [first, second] = sent(&mut dispatcher)[..] else { panic!() };
    assert_ne!(first.mad.header.tid_low(), second.mad.header.tid_low());
    assert_eq!((first.response_timeout, dispatcher.poll_timeout()), (None, None));
}
