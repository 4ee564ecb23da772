//! What earlier releases wrote must open whole. Never change a fixture, or what is expected of it, to pass a test.
//!
//! `fixtures/generate.py` made them. Each has the same state under `old.`, in its checkpoint, and under `new.`, in its
//! journal. Nothing in them falls due or expires before the year 2100.

use std::fs;

use serde_json::{Value as Json, json};
use spillway_message::value::Value;
use spillway_message::{SectionsWriter, Transferred};

use crate::support::amqp::{ACCEPTED, data, source, target};
use crate::support::cluster::Cluster;
use crate::support::{Broker, Folder, Frame, Reply, assert_mentions, column, texts};

/// The producers in a fixture have been idle since its release.
const CONFIG: &str = "limits.producer-expiry = '36500d'";
const YEAR_2200: u64 = 7_258_118_400_000;
const CENTURY: u64 = 36_500 * 86_400_000;

/// With the number of messages in each.
const QUEUES: [(&str, u64); 22] = [
    ("@.audit", 1),
    ("@.dead", 1),
    ("@.delayed", 1),
    ("@.failed", 1),
    ("@.kept", 0),
    ("@.large", 1),
    ("@.last", 3),
    ("@.moved", 1),
    ("@.once", 5),
    ("@.options", 0),
    ("@.paged", 40),
    ("@.paused", 1),
    ("@.plain", 2),
    ("@.purging", 0),
    ("@.replay", 1),
    ("@.rewound", 2),
    ("@.ring", 2),
    ("@.seen", 1),
    ("@.stale", 1),
    ("@.timed", 2),
    ("@.typed", 1),
    ("DLQ.@.dead", 1),
];

#[test]
fn a_lone_brokers_folder_from_0_1_0_opens_whole() {
    let folder = Folder::new(CONFIG).with_fixture("0.1.0/lone");
    assert_mentions(&folder.data("verify").success(), &["is intact"]);
    check(&folder.start(), &[]);
}

#[test]
fn a_nodes_folder_from_0_1_0_opens_whole() {
    let (mut cluster, folder) = (Cluster::plan(1, CONFIG), Folder::new("").with_fixture("0.1.0/node"));
    assert_mentions(&folder.data("verify").success(), &["is intact"]);
    cluster.start_next_in(folder);
    cluster[0].wait_for_readiness(200);
    let nodes = cluster[0].get("/cluster").field("nodes");
    assert_eq!(column(nodes.as_array().unwrap(), "name"), json!(["a"]));
    // A later leader has cut off the second message of this queue.
    check(&cluster[0], &[("truncated", 1)]);
    assert_eq!(texts(&cluster[0].drain("truncated")), ["confirmed"]);
}

#[test]
fn an_export_from_0_1_0_imports_whole() {
    let export = fs::read_to_string(Folder::new("").with_fixture("0.1.0/export").path("data/export.jsonl")).unwrap();
    let folder = Folder::new(CONFIG);
    folder.data_with_input("import", &export).success();
    check(&folder.start(), &[]);
}

fn check(broker: &Broker, other_queues: &[(&str, u64)]) {
    // The kill came while this transaction was being published. Another was still open, and has left nothing.
    broker.wait_for_queue("committed", "message_count", 7);
    let eras = ["old", "new"].map(|prefix| Era { broker, prefix });
    eras.iter().for_each(|era| broker.wait_for_queue(&era.name("@.last"), "message_count", 3));

    let others = [("abandoned", 0), ("committed", 7)].iter().chain(other_queues);
    let mut expected = Vec::from_iter(others.map(|&(name, count)| (name.to_owned(), count)));
    expected.extend(eras.iter().flat_map(|era| QUEUES.map(|(name, count)| (era.name(name), count))));
    expected.sort();
    let queues = broker.items("/queues");
    let found =
        queues.iter().map(|it| (it["name"].as_str().unwrap().to_owned(), it["message_count"].as_u64().unwrap()));
    assert_eq!(Vec::from_iter(found), expected);

    assert_bodies(&broker.drain("committed"), 100..107, 200);
    for era in eras {
        era.messages();
        era.deliveries();
        era.resends();
        era.queues();
        era.retention();
        era.administration();
    }
}

#[track_caller]
fn assert_bodies(messages: &[Frame], numbers: impl IntoIterator<Item = u64>, kilobytes: u64) {
    let body = |number| String::from_iter((0..kilobytes).map(|part| format!("{:1000}", format!("{number}.{part}"))));
    assert!(texts(messages) == Vec::from_iter(numbers.into_iter().map(body)), "{messages:?}");
}

#[track_caller]
fn assert_fields(found: &Json, expected: Json) {
    expected.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(&found[name], value, "{name} in {found}"));
}

/// Its checks follow the generator's methods of the same names.
struct Era<'a> {
    broker: &'a Broker,
    prefix: &'a str,
}

impl Era<'_> {
    /// `@` stands for the prefix.
    fn name(&self, name: &str) -> String {
        name.replace('@', self.prefix)
    }

    fn api(&self, method: &str, path: &str) -> Reply {
        self.broker.api(method, &self.name(path), Json::Null)
    }

    #[track_caller]
    fn assert_shows(&self, path: &str, fields: Json) {
        assert_fields(&self.api("GET", path).ok().json(), fields);
    }

    #[track_caller]
    fn drain(&self, queue: &str) -> Vec<Frame> {
        self.take(queue, self.broker.queue(&self.name(queue)).number("message_count") as usize)
    }

    #[track_caller]
    fn take(&self, destination: &str, count: usize) -> Vec<Frame> {
        self.broker.subscriber(&self.name(destination), &[]).consume(count)
    }

    fn messages(&self) {
        let plain = self.drain("@.plain");
        assert_eq!(texts(&plain), ["urgent", "with headers"]);
        plain[0].assert_has(&[("priority", "9"), ("offset", "3"), ("persistent", "true"), ("redelivered", "false")]);
        plain[1].assert_has(&[("colour", "grün"), ("correlation-id", "c-1"), ("content-type", "text/plain")]);
        plain[1].assert_has(&[("JMSXGroupID", "g"), ("priority", "4"), ("expires", &YEAR_2200.to_string())]);
        assert!(plain[1].header("timestamp").starts_with("1799"), "it arrived in January 2027: {plain:?}");

        let mut peer = self.broker.peer();
        peer.receiver(0, source(&self.name("@.typed")), 1);
        let (_, typed) = peer.receive();
        let sections = Transferred::read(&typed).sections;
        let properties = ["count", "flag"].map(|name| sections.application_properties.get(name));
        assert_eq!((properties, sections.content()), ([Value::Signed(-7), Value::Bool(true)], &b"text"[..]));

        assert_bodies(&self.drain("@.paged"), (0..60).filter(|number| number % 3 != 0), 1);
        assert_bodies(&self.drain("@.large"), [1], 300);

        let timed = self.broker.items(&self.name("/queues/@.timed/messages"));
        assert_fields(&timed[1], json!({"body": "scheduled", "state": "scheduled", "deliver_at": YEAR_2200}));
        assert_eq!(texts(&self.take("@.timed", 1)), ["fell due"]);
        let stale = self.drain("@.stale");
        assert_eq!((stale[0].text(), stale[0].header("_AMQ_ORIG_QUEUE")), ("expired", &*self.name("@.timed")));
    }

    fn deliveries(&self) {
        let failed = self.drain("@.failed");
        assert_eq!((failed[0].text(), failed[0].header("JMSXDeliveryCount")), ("failed three times", "4"));
        let seen = self.drain("@.seen");
        assert_eq!((seen[0].text(), seen[0].header("redelivered")), ("seen", "true"));
        let delayed = self.broker.items(&self.name("/queues/@.delayed/messages"));
        assert_fields(&delayed[0], json!({"body": "delayed", "state": "scheduled"}));

        // The second follows once the first has made room.
        let dead = self.take("DLQ.@.dead", 1).into_iter().chain(self.take("DLQ.@.dead", 1)).collect::<Vec<_>>();
        assert_eq!(texts(&dead), ["dead", "doomed"]);
        assert_mentions(dead[1].header("_AMQ_DLQ_REASON"), &["not for me"]);
    }

    fn resends(&self) {
        let once = self.name("@.once");
        self.assert_shows("/addresses/@.once/producers/p", json!({"epoch": 3, "next_sequence": 2}));
        let numbered = |body: &str, sequence: u64| {
            let frame = Frame::send(&once, body).with("producer-id", "p").with("producer-epoch", 3);
            frame.with("producer-sequence", sequence)
        };
        self.broker.connect().refused(numbered("another body", 1)).assert_has(&[("error-code", "out-of-sequence")]);
        let with_id = Frame::send(&once, "again").with("_AMQ_DUPL_ID", "id-1");
        self.broker.send_all([with_id, numbered("number 0", 0), numbered("number 1", 1), numbered("number 2", 2)]);

        let mut bridge = self.broker.peer();
        bridge.sender(0, &target(&once));
        let forwarded = |offset: u64| {
            let (mut message, stamp) = (Vec::new(), [77, offset, 0].map(u64::to_be_bytes));
            SectionsWriter(&mut message).delivery_annotation("x-opt-forwarded", Value::Binary(stamp.as_flattened()));
            [message, data(format!("forwarded {offset}").as_bytes())].concat()
        };
        // Only 6 is new, and 3 is below the floor that was stored.
        (5..=7).for_each(|offset| assert_eq!(bridge.send(0, None, &forwarded(offset)), ACCEPTED));
        let refusal = bridge.submit(0, None, &forwarded(3)).read_to_end();
        assert_mentions(&String::from_utf8_lossy(&refusal), &["earlier state"]);
        let stored = ["with an id", "number 0", "number 1", "forwarded 5", "forwarded 7", "number 2", "forwarded 6"];
        assert_eq!(texts(&self.drain("@.once")), stored);
    }

    fn queues(&self) {
        self.broker.send_all([Frame::send(&self.name("@.last"), "c2").with("symbol", "c")]);
        self.broker.wait_for_queue(&self.name("@.last"), "message_count", 3);
        assert_eq!(texts(&self.drain("@.last")), ["b2", "a2", "c2"]);

        self.assert_shows("/queues/@.ring", json!({"ring_size": 2}));
        assert_eq!(texts(&self.drain("@.ring")), ["2", "3"]);
        let options =
            json!({"max_consumers": 3, "exclusive": true, "non_destructive": true, "purge_on_no_consumers": false});
        self.assert_shows("/queues/@.options", options);
        self.assert_shows("/queues/@.purging", json!({"purge_on_no_consumers": true, "exclusive": false}));

        let news = |body: &str, region| Frame::send(&self.name("/topic/@.news"), body).with("region", region);
        let mut subscriber = self.broker.connect_with("1.2", &[("client-id", self.prefix)]);
        subscriber.request(news("its own", "eu"));
        self.broker.send_all([news("elsewhere", "us"), news("later", "eu")]);
        let resume = Frame::subscribe(&self.name("/topic/@.news"), "client").with("durable-subscription-name", "audit");
        subscriber.request(resume.with("selector", "region = 'eu'").with("no-local", true));
        assert_eq!(texts(&subscriber.consume(2)), ["eu", "later"]);
    }

    fn retention(&self) {
        self.assert_shows("/addresses/@.kept", json!({"first_offset": 2, "next_offset": 5, "retained_messages": 3}));
        assert_bodies(&self.broker.subscriber(&self.name("@.kept"), &[("from-offset", "first")]).consume(3), 2..5, 1);
        self.assert_shows("/queues/@.rewound", json!({"filter": "number <> 3", "routing_type": "MULTICAST"}));
        assert_bodies(&self.take("@.kept::@.rewound", 2), [2, 4], 1);
        assert_bodies(&self.take("@.kept::@.replay", 1), [4], 1);
    }

    fn administration(&self) {
        assert_eq!(texts(&self.drain("@.moved")), ["moved"]);
        self.assert_shows("/queues/@.paused", json!({"paused": true}));
        self.assert_shows("/addresses/@.paused", json!({"blocked_by_hand": true}));
        self.api("POST", "/queues/@.paused/resume").ok();
        assert_eq!(texts(&self.drain("@.paused")), ["stays"]);
        assert_eq!(self.api("GET", "/addresses/@.deleted").status, 404);

        let settings = |pattern| self.api("GET", &format!("/address-settings/{pattern}"));
        assert_eq!(
            settings("@.set.*").json(),
            json!({"redelivery-delay-multiplier": 1.5, "slow-consumer-policy": "KILL"})
        );
        assert_eq!(settings("@.kept").json(), json!({"retention-bytes": 3500, "retention-time": CENTURY}));
        assert_eq!(settings("@.unset").status, 404);
    }
}
