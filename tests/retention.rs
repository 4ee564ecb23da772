//! What `retention-bytes` and `retention-time` keep, and what that costs.

use serde_json::{Value, json};

use crate::support::{Broker, Frame, numbers, sends, three_ways, wait_for, wait_until};

#[track_caller]
fn assert_out_of_range(broker: &Broker, destination: &str, start: impl ToString) {
    let error = broker.connect().refused(Frame::subscribe(destination, "auto").with("from-offset", start));
    error.assert_has(&[("error-code", "offset-out-of-range"), ("retriable", "false")]);
}

#[test]
fn messages_stay_after_they_are_consumed_and_with_no_subscriber_at_all() {
    three_ways("address-settings.'#'.retention-time = '1h'", |broker| {
        broker.send_all(sends("q", 0..300, 1000).chain(sends("/topic/t", 0..3, 1_500_000)));
        broker.subscriber("q", &[]).consume(300);
        broker.interlude();
        for (name, count) in [("q", 300), ("t", 3)] {
            let address = broker.address(name);
            let fields = ["retained_messages", "first_offset", "message_count", "size_bytes", "unrouted_count"];
            assert_eq!(fields.map(|field| address.number(field)), [count, 0, 0, 0, 0]);
            broker.assert_replays(name, "first", 0..count);
        }
        assert_eq!(broker.names("/queues"), ["q"]);
    });
}

#[test]
fn the_newest_bytes_are_kept_and_an_offset_before_them_is_an_error() {
    // Each message takes a few bytes more than its body.
    three_ways("address-settings.t.retention-bytes = 1_005_000", |broker| {
        broker.send_all(sends("/topic/t", 0..250, 10_000));
        broker.wait_for_address("t", "first_offset", 150);
        broker.interlude();
        broker.assert_replays("t", "first", 150..250);
        broker.assert_replays("t", 150, 150..250);
        assert_out_of_range(broker, "t", 149);
        assert_out_of_range(broker, "t", u64::MAX);
        broker.patch_settings("t", json!({"retention-bytes": 105_000}));
        broker.wait_for_address("t", "first_offset", 240);
    });
}

#[test]
fn old_messages_go_from_an_idle_broker_and_their_pages_with_them() {
    three_ways("address-settings.t.retention-time = 500", |broker| {
        broker.send_all(sends("/topic/t", 0..100, 10_000));
        broker.interlude();
        broker.wait_for_address("t", "retained_messages", 0);
        assert_out_of_range(broker, "t", 99);
        broker.assert_replays("t", 100, 0..0);
        broker.compact();
        wait_until("the pages to go", || broker.folder.bytes_in("data/paging") == 0);
    });
}

#[test]
fn retention_never_removes_what_a_queue_or_a_replay_still_holds() {
    three_ways("address-settings.q.retention-time = '1h'", |broker| {
        broker.send_all(sends("q", 0..50, 10_000));
        broker.subscriber("q", &[]).consume(50);
        broker.send_all(sends("q", 50..100, 10_000));
        let mut reader = broker.subscriber("q", &[("from-offset", "first"), ("prefetch-count", "1")]);
        broker.patch_settings("q", json!({"retention-time": 1}));
        broker.wait_for_address("q", "retained_messages", 0);
        broker.compact();
        assert_eq!(numbers(&reader.consume(100)), Vec::from_iter(0..100));
        broker.interlude();
        broker.assert_drains("q", 50..100);
    });
}

#[test]
fn what_a_queue_holds_takes_nothing_from_the_bytes_that_are_retained() {
    let broker = Broker::with_settings("q", "retention-bytes = 10_000");
    broker.send_all(sends("q", 0..1, 200_000));
    broker.wait_for_address("q", "first_offset", 1);
    broker.send_all(sends("q", 1..20, 1000));
    wait_until("a trim", || broker.address("q").number("first_offset") > 1);
    broker.wait_for_address("q", "first_offset", 11);
    broker.assert_replays("q", "first", 11..20);
}

#[test]
fn a_backlog_beyond_the_limit_is_not_read_again_and_again() {
    let broker = Broker::with_settings("q", "retention-bytes = '300KiB'\nmax-size-bytes = 0");
    broker.send_all(sends("q", 0..100, 10_000));
    broker.wait_for_address("q", "first_offset", 70);
    wait_until("the cache to empty", || broker.get("/broker").number("memory_bytes") == 0);
}

#[test]
fn retention_can_be_switched_on_and_off_while_the_broker_runs() {
    three_ways("", |broker| {
        broker.send_all(sends("q", 0..3, 100));
        assert_out_of_range(broker, "q", "first");
        for first in [3, 6] {
            broker.patch_settings("q", json!({"retention-bytes": "1MiB"}));
            broker.send_all(sends("q", first..first + 3, 100));
            broker.interlude();
            broker.assert_replays("q", "first", first..first + 3);
            assert_out_of_range(broker, "q", 2);
            broker.patch_settings("q", json!({"retention-bytes": -1}));
            assert_out_of_range(broker, "q", "first");
        }
        broker.wait_for_log("no longer retains");
        broker.assert_drains("q", 0..9);
        let address = broker.address("q");
        assert_eq!((address.field("first_offset"), address.number("retained_bytes")), (Value::Null, 0));
    });
}

#[test]
fn a_start_without_the_setting_loses_nothing_and_raises_an_alarm() {
    let limited = "address-settings.t.retention-time = '1h'";
    let mut broker = Broker::start(limited);
    let alarms = |broker: &Broker| broker.metric("alarms{kind=\"retention-unset\"}");
    let restart_with = |broker: &mut Broker, config| {
        broker.stop();
        broker.folder.write_config(config);
        broker.start_again();
    };
    for (number, config) in (0..).zip(["", "address-settings.'#'.retention-time = -1"]) {
        broker.send_all(sends("/topic/t", number..number + 1, 100));
        restart_with(&mut broker, config);
        broker.assert_replays("t", "first", 0..number + 1);
        broker.wait_for_alarm("retention-unset");
    }
    broker.reload(limited);
    broker.assert_replays("t", "first", 0..2);
    assert_eq!(alarms(&broker), 0.0);

    restart_with(&mut broker, "");
    broker.patch_settings("t", json!({"retention-time": -1}));
    assert_out_of_range(&broker, "t", "first");
    assert_eq!(alarms(&broker), 0.0);
}

#[test]
fn neither_retained_messages_nor_a_stalled_reader_of_them_make_an_address_block() {
    let config = "address-settings.q = { retention-time = '1h', address-full-policy = 'BLOCK', max-size-bytes = 5000 }";
    three_ways(config, |broker| {
        for first in (0..20).step_by(5) {
            broker.send_all(sends("q", first..first + 5, 1000));
            assert_eq!(broker.address("q").field("blocked"), true);
            let _stalled = broker.subscriber("q", &[("from-offset", "first"), ("prefetch-count", "1")]);
            broker.subscriber("q", &[]).consume(5);
            assert_eq!(broker.address("q").field("blocked"), false);
        }
        broker.rewind("q", "first").ok();
        broker.interlude();
        broker.send_all(sends("q", 20..24, 1000));
        broker.assert_drains("q", 0..24);
    });
}

#[test]
fn disk_use_levels_off() {
    let broker = Broker::start(
        "journal = { file-size = '256KiB', compact-min-files = 3 }
         address-settings.t = { retention-bytes = '1MiB', max-size-bytes = '64KiB', page-size-bytes = '256KiB' }",
    );
    for round in 0..4 {
        broker.send_all(sends("/topic/t", round * 1000..(round + 1) * 1000, 10_000));
        wait_for(|| {
            let used = ["data/paging", "data/journal"].map(|folder| broker.folder.bytes_in(folder));
            if used[0] + used[1] < 8 << 20 { Ok(()) } else { Err(format!("pages and journal take {used:?}")) }
        });
    }
    broker.assert_replays("t", 3900, 3900..4000);
}
