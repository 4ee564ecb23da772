//! Searching, sorting and paging the admin API's lists.

use serde_json::json;

use crate::support::{Broker, Frame, column, epoch_millis, percent_encoded, sends, wait_until};

#[test]
fn lists_are_ordered_by_name_and_come_in_parts() {
    let broker = Broker::start("");
    for name in ["d", "b", "e", "a", "c"] {
        broker.connect().send(name, "");
        broker.patch_settings(name, json!({"max-size-messages": 5}));
    }
    for (list, key) in [("queues", "name"), ("addresses", "name"), ("address-settings", "match")] {
        let mut after = String::new();
        for expected in [&["a", "b"][..], &["c", "d"], &["e"]] {
            let part = broker.get(&format!("/{list}?limit=2{after}")).json();
            assert_eq!(
                Vec::from_iter(part["items"].as_array().unwrap().iter().map(|item| item[key].clone())),
                expected
            );
            assert_eq!(part["next"].is_null(), expected == ["e"], "{part}");
            after = format!("&after={}", part["next"].as_str().unwrap_or_default());
        }
    }
}

#[test]
fn lists_are_searched_and_matched_and_tell_their_total() {
    let broker = Broker::start("queues.Audit = { address = 'orders.eu', routing-type = 'MULTICAST' }");
    broker.send_all(["orders.us", "orders.us.west", "ÄRGER"].map(|name| Frame::send(name, "")));
    for (list, names) in [
        ("/queues?search=US", &["orders.us", "orders.us.west"][..]),
        ("/queues?search=aud", &["Audit"]),
        ("/queues?search=.eu", &["Audit"]),
        ("/queues?search=%C3%A4r", &["ÄRGER"]),
        ("/queues?match=orders.*", &["Audit", "orders.us"]),
        ("/addresses?match=orders.%23&search=us&sort=-name", &["orders.us.west", "orders.us"]),
        ("/addresses?search=nothing", &[]),
    ] {
        assert_eq!(column(&broker.items(&format!("{list}&limit=1")), "name"), json!(names), "{list}");
        assert_eq!(broker.get(&format!("{list}&limit=1")).field("total"), names.len(), "{list}");
    }
}

#[test]
fn a_sorted_list_has_each_item_once_whatever_the_size_of_its_pages() {
    let broker = Broker::start("");
    let mut queues = Vec::from_iter((0..40).map(|index| (format!("q{index:02}"), 1 + index * 7 % 5)));
    broker.send_all(queues.iter().flat_map(|(name, depth)| sends(name, 0..*depth, 100)));
    for (sort, sign) in [("message_count", 1), ("-message_count", -1)] {
        queues.sort_by_key(|(name, depth)| (sign * *depth as i64, name.clone()));
        for (list, limit) in [("queues", 1), ("queues", 7), ("queues", 40), ("addresses", 3)] {
            let items = broker.items(&format!("/{list}?sort={sort}&limit={limit}"));
            assert_eq!(column(&items, "name"), json!(Vec::from_iter(queues.iter().map(|(name, _)| name))));
        }
    }
}

#[test]
fn a_list_sorted_by_age_skips_nothing_although_its_items_age_between_pages() {
    let broker = Broker::start("");
    let let_pass = |millis| {
        let end = epoch_millis() + millis;
        wait_until("time to pass", || epoch_millis() > end);
    };
    let began = epoch_millis();
    for name in ["b", "c", "a"] {
        broker.connect().send(name, "");
        let_pass(1);
    }
    let list = "/queues?sort=-oldest_message_age_ms";
    let first = broker.get(&format!("{list}&limit=1"));
    assert_eq!(first.field("items/0/name"), "b");
    let_pass(epoch_millis() - began);
    assert_eq!(
        broker.names(&format!("{list}&after={}", percent_encoded(first.field("next").as_str().unwrap()))),
        ["c", "a"]
    );
}
