//! Filtered, shared, wildcard and `no-local` subscriptions, and `ADDRESS::QUEUE`.

use crate::support::{Broker, Client, Frame, numbers, sends, texts, three_ways, wait_until};

/// Attaches to the durable subscription `app.sub`.
fn attach(broker: &Broker, topic: &str, header: &str, value: &str) -> Client {
    let mut client = broker.connect_with("1.2", &[("client-id", "app")]);
    let subscribe = Frame::subscribe(topic, "client-individual").with("durable-subscription-name", "sub");
    client.request(subscribe.with(header, value));
    client
}

fn coloured(colour: &str) -> Frame {
    Frame::send("/topic/t", colour).with("colour", colour)
}

#[test]
fn a_durable_subscription_stores_only_what_its_selector_matches() {
    three_ways("", |broker| {
        attach(broker, "/topic/t", "selector", "colour = 'red'").disconnect();
        broker.send_all(["blue", "red"].map(coloured));
        broker.interlude();
        broker.send_all(["blue", "red"].map(coloured));
        assert_eq!(broker.address("t").number("message_count"), 2);
        assert_eq!(texts(&attach(broker, "/topic/t", "selector", "colour = 'red'").consume(2)), ["red", "red"]);
    });
}

#[test]
fn a_durable_subscription_starts_afresh_with_another_selector_unless_it_is_in_use() {
    three_ways("", |broker| {
        attach(broker, "/topic/t", "selector", "colour = 'red'").disconnect();
        broker.send_all([coloured("red")]);
        broker.interlude();
        let mut client = attach(broker, "/topic/t", "selector", "colour <> 'green'");
        broker.send_all(["green", "blue"].map(coloured));
        assert_eq!(texts(&client.consume(1)), ["blue"]);
        let unfiltered = Frame::subscribe("/topic/t", "auto").with("durable-subscription-name", "sub");
        broker
            .connect_with("1.2", &[("client-id", "app")])
            .refused(unfiltered)
            .assert_has(&[("error-code", "conflict")]);
    });
}

#[test]
fn no_local_leaves_out_what_the_same_client_id_sent() {
    three_ways("", |broker| {
        attach(broker, "/topic/t", "no-local", "true").send("/topic/t", "own");
        broker.interlude();
        broker.connect_with("1.2", &[("client-id", "app")]).send("/topic/t", "own, while away");
        broker.connect().send("/topic/t", "foreign");
        assert_eq!(texts(&attach(broker, "/topic/t", "no-local", "true").consume(1)), ["foreign"]);
    });
}

#[test]
fn without_a_client_id_no_local_goes_by_the_connection() {
    three_ways("", |broker| {
        broker.interlude();
        let [mut a, mut b] = [(); 2].map(|()| broker.subscriber("/topic/t", &[("no-local", "true")]));
        a.send("/topic/t", "from a");
        b.send("/topic/t", "from b");
        assert_eq!([a.message().text(), b.message().text()], ["from b", "from a"]);
    });
}

#[test]
fn a_shared_subscription_splits_its_messages_and_goes_with_its_last_consumer() {
    three_ways("", |broker| {
        broker.interlude();
        let join = |name| broker.subscriber("/topic/t", &[("shared-subscription-name", name), ("prefetch-count", "2")]);
        let [mut a, mut b, mut apart] = ["workers", "workers", "audit"].map(join);
        broker.send_all(sends("/topic/t", 0..4, 100));
        broker.let_page();
        let mut shares = numbers(&[a.messages(2), b.messages(2)].concat());
        shares.sort_unstable();
        assert_eq!(shares, [0, 1, 2, 3]);
        assert_eq!(numbers(&apart.consume(4)), [0, 1, 2, 3]);
        a.disconnect();
        b.disconnect();
        wait_until("the shared queue to go", || broker.names("/queues").len() == 1);
    });
}

#[test]
fn a_durable_subscription_is_shared_by_subscribing_again() {
    three_ways("", |broker| {
        attach(broker, "/topic/t", "prefetch-count", "1").disconnect();
        broker.send_all(sends("/topic/t", 0..2, 100));
        broker.interlude();
        let mut clients = [(); 2].map(|()| attach(broker, "/topic/t", "prefetch-count", "1"));
        assert_eq!(numbers(&clients.each_mut().map(Client::message)), [0, 1]);
    });
}

#[test]
fn a_wildcard_subscription_gets_every_matching_topic_under_its_real_name() {
    for (pattern, expected) in
        [("/topic/a.*", ["a.b", "a.c"].as_slice()), ("/topic/a.#", &["a", "a.b", "a.b.c", "a.c"])]
    {
        three_ways("", |broker| {
            let publish = |topic| Frame::send(&format!("/topic/{topic}"), topic);
            attach(broker, pattern, "selector", "").disconnect();
            broker.send_all(["a", "a.b", "b.a"].map(publish));
            broker.interlude();
            broker.send_all(["a.b.c", "ab", "a.c"].map(publish));
            let messages = attach(broker, pattern, "selector", "").consume(expected.len());
            assert_eq!(texts(&messages), expected);
            messages.iter().for_each(|got| got.assert_has(&[("destination", &format!("/topic/{}", got.text()))]));
        });
    }
}

#[test]
fn a_wildcard_queue_gets_what_is_sent_to_matching_queues() {
    three_ways("", |broker| {
        broker.subscriber("/queue/a.*", &[]).disconnect();
        broker.send_all(["/queue/b.b", "/queue/a.b"].map(|queue| Frame::send(queue, "")));
        broker.interlude();
        broker.subscriber("/queue/a.*", &[]).message().assert_has(&[("destination", "/queue/a.b")]);
    });
}

#[test]
fn a_qualified_name_reaches_one_queue_of_an_address() {
    let config = "[queues]
        a = { address = 't', routing-type = 'MULTICAST' }
        b = { address = 't', routing-type = 'MULTICAST' }";
    three_ways(config, |broker| {
        broker.send_all([Frame::send("t::a", "only a"), Frame::send("/topic/t", "both")]);
        broker.interlude();
        assert_eq!(texts(&broker.subscriber("t::a", &[]).consume(2)), ["only a", "both"]);
        assert_eq!(texts(&broker.subscriber("t::b", &[]).consume(1)), ["both"]);
    });
}
