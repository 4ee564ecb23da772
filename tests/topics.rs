//! Topics and durable subscriptions.

use serde_json::Value;

use crate::support::{Broker, Client, Frame, numbers, sends, texts, wait_until};

/// Attaches to the durable subscription `<client_id>.sub` of the topic `news`.
fn attach(broker: &Broker, client_id: &str) -> Client {
    let mut client = broker.connect_with("1.2", &[("client-id", client_id)]);
    client.request(Frame::subscribe("/topic/news", "client-individual").with("durable-subscription-name", "sub"));
    client
}

#[test]
fn every_subscriber_gets_what_is_sent_while_it_is_subscribed() {
    let broker = Broker::start("");
    let [mut producer, mut early, mut late] = [(); 3].map(|()| broker.connect());
    producer.request_all(sends("/topic/news", 0..5, 100));
    early.subscribe("/topic/news", "auto");
    producer.request_all(sends("/topic/news", 5..100, 100));
    late.subscribe("/topic/news", "client");
    producer.request_all(sends("/topic/news", 100..200, 100));

    assert_eq!(numbers(&early.messages(195)), Vec::from_iter(5..200));
    assert_eq!(numbers(&late.messages(100)), Vec::from_iter(100..200));
}

#[test]
fn two_subscriptions_of_one_connection_each_get_a_copy_to_acknowledge() {
    let broker = Broker::start("");
    for version in ["1.1", "1.2"] {
        let mut client = broker.connect_with(version, &[]);
        for id in ["a", "b"] {
            client
                .request(Frame::new("SUBSCRIBE").with("id", id).with("destination", "/topic/t").with("ack", "client"));
        }
        client.send("/topic/t", "both");
        let copies = client.consume(2);
        assert_ne!(copies[0].header("subscription"), copies[1].header("subscription"));
        assert_eq!(broker.address("t").number("message_count"), 0);
        client.disconnect();
    }
}

#[test]
fn a_plain_subscription_goes_with_its_subscriber_and_later_sends_are_counted_as_unrouted() {
    let mut broker = Broker::start("");
    for ending in ["UNSUBSCRIBE", "dropped socket", "kill"] {
        let mut client = broker.connect();
        client.subscribe("/topic/news", "client");
        client.request_all(sends("/topic/news", 0..5, 100));
        match ending {
            "UNSUBSCRIBE" => client.request(Frame::new("UNSUBSCRIBE").with("id", "/topic/news")),
            "dropped socket" => drop(client),
            _ => broker.kill_and_restart(),
        }
        wait_until(ending, || broker.get("/broker").number("queue_count") == 0);
    }
    broker.connect().request_all(sends("/topic/news", 0..3, 100));
    let address = broker.address("news");
    assert_eq!((address.number("unrouted_count"), address.number("size_bytes")), (3, 0));
}

#[test]
fn a_body_is_stored_once_and_kept_until_the_last_subscription_has_acknowledged_it() {
    let broker = Broker::start("");
    let mut subscribers = ["a", "b", "c"].map(|client_id| attach(&broker, client_id));
    broker.connect().request_all(sends("/topic/news", 0..100, 10_000));
    assert!(broker.get("/broker").number("journal/written_bytes") < 2_000_000);

    for subscriber in &mut subscribers {
        let address = broker.address("news");
        assert_eq!(address.number("message_count"), 100);
        assert!((1_000_000..1_100_000).contains(&address.number("size_bytes")), "{address:?}");
        assert_eq!(numbers(&subscriber.consume(100)), Vec::from_iter(0..100));
    }
    assert_eq!(broker.address("news").number("size_bytes"), 0);
}

#[test]
fn durable_subscriptions_collect_while_away_and_keep_their_own_places_across_restarts() {
    let mut broker = Broker::start("");
    attach(&broker, "away").disconnect();
    let mut present = attach(&broker, "present");
    broker.connect().request_all(sends("/topic/news", 0..10, 100));
    present.consume(4);
    broker.kill_and_restart();
    broker.connect().request_all(sends("/topic/news", 10..20, 100));
    broker.stop_and_restart();

    for (client_id, first) in [("away", 0), ("present", 4)] {
        assert_eq!(broker.queue(&format!("{client_id}.sub")).number("message_count"), 20 - first);
        assert_eq!(numbers(&attach(&broker, client_id).consume(20 - first as usize)), Vec::from_iter(first..20));
    }
}

#[test]
fn unsubscribe_detaches_a_durable_subscription_and_deletes_it_only_by_name() {
    let mut broker = Broker::start("");
    for name_header in ["durable-subscription-name", "durable-subscriber-name", "activemq.subscriptionName"] {
        let subscribe = Frame::subscribe("/topic/news", "client").with(name_header, "sub");
        let unsubscribe = Frame::new("UNSUBSCRIBE").with("id", "/topic/news");
        let mut client = broker.connect_with("1.2", &[("client-id", "app")]);
        client.request_all([
            subscribe.clone(),
            unsubscribe.clone(),
            Frame::send("/topic/news", name_header),
            subscribe,
        ]);
        assert_eq!(client.message().text(), name_header);

        client.request(unsubscribe.with(name_header, "sub"));
        broker.kill_and_restart();
        assert_eq!(broker.api("GET", "/queues/app.sub", Value::Null).status, 404, "{name_header}");
    }
}

#[test]
fn a_subscription_that_is_away_pages_while_a_live_one_keeps_up() {
    let broker = Broker::with_settings("news", "max-size-bytes = '256KiB'");
    attach(&broker, "away").disconnect();
    let mut live = attach(&broker, "live");
    let mut producer = broker.connect();
    std::thread::scope(|scope| {
        scope.spawn(|| producer.request_all(sends("/topic/news", 0..3000, 2000)));
        assert_eq!(numbers(&live.consume(3000)), Vec::from_iter(0..3000));
    });
    broker.wait_for_address("news", "paging", true);
    assert_eq!(numbers(&attach(&broker, "away").consume(3000)), Vec::from_iter(0..3000));
    broker.wait_for_address("news", "paged_messages", 0);
}

#[test]
fn a_queue_and_a_topic_of_one_name_stay_apart() {
    let broker = Broker::start("");
    let mut subscriber = broker.connect();
    subscriber.subscribe("/topic/same", "auto");
    broker.connect().request_all([Frame::send("/queue/same", "queued"), Frame::send("/topic/same", "published")]);
    assert_eq!(subscriber.message().text(), "published");
    assert_eq!(texts(&broker.drain("same")), ["queued"]);
    subscriber.assert_nothing_more_from("/topic/same");
}

#[test]
fn a_destination_without_a_prefix_can_be_made_a_topic_by_header_or_setting() {
    let broker = Broker::with_settings("by-setting", "default-address-routing-type = 'MULTICAST'");
    let by_header = Frame::subscribe("by-header", "auto").with("subscription-type", "MULTICAST");
    for (subscribe, send) in [
        (by_header, Frame::send("by-header", "all").with("destination-type", "MULTICAST")),
        (Frame::subscribe("by-setting", "auto"), Frame::send("by-setting", "all")),
    ] {
        let mut subscribers = [broker.connect(), broker.connect()];
        subscribers.iter_mut().for_each(|subscriber| subscriber.request(subscribe.clone()));
        broker.connect().request(send);
        assert_eq!(texts(&subscribers.map(|mut subscriber| subscriber.message())), ["all", "all"]);
    }
}
