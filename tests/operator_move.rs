//! Moving messages to another queue, and retrying dead letters.

use std::io::Write;
use std::net::TcpStream;
use std::thread;

use serde_json::{Value, json};

use crate::support::{
    Broker, Frame, assert_mentions, column, epoch_millis, number, numbered, numbers, sends, texts, three_ways,
    wait_until,
};

#[test]
fn a_move_takes_the_chosen_messages_in_order_to_a_target_that_it_creates() {
    three_ways("", |broker| {
        broker.send_all(sends("q", 0..5000, 100).zip(0..).map(|(frame, n)| frame.with("n", n)));
        broker.interlude();
        let offsets = column(broker.get("/queues/q/messages?limit=3").field("items").as_array().unwrap(), "offset");
        for (mut choice, count) in
            [(json!({"offsets": offsets}), 3), (json!({"limit": 4097}), 4097), (json!({"selector": "n < 4900"}), 800)]
        {
            choice["target"] = "other".into();
            assert_eq!(broker.act("q", "move", choice), count);
        }
        broker.interlude();
        let moved = broker.drain("other");
        assert_eq!(numbers(&moved), Vec::from_iter(0..4900));
        moved[7].assert_has(&[("n", "7"), ("_AMQ_ORIG_QUEUE", "q")]);
        broker.assert_drains("q", 4900..5000);
    });
}

#[test]
fn large_bodies_and_schedules_move_along() {
    three_ways("", |broker| {
        let due = epoch_millis() + 3_600_000;
        broker.send_all(sends("q", 0..3, 700_000).chain([Frame::send("q", "later").with("AMQ_SCHEDULED_TIME", due)]));
        broker.interlude();
        assert_eq!(broker.act("q", "move", json!({"target": "other"})), 4);
        broker.api("DELETE", "/addresses/q", Value::Null).ok();
        broker.interlude();
        let mut consumer = broker.subscriber("other", &[]);
        assert_eq!(numbers(&consumer.consume(3)), [0, 1, 2]);
        consumer.assert_nothing_more_from("other");
        assert_eq!(column(&broker.items("/queues/other/messages"), "deliver_at"), json!([due]));
    });
}

#[test]
fn a_message_whose_time_has_come_is_not_scheduled_again_by_a_move() {
    let broker = Broker::start("");
    broker.send_all([Frame::send("q", "first").with("AMQ_SCHEDULED_DELAY", 1), Frame::send("q", "second")]);
    broker.wait_for_queue("q", "scheduled_count", 0);
    broker.act("q", "move", json!({"target": "other"}));
    assert_eq!(column(&broker.items("/queues/other/messages"), "deliver_at"), json!([null, null]));
}

#[test]
fn a_full_target_stops_a_move_which_says_how_far_it_got_and_drops_nothing() {
    for policy in ["DROP", "FAIL", "BLOCK"] {
        let broker =
            Broker::with_settings("small", &format!("address-full-policy = '{policy}'\nmax-size-messages = 30"));
        broker.send_all(sends("q", 0..100, 100));
        let stopped = broker.api("POST", "/queues/q/move", json!({"target": "small"}));
        assert_eq!((stopped.status, stopped.number("count")), (507, 30));
        assert_mentions(&stopped.text, &["address-full", "after 30 messages", "max-size-messages = 30"]);
        broker.assert_drains("small", 0..30);
        broker.assert_drains("q", 30..100);
    }
}

#[test]
fn a_move_leaves_the_last_disk_space_to_consumers_and_a_purge_needs_none() {
    let mut broker = Broker::start("");
    broker.send_all(sends("q", 0..10, 100));
    broker.folder.write_config("min-disk-free = '1000000TiB'");
    broker.stop_and_restart();
    assert_eq!(broker.api("POST", "/queues/q/move", json!({"target": "other"})).field("code"), "disk-full");
    assert_eq!(broker.act("q", "purge", Value::Null), 10);
}

#[test]
fn what_no_queue_of_the_target_wants_stays_and_does_not_use_up_the_limit() {
    let broker = Broker::start("queues.odd = { address = 'news', routing-type = 'MULTICAST', filter = 'odd = 1' }");
    broker.send_all(sends("q", 0..8, 100).zip(0..).map(|(frame, n)| frame.with("odd", n % 2)));
    assert_eq!(broker.act("q", "move", json!({"target": "news", "limit": 3})), 3);
    assert_eq!(numbers(&broker.drain("q")), [0, 2, 4, 6, 7]);
    assert_eq!(numbers(&broker.subscriber("news::odd", &[]).consume(3)), [1, 3, 5]);
}

#[test]
fn a_move_within_a_full_address_works_but_never_into_the_queue_itself() {
    let broker = Broker::start(
        "queues = { a.address = 'work', b.address = 'work' }
         address-settings.work = { address-full-policy = 'FAIL', max-size-messages = 4 }",
    );
    broker.send_all(sends("work::a", 0..4, 100));
    let refused = broker.api("POST", "/queues/a/move", json!({"target": "work"}));
    assert_eq!((refused.status, refused.number("count")), (409, 0));
    assert_eq!(broker.act("a", "move", json!({"target": "work::b"})), 4);
    assert_eq!(numbers(&broker.subscriber("work::b", &[]).consume(4)), [0, 1, 2, 3]);
}

#[test]
fn a_move_that_empties_an_auto_delete_queue_succeeds() {
    let mut broker = Broker::with_settings("q", "auto-delete-queues = true");
    // Offsets that are set aside for messages that are not durable leave a gap behind the last message.
    broker.send_all(sends("q", 0..2000, 1000).chain([Frame::send("q", "").with("persistent", false)]));
    broker.kill_and_restart();
    assert_eq!(broker.act("q", "move", json!({"target": "other"})), 2000);
    wait_until("the queue to go", || broker.names("/queues") == ["other"]);
}

#[test]
fn a_rewound_message_that_the_filter_turns_away_is_neither_shown_nor_moved() {
    let broker = Broker::start("address-settings.q.retention-time = '1h'\nqueues.q.filter = 'wanted = 1'");
    broker.send_all([Frame::send("q", "no"), Frame::send("q", "yes").with("wanted", 1)]);
    broker.act("q", "rewind", json!({"from_offset": "first"}));
    assert_eq!(column(&broker.items("/queues/q/messages"), "body"), json!(["yes"]));
    assert_eq!(broker.act("q", "move", json!({"target": "other"})), 1);
    assert_eq!(texts(&broker.drain("other")), ["yes"]);
}

#[test]
fn a_kill_during_a_move_leaves_each_message_in_exactly_one_queue() {
    const COUNT: u64 = 9000;
    let mut broker = Broker::start("address-settings.'#'.max-size-bytes = '256KiB'\nqueues.other = {}");
    broker.send_all(sends("q", 0..COUNT, 1000));
    for _ in 0..3 {
        let (before, body) = (broker.queue("other").number("message_count"), r#"{"target": "other", "limit": 3000}"#);
        let mut request = TcpStream::connect(&broker.admin).unwrap();
        let head = format!("POST /api/v1/queues/q/move HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}", body.len());
        write!(request, "{head}\r\n\r\n{body}").unwrap();
        wait_until("the move to begin", || broker.queue("other").number("message_count") > before);
        broker.kill_and_restart();
    }
    let moved = broker.queue("other").number("message_count");
    broker.assert_drains("other", 0..moved);
    broker.assert_drains("q", moved..COUNT);
}

#[test]
fn moves_that_race_a_consumer_expiry_and_dead_lettering_lose_and_repeat_nothing() {
    const COUNT: u64 = 6000;
    let broker = Broker::start(
        "queues = { a = {}, b = {}, expired = {}, 'DLQ.q' = {} }
         address-settings.'#'.expiry-address = 'expired'
         address-settings.q = { max-size-bytes = 0, max-delivery-attempts = 1 }",
    );
    let brief =
        |(frame, n): (Frame, u64)| if n % 5 == 0 { frame.with("expires", epoch_millis() + n % 400) } else { frame };
    broker.send_all(sends("q", 0..COUNT, 1000).zip(0..).map(brief));
    let mut consumer = broker.subscriber("q", &[("prefetch-count", "20")]);
    let (mut seen, moved) = thread::scope(|scope| {
        let consuming = scope.spawn(move || {
            let mut seen = Vec::new();
            loop {
                match consumer.message() {
                    last if last.body == b"the end" => break consumer.ack(&last),
                    bad if number(&bad) % 2 == 1 => consumer.nack(&bad),
                    good => {
                        consumer.ack(&good);
                        seen.push(number(&good));
                    }
                }
            }
            seen
        });
        let broker = &broker;
        let moves = ["a", "b"].map(|target| scope.spawn(move || broker.act("q", "move", json!({"target": target}))));
        let moved = moves.map(|moving| moving.join().unwrap());
        broker.connect().send("q", "the end");
        (consuming.join().unwrap(), moved)
    });
    broker.wait_for_queue("q", "message_count", 0);
    assert_eq!(["a", "b"].map(|name| broker.queue(name).number("added_count")), moved);
    wait_until("all that expires to do so", || {
        ["a", "b"].iter().all(|name| {
            broker
                .items(&format!("/queues/{name}/messages?limit=1000"))
                .iter()
                .all(|item| item["headers"]["expires"].as_str().is_none_or(|time| time == "0"))
        })
    });
    seen.extend(["a", "b", "DLQ.q", "expired"].into_iter().flat_map(|name| numbers(&broker.drain(name))));
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(0..COUNT));
}

#[test]
fn a_retry_by_offset_or_of_the_first_n_starts_the_attempts_again_and_remakes_a_deleted_queue() {
    three_ways("address-settings.q.max-delivery-attempts = 1", |broker| {
        broker.send_all(sends("q", 0..3, 100).chain([Frame::send("q", numbered(3, 600_000))]));
        let mut consumer = broker.subscriber("q", &[]);
        consumer.messages(4).iter().for_each(|message| consumer.nack(message));
        consumer.disconnect();
        broker.wait_for_queue("DLQ.q", "message_count", 4);
        broker.api("DELETE", "/queues/q", Value::Null).ok();
        broker.interlude();
        let last = broker.get("/queues/DLQ.q/messages").field("items/3/offset");
        assert_eq!(broker.act("DLQ.q", "retry", json!({"offsets": [last]})), 1);
        assert_eq!(broker.act("DLQ.q", "retry", json!({"limit": 2})), 2);
        broker.interlude();
        let retried = broker.drain("q");
        assert_eq!(numbers(&retried), [3, 0, 1]);
        retried[0].assert_has(&[("JMSXDeliveryCount", "1")]);
        broker.assert_drains("DLQ.q", 2..3);
    });
}
