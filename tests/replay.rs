//! `from-offset`, and rewinding a queue.

use std::ops::Range;

use serde_json::json;
use spillway_message::Transferred;
use spillway_message::value::Value;

use crate::support::amqp::{Entries, Performative, Source, next, source};
use crate::support::{
    Broker, Client, Frame, epoch_millis, numbered, numbers, sends, texts, three_ways, transacted, wait_until,
};

const RETAINING: &str = "address-settings.'#'.retention-time = '1h'";

/// A time after all that has been sent, and not after anything that will be.
fn moment() -> u64 {
    let moment = epoch_millis() + 1;
    wait_until("the next millisecond", || epoch_millis() >= moment);
    moment
}

fn rfc_3339(epoch_ms: u64) -> String {
    jiff::Timestamp::from_millisecond(epoch_ms as i64).unwrap().to_string()
}

fn durable(broker: &Broker, destination: &str, start: Option<&str>) -> Client {
    let mut client = broker.connect_with("1.2", &[("client-id", "c")]);
    let subscribe = Frame::subscribe(destination, "client-individual").with("durable-subscription-name", "s");
    client.request(start.into_iter().fold(subscribe, |frame, start| frame.with("from-offset", start)));
    client
}

fn coloured(numbers: Range<u64>) -> impl Iterator<Item = Frame> {
    let colour = |(frame, number): (Frame, u64)| frame.with("colour", if number % 100 == 0 { "red" } else { "grey" });
    sends("/topic/t", numbers.clone(), 1000).zip(numbers).map(colour)
}

#[test]
fn a_reader_starts_at_the_first_the_next_an_offset_or_a_time_and_goes_on_with_new_messages() {
    three_ways(RETAINING, |broker| {
        broker.send_all(sends("q", 0..400, 1000));
        let time = rfc_3339(moment());
        broker.send_all(sends("q", 400..800, 1000));
        broker.interlude();
        let starts = [
            (time.as_str(), 400),
            ("first", 0),
            ("next", 800),
            ("123", 123),
            ("800", 800),
            ("1999-01-01T01:00:00+01:00", 0),
            ("2999-01-01T00:00:00Z", 800),
        ];
        let readers = starts.map(|(start, first)| (broker.subscriber("q", &[("from-offset", start)]), first));
        broker.send_all(sends("q", 800..801, 1000));
        for (mut reader, first) in readers {
            assert_eq!(numbers(&reader.consume(801 - first as usize)), Vec::from_iter(first..801));
        }
        broker.assert_drains("q", 0..801);
    });
}

#[test]
fn a_start_that_means_nothing_is_refused() {
    let broker = Broker::start(RETAINING);
    for start in ["last", "-1", "2027-01-01", ""] {
        let error = broker.connect().refused(Frame::subscribe("q", "auto").with("from-offset", start));
        error.assert_has(&[("error-code", "invalid")]);
    }
}

#[test]
fn a_wildcard_cannot_be_replayed() {
    let error =
        Broker::start(RETAINING).connect().refused(Frame::subscribe("/topic/a.*", "auto").with("from-offset", 0));
    assert!(error.header("message").contains("wildcard"), "{error:?}");
}

#[test]
fn a_transactions_messages_have_the_time_of_its_commit() {
    let broker = Broker::start(RETAINING);
    let mut client = broker.connect();
    client.request_all(transacted(sends("q", 1..3, 100)));
    broker.send_all(sends("q", 0..1, 100));
    let time = moment();
    client.request(Frame::transaction("COMMIT", "t"));
    broker.assert_replays("q", rfc_3339(time), 1..3);
}

#[test]
fn an_offset_in_a_gap_means_the_next_message() {
    let mut broker = Broker::start(RETAINING);
    broker.send_all(sends("q", 0..2, 100).chain([Frame::send("q", "forgotten").with("persistent", false)]));
    broker.kill_and_restart();
    broker.send_all(sends("q", 2..4, 100));
    broker.assert_replays("q", 1, 1..4);
    broker.assert_replays("q", 2, 2..4);
    broker.assert_replays("q", 1000, 2..4);
}

#[test]
fn a_replay_goes_by_offset_and_respects_schedules_and_expiry() {
    three_ways(&format!("{RETAINING}\naddress-settings.t.expiry-address = 'expired'"), |broker| {
        let send = |text: &str| Frame::send("/topic/t", text);
        broker.send_all([
            send("low").with("priority", 0),
            send("tomorrow").with("AMQ_SCHEDULED_DELAY", 86_400_000),
            send("stale").with("expires", 1),
            send("high").with("priority", 9),
        ]);
        broker.interlude();
        let mut reader = broker.subscriber("t", &[("from-offset", "first")]);
        assert_eq!(texts(&reader.consume(2)), ["low", "high"]);
        reader.assert_nothing_more_from("t");
        assert_eq!(broker.names("/addresses"), ["t"]);
    });
}

#[test]
fn a_selector_applies_to_history_and_to_what_follows() {
    three_ways(RETAINING, |broker| {
        broker.send_all(coloured(0..550));
        broker.interlude();
        let mut reader = broker.subscriber("t", &[("from-offset", "1"), ("selector", "colour = 'red'")]);
        broker.send_all(coloured(550..650));
        assert_eq!(numbers(&reader.consume(6)), [100, 200, 300, 400, 500, 600]);
        broker.wait_for_queue(&broker.names("/queues")[0], "message_count", 0);
        broker.assert_replays("t", "first", 0..650);
    });
}

#[test]
fn a_durable_subscription_resumes_where_it_acknowledged() {
    for destination in ["/topic/t", "/queue/q"] {
        three_ways(RETAINING, |broker| {
            broker.send_all(sends(destination, 0..10, 100));
            for (start, expected) in [(Some("2"), [2, 3]), (Some("first"), [4, 5]), (None, [6, 7])] {
                let mut reader = durable(broker, destination, start);
                assert_eq!(numbers(&reader.consume(2)), expected);
                reader.disconnect();
                broker.interlude();
            }
            broker.send_all(sends(destination, 10..11, 100));
            assert_eq!(broker.rewind("c.s", 6).ok().number("count"), 2);
            assert_eq!(numbers(&durable(broker, destination, None).consume(5)), [6, 7, 8, 9, 10]);
        });
    }
}

#[test]
fn a_rewind_adds_only_what_the_queue_no_longer_holds() {
    three_ways(RETAINING, |broker| {
        broker.send_all(sends("q", 0..300, 1000));
        let time = rfc_3339(moment());
        broker.send_all(sends("q", 300..600, 1000));
        broker.subscriber("q", &[]).consume(500);
        broker.wait_for_queue("q", "delivering_count", 0);
        broker.interlude();
        for (start, count) in [(json!(time), 200), (json!("next"), 0), (json!(100), 200), (json!("100"), 0)] {
            assert_eq!(broker.rewind("q", start).ok().number("count"), count);
        }
        for (queue, start, status) in [("q", json!(601), 409), ("q", json!("soon"), 400), ("none", json!(0), 404)] {
            assert_eq!(broker.rewind(queue, start).status, status);
        }
        broker.interlude();
        broker.assert_drains("q", 100..600);
    });
}

#[test]
fn a_rewind_reaches_waiting_consumers_and_keeps_to_the_queues_filter() {
    three_ways(RETAINING, |broker| {
        broker.send_all(coloured(0..250));
        broker.put_queue("red", json!({"address": "t", "routing_type": "multicast", "filter": "colour = 'red'"}));
        broker.interlude();
        let mut consumer = broker.subscriber("t::red", &[("selector", "colour IS NOT NULL")]);
        for _ in 0..2 {
            broker.rewind("red", "first").ok();
            assert_eq!(numbers(&consumer.consume(3)), [0, 100, 200]);
            broker.wait_for_queue("red", "message_count", 0);
        }
    });
}

#[test]
fn amqp_names_the_start_in_a_filter_or_in_the_address() {
    three_ways(RETAINING, |broker| {
        broker.send_all(sends("q", 0..300, 1000));
        let time = moment();
        broker.send_all(sends("q", 300..600, 1000));
        broker.interlude();
        let mut described = vec![0];
        [Value::Symbol("from-offset"), Value::String("first")].iter().for_each(|value| value.write(&mut described));
        let by_time = format!("/queue/q?from-offset={}", rfc_3339(time));
        for (address, filter, first) in [
            ("q", Some(Value::Timestamp(time as i64)), 300),
            ("q", Some(Value::Encoded(&described)), 0),
            ("q", Some(Value::Unsigned(7)), 7),
            ("q?from-offset=9", None, 9),
            (&by_time, None, 300),
        ] {
            let (mut peer, filter) = (broker.peer(), filter.map(|value| ("from-offset", value)));
            peer.receiver(0, Source { filter: Entries::Given(filter.as_slice()), ..source(address) }, 1);
            let (_, message) = peer.receive();
            let message = Transferred::read(&message);
            assert_eq!(message.sections.body, numbered(first, 1000));
            assert_eq!(message.delivery_annotations.get("x-opt-offset"), Value::Signed(first as i64));
        }
        let mut peer = broker.peer();
        peer.write_receiver(0, source("q?from-offset=601"));
        assert!(next!(peer, Attach).source.is_none());
        assert_eq!(next!(peer, Detach).error.unwrap().info.get("error-code"), Value::String("offset-out-of-range"));
        peer.assert_quiet();
    });
}
