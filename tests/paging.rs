//! The PAGE policy, page limits, and eviction at `global-max-size`.

use crate::support::{Broker, Frame, assert_mentions, number, numbered, numbers, sends, wait_for, wait_until};

const MIB: u64 = 1 << 20;

#[track_caller]
fn wait_for_memory_within(broker: &Broker, path: &str, limit: u64) {
    wait_for(|| match broker.get(path) {
        report if report.number("memory_bytes") <= limit => Ok(()),
        report => Err(format!("memory is above {limit} in {}", report.text)),
    });
}

#[test]
fn an_address_of_1_mib_takes_200_mb_and_returns_it_in_order() {
    const COUNT: u64 = 20_000;
    let broker = Broker::with_settings("deep", "max-size-bytes = '1MiB'");
    broker.connect().request_all(sends("deep", 0..COUNT, 10_000));
    wait_for_memory_within(&broker, "/addresses/deep", MIB + 11_000);
    let address = broker.address("deep");
    assert_eq!((address.field("paging"), address.number("message_count")), (true.into(), COUNT));
    assert!(address.number("paged_messages") >= COUNT - 106, "{address:?}");
    assert!(address.number("paged_bytes") > 198_000_000 && broker.folder.bytes_in("data/paging") > 198_000_000);
    assert_mentions(&broker.wait_for_log("started paging"), &["\"deep\"", "max-size-bytes"]);

    let mut consumer = broker.connect();
    consumer.subscribe("deep", "client-individual");
    for first in (0..COUNT).step_by(1000) {
        assert_eq!(numbers(&consumer.consume(1000)), Vec::from_iter(first..first + 1000));
    }
    consumer.assert_nothing_more_from("deep");

    broker.wait_for_address("deep", "paging", false);
    broker.wait_for_log("stopped paging");
    for field in ["message_count", "size_bytes", "memory_bytes", "paged_messages", "paged_bytes"] {
        broker.wait_for_address("deep", field, 0);
    }
    broker.compact();
    wait_until("the page files to go", || broker.folder.bytes_in("data/paging") <= 16 * MIB);
}

#[test]
fn paging_starts_at_a_count_too_and_not_before() {
    let broker = Broker::with_settings("q", "max-size-messages = 100");
    let mut producer = broker.connect();
    producer.request_all(sends("q", 0..99, 100));
    assert_eq!(broker.address("q").field("paging"), false);

    producer.request_all(sends("q", 99..1000, 100));
    wait_until("all but 100 to be paged", || broker.address("q").number("paged_messages") >= 900);
    assert_mentions(&broker.wait_for_log("started paging"), &["max-size-messages"]);
    broker.assert_drains("q", 0..1000);
}

#[test]
fn counts_stay_true_through_paging_redelivery_and_restarts() {
    let mut broker = Broker::with_settings("q", "max-size-bytes = '128KiB'\npage-size-bytes = '256KiB'");
    let size = |number: u64| if number % 250 == 100 { 2_000_000 } else { 1000 };
    let mut left = Vec::new();
    for (round, restart) in (0..).zip([Broker::kill_and_restart, Broker::stop_and_restart, Broker::kill_and_restart]) {
        let mut client = broker.connect();
        let fresh = round * 500..(round + 1) * 500;
        client.request_all(fresh.clone().map(|number| Frame::send("q", numbered(number, size(number)))));
        left.extend(fresh);
        broker.wait_for_address("q", "paging", true);

        client.subscribe("q", "client-individual");
        for (index, expected) in (0..400).zip(left.clone()) {
            let message = client.message();
            assert_eq!(number(&message), expected);
            if index % 7 != 0 {
                client.write(&client.answer("ACK", &message));
                left.retain(|&number| number != expected);
            }
        }
        client.disconnect();
        restart(&mut broker);
        assert_eq!(broker.address("q").number("message_count"), left.len() as u64);
    }
    assert_eq!(numbers(&broker.drain("q")), left);
    for field in ["size_bytes", "memory_bytes", "paged_messages", "paged_bytes"] {
        broker.wait_for_address("q", field, 0);
    }
}

#[test]
fn paged_non_persistent_messages_are_delivered_but_do_not_survive_a_restart() {
    let mut broker = Broker::with_settings("#", "max-size-bytes = '64KiB'");
    for queue in ["now", "later"] {
        let frames = sends(queue, 0..1000, 1000).zip([true, false].into_iter().cycle());
        broker.connect().request_all(frames.map(|(frame, durable)| frame.with("persistent", durable)));
        broker.wait_for_address(queue, "paging", true);
    }
    broker.assert_drains("now", 0..1000);
    broker.stop_and_restart();
    assert_eq!(numbers(&broker.drain("later")), Vec::from_iter((0..1000).step_by(2)));
}

#[test]
fn at_a_page_limit_the_page_full_policy_applies() {
    for (key, limit) in [("page-limit-messages", 20), ("page-limit-bytes", 200_000)] {
        for policy in ["", "FAIL", "DROP", "BLOCK"] {
            let choice = if policy.is_empty() { String::new() } else { format!("page-full-policy = '{policy}'") };
            let broker = Broker::with_settings("q", &format!("max-size-messages = 10\n{key} = {limit}\n{choice}"));
            let mut producer = broker.connect();
            let mut sent = 0;
            // Paging trails the sends, so each one waits for it; otherwise the limit would be a moving target.
            while sent == 0 || broker.address("q").field("full_by") != key {
                assert!(sent <= 31, "{key} let in {sent}");
                producer.send("q", numbered(sent, 10_000));
                sent += 1;
                wait_for_memory_within(&broker, "/addresses/q", 110_000);
            }
            assert!(sent >= 20, "{key} let in only {sent}");

            let receipt = producer.submit(Frame::send("q", numbered(sent, 10_000)));
            match policy {
                "BLOCK" => {
                    broker.wait_for_address("q", "blocked", true);
                    let mut consumer = broker.connect();
                    consumer.subscribe("q", "client");
                    assert_eq!(numbers(&consumer.consume(sent as usize + 1)), Vec::from_iter(0..=sent));
                    producer.expect_receipt(&receipt);
                }
                "DROP" => {
                    producer.expect_receipt(&receipt);
                    assert_eq!(broker.address("q").number("dropped_count"), 1);
                    broker.assert_drains("q", 0..sent);
                }
                _ => {
                    assert_mentions(producer.expect_error().header("message"), &[key]);
                    assert_eq!(broker.address("q").number("rejected_count"), 1);
                    broker.assert_drains("q", 0..sent);
                }
            }
        }
    }
}

#[test]
fn global_max_size_evicts_addresses_of_every_policy_and_makes_none_of_them_full() {
    let policies = ["PAGE", "BLOCK", "DROP", "FAIL"];
    let settings = policies.map(|policy| format!("address-settings.{policy}.address-full-policy = '{policy}'"));
    let broker = Broker::start(&format!("global-max-size = '4MiB'\n{}", settings.join("\n")));
    let mut producer = broker.connect();
    // Each is below its own limit, which is global-max-size, but together they are three times over it.
    for address in policies {
        producer.request_all(sends(address, 0..300, 10_000));
    }
    wait_for_memory_within(&broker, "/broker", 4 * MIB);
    assert_mentions(&broker.wait_for_log("started paging"), &["global-max-size"]);
    for address in policies {
        broker.assert_drains(address, 0..300);
    }
}

#[test]
fn the_largest_address_is_evicted_first() {
    let broker = Broker::start("global-max-size = '8MiB'");
    let mut producer = broker.connect();
    producer.request_all(sends("small", 0..10, 10_000).chain(sends("medium", 0..200, 10_000)));
    producer.request_all(sends("large", 0..700, 10_000));
    broker.wait_for_address("large", "paging", true);
    wait_for_memory_within(&broker, "/broker", 8 * MIB);
    assert_eq!(broker.address("small").field("paging"), false);
}
