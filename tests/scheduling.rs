//! Delivery at a later time.

use crate::support::{Broker, Frame, epoch_millis, texts, three_ways};

#[test]
fn a_scheduled_message_comes_when_it_is_due_and_never_early() {
    three_ways("", |broker| {
        let start = epoch_millis();
        broker.send_all([
            Frame::send("q", "tomorrow").with("AMQ_SCHEDULED_DELAY", 86_400_000),
            Frame::send("q", "0").with("AMQ_SCHEDULED_TIME", 1),
            Frame::send("q", "600").with("_AMQ_SCHED_DELIVERY", start + 600),
            Frame::send("q", "900").with("AMQ_SCHEDULED_DELAY", 900),
            Frame::send("q", "300").with("AMQ_SCHEDULED_TIME", start + 300),
        ]);
        broker.interlude();
        let mut client = broker.subscriber("q", &[]);
        let mut delays = Vec::new();
        for _ in 0..4 {
            let delay: u64 = client.consume(1)[0].text().parse().unwrap();
            assert!(epoch_millis() >= start + delay, "{delay} came early");
            delays.push(delay);
        }
        // Those that fell due before the consumer came are in the order of sending.
        delays.sort_unstable();
        assert_eq!(delays, [0, 300, 600, 900]);
        client.assert_nothing_more_from("q");
        let queue = broker.queue("q");
        assert_eq!(["message_count", "scheduled_count"].map(|name| queue.number(name)), [1, 1]);
        assert!(queue.field("oldest_message_age_ms").is_null());
    });
}

#[test]
fn a_scheduled_message_reaches_every_subscription() {
    let config = "[queues]
        a = { address = 't', routing-type = 'MULTICAST' }
        b = { address = 't', routing-type = 'MULTICAST' }";
    three_ways(config, |broker| {
        broker.send_all([Frame::send("/topic/t", "later").with("AMQ_SCHEDULED_DELAY", 300)]);
        broker.interlude();
        for queue in ["t::a", "t::b"] {
            assert_eq!(texts(&broker.subscriber(queue, &[]).consume(1)), ["later"]);
        }
    });
}

#[test]
fn a_time_that_is_not_a_number_is_refused_by_name() {
    let broker = Broker::start("");
    for header in ["AMQ_SCHEDULED_DELAY", "AMQ_SCHEDULED_TIME", "expires"] {
        let error = broker.connect().refused(Frame::send("q", "").with(header, "soon"));
        assert!(error.header("message").contains(header), "{error:?}");
    }
}
