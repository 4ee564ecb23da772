//! Who may do what on the admin port, and what the audit log says of it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::security::{PASSWORD, hash_of, user};
use crate::support::*;

const BODY: &str = "top secret";

pub fn staff() -> String {
    [user("ann", &["admin"]), user("vic", &["viewer"]), user("bob", &["shop"])].concat()
}

fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

pub fn ask(broker: &Broker, user: &str, method: &str, path: &str, body: &str) -> Reply {
    broker.http(method, path, &[("authorization", &basic(user, PASSWORD))], body)
}

fn send(broker: &Broker) {
    ask(broker, "ann", "POST", "/api/v1/addresses/q/messages", &json!({"body": BODY}).to_string()).ok();
}

/// Returns the cookie as a browser would send it.
pub fn log_in(broker: &Broker, user: &str) -> String {
    let reply = ask(broker, user, "POST", "/api/v1/session", "").ok();
    let (cookie, attributes) = reply.header("set-cookie").unwrap().split_once("; ").unwrap();
    assert_eq!(attributes, "Max-Age=43200; Path=/; HttpOnly; SameSite=Strict");
    cookie.into()
}

pub fn status_with(broker: &Broker, cookie: &str, method: &str, path: &str) -> u16 {
    broker.http(method, &format!("/api/v1{path}"), &[("cookie", &format!("other=1; {cookie}"))], "").status
}

#[test]
fn every_route_is_open_only_to_its_roles() {
    let broker = Broker::start(&staff());
    send(&broker);
    let document = ask(&broker, "vic", "GET", "/api/openapi.json", "").ok().json();
    let unlisted =
        ["/api/openapi.json", "/console/main.js", "/nowhere"].map(|path| ("GET".to_owned(), path.to_owned()));
    let mut routes = Vec::from(unlisted);
    for (path, operations) in document["paths"].as_object().unwrap() {
        let path = path.replace("{name}", "q").replace("{match}", "q").replace("{id}", "1");
        for (method, operation) in operations.as_object().unwrap() {
            if operation["security"] == json!([]) {
                assert!(["/healthz", "/readyz"].contains(&path.as_str()));
                broker.http("GET", &path, &[], "").ok();
            } else {
                routes.push((method.to_uppercase(), path.clone()));
            }
        }
    }
    assert!(routes.len() > 35, "{routes:?}");

    // Each refusal of a password takes a second, so they wait side by side.
    std::thread::scope(|scope| {
        for (method, path) in &routes {
            let (broker, wrong) = (&broker, basic("ann", "wrong"));
            scope.spawn(move || {
                for headers in [&[][..], &[("authorization", wrong.as_str())]] {
                    let reply = broker.http(method, path, headers, "");
                    assert_eq!((reply.status, reply.field("code")), (401, json!("unauthorized")), "{method} {path}");
                    assert!(reply.header("www-authenticate").unwrap().starts_with("Basic "));
                }
            });
        }
    });
    for (method, path) in &routes {
        assert_eq!(ask(&broker, "bob", method, path, "").status, 403, "{method} {path}");
        let reply = ask(&broker, "vic", method, path, "");
        let may = method == "GET" || path == "/api/v1/session";
        assert!(if may { [200, 204, 404].contains(&reply.status) } else { reply.status == 403 }, "{path}: {reply:?}");
        assert!(![BODY, PASSWORD, "$argon2"].iter().any(|secret| reply.text.contains(secret)), "{reply:?}");
    }
    let browse = |user| ask(&broker, user, "GET", "/api/v1/queues/q/messages", "").field("items/0");
    assert_eq!([&browse("ann")["body"], &browse("vic")["body"]], [&json!(BODY), &Value::Null]);
    assert_eq!(browse("ann")["headers"], browse("vic")["headers"]);
    // In this order, no send waits at a blocked address.
    routes.sort_by_key(|(_, path)| path.ends_with("/block"));
    for (method, path) in &routes {
        let status = ask(&broker, "ann", method, path, "").status;
        assert!([200, 201, 204, 400, 404].contains(&status), "{method} {path}: {status}");
    }
}

#[test]
fn a_session_follows_its_user_and_ends_with_a_logout_the_password_or_the_user() {
    let broker = Broker::start(&staff());
    let [ann, leaving, vic] = ["ann", "ann", "vic"].map(|user| log_in(&broker, user));
    assert_eq!([&ann, &vic].map(|cookie| status_with(&broker, cookie, "PUT", "/queues/q")), [201, 403]);
    assert_eq!(broker.http("POST", "/api/v1/session", &[("cookie", &ann)], "").header("set-cookie"), None);
    assert_eq!([(); 2].map(|()| status_with(&broker, &leaving, "DELETE", "/session")), [204, 401]);
    assert_eq!(status_with(&broker, &format!("{ann}x"), "GET", "/queues"), 401);

    broker.reload(&user("ann", &["viewer"]));
    assert_eq!(["GET", "PUT"].map(|method| status_with(&broker, &ann, method, "/queues/q")), [200, 403]);
    assert_eq!(ask(&broker, "vic", "GET", "/metrics", "").status, 401);
    broker.reload(&staff());
    assert_eq!([&ann, &vic].map(|cookie| status_with(&broker, cookie, "GET", "/queues")), [200, 401]);
    broker.reload(&format!("[users.ann]\npassword-hash = '{}'\nroles = ['admin']", hash_of("new")));
    assert_eq!(status_with(&broker, &ann, "GET", "/queues"), 401);
}

#[test]
fn sessions_are_bounded_for_each_user_and_apart_for_each_broker() {
    let [broker, other] = [(); 2].map(|()| Broker::start(&staff()));
    let ann = log_in(&broker, "ann");
    let many = Vec::from_iter((0..33).map(|_| log_in(&broker, "vic")));
    assert_eq!(
        [&ann, &many[0], &many[1]].map(|cookie| status_with(&broker, cookie, "GET", "/queues")),
        [200, 401, 200]
    );
    assert_ne!(log_in(&other, "ann").split('=').next(), ann.split('=').next());
}

#[test]
fn the_audit_log_says_who_did_what_at_any_log_level_and_holds_no_secret() {
    let folder = Folder::new(&staff());
    let mut command = folder.serve();
    command.env("SPILLWAY_LOG", "error,spillway::serve=info").args(["--log-format", "json"]);
    let mut broker = Broker::launch_command(command, folder);
    broker.wait_for_log(r#""message":"ready""#);
    let line = broker.wait_for_log("admin API listening on ");
    broker.admin = line.split("listening on ").nth(1).unwrap().split('"').next().unwrap().into();

    let cookie = log_in(&broker, "ann");
    send(&broker);
    for user in ["ann", "vic"] {
        ask(&broker, user, "GET", "/api/v1/queues/q/messages", "").ok();
        ask(&broker, user, "POST", "/api/v1/queues/q/purge", r#"{"limit": 0}"#);
    }
    ask(&broker, "ann", "POST", "/api/v1/addresses/q/messages", &json!({"bdy": BODY}).to_string());
    ask(&broker, "ann", "POST", "/api/v1/queues/q/purge", "").ok();
    ask(&broker, "ann", "POST", "/api/v1/backup", "").ok();
    ask(&broker, PASSWORD, "GET", "/metrics", "");
    broker.http("DELETE", "/api/v1/queues/q", &[], "");
    status_with(&broker, &cookie, "DELETE", "/session");

    let log = broker.log();
    let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let audit = lines.filter(|line| line["target"] == "audit" && line["source"] == "127.0.0.1");
    let fields = ["message", "user", "method", "path", "status", "change", "count"];
    assert_eq!(
        Value::from_iter(audit.map(|line| json!(fields.map(|field| &line[field])))),
        json!([
            ["login", "ann", "POST", "/api/v1/session", 204, null, null],
            ["change", "ann", "POST", "/api/v1/addresses/q/messages", 200, null, null],
            ["read bodies", "ann", "GET", "/api/v1/queues/q/messages", 200, null, 1],
            ["change", "ann", "POST", "/api/v1/queues/q/purge", 200, r#"{"limit":0}"#, 0],
            ["denied", "vic", "POST", "/api/v1/queues/q/purge", 403, null, null],
            ["change", "ann", "POST", "/api/v1/addresses/q/messages", 400, null, null],
            ["change", "ann", "POST", "/api/v1/queues/q/purge", 200, null, 1],
            ["backup", "ann", "POST", "/api/v1/backup", 200, null, null],
            ["login refused", null, "GET", "/metrics", 401, null, null],
            ["denied", null, "DELETE", "/api/v1/queues/q", 401, null, null],
            ["logout", "ann", "DELETE", "/api/v1/session", 204, null, null],
        ])
    );
    assert!(![BODY, PASSWORD, cookie.split_once('=').unwrap().1].iter().any(|secret| log.contains(secret)), "{log}");
}

#[test]
fn an_audit_line_is_marked_and_escaped_in_a_text_log() {
    let broker = Broker::start("");
    broker.put_queue("q", json!({"filter": "a = '\n\u{9b}\u{202e}'"}));
    let line = broker.wait_for_log(" audit: change ");
    assert_mentions(&line, &[r#"path="/api/v1/queues/q""#, r"\\n\u{9b}\u{202e}", "status=201"]);
}

#[test]
fn with_users_any_host_will_do_but_no_foreign_page() {
    let broker = Broker::start(&format!("allowed-origins = ['https://ops.example']\n{}", staff()));
    let cookie = log_in(&broker, "ann");
    let put = |header| broker.http("PUT", "/api/v1/queues/q", &[("cookie", &cookie), header], "").status;
    let headers = [("host", "broker.example"), ("origin", "http://127.0.0.1:1"), ("origin", "https://ops.example")];
    assert_eq!(headers.map(put), [201, 403, 200]);

    let asks = [("access-control-request-method", "PUT"), ("access-control-request-headers", "authorization")];
    let preflight = broker.http("OPTIONS", "/api/v1/queues/q", &[headers[2], asks[0], asks[1]], "").ok();
    assert_eq!(preflight.header("access-control-allow-headers"), Some("authorization"));
    let refusal = broker.http("GET", "/api/v1/queues", &[headers[2], ("x-requested-with", "console")], "");
    assert_eq!((refusal.status, refusal.header("www-authenticate")), (401, None));
    assert_eq!(refusal.header("access-control-allow-origin"), Some("https://ops.example"));
}
