//! Orders of events that are too narrow to bring about through sockets.

use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use serde_json::json;
use spillway_broker::{
    Action, Destination, Event, OnRefusal, Op, Peer, QueueSpec, Selection, Session, Start, Subscribe,
};
use spillway_message::{Header, Message};

use crate::machine::{Machine, context};
use crate::scenario::replacement;

fn retaining() -> Machine {
    let (mut machine, settings) = (Machine::new(0), replacement(&json!({"retention-time": "1h"})));
    machine.wait(async |broker| broker.change_settings("q".into(), settings).await).unwrap();
    machine.wait(async |broker| broker.create_queue("q".into(), QueueSpec::default()).await).unwrap();
    machine
}

fn ask(machine: &Machine, ops: impl IntoIterator<Item = Op>) -> Session {
    let mut session = machine.broker.session(Peer { protocol: "none", address: "simulation".into() }, OnRefusal::End);
    ops.into_iter().for_each(|op| _ = session.push(op, true));
    session.flush();
    session
}

fn origin_for_a_new_bridge(machine: &mut Machine) -> u64 {
    let subscribe = Subscribe { from: Some(Destination::queue("q")), ..Subscribe::default() };
    let (mut session, mut found) = (ask(machine, [Op::Subscribe(Box::new(subscribe)), Op::Locate(0)]), None);
    machine.step_until("an origin", |_| {
        if let Poll::Ready(events) = session.poll_events(&mut context()) {
            found = events
                .iter()
                .find_map(|event| if let Event::Located { origin, .. } = event { Some(*origin) } else { None });
        }
        found.is_some()
    });
    found.unwrap()
}

#[test]
fn a_bridge_that_connects_while_a_rewind_is_being_synced_gets_the_new_origin() {
    let mut machine = retaining();
    let (before, broker) = (origin_for_a_new_bridge(&mut machine), machine.broker.clone());
    assert!(pin!(broker.rewind("q".into(), Start::First)).poll(&mut context()).is_pending());
    assert_ne!(origin_for_a_new_bridge(&mut machine), before);
}

#[test]
fn a_message_that_arrives_after_the_engine_read_the_clock_is_found_by_its_time() {
    let mut machine = retaining();
    let (to, time) = (Arc::new(Destination::queue("q")), machine.now.epoch_ms + 1);
    let message = Message::new(Header::durable_at(time), Vec::new());
    let _session = ask(&machine, [Op::Send { to, message, upload: None, transaction: None, stamp: None }]);
    machine.wait(async |broker| broker.queue("q".into()).await).unwrap();
    let purged = machine.wait(async |broker| broker.act("q".into(), Selection::default(), Action::Purge).await);
    assert_eq!(purged.unwrap().count, 1);
    assert_eq!(machine.wait(async |broker| broker.rewind("q".into(), Start::Time(time)).await), Ok(1));
}
