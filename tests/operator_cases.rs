//! Ways in which other brokers have failed their operators.

use std::thread;

use serde_json::{Value, json};

use crate::support::{Broker, Frame, epoch_millis, numbered, numbers, sends, three_ways, wait_until};

fn age(broker: &Broker) -> u64 {
    broker.queue("q").number("oldest_message_age_ms")
}

#[test]
fn a_retry_on_a_shared_dead_letter_queue_returns_each_chosen_message_once_to_its_own_queue() {
    let config = "address-settings.'#' = { dead-letter-address = 'dead', max-delivery-attempts = 1 }
        queues.failing = { address = 'news', routing-type = 'MULTICAST' }
        queues.bystander = { address = 'news', routing-type = 'MULTICAST' }";
    three_ways(config, |broker| {
        let batch =
            |to, first| (first..first + 300).map(move |n| Frame::send(to, numbered(n, 1000)).with("odd", n % 2));
        for (to, from, first) in [("plain", "plain", 0), ("dead", "", 300), ("/topic/news", "news::failing", 600)] {
            broker.send_all(batch(to, first));
            if !from.is_empty() {
                let mut consumer = broker.subscriber(from, &[]);
                let refusals = Vec::from_iter(consumer.messages(300).iter().map(|held| consumer.answer("NACK", held)));
                consumer.request_all(refusals);
            }
            broker.wait_for_queue("dead", "message_count", first + 300);
        }
        broker.interlude();
        assert_eq!(broker.act("dead", "retry", json!({"selector": "odd = 1"})), 300);
        broker.interlude();
        assert_eq!(broker.act("dead", "retry", json!({"selector": "odd = 1"})), 0);

        assert_eq!(numbers(&broker.drain("plain")), Vec::from_iter((1..300).step_by(2)));
        assert_eq!(["failing", "bystander"].map(|name| broker.queue(name).number("message_count")), [150, 300]);
        assert_eq!(
            numbers(&broker.subscriber("news::failing", &[]).consume(150)),
            Vec::from_iter((601..900).step_by(2))
        );
        assert_eq!(numbers(&broker.drain("dead")), Vec::from_iter((0..900).filter(|n| n % 2 == 0 || n / 300 == 1)));
    });
}

#[test]
fn a_quiet_queue_with_a_hung_consumer_shows_its_age_and_who_holds_it() {
    three_ways("", |broker| {
        broker.send_all([Frame::send("q", "tomorrow").with("AMQ_SCHEDULED_DELAY", 86_400_000)]);
        assert_eq!(broker.queue("q").field("oldest_message_age_ms"), Value::Null);
        broker.let_page();
        // The sender's clock is years behind.
        let began = epoch_millis();
        broker.send_all(sends("q", 0..3, 100).map(|frame| frame.with("timestamp", 1_000_000)));
        let sent = epoch_millis();
        broker.interlude();
        assert_eq!(broker.queue("q").field("oldest_message_holder"), Value::Null);

        let mut hung = broker.connect_with("1.2", &[("client-id", "hung-worker")]);
        hung.subscribe("q", "client-individual");
        hung.messages(3);
        wait_until("the messages to age", || epoch_millis() > sent + 200);
        assert!((200..=epoch_millis() - began + 60_000).contains(&age(broker)));
        assert!(broker.metric(r#"queue_oldest_message_age_seconds{address="q",queue="q"}"#) >= 0.2);
        assert_eq!(broker.queue("q").field("oldest_message_holder/client_id"), "hung-worker");
    });
}

#[test]
fn a_scheduled_message_waits_only_from_when_it_is_due() {
    three_ways("", |broker| {
        let due = epoch_millis() + 500;
        broker.send_all([Frame::send("q", "").with("AMQ_SCHEDULED_TIME", due)]);
        broker.wait_for_queue("q", "scheduled_count", 0);
        broker.interlude();
        let (earliest, age, latest) = (epoch_millis(), age(broker), epoch_millis());
        assert!((earliest..=latest).contains(&(due + age)), "{age} ms at {} ms after it was due", latest - due);
    });
}

#[test]
fn a_message_that_has_just_fallen_due_does_not_hide_one_that_has_waited_longer() {
    let broker = Broker::start("");
    broker.send_all([Frame::send("q", "").with("AMQ_SCHEDULED_DELAY", 300), Frame::send("q", "")]);
    let sent = epoch_millis();
    broker.wait_for_queue("q", "scheduled_count", 0);
    assert!(epoch_millis() - sent <= age(&broker));
}

#[test]
fn ten_thousand_visits_with_a_queue_each_leave_nothing_behind() {
    let mut broker = Broker::with_settings("tab.#", "auto-delete-queues = true\nmax-size-bytes = 0");
    thread::scope(|scope| {
        for relay in 0..4 {
            let broker = &broker;
            scope.spawn(move || {
                for connection in 0..25 {
                    let mut client = broker.connect();
                    let names = Vec::from_iter((0..100).map(|tab| format!("/queue/tab.{relay}-{connection}-{tab}")));
                    client.request_all(names.iter().map(|name| Frame::subscribe(name, "client-individual")));
                    client.request_all(names.iter().map(|name| Frame::send(name, "welcome")));
                    client.consume(names.len());
                }
            });
        }
    });
    let counts = |broker: &Broker| ["queue_count", "address_count"].map(|name| broker.get("/broker").number(name));
    wait_until("the queues and addresses to go", || counts(&broker) == [0, 0]);
    assert!(!broker.scrape().contains("tab."));
    broker.compact();
    wait_until("the page files to go", || broker.folder.bytes_in("data/paging") == 0);
    broker.kill_and_restart();
    assert_eq!(counts(&broker), [0, 0]);
}
