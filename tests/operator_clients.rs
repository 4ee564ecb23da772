//! Seeing and ending connections, consumers and transactions.

use serde_json::{Value, json};
use spillway_message::value::Value as Amqp;

use crate::support::amqp::*;
use crate::support::{Broker, Frame, column, numbered, sends, wait_until};

/// Ends the only item of a list.
#[track_caller]
fn end(broker: &Broker, list: &str, filter: &str) {
    let [item] = &broker.items(&format!("/{list}?{filter}"))[..] else { panic!("not one of the {list}") };
    let id = item["id"].as_str().map_or_else(|| item["id"].to_string(), String::from);
    assert_eq!(broker.api("DELETE", &format!("/{list}/{id}"), Value::Null).status, 204);
}

#[test]
fn connections_and_consumers_show_what_they_hold_and_what_they_wait_for() {
    let broker = Broker::with_settings("q", "address-full-policy = 'BLOCK'\nmax-size-messages = 5");
    let [mut producer, mut worker] = ["shop", "worker"].map(|id| broker.connect_with("1.2", &[("client-id", id)]));
    producer.request_all(sends("q", 0..5, 100));
    producer.submit(Frame::send("q", "waits"));
    worker.request(Frame::subscribe("q", "client").with("prefetch-count", 2).with("selector", "1 = 1"));
    worker.subscribe("idle", "client");
    worker.messages(2);
    wait_until("the producer to wait", || broker.get("/connections?sort=-blocked").field("items/0/blocked") == true);

    let connections = broker.items("/connections?limit=1");
    for (field, values) in [
        ("client_id", json!(["shop", "worker"])),
        ("sent_count", json!([5, 0])),
        ("blocked_on", json!([["q"], []])),
        ("consumer_count", json!([0, 2])),
        ("delivering_count", json!([0, 2])),
    ] {
        assert_eq!(column(&connections, field), values, "{field}");
    }
    let consumers =
        broker.items(&format!("/consumers?limit=1&sort=-delivering_count&connection={}", connections[1]["id"]));
    assert_eq!(column(&consumers, "queue"), json!(["q", "idle"]));
    assert_eq!(column(&consumers, "selector"), json!(["1 = 1", null]));
    assert!(consumers[0]["oldest_message_age_ms"].is_u64() && consumers[1]["oldest_message_age_ms"].is_null());
    assert_eq!(column(&broker.items("/consumers?queue=idle&search=WORK"), "id"), json!([consumers[1]["id"]]));
}

#[test]
fn ending_anything_of_a_stomp_client_closes_it_and_undoes_what_it_had_not_finished() {
    for list in ["connections", "consumers", "transactions"] {
        let broker = Broker::start("");
        let mut client = broker.connect();
        client.request_all(sends("q", 0..3, 100));
        client.subscribe("q", "client-individual");
        let first = client.messages(3).remove(0);
        let work = [client.answer("ACK", &first), Frame::send("q", "uncommitted")];
        client.request(Frame::transaction("BEGIN", "t"));
        client.request_all(work.map(|frame| frame.with("transaction", "t")));
        let open = broker.get("/transactions");
        assert_eq!(["sent_count", "acknowledged_count"].map(|name| open.number(&format!("items/0/{name}"))), [1, 1]);

        end(&broker, list, "");
        assert_eq!(broker.queue("q").number("delivering_count"), 0);
        client.expect_error().assert_has(&[("error-code", "ended-by-operator"), ("retriable", "true")]);
        wait_until("it to go from the list", || broker.items(&format!("/{list}")).is_empty());
        broker.assert_drains("q", 0..3);
    }
}

#[test]
fn an_amqp_connection_outlives_its_consumer_but_can_be_closed_too() {
    let broker = Broker::start("");
    broker.send_all(sends("q", 0..1, 100));
    let mut peer = broker.peer();
    peer.receiver(0, source("q"), 10);
    peer.receive();
    end(&broker, "consumers", "queue=q");
    assert_eq!(next!(peer, Detach).error.unwrap().info.get("error-code"), Amqp::String("ended-by-operator"));
    peer.write(&detach(0));
    broker.assert_drains("q", 0..1);

    peer.sender(1, &target("q"));
    assert_eq!(peer.send(1, None, &data(b"still here")), ACCEPTED);
    wait_until("the other connections to go", || broker.items("/connections").len() == 1);
    end(&broker, "connections", "");
    assert_eq!(next!(peer, Close).error.unwrap().info.get("error-code"), Amqp::String("ended-by-operator"));
}

#[test]
fn an_amqp_transaction_that_is_rolled_back_fails_at_commit_even_if_that_is_already_waiting() {
    for is_waiting in [false, true] {
        let broker = Broker::with_settings("q", "address-full-policy = 'BLOCK'\nmax-size-messages = 1");
        let mut peer = broker.peer();
        peer.sender(0, &target("q"));
        peer.sender(1, &coordinator());
        let State::Declared(Declared { txn_id }) = peer.send(1, None, &control(&Declare::default())) else { panic!() };
        peer.send(0, Some(within(txn_id, None)), &data(&numbered(7, 100)));
        broker.send_all(sends("q", 0..1, 100));
        let commit =
            |peer: &mut Peer| peer.submit(1, None, &control(&Discharge { txn_id, fail: None })).flush().unwrap();
        if is_waiting {
            commit(&mut peer);
            broker.wait_for_alarm("blocking");
        }
        end(&broker, "transactions", "");
        assert!(broker.items("/transactions").is_empty());
        if !is_waiting {
            commit(&mut peer);
        }
        assert_eq!(rejection(peer.outcome()).info.get("error-code"), Amqp::String("ended-by-operator"));
        broker.assert_drains("q", 0..1);
    }
}
