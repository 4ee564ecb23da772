//! Sending and browsing through the admin API.

use serde_json::{Value, json};

use crate::support::{Broker, Frame, column, epoch_millis, numbered, percent_encoded, sends, three_ways};

fn send(broker: &Broker, address: &str, message: Value) -> Value {
    broker.api("POST", &format!("/addresses/{address}/messages"), message).ok().json()
}

fn numbers(items: &[Value]) -> Vec<u64> {
    items.iter().map(|item| item["body"].as_str().unwrap()[..15].parse().unwrap()).collect()
}

#[test]
fn a_sent_message_is_durable_and_arrives_with_its_headers() {
    three_ways("journal.file-size = '64KiB'", |broker| {
        let long = String::from_utf8(numbered(7, 900_000)).unwrap();
        send(broker, "q", json!({"body": "héllo", "headers": {"colour": "red", "n": 5, "priority": 9}}));
        send(broker, "q", json!({"body": "AP8A", "body_encoding": "base64"}));
        send(broker, "q", Value::Null);
        send(broker, "q", json!({"body": long}));
        broker.interlude();
        let shown = broker.items("/queues/q/messages?limit=3");
        assert_eq!(column(&shown[..3], "body"), json!(["héllo", "AP8A", ""]));
        assert_eq!(column(&shown, "body_encoding"), json!(["text", "base64", "text", "text"]));
        let messages = broker.drain("q");
        messages[0].assert_has(&[("colour", "red"), ("n", "5"), ("priority", "9")]);
        let bodies = Vec::from_iter(messages.iter().map(|message| &message.body[..]));
        assert!(bodies == ["héllo".as_bytes(), &[0, 255, 0], &[], long.as_bytes()]);
    });
}

#[test]
fn a_send_meets_the_same_rules_as_any_other() {
    let broker = Broker::with_settings("q", "address-full-policy = 'FAIL'\nmax-size-messages = 1");
    let once = json!({"headers": {"producer-id": "p", "producer-sequence": 0}});
    assert_eq!([(); 2].map(|()| send(&broker, "q", once.clone())["duplicate"].clone()), [false, true]);
    let refused = broker.api("POST", "/addresses/q/messages", Value::Null);
    assert_eq!((refused.status, refused.field("code")), (507, json!("address-full")));
    let headers = Value::from_iter((0..1001).map(|number| (format!("h{number}"), number)));
    let refused = broker.api("POST", "/addresses/other/messages", json!({"headers": headers}));
    assert_eq!((refused.status, refused.field("code")), (413, json!("too-large")));

    let mut subscriber = broker.subscriber("/topic/news", &[]);
    send(&broker, "news", json!({"body": "extra"}));
    assert_eq!(subscriber.message().text(), "extra");
}

#[test]
fn a_browse_pages_through_any_depth_by_offset_and_takes_nothing() {
    three_ways("", |broker| {
        let colour = |number| if number % 1000 == 999 { "red" } else { "blue" };
        let frames = sends("q", 0..5000, 100).zip(0..);
        broker
            .send_all(frames.map(|(frame, number)| frame.with("colour", colour(number)).with("priority", number % 3)));
        broker.interlude();
        assert_eq!(numbers(&broker.items("/queues/q/messages?limit=1000")), Vec::from_iter(0..5000));
        let red = broker.items(&format!("/queues/q/messages?limit=2&selector={}", percent_encoded("colour = 'red'")));
        assert_eq!(numbers(&red), [999, 1999, 2999, 3999, 4999]);
        assert_eq!(red[0]["headers"]["colour"], "red");

        let last = broker.get(&format!("/queues/q/messages?limit=1000&after={}", red[3]["offset"]));
        assert_eq!([last.field("next"), last.field("total")], [Value::Null, json!(5000)]);
        assert!(broker.items(&format!("/queues/q/messages?after={}", u64::MAX)).is_empty());
        assert_eq!(broker.queue("q").number("message_count"), 5000);
    });
}

#[test]
fn a_browse_tells_who_holds_a_message_and_when_one_is_due() {
    three_ways("", |broker| {
        let due = epoch_millis() + 3_600_000;
        broker.send_all(sends("q", 0..2, 100).chain([Frame::send("q", "later").with("AMQ_SCHEDULED_TIME", due)]));
        broker.interlude();
        let mut consumer = broker.subscriber("q", &[("prefetch-count", "1")]);
        consumer.message();
        let (shown, holder) = (broker.items("/queues/q/messages"), broker.get("/consumers").field("items/0/id"));
        assert_eq!(column(&shown, "state"), json!(["delivering", "ready", "scheduled"]));
        assert_eq!(column(&shown, "consumer"), json!([holder, null, null]));
        assert_eq!(column(&shown, "delivery_count"), json!([1, 0, 0]));
        assert_eq!(column(&shown, "deliver_at"), json!([null, null, due]));
    });
}

#[test]
fn a_browse_shows_the_start_of_large_bodies_in_pages_of_bounded_size() {
    three_ways("", |broker| {
        broker.send_all(sends("q", 0..20, 600_000));
        broker.interlude();
        assert!(broker.get("/queues/q/messages").field("next").is_string());
        let shown = broker.items("/queues/q/messages");
        assert_eq!(numbers(&shown), Vec::from_iter(0..20));
        assert_eq!([&shown[19]["body_size"], &shown[19]["body_truncated"]], [&json!(600_000), &json!(true)]);
        assert!(numbered(19, 600_000).starts_with(shown[19]["body"].as_str().unwrap().as_bytes()));
    });
}
