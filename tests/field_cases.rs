//! Ways in which consumers and producers have lost messages with other brokers.

use std::time::{Duration, Instant};

use crate::support::{Frame, number, numbers, sends, texts, three_ways};

#[test]
fn a_message_refused_every_time_backs_off_counts_up_and_ends_as_a_dead_letter() {
    let config = "[address-settings.q]
        max-delivery-attempts = 3
        redelivery-delay = 100
        redelivery-delay-multiplier = 2";
    three_ways(config, |broker| {
        broker.send_all([Frame::send("q", "poison")]);
        let mut refused_at = Instant::now();
        for (count, delay) in [("1", 0), ("2", 99), ("3", 199)] {
            let mut client = broker.subscriber("q", &[]);
            let message = client.message();
            assert!(refused_at.elapsed() >= Duration::from_millis(delay), "delivery {count} came early");
            message.assert_has(&[("JMSXDeliveryCount", count)]);
            refused_at = Instant::now();
            client.request_all([client.answer("NACK", &message), Frame::new("DISCONNECT")]);
            broker.interlude();
        }
        broker.wait_for_queue("q", "message_count", 0);
        let dead = broker.drain("DLQ.q");
        assert_eq!(texts(&dead), ["poison"]);
        dead[0].assert_has(&[("_AMQ_ORIG_ADDRESS", "q"), ("_AMQ_ORIG_QUEUE", "q")]);
    });
}

#[test]
fn a_long_job_keeps_its_message_past_every_time_out_and_its_late_ack_counts() {
    three_ways("limits.transaction-timeout = 100", |broker| {
        broker.send_all(sends("q", 0..1, 100));
        broker.interlude();
        let mut worker = broker.subscriber("q", &[]);
        let job = worker.message();
        broker.subscriber("q", &[]).assert_silent_for(Duration::from_millis(500));
        worker.ack(&job);
        drop(worker);
        broker.interlude();
        broker.wait_for_queue("q", "consumer_count", 0);
        broker.assert_drains("q", 0..0);
    });
}

#[test]
fn bystanders_in_the_prefetch_of_a_crashing_consumer_are_not_lost() {
    three_ways("", |broker| {
        broker.send_all(sends("q", 0..100, 100));
        for round in 0..20 {
            if round % 10 == 0 {
                broker.interlude();
            }
            let mut client = broker.subscriber("q", &[]);
            let held = client.messages(100 - round);
            assert_eq!(number(&held[0]), round as u64);
            client.ack(&held[0]);
            drop(client);
            broker.wait_for_queue("q", "consumer_count", 0);
        }
        broker.assert_drains("q", 20..100);
    });
}

#[test]
fn a_late_or_repeated_commit_cannot_touch_a_newer_transaction() {
    three_ways("", |broker| {
        let begin = |numbers| {
            let mut client = broker.connect_with("1.2", &[("client-id", "app")]);
            client.request(Frame::transaction("BEGIN", "t"));
            client.request_all(sends("q", numbers, 100).map(|frame| frame.with("transaction", "t")));
            client
        };
        let [mut late, mut aborted, mut newer, _unfinished] = [0..2, 10..12, 2..4, 20..22].map(begin);
        late.request(Frame::transaction("COMMIT", "t"));
        late.refused(Frame::transaction("COMMIT", "t")).assert_has(&[("error-code", "not-found")]);
        aborted.request(Frame::transaction("ABORT", "t"));
        assert_eq!(broker.queue("q").number("message_count"), 2);
        newer.request(Frame::transaction("COMMIT", "t"));
        broker.interlude();
        assert_eq!(numbers(&broker.drain("q")), [0, 1, 2, 3]);
    });
}
