//! `browser:true`.

use crate::support::{Broker, Frame, numbers, sends, three_ways};

fn browse(broker: &Broker, selector: &str) -> Vec<u64> {
    let mut client = broker.subscriber("q", &[("browser", "true"), ("selector", selector), ("prefetch-count", "2")]);
    let shown = std::iter::repeat_with(|| client.message());
    numbers(&Vec::from_iter(shown.take_while(|message| message.get("browser") != Some("end"))))
}

#[test]
fn a_browser_shows_what_is_ready_without_acknowledging_and_takes_nothing() {
    three_ways("", |broker| {
        broker.send_all(sends("q", 0..50, 100).zip(0..).map(|(frame, n)| frame.with("n", n)));
        broker.interlude();
        assert_eq!(browse(broker, ""), Vec::from_iter(0..50));
        assert_eq!(browse(broker, "n > 47"), [48, 49]);
        assert!(browse(broker, "n > 99").is_empty());
        let messages = broker.drain("q");
        assert_eq!(numbers(&messages), Vec::from_iter(0..50));
        messages[0].assert_has(&[("redelivered", "false"), ("JMSXDeliveryCount", "1")]);
    });
}

#[test]
fn a_browser_skips_what_is_held_or_scheduled() {
    three_ways("", |broker| {
        broker.send_all(sends("q", 0..3, 100).chain([Frame::send("q", "").with("AMQ_SCHEDULED_DELAY", 3_600_000)]));
        broker.interlude();
        let mut holder = broker.subscriber("q", &[("prefetch-count", "1")]);
        holder.message();
        assert_eq!(browse(broker, ""), [1, 2]);
    });
}
