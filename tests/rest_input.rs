//! What the admin port makes of bad requests and awkward names, and how it describes itself.

use serde_json::{Value, json};

use crate::support::{Broker, column, percent_encoded, texts};

#[test]
fn every_error_is_a_problem_document() {
    let broker = Broker::start("");
    broker.connect().send("q", "untouched");
    for (method, path, body, status, cause) in [
        ("GET", "/queues/ghost", "", 404, "ghost"),
        ("GET", "/addresses/ghost", "", 404, "ghost"),
        ("GET", "/address-settings/ghost", "", 404, "ghost"),
        ("DELETE", "/queues/ghost", "", 404, "ghost"),
        ("POST", "/queues/ghost/purge", "", 404, "ghost"),
        ("GET", "/nowhere", "", 404, ""),
        ("DELETE", "/broker", "", 405, ""),
        ("GET", "/queues?limit=many", "", 400, "limit"),
        ("PUT", "/address-settings/q", "{not json", 400, "JSON"),
        ("PUT", "/address-settings/q", "[]", 400, "object"),
        ("PUT", "/queues/new", r#"{"routing_type": "BROADCAST"}"#, 400, "MULTICAST"),
        ("PUT", "/queues/new", r#"{"adress": "x"}"#, 400, "adress"),
        ("PUT", "/queues/q", r#"{"address": "elsewhere"}"#, 409, "q"),
        ("PUT", "/queues/new", r#"{"filter": "n >"}"#, 400, "filter"),
        ("PUT", "/queues/new", r#"{"ring_size": 0}"#, 400, "ring_size"),
        ("PUT", "/queues/a::b", "", 400, "name"),
        ("GET", "/queues/%FF", "", 400, "name"),
        ("GET", "/queues?limit=0", "", 400, "limit"),
        ("GET", "/queues?sort=colour", "", 400, "sort"),
        ("GET", "/queues?sort=message_count&after=q", "", 400, "after"),
        ("GET", "/queues?match=", "", 400, "match"),
        ("GET", "/queues?connection=1", "", 400, "connection"),
        ("GET", "/queues?serch=q", "", 400, "serch"),
        ("GET", "/alarms?after=x", "", 400, "after"),
        ("GET", "/consumers?queue=ghost", "", 404, "ghost"),
        ("GET", "/queues/q/messages?selector=n%20%3E", "", 400, "selector"),
        ("GET", "/queues/q/messages?after=-1", "", 400, "after"),
        ("POST", "/queues/q/purge?selector=n%3D1", "", 400, "selector"),
        ("POST", "/queues/q/purge", r#"{"selecter": "n = 1"}"#, 400, "selecter"),
        ("POST", "/queues/q/purge", r#"{"selector": "n >"}"#, 400, "selector"),
        ("POST", "/queues/q/purge", r#"{"offsets": [0, -1]}"#, 400, "offsets[1]"),
        ("POST", "/queues/q/purge", r#"{"limit": 1.5}"#, 400, "limit"),
        ("POST", "/queues/q/purge", r#"{"target": "other"}"#, 400, "target"),
        ("POST", "/queues/q/move", "", 400, "target"),
        ("POST", "/queues/q/move", r#"{"target": ""}"#, 400, "target"),
        ("POST", "/queues/q/move", r#"{"target": "q"}"#, 409, "target"),
        ("POST", "/queues/q/move", r#"{"target": "/topic/unheard"}"#, 409, "target"),
        ("POST", "/queues/q/rewind", r#"{"from_offset": "soon"}"#, 400, "from_offset"),
        ("POST", "/addresses/q/messages", r#"{"body": 1}"#, 400, "body"),
        ("POST", "/addresses/q/messages", r#"{"body": "?", "body_encoding": "base64"}"#, 400, "body"),
        ("POST", "/addresses/q/messages", r#"{"headers": {"n": []}}"#, 400, "headers.n"),
        ("POST", "/addresses/q/messages", r#"{"headers": {"expires": "soon"}}"#, 400, "expires"),
        ("DELETE", "/connections/x", "", 404, "connection"),
        ("DELETE", "/consumers/1-", "", 404, "consumer"),
        ("DELETE", "/transactions/1-1", "", 404, "transaction"),
    ] {
        let reply = broker.http(method, &format!("/api/v1{path}"), &[], body);
        let context = format!("{method} {path}: {reply:?}");
        assert_eq!((reply.status, reply.content_type.as_str()), (status, "application/problem+json"), "{context}");
        assert_eq!(reply.field("status"), status, "{context}");
        assert!(reply.field("detail").as_str().unwrap().contains(cause), "{context}");
    }
    assert_eq!(broker.get("/broker").number("queue_count"), 1);
    assert_eq!(broker.queue("q").number("message_count"), 1);
}

#[test]
fn awkward_names_work_everywhere() {
    let broker = Broker::start("");
    for name in
        ["a/b//c", " a b ", "a#b?c&d=e+f%20", r#"it's "so" \"#, "<img src=x>", "Очередь.队列.طابور.🦀", "a:b\nc"]
    {
        let path = percent_encoded(name);
        broker.put_queue(&path, Value::Null);
        broker.patch_settings(&path, json!({"max-size-messages": 7}));
        assert_eq!(broker.get(&format!("/addresses/{path}/settings")).field("max-size-messages/match"), name);
        broker.api("POST", &format!("/addresses/{path}/messages"), json!({"body": name, "headers": {name: name}})).ok();
        assert_eq!(broker.items(&format!("/queues/{path}/messages"))[0]["headers"][name], name);
        for list in ["queues?search", "queues?match", "addresses?search", "addresses?match"] {
            assert_eq!(column(&broker.items(&format!("/{list}={path}")), "name"), json!([name]), "{list}");
        }
        assert_eq!(broker.act(&path, "move", json!({"target": "aside"})), 1);
        assert_eq!(broker.act("aside", "retry", Value::Null), 1);
        assert_eq!(broker.act(&path, "move", json!({"target": "aside"})), 1);
        assert_eq!(broker.act("aside", "move", json!({"target": name})), 1);
        let mut consumer = broker.subscriber(name, &[]);
        assert_eq!(column(&broker.items(&format!("/consumers?queue={path}")), "queue"), json!([name]));
        assert_eq!(texts(&consumer.consume(1)), [name]);
    }
    for list in ["/queues", "/addresses", "/queues?sort=-added_count"] {
        let one_by_one = broker.items(&format!("{list}{}limit=1", if list.contains('?') { '&' } else { '?' }));
        assert_eq!(column(&one_by_one, "name"), json!(broker.names(list)), "{list}");
    }
}

#[test]
fn the_openapi_document_has_every_route_of_the_manual_and_no_loose_reference() {
    let reply = Broker::start("").http("GET", "/api/openapi.json", &[], "").ok();
    let document = reply.json();
    for reference in reply.text.split(r##""$ref":"#"##).skip(1).map(|rest| rest.split('"').next().unwrap()) {
        assert!(document.pointer(reference).is_some(), "{reference}");
    }
    let quoted = include_str!("../docs/admin-api.md").split('`').filter_map(|text| text.split_once(" /"));
    for (method, path) in quoted.filter(|(method, _)| ["GET", "PUT", "PATCH", "POST", "DELETE"].contains(method)) {
        let operation = &document["paths"][format!("/api/v1/{path}")][method.to_lowercase()];
        assert!(operation["summary"].is_string(), "{method} /{path}");
    }
    let settings = &document["components"]["schemas"]["Settings"]["properties"];
    assert_eq!(settings["disk-full-policy"]["enum"], json!(["BLOCK", "FAIL"]));
    assert_eq!(settings["max-size-bytes"]["type"], json!(["integer", "string"]));
}

#[test]
fn the_console_is_served_under_a_strict_policy_and_nothing_beside_it_is() {
    let broker = Broker::start("");
    let agent = ureq::Agent::from(ureq::Agent::config_builder().proxy(None).build());
    let page = agent.get(format!("http://{}/", broker.admin)).call().unwrap();
    let header = |name| page.headers()[name].to_str().unwrap();
    assert_eq!(header("content-type"), "text/html; charset=utf-8");
    assert!(header("content-security-policy").starts_with("default-src 'none'; script-src 'self';"));
    assert_eq!(broker.http("GET", "/", &[("if-none-match", header("etag"))], "").status, 304);
    for path in ["/console/ghost.js", "/console/..%2F..%2Fetc%2Fgrafana-dashboard.json", "/console/a%00.js"] {
        assert_eq!(broker.http("GET", path, &[], "").status, 404, "{path}");
    }
}
