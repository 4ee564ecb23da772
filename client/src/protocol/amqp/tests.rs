//! The client against a scripted broker, for what real ones seldom do.

use spillway_message::value::Value;
use spillway_wire::amqp::*;

use super::Amqp;
use crate::protocol::{AckMode, Event, Outgoing, Protocol, Subscription, Tag, Window};

const ACCEPTED: Option<State> = Some(State::Accepted(Accepted {}));

fn connected(window: u32) -> Amqp {
    let mut client = Amqp::default();
    tell(&mut client, &Open { max_frame_size: Some(512), idle_time_out: Some(3000), ..Open::default() });
    tell(&mut client, &Begin { incoming_window: window, ..Begin::default() });
    client
}

/// Describes the events that `input` causes.
fn feed(client: &mut Amqp, mut input: &[u8]) -> Vec<String> {
    let mut events = Vec::new();
    loop {
        match client.next_event(input) {
            Err(error) => return vec![error.to_string()],
            Ok(None) => return events,
            Ok(Some((event, taken))) => {
                input = &input[taken..];
                match event {
                    Event::Confirmed(number) => events.push(format!("confirmed {number}")),
                    Event::Message(message) => events.push(message.body.escape_ascii().to_string()),
                    Event::EndOfBrowse => events.push("end".into()),
                    _ => {}
                }
            }
        }
    }
}

fn tell<'a>(client: &mut Amqp, performative: &impl Composite<'a>) -> Vec<String> {
    let mut input = Vec::new();
    write_frame(&mut input, 0, performative);
    feed(client, &input)
}

fn transfer(client: &mut Amqp, transfer: Transfer, payload: &[u8]) -> Vec<String> {
    let mut input = Vec::new();
    write_transfer(&mut input, 0, 512, &transfer, &mut [payload]);
    feed(client, &input)
}

fn deliver(client: &mut Amqp, id: u32) {
    assert_eq!(
        transfer(client, Transfer { delivery_id: Some(id), ..Transfer::default() }, b"\0\x53\x75\xa0\x01m"),
        ["m"]
    );
}

/// Describes the frames that the client has written.
fn written(client: &mut Amqp) -> Vec<String> {
    client.flush();
    let output = std::mem::take(client.output());
    let (mut rest, mut frames) = (&output[..], Vec::new());
    while let Some(frame) = Frame::read(rest, 512).unwrap() {
        rest = &rest[frame.len..];
        frames.push(match frame.performative.unwrap() {
            Performative::Transfer(it) => {
                format!("{} {}", if it.more { "part" } else { "send" }, it.delivery_id.unwrap())
            }
            Performative::Disposition(it) => format!("accept {}-{}", it.first, it.last.unwrap()),
            Performative::Flow(it) => format!("credit {}", it.link_credit.unwrap()),
            Performative::Attach(_) => "attach".into(),
            Performative::Detach(_) => "detach".into(),
            Performative::Close(_) => "close".into(),
            other => panic!("{other:?}"),
        });
    }
    frames
}

fn sending(window: u32) -> Amqp {
    let mut client = connected(window);
    client.open_sender("q", true, &[]).unwrap();
    tell(&mut client, &Attach { name: "link-0", role: Role::Receiver, ..Attach::default() });
    assert_eq!(written(&mut client), ["attach"]);
    client
}

fn credit(handle: u32, credit: u32, incoming_window: u32) -> Flow {
    Flow { handle: Some(handle), link_credit: Some(credit), incoming_window, ..Flow::default() }
}

fn answer(first: u32, last: u32, state: Option<State>) -> Disposition {
    Disposition { role: Role::Receiver, first, last: Some(last), settled: true, state }
}

fn receiving(ack: AckMode, prefetch: u64, browse: bool) -> Amqp {
    let mut client = connected(100);
    let window = Window::Unlimited;
    client.subscribe(
        0,
        &Subscription { destination: "q", ack, prefetch, window, selector: None, durable: None, browse, headers: &[] },
    );
    assert_eq!(written(&mut client), ["attach"]);
    tell(&mut client, &Attach { name: "link-0", source: Some(Source::default()), ..Attach::default() });
    client
}

#[test]
fn a_message_waits_for_credit_and_then_for_the_window() {
    let mut client = sending(2);
    client.send(&Outgoing { body: [&[1; 600], &[2; 600]], ..Outgoing::default() });
    assert!(written(&mut client).is_empty() && !client.can_send());
    tell(&mut client, &credit(0, 1, 2));
    assert_eq!(written(&mut client), ["part 0", "part 0"]);
    tell(&mut client, &Flow { next_incoming_id: Some(2), incoming_window: 2, ..Flow::default() });
    assert_eq!(written(&mut client), ["send 0"]);
    assert!(client.can_send());
}

#[test]
fn each_send_is_confirmed_once_whatever_the_ranges() {
    let mut client = sending(100);
    tell(&mut client, &credit(0, 100, 100));
    (10..13).for_each(|number| client.send(&Outgoing { confirm: Some(number), ..Outgoing::default() }));
    assert_eq!(tell(&mut client, &answer(1, 1, ACCEPTED)), ["confirmed 11"]);
    assert_eq!(tell(&mut client, &answer(u32::MAX, 1 << 30, ACCEPTED)), ["confirmed 10", "confirmed 12"]);
}

#[test]
fn a_rejection_shows_its_description_condition_and_code() {
    let mut client = sending(100);
    tell(&mut client, &credit(0, 100, 100));
    client.send(&Outgoing::default());
    let info = Entries::Given(&[("error-code", Value::String("address-full"))]);
    let error = Some(Error { condition: Symbol("amqp:resource-limit-exceeded"), description: Some("q is full"), info });
    assert_eq!(
        tell(&mut client, &answer(0, 0, Some(State::Rejected(Rejected { error })))),
        ["the broker refused: q is full (amqp:resource-limit-exceeded, address-full)"]
    );
}

#[test]
fn a_transaction_waits_for_its_id_and_the_next_finds_one_ready() {
    let mut client = sending(100);
    tell(&mut client, &credit(0, 100, 100));
    client.begin(7);
    client.send(&Outgoing { transaction: Some(7), ..Outgoing::default() });
    client.commit(7);
    tell(&mut client, &Attach { name: "link-1", handle: 1, role: Role::Receiver, ..Attach::default() });
    tell(&mut client, &credit(1, 100, 100));
    assert_eq!(written(&mut client), ["attach", "send 0", "send 1"]);
    for id in 0..2 {
        tell(&mut client, &answer(id, id, Some(State::Declared(Declared { txn_id: &[id as u8] }))));
    }
    assert_eq!(written(&mut client), ["send 2", "send 3"]);
    assert_eq!(tell(&mut client, &answer(2, 3, ACCEPTED)), ["confirmed 7"]);
    client.begin(8);
    client.send(&Outgoing { transaction: Some(8), ..Outgoing::default() });
    assert!(client.can_send());
}

#[test]
fn acknowledgements_leave_in_runs_and_the_last_ones_bring_no_credit() {
    let mut client = receiving(AckMode::Client, 4, false);
    assert_eq!(written(&mut client), ["credit 4"]);
    [0, 1, 3, 4].into_iter().for_each(|id| deliver(&mut client, id));
    assert!(written(&mut client).is_empty());
    client.ack(0, &Tag { number: 3, ..Tag::default() }, None);
    assert_eq!(written(&mut client), ["accept 0-1", "accept 3-3", "credit 3"]);
    client.ack(0, &Tag { number: 4, ..Tag::default() }, None);
    client.disconnect();
    assert_eq!(written(&mut client), ["accept 4-4", "detach"]);
    tell(&mut client, &Detach::default());
    assert_eq!(written(&mut client), ["close"]);
}

#[test]
fn frames_are_joined_and_an_aborted_message_is_dropped() {
    let mut client = receiving(AckMode::Auto, 4, false);
    let first = |id| Transfer { delivery_id: Some(id), more: true, ..Transfer::default() };
    assert!(transfer(&mut client, first(0), b"\0\x53\x75\xa0\x02x").is_empty());
    assert!(transfer(&mut client, Transfer { aborted: true, ..Transfer::default() }, b"").is_empty());
    assert!(transfer(&mut client, first(1), b"\0\x53\x75\xa0\x02a").is_empty());
    assert_eq!(transfer(&mut client, Transfer::default(), b"b"), ["ab"]);
}

#[test]
fn only_a_drain_that_brings_nothing_ends_a_browse() {
    let mut client = receiving(AckMode::ClientIndividual, u64::MAX, true);
    let drained = |count| Flow { delivery_count: Some(count), drain: true, ..credit(0, 0, 100) };
    assert_eq!(written(&mut client), ["credit 1000"]);
    deliver(&mut client, 0);
    assert!(tell(&mut client, &drained(1000)).is_empty());
    assert_eq!(written(&mut client), ["credit 1000"]);
    assert!(tell(&mut client, &drained(1000)).is_empty());
    assert_eq!(tell(&mut client, &drained(2000)), ["end"]);
}

#[test]
fn keep_alives_come_at_half_of_the_brokers_time_out() {
    assert_eq!(connected(1).idle_limits().keep_alive.as_millis(), 1500);
}
