//! The admin port of a cluster's nodes, and `spillway cluster`.

use std::io::Write;
use std::net::TcpStream;
use std::thread;

use serde_json::{Value, json};

use crate::admin_security::{ask, log_in, staff, status_with};
use crate::support::cluster::{Cluster, NAMES};
use crate::support::security::user;
use crate::support::{Broker, Folder, Outcome, assert_mentions, column, run, sends, spillway, wait_for, wait_until};

#[track_caller]
fn operate(node: &Broker, words: &[&str]) -> Outcome {
    run(spillway().args(words).args(["--url", &format!("http://{}", node.admin)]), "")
}

#[track_caller]
fn answer(node: &Broker, words: &[&str]) -> Value {
    serde_json::from_str(&operate(node, &[words, &["--json"]].concat()).success()).unwrap()
}

/// Until a field of every node is as the leader should see it.
#[track_caller]
fn wait_for_nodes(node: &Broker, field: &str, expected: &Value) {
    wait_for(|| match node.get("/cluster").json() {
        status if !status["leader"].is_null() && column(status["nodes"].as_array().unwrap(), field) == *expected => {
            Ok(())
        }
        status => Err(format!("{field} is not {expected} in {status}")),
    });
}

#[test]
fn a_follower_reads_changes_browses_and_backs_up_through_the_leader() {
    let mut cluster = Cluster::start("limits.http-body-size = '64KiB'");
    let [leader, follower, _] = cluster.roles().map(|node| &cluster[node]);
    leader.send_all(sends("q", 0..3000, 1000));
    assert_eq!(follower.put_queue("a%2Fb", json!({"ring_size": 3})).status, 201);
    assert_eq!(leader.queue("a%2Fb").number("ring_size"), 3);
    assert_eq!(follower.act("q", "purge", json!({"limit": 10})), 10);
    assert_eq!(follower.get("/queues/q/messages?limit=1").number("items/0/offset"), 10);
    assert_eq!(follower.api("GET", "/queues/ghost", Value::Null).field("code"), "not-found");
    assert_eq!(follower.api("PUT", "/queues/large", json!({"filter": "x".repeat(70_000)})).status, 413);
    assert_eq!(follower.http("PUT", "/api/v1/queues/q", &[("origin", "https://evil.example")], "").status, 403);
    let own_origin = format!("http://{}", follower.admin);
    follower.http("PUT", "/api/v1/queues/paged", &[("origin", &own_origin)], "").ok();

    let copy = Folder::new("");
    operate(follower, &["backup", copy.path("data").to_str().unwrap()]).success();
    Broker::start_command(copy.serve(), copy).assert_drains("q", 10..3000);
}

#[test]
fn the_leader_knows_who_has_asked_a_follower() {
    let mut cluster = Cluster::start(&staff());
    let [leader, follower, _] = cluster.roles().map(|node| &cluster[node]);
    assert_eq!(status_with(follower, &log_in(follower, "ann"), "PUT", "/queues/q"), 201);
    assert_mentions(&leader.wait_for_log(" audit: change "), &[r#"user="ann" source=127.0.0.1"#, "status=201"]);
    assert!(!follower.log().contains(" audit: change ") && !leader.log().contains(" audit: login "));

    ask(follower, "ann", "POST", "/api/v1/addresses/q/messages", r#"{"body": "secret"}"#).ok();
    let body = |user| ask(follower, user, "GET", "/api/v1/queues/q/messages", "").field("items/0/body");
    assert_eq!([body("ann"), body("vic")], [json!("secret"), Value::Null]);
    assert_eq!(ask(follower, "vic", "POST", "/api/v1/queues/q/purge", "").status, 403);
    assert_eq!(follower.api("GET", "/queues", Value::Null).status, 401);

    // The leader's users count too.
    let config = std::fs::read_to_string(leader.folder.path("spillway.toml")).unwrap();
    leader.reload(&(user("ann", &["viewer"]) + &config[config.find("[cluster]").unwrap()..]));
    assert_eq!(ask(follower, "ann", "POST", "/api/v1/queues/q/purge", "").field("code"), "not-allowed");
    assert_eq!(ask(follower, "vic", "GET", "/api/v1/queues", "").field("code"), "unknown-to-leader");
}

#[test]
fn a_forwarded_request_ends_when_its_client_hangs_up_or_the_leader_falls_silent() {
    let mut cluster = Cluster::start("");
    let [leader, follower, _] = cluster.roles().map(|node| &cluster[node]);
    follower.patch_settings("#", json!({"max-size-messages": 1, "address-full-policy": "BLOCK"}));
    leader.send_all(sends("left", 0..1, 10).chain(sends("stuck", 0..1, 10)));
    let wait_for_sender = |name| wait_until("a send to wait", || leader.address(name).number("blocked_ms") > 0);

    let mut client = TcpStream::connect(&follower.admin).unwrap();
    write!(client, "POST /api/v1/addresses/left/messages HTTP/1.1\r\nhost: localhost\r\n\r\n").unwrap();
    wait_for_sender("left");
    drop(client);
    assert!(!leader.wait_for_log("/left/messages").contains("status="));

    thread::scope(|scope| {
        let sending = scope.spawn(|| follower.api("POST", "/addresses/stuck/messages", Value::Null));
        wait_for_sender("stuck");
        leader.pause();
        assert_eq!(sending.join().unwrap().field("code"), "no-quorum");
    });
    follower.wait_for_confirm();
    assert_eq!(follower.queue("stuck").number("message_count"), 1);
}

#[test]
fn without_a_quorum_a_node_is_healthy_but_not_ready_and_says_why() {
    let mut cluster = Cluster::start("");
    let [leader, survivor, other] = cluster.roles();
    [leader, other].into_iter().for_each(|node| cluster[node].kill());
    let node = &cluster[survivor];
    let refusal = node.api("GET", "/queues", Value::Null);
    assert_eq!(
        (refusal.status, refusal.field("code"), refusal.field("retriable")),
        (503, json!("no-quorum"), json!(true))
    );
    node.wait_for_readiness(503);
    for path in ["/healthz", "/", "/api/openapi.json", "/api/v1/session"] {
        node.http("GET", path, &[], "").ok();
    }
    assert_eq!(node.metric("cluster_has_leader"), 0.0);
    assert_eq!(
        ["node", "leader"].map(|field| node.get("/cluster").field(field)),
        [json!(NAMES[survivor]), Value::Null]
    );
    assert_mentions(&operate(node, &["cluster", "status"]).success(), &["knows of no leader", "warning: "]);

    cluster[other].start_again();
    cluster[survivor].wait_for_readiness(200);
}

#[test]
fn status_and_metrics_show_roles_lag_and_a_zone_that_holds_the_quorum() {
    let mut cluster = Cluster::start("{cluster}nodes.a.zone = 'east'\nnodes.b.zone = 'east'\nnodes.c.zone = 'west'");
    let [first, second, away] = cluster.roles();
    cluster[first].send_all(sends("q", 0..10, 100));
    wait_for_nodes(&cluster[second], "lag", &json!([0, 0, 0]));
    let status = answer(&cluster[second], &["cluster", "status"]);
    assert_eq!([&status["node"], &status["leader"]], [NAMES[second], NAMES[first]]);
    assert_eq!(status["warnings"], json!([r#"losing the zone "east" would lose the quorum"#]));
    let leads = format!("Node {} leads", NAMES[first]);
    assert_mentions(&operate(&cluster[second], &["cluster", "status"]).success(), &[&leads, "west", r#"zone "east""#]);
    assert_mentions(&operate(&cluster[second], &["top", "--interval", "50ms"]).success(), &[&leads]);

    cluster[away].kill();
    let (leader, follower) = (&cluster[first], &cluster[second]);
    leader.send_all(sends("q", 10..11, 100));
    let of_away = |name| leader.metric(&format!(r#"cluster_node_{name}{{node="{}"}}"#, NAMES[away]));
    wait_until("the node to count as down and behind", || of_away("up") == 0.0 && of_away("lag_entries") > 0.0);
    assert_eq!([leader, follower].map(|node| node.metric(r#"cluster_role{role="leader"}"#)), [1.0, 0.0]);
    assert_eq!(follower.metric("cluster_term"), leader.metric("cluster_term"));
    assert!(follower.metric("disk_free_bytes") > 0.0 && follower.metric("journal_bytes") > 0.0);
    for series in ["spillway_queue", "spillway_address", "spillway_connections", "spillway_cluster_node"] {
        assert_eq!([leader, follower].map(|node| node.scrape().contains(series)), [true, false], "{series}");
    }
}

#[test]
fn a_lone_broker_has_an_empty_status_and_no_members_to_change() {
    let broker = Broker::start("");
    assert_eq!(
        broker.get("/cluster").json(),
        json!({"node": null, "leader": null, "term": 0, "nodes": [], "warnings": []})
    );
    assert_mentions(&operate(&broker, &["cluster", "status"]).success(), &["in no cluster"]);
    assert_mentions(&operate(&broker, &["cluster", "transfer-leader"]).failure(), &["in no cluster"]);
}

#[test]
fn one_node_with_data_grows_to_three() {
    let mut cluster = Cluster::plan(1, "global-max-size = '2MiB'");
    cluster.start_next();
    cluster.leader();
    cluster[0].send_all(sends("q", 0..4000, 1000));
    for (name, node) in
        [("b", json!({})), ("b", json!({"peer": "nowhere"})), ("a%20b", json!({})), ("a", json!({"zone": "\n"}))]
    {
        assert_eq!(cluster[0].api("PUT", &format!("/cluster/nodes/{name}"), node).status, 400);
    }
    for asked in 0..2 {
        let node = cluster.start_next();
        let words = ["cluster", "add", NAMES[node], &cluster.peers[node], "--zone", NAMES[node]];
        let added = &answer(&cluster[asked], &words)["nodes"][node];
        assert!(added["role"] != "learner" && added["zone"] == NAMES[node], "{added}");
    }
    // It takes the address from the configuration, and finds nothing to do.
    operate(&cluster[2], &["cluster", "add", "a"]).success();
    cluster[0].kill();
    let leader = cluster.leader();
    cluster[leader].assert_drains("q", 0..4000);
}

#[test]
fn a_follower_and_the_leader_can_be_removed_but_not_the_quorum() {
    let mut cluster = Cluster::start("");
    let [leader, last, away] = cluster.roles();
    cluster[leader].send_all(sends("q", 0..10, 100));
    wait_for_nodes(&cluster[leader], "lag", &json!([0, 0, 0]));
    cluster[away].kill();
    wait_for_nodes(&cluster[leader], "up", &json!([0, 1, 2].map(|node| node != away)));
    let remove = |name| operate(&cluster[last], &["cluster", "remove", name]);
    assert_mentions(&remove(NAMES[last]).failure(), &["no majority"]);
    assert_eq!(remove("ghost").status.code(), Some(3));

    remove(NAMES[away]).success();
    remove(NAMES[leader]).success();
    wait_for_nodes(&cluster[last], "role", &json!(["leader"]));
    cluster[leader].wait_for_readiness(503);
    assert_mentions(&remove(NAMES[last]).failure(), &["no majority"]);
    cluster[last].assert_drains("q", 0..10);
}

#[test]
fn a_leader_that_is_asked_to_remove_itself_leaves_the_others_a_cluster() {
    let mut cluster = Cluster::start("");
    let [leader, follower, _] = cluster.roles();
    cluster[leader].send_all(sends("q", 0..10, 100));
    wait_for_nodes(&cluster[leader], "lag", &json!([0, 0, 0]));
    operate(&cluster[leader], &["cluster", "remove", NAMES[leader]]).success();
    cluster.successor(leader);
    cluster[leader].wait_for_readiness(503);
    wait_for_nodes(&cluster[follower], "up", &json!([true, true]));
    cluster[follower].assert_drains("q", 0..10);
}

#[test]
fn the_lead_goes_to_the_node_that_is_named_or_else_to_any_other() {
    let mut cluster = Cluster::start("");
    let [old, asked, named] = cluster.roles();
    cluster[old].send_all(sends("q", 0..10, 100));
    wait_for_nodes(&cluster[asked], "lag", &json!([0, 0, 0]));
    assert_eq!(operate(&cluster[asked], &["cluster", "transfer-leader", "ghost"]).status.code(), Some(3));
    assert_eq!(cluster[asked].api("POST", "/cluster/transfer-leader?name=a", Value::Null).status, 400);
    // On a busy machine a successor may miss its moment, and the operator then asks again.
    let transfer = |node: &Broker, name: &[&str]| operate(node, &[&["cluster", "transfer-leader"], name].concat());
    let leads = format!("Node {} leads", NAMES[named]);
    for _ in 0..2 {
        wait_until(&leads, || transfer(&cluster[asked], &[NAMES[named]]).stdout.contains(&leads));
        assert_eq!(cluster.leader(), named);
    }
    wait_until("another leader", || transfer(&cluster[named], &[]).status.success() && cluster.leader() != named);
    cluster[named].wait_for_confirm();
    assert_eq!(cluster[named].queue("q").number("message_count"), 10);
}

#[test]
fn five_nodes_survive_the_loss_of_two() {
    let mut cluster = Cluster::plan(5, "");
    (0..5).for_each(|_| _ = cluster.start_next());
    cluster.wait_until_formed();
    for round in 0..2 {
        let leader = cluster.leader();
        cluster[leader].send_all(sends("q", round * 100..round * 100 + 100, 100));
        cluster[leader].kill();
    }
    let leader = cluster.leader();
    let node = &cluster[leader];
    node.wait_for_readiness(200);
    assert_mentions(&operate(node, &["cluster", "status"]).success(), &["losing one more node", "does not answer"]);
    node.send_all(sends("q", 200..201, 100));
    node.assert_drains("q", 0..201);
}
