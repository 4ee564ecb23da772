//! Each permission on each protocol and by each way to an address, allowed and denied.

use crate::support::amqp::*;
use crate::support::security::{PASSWORD, grant_all, user};
use crate::support::{Broker, Client, Frame, WebSocket, assert_mentions, texts};

const PERMISSIONS: [&str; 5] = ["send", "consume", "browse", "create", "delete"];

/// What a client asks for.
#[derive(Clone, Copy, Debug)]
enum Act {
    Send(&'static str),
    SendLarge(&'static str),
    /// In a transaction over STOMP, and by the anonymous relay over AMQP.
    SendIndirectly(&'static str),
    Consume(&'static str),
    Browse(&'static str),
    Replay(&'static str),
    MakeTemporary,
    SubscribeDurably,
    /// Removes the subscription that the user has made before.
    Unsubscribe,
}

/// Each with the permissions that it needs, all of them and no others. `{}` makes a name new.
const ACTS: &[(Act, &[&str])] = &[
    (Act::Send("/queue/q"), &["send"]),
    (Act::Send("/topic/t"), &["send"]),
    (Act::Send("t::declared"), &["send"]),
    (Act::Send("/queue/DLQ.q"), &["send"]),
    (Act::SendLarge("/queue/q"), &["send"]),
    (Act::SendIndirectly("/queue/q"), &["send"]),
    (Act::Send("/queue/new{}"), &["send", "create"]),
    (Act::Send("/topic/new{}"), &["send", "create"]),
    (Act::Send("t::new{}"), &["send", "create"]),
    (Act::SendLarge("/queue/new{}"), &["send", "create"]),
    (Act::SendIndirectly("/queue/new{}"), &["send", "create"]),
    (Act::Consume("/queue/empty"), &["consume"]),
    (Act::Consume("/topic/quiet"), &["consume"]),
    (Act::Consume("/topic/quiet.#"), &["consume"]),
    (Act::Consume("quiet::empty-too"), &["consume"]),
    (Act::Consume("/queue/new{}"), &["consume", "create"]),
    (Act::Consume("/queue/new{}.*"), &["consume", "create"]),
    (Act::Consume("quiet::new{}"), &["consume", "create"]),
    (Act::Replay("/topic/quiet"), &["consume"]),
    (Act::Replay("/queue/empty"), &["consume"]),
    (Act::Browse("/queue/empty"), &["browse"]),
    (Act::Browse("/queue/new{}"), &["browse", "create"]),
    (Act::MakeTemporary, &["create"]),
    (Act::SubscribeDurably, &["consume", "create"]),
    (Act::Unsubscribe, &["consume", "delete"]),
];

const TOPOLOGY: &str = "address-settings.'#'.retention-time = '1h'
    [queues]
    q = {}
    'DLQ.q' = {}
    empty = {}
    declared = { address = 't', routing-type = 'multicast' }
    empty-too = { address = 'quiet', routing-type = 'multicast' }\n";

fn stomp_frames(act: Act, name: &str) -> Vec<Frame> {
    let named = |destination: &str| destination.replace("{}", name);
    let subscribe = |destination: &str| Frame::subscribe(&named(destination), "client");
    let durable = subscribe("/topic/quiet").with("durable-subscription-name", name);
    match act {
        Act::Send(to) => vec![Frame::send(&named(to), "x")],
        Act::SendLarge(to) => vec![Frame::send(&named(to), vec![1; 300_000])],
        Act::SendIndirectly(to) => {
            let send = Frame::send(&named(to), "x").with("transaction", "t");
            vec![Frame::transaction("BEGIN", "t"), send, Frame::transaction("COMMIT", "t")]
        }
        Act::Consume(from) => vec![subscribe(from)],
        Act::Browse(from) => vec![subscribe(from).with("browser", "true")],
        Act::Replay(from) => vec![subscribe(from).with("from-offset", "first")],
        Act::MakeTemporary => vec![subscribe("/temp-queue/replies")],
        Act::SubscribeDurably => vec![durable],
        Act::Unsubscribe => {
            let id = durable.header("id").to_owned();
            vec![durable, Frame::new("UNSUBSCRIBE").with("id", id).with("durable-subscription-name", name)]
        }
    }
}

/// The login and the frames go in one piece, as from a client that does not wait.
fn opening(user: &str, act: Act, name: &str) -> Vec<Frame> {
    let connect = Frame::new("CONNECT").with("accept-version", "1.2").with("client-id", "test");
    let ends =
        [connect.with("login", user).with("passcode", PASSWORD), Frame::new("DISCONNECT").with("receipt", "end")];
    let mut frames = Vec::from(ends);
    frames.splice(1..1, stomp_frames(act, name));
    frames
}

fn stomp_verdict(frames: impl Iterator<Item = Frame>) -> bool {
    let last = frames.into_iter().find(|frame| matches!(&*frame.command, "RECEIPT" | "ERROR")).unwrap();
    assert!(last.get("error-code").is_none_or(|code| code == "not-allowed"), "{last:?}");
    last.command == "RECEIPT"
}

fn over_stomp(broker: &Broker, user: &str, act: Act, name: &str) -> bool {
    let mut client = Client::open(&broker.stomp);
    client.write_raw(Vec::from_iter(opening(user, act, name).iter().flat_map(|frame| frame.encode("1.2"))));
    stomp_verdict(std::iter::repeat_with(|| client.read()))
}

fn over_websocket(broker: &Broker, user: &str, act: Act, name: &str) -> bool {
    let mut client = WebSocket::upgrade(&broker.stomp, &broker.stomp, &[]);
    opening(user, act, name).iter().for_each(|frame| client.send(frame));
    stomp_verdict(std::iter::repeat_with(|| Frame::read(&mut &client.read().1[..], "1.2").unwrap()))
}

fn is_accepted(error: Option<Error>) -> bool {
    assert!(error.is_none_or(|error| error.condition.0 == "amqp:unauthorized-access"), "{error:?}");
    error.is_none()
}

fn amqp_send(peer: &mut Peer, target: &[u8], message: &[u8]) -> bool {
    peer.write_sender(0, target);
    if next!(peer, Attach).target == spillway_message::value::Value::Null {
        return is_accepted(next!(peer, Detach).error);
    }
    let outcome = peer.send(0, None, message);
    outcome == ACCEPTED || is_accepted(Some(rejection(outcome)))
}

fn amqp_receive(peer: &mut Peer, name: &str, source: Source, should_remove: bool) -> bool {
    peer.write(&Attach { name, role: Role::Receiver, source: Some(source), ..Attach::default() });
    next!(peer, Attach);
    peer.write(&Detach { closed: should_remove, ..detach(0) });
    is_accepted(next!(peer, Detach).error)
}

fn over_amqp(broker: &Broker, user: &str, act: Act, name: &str) -> bool {
    let (peer, named) = (&mut broker.peer_as(user), |destination: &str| destination.replace("{}", name));
    let durable = Source { durable: Some(2), ..source("/topic/quiet") };
    let is_allowed = match act {
        Act::Send(to) => amqp_send(peer, &target(&named(to)), &data(b"x")),
        Act::SendLarge(to) => amqp_send(peer, &target(""), &[addressed(&named(to)), data(&[1; 600_000])].concat()),
        Act::SendIndirectly(to) => amqp_send(peer, &target(""), &[addressed(&named(to)), data(b"x")].concat()),
        Act::Consume(from) => amqp_receive(peer, name, source(&named(from)), true),
        Act::Browse(from) => {
            let from = named(from);
            amqp_receive(peer, name, Source { distribution_mode: Some(Symbol("copy")), ..source(&from) }, true)
        }
        Act::Replay(from) => amqp_receive(peer, name, source(&format!("{from}?from-offset=first")), true),
        Act::MakeTemporary => amqp_send(peer, &encode(&Target { dynamic: true, ..Target::default() }), &data(b"x")),
        Act::SubscribeDurably => amqp_receive(peer, name, durable, false),
        Act::Unsubscribe => amqp_receive(peer, name, durable, true),
    };
    peer.write(&Close::default()).read_to_end();
    is_allowed
}

#[test]
fn each_act_needs_just_its_permissions_on_each_protocol() {
    let grants = PERMISSIONS.map(|permission| format!("{permission} = ['{permission}']\n")).concat();
    let all_but = |missing| Vec::from_iter(PERMISSIONS.into_iter().filter(|other| *other != missing));
    let mut users = Vec::from(PERMISSIONS.map(all_but));
    users.extend(ACTS.iter().map(|(_, needed)| needed.to_vec()).chain([vec!["admin"]]));
    users.sort();
    users.dedup();
    let config = |roles_of: &dyn Fn(&[&'static str]) -> Vec<&'static str>| {
        let tables = users.iter().map(|roles| user(&roles.join("-"), &roles_of(roles)));
        format!("{TOPOLOGY}[security-settings.'#']\n{grants}{}", String::from_iter(tables))
    };
    type Way = fn(&Broker, &str, Act, &str) -> bool;
    let ways: [(&str, Way); 3] = [("stomp", over_stomp), ("websocket", over_websocket), ("amqp", over_amqp)];

    let broker = Broker::start(&config(&|_| PERMISSIONS.to_vec()));
    let cases =
        Vec::from_iter(ways.iter().flat_map(|way| users.iter().map(move |roles| (way, roles, roles.join("-")))));
    for ((way, attempt), _, user) in &cases {
        assert!(attempt(&broker, user, Act::SubscribeDurably, &format!("{way}-{user}")));
    }
    broker.reload(&config(&<[_]>::to_vec));
    for ((way, attempt), roles, user) in &cases {
        for (index, &(act, needed)) in ACTS.iter().enumerate() {
            let name =
                if let Act::Unsubscribe = act { format!("{way}-{user}") } else { format!("{way}-{user}-{index}") };
            let expected = needed.iter().all(|permission| roles.contains(permission));
            assert_eq!(attempt(&broker, user, act, &name), expected, "{act:?} over {way} with {roles:?}");
        }
    }
}

/// `ann` has everything, and `bob` all of it but `shop.secret`.
fn shop() -> String {
    let queues = "[queues]\n'shop.secret' = {}\n'DLQ.shop.secret' = {}\n'shop.alias' = { address = 'shop.secret' }\n";
    let users = user("ann", &["all", "shop"]) + &user("bob", &["shop"]);
    [queues, &users, &grant_all("#", "shop"), &grant_all("shop.secret", "all")].concat()
}

#[track_caller]
fn assert_denied(client: &mut Client, frame: Frame) -> Frame {
    let error = client.refused(frame);
    error.assert_has(&[("error-code", "not-allowed"), ("retriable", "false")]);
    error
}

#[test]
fn no_other_spelling_leads_to_a_denied_address() {
    let broker = Broker::start(&shop());
    let spellings = ["shop.secret", "/topic/shop.secret", "shop.secret::shop.alias", "/queue/shop.alias"];
    let wildcards = ["/topic/shop.*", "/topic/#", "/queue/*.secret", "/topic/#.secret.#", "shop.#::mine"];
    for destination in spellings.into_iter().chain(wildcards).chain(["DLQ.shop.secret", "/topic/DLQ.shop.*"]) {
        for frame in [Frame::subscribe(destination, "client"), Frame::send(destination, "x")] {
            assert_mentions(assert_denied(&mut broker.connect_as("bob"), frame).text(), &["\"bob\" lacks"]);
        }
    }
    let elsewhere = broker.connect_as("bob").refused(Frame::subscribe("shop.open::shop.secret", "client"));
    assert_eq!(elsewhere.header("error-code"), "conflict");
    broker.connect_as("bob").subscribe("/topic/shop.open.#", "client");
    broker.connect_as("ann").subscribe("/topic/shop.*", "client");
}

#[test]
fn a_subscription_or_temporary_queue_is_its_owners_alone() {
    let mut broker = Broker::start(&shop());
    let durable = || Frame::subscribe("/topic/news", "client").with("durable-subscription-name", "mine");
    broker.connect_as("ann").request(durable());
    broker.kill_and_restart();
    let mut ann = broker.connect_as("ann");
    ann.send("/topic/news", "kept");
    ann.request(Frame::subscribe("/topic/news", "client").with("shared-subscription-name", "live"));
    ann.request(Frame::send("/queue/requests", "?").with("reply-to", "/temp-queue/answers"));
    let mut bob = broker.connect_as("bob");
    bob.subscribe("/queue/requests", "auto");
    let reply_to = bob.message().header("reply-to").to_owned();
    bob.send(&reply_to, "!");

    for frame in [
        durable(),
        durable().with("selector", "a = 1"),
        Frame::subscribe("/queue/test.mine", "client"),
        Frame::subscribe("news::test.mine", "client").with("browser", "true"),
        Frame::subscribe("news::test.live:shared-volatile", "client"),
        Frame::subscribe(&reply_to, "client"),
        Frame::new("UNSUBSCRIBE").with("durable-subscription-name", "mine"),
    ] {
        assert_denied(&mut broker.connect_as("bob"), frame);
    }
    let mut peer = broker.peer_as("bob");
    peer.write(&Attach { name: "mine", role: Role::Receiver, ..Attach::default() });
    assert_eq!(next!(peer, Attach).source, None);
    assert!(!is_accepted(next!(peer, Detach).error));

    let mut ann = broker.connect_as("ann");
    ann.request(durable());
    assert_eq!(texts(&ann.messages(1)), ["kept"]);
}

#[test]
fn a_queue_named_after_a_denied_address_gets_none_of_its_messages() {
    let settings = "address-settings.pay = { max-delivery-attempts = 1, dead-letter-address = 'dead.pay' }
        diverts.copy = { address = 'pay', forwarding-address = 'pay.copies' }\n";
    let users = user("ann", &["all", "own"]) + &user("bob", &["own"]);
    let broker = Broker::start(&[settings, &users, &grant_all("#", "all"), &grant_all("own", "own")].concat());
    let mut bob = broker.connect_with("1.2", &[("login", "bob"), ("passcode", PASSWORD), ("client-id", "dead")]);
    bob.request(Frame::subscribe("/topic/own", "auto").with("durable-subscription-name", "pay"));
    bob.subscribe("own::pay.copies", "auto");
    bob.subscribe("own::pay.new", "auto");

    for frame in [Frame::send("/queue/pay.new", "secret"), Frame::subscribe("/queue/pay.new", "auto")] {
        let mut ann = broker.connect_as("ann");
        ann.send("own::pay.new", "meant");
        assert_mentions(assert_denied(&mut ann, frame).text(), &["own::pay.new"]);
        assert_eq!(bob.message().text(), "meant");
    }
    let mut ann = broker.connect_as("ann");
    ann.send("/queue/pay", "secret");
    ann.subscribe("/queue/pay", "client");
    let message = ann.message();
    ann.request(Frame::new("NACK").with("id", message.header("ack")));
    broker.wait_for_log("keeps messages that should move");
    ann.send("own::pay.new", "last");
    assert_eq!(bob.message().text(), "last");
}

#[test]
fn a_new_queue_cannot_take_a_name_that_is_meant_for_others() {
    let users = user("ann", &["pay"]) + &user("bob", &["own"]);
    let grants = [grant_all("#", "pay"), grant_all("pay.#", "pay"), grant_all("own", "own")].concat();
    let broker = Broker::start(&(users + &grants));
    broker.connect_as("ann").send("/topic/news", "x");
    for name in ["pay.new", "DLQ.other", "news"] {
        assert_denied(&mut broker.connect_as("bob"), Frame::subscribe(&format!("own::{name}"), "auto"));
        assert_denied(&mut broker.connect_as("bob"), Frame::send(&format!("own::{name}"), "x"));
    }
    for header in ["durable-subscription-name", "shared-subscription-name"] {
        let mut bob = broker.connect_with("1.2", &[("login", "bob"), ("passcode", PASSWORD), ("client-id", "pay")]);
        assert_denied(&mut bob, Frame::subscribe("/topic/own", "auto").with(header, "new"));
    }
    broker.connect_as("ann").send("/queue/pay.new", "x");
    broker.connect_as("bob").subscribe("own::audit", "auto");
}

#[test]
fn a_wildcard_reads_a_dead_letter_address_only_by_naming_its_prefix() {
    let users = user("ann", &["all", "wild"]) + &user("bob", &["wild"]);
    let broker = Broker::start(&[users, grant_all("#", "all"), grant_all("*.secret", "wild")].concat());
    for (wildcard, denied, allowed) in
        [("*.secret", "DLQ.secret", "a.secret"), ("DLQ.*.secret", "DLQ.DLQ.secret", "DLQ.a.secret")]
    {
        let (mut ann, mut bob) = (broker.connect_as("ann"), broker.connect_as("bob"));
        bob.subscribe(&format!("/topic/{wildcard}"), "auto");
        ann.send(&format!("/topic/{denied}"), "denied");
        ann.send(&format!("/topic/{allowed}"), "allowed");
        assert_eq!(bob.message().text(), "allowed");
    }
}

#[test]
fn one_user_cannot_fence_another() {
    let broker = Broker::start(&shop());
    let connect =
        |user| broker.connect_with("1.2", &[("login", user), ("passcode", PASSWORD), ("transactional-id", "worker")]);
    let (mut ann, mut bob) = (connect("ann"), connect("bob"));
    bob.send("q", "x");
    ann.send("q", "x");
    connect("ann").send("q", "x");
    assert_eq!(ann.expect_error().header("error-code"), "fenced");
}

#[test]
fn what_a_reload_takes_away_ends_at_once_and_nothing_else_does() {
    let config = |users: &str, role| [users, &grant_all("#", "staff"), &grant_all("lost", role)].concat();
    let (ann, bob) = (user("ann", &["staff"]), user("bob", &["staff"]));
    let broker = Broker::start(&config(&(ann.clone() + &bob), "staff"));
    let [mut innocent, mut consumer, mut sender, mut transacted] = ["ann"; 4].map(|name| broker.connect_as(name));
    let (mut removed, mut removed_peer, mut peer) =
        (broker.connect_as("bob"), broker.peer_as("bob"), broker.peer_as("ann"));
    innocent.subscribe("kept", "auto");
    sender.send("/topic/lost", "x");
    transacted.request(Frame::transaction("BEGIN", "t"));
    transacted.request(Frame::send("lost", "x").with("transaction", "t"));
    consumer.subscribe("/queue/lost", "client");
    peer.receiver(0, source("/queue/lost"), 1);
    peer.sender(1, &target("lost"));
    peer.sender(2, &target("kept"));

    broker.reload(&config(&ann, "others"));
    assert_mentions(removed.expect_error().text(), &["\"bob\" has been removed"]);
    assert!(!is_accepted(next!(removed_peer, Close).error));
    assert_eq!(consumer.expect_error().header("error-code"), "not-allowed");
    assert_denied(&mut sender, Frame::send("/topic/lost", "x"));
    assert_denied(&mut transacted, Frame::transaction("COMMIT", "t"));
    assert!(!is_accepted(next!(peer, Detach).error));
    assert!(!is_accepted(Some(rejection(peer.send(1, None, &data(b"x"))))));
    assert_eq!(peer.send(2, None, &data(b"still")), ACCEPTED);
    assert_eq!(innocent.message().text(), "still");
    assert_mentions(&broker.log(), &["removed the user \"bob\"", "changed the security match \"lost\""]);
}
