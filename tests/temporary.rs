//! Queues that go by themselves: temporary ones and auto-deleted ones.

use crate::support::{Broker, Frame, numbers, sends, texts, three_ways, wait_until};

fn assert_gone(broker: &Broker, destination: &str) {
    broker.connect().refused(Frame::send(destination, "")).assert_has(&[("error-code", "not-found")]);
}

#[test]
fn replies_reach_the_connection_that_asked_though_another_uses_the_same_name() {
    three_ways("", |broker| {
        broker.interlude();
        let mut askers = ["a", "b"].map(|name| {
            let mut client = broker.connect();
            client.request(Frame::send("service", name).with("reply-to", "/temp-queue/replies"));
            (name, client)
        });
        let mut service = broker.subscriber("service", &[]);
        for request in service.consume(2) {
            let reply_to = request.header("reply-to");
            assert!(reply_to.starts_with("/temp-queue/$temp.") && reply_to.ends_with(".replies"), "{reply_to}");
            service.send(reply_to, request.text());
        }
        broker.let_page();
        for (name, client) in &mut askers {
            client.subscribe("/temp-queue/replies", "client-individual");
            assert_eq!(texts(&client.consume(1)), [*name]);
            client.assert_nothing_more_from("/temp-queue/replies");
        }
    });
}

#[test]
fn a_temporary_queue_goes_with_its_connection_and_is_not_made_again_by_a_send() {
    three_ways("", |broker| {
        let mut owner = broker.subscriber("/temp-queue/replies", &[("prefetch-count", "1")]);
        let temporary = broker.names("/queues").remove(0);
        assert_eq!(broker.queue(&temporary).field("temporary"), true);
        broker.send_all(sends("/temp-queue/replies", 0..5, 100));
        assert_eq!(numbers(&owner.messages(1)), [0]);
        broker.interlude();
        drop(owner);
        wait_until("it to go", || broker.names("/addresses").is_empty());
        assert_gone(broker, &format!("/temp-queue/{temporary}"));
        assert_gone(broker, "/temp-queue/replies");
        assert!(broker.names("/queues").is_empty());
    });
}

#[test]
fn only_its_owner_may_consume_from_a_temporary_queue() {
    let broker = Broker::start("");
    let _owner = broker.subscriber("/temp-queue/replies", &[]);
    let temporary = broker.names("/queues").remove(0);
    for prefix in ["/temp-queue/", "/queue/"] {
        broker.connect().refused(Frame::subscribe(&format!("{prefix}{temporary}"), "auto"));
    }
}

const AUTO_DELETE: &str = "address-settings.'#'.auto-delete-queues = true\nqueues.declared = {}";

#[test]
fn auto_delete_leaves_nothing_of_short_visits_and_spares_declared_queues() {
    three_ways(AUTO_DELETE, |broker| {
        broker.subscriber("declared", &[]).disconnect();
        let mut client = broker.connect();
        client.request_all((0..50).map(|tab| Frame::subscribe(&format!("/queue/tab{tab}"), "auto")));
        broker.interlude();
        drop(client);
        wait_until("the visits to go", || broker.names("/addresses") == ["declared"]);
        assert_eq!(broker.names("/queues"), ["declared"]);
    });
}

#[test]
fn an_auto_delete_queue_whose_messages_are_paged_or_scheduled_does_not_look_empty_at_start() {
    let mut broker = Broker::with_settings("#", "auto-delete-queues = true\nmax-size-bytes = 0");
    broker.send_all(sends("q", 0..100, 100).chain([Frame::send("later", "").with("AMQ_SCHEDULED_DELAY", 3_600_000)]));
    broker.wait_for_address("q", "paged_messages", 100);
    broker.compact();
    broker.kill_and_restart();
    // Its deletion shows that the clean-up has run.
    broker.subscriber("empty", &[]).disconnect();
    wait_until("the empty queue to go", || broker.names("/queues") == ["later", "q"]);
    broker.assert_drains("q", 0..100);
}
