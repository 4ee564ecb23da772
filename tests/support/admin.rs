//! The admin port of a [`Broker`].

use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::{HeaderMap, Request};

use super::{Broker, PATIENCE, wait_for};

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub content_type: String,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn ok(self) -> Reply {
        assert!((200..300).contains(&self.status), "{self:?}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    /// A field that must exist. Nested ones are written `journal/files`.
    #[track_caller]
    pub fn field(&self, name: &str) -> Value {
        self.json().pointer(&format!("/{name}")).cloned().unwrap_or_else(|| panic!("no {name} in {self:?}"))
    }

    #[track_caller]
    pub fn number(&self, name: &str) -> u64 {
        self.field(name).as_u64().unwrap_or_else(|| panic!("{name} is not a count in {self:?}"))
    }
}

/// For a path or a query.
pub fn percent_encoded(text: &str) -> String {
    text.bytes()
        .map(|byte| if byte.is_ascii_alphanumeric() { char::from(byte).into() } else { format!("%{byte:02X}") })
        .collect()
}

/// One field of each item.
pub fn column(items: &[Value], field: &str) -> Value {
    items.iter().map(|item| item[field].clone()).collect()
}

impl Broker {
    /// Any request, whatever its answer. `path` is from the root.
    pub fn http(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Reply {
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .max_redirects(0)
            .timeout_global(Some(PATIENCE));
        let agent = Agent::from(config.build());
        let request = Request::builder().method(method).uri(format!("http://{}{path}", self.admin));
        let request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        let sent = match method {
            "GET" | "DELETE" | "OPTIONS" => agent.run(request.body(()).unwrap()),
            _ => agent.run(request.header("content-type", "application/json").body(body).unwrap()),
        };
        let mut response = sent.unwrap_or_else(|error| panic!("{method} {path}: {error}"));
        let content_type = response.headers().get("content-type").map_or("", |value| value.to_str().unwrap()).into();
        let text = String::from_utf8_lossy(&response.body_mut().read_to_vec().unwrap()).into_owned();
        Reply { status: response.status().as_u16(), content_type, headers: response.headers().clone(), text }
    }

    /// A request under `/api/v1`, whatever its answer. A null body is left out.
    pub fn api(&self, method: &str, path: &str, body: Value) -> Reply {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.http(method, &format!("/api/v1{path}"), &[], &body)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.api("GET", path, Value::Null).ok()
    }

    #[track_caller]
    pub fn queue(&self, name: &str) -> Reply {
        self.get(&format!("/queues/{name}"))
    }

    #[track_caller]
    pub fn address(&self, name: &str) -> Reply {
        self.get(&format!("/addresses/{name}"))
    }

    #[track_caller]
    pub fn patch_settings(&self, pattern: &str, settings: Value) {
        self.api("PATCH", &format!("/address-settings/{}", pattern.replace('#', "%23")), settings).ok();
    }

    #[track_caller]
    pub fn put_queue(&self, name: &str, options: Value) -> Reply {
        self.api("PUT", &format!("/queues/{name}"), options).ok()
    }

    /// The names in a short list, such as `/queues`.
    #[track_caller]
    pub fn names(&self, list: &str) -> Vec<String> {
        let items = self.get(list).field("items");
        items.as_array().unwrap().iter().map(|item| item["name"].as_str().unwrap().into()).collect()
    }

    /// The items of all the pages of a list.
    #[track_caller]
    pub fn items(&self, list: &str) -> Vec<Value> {
        let (mut items, mut path) = (Vec::new(), list.to_owned());
        loop {
            let page = self.get(&path).json();
            items.extend_from_slice(page["items"].as_array().unwrap());
            let Some(next) = page["next"].as_str() else { return items };
            path = format!("{list}{}after={}", if list.contains('?') { '&' } else { '?' }, percent_encoded(next));
        }
    }

    /// A purge, move or retry that must succeed. Returns its count.
    #[track_caller]
    pub fn act(&self, queue: &str, action: &str, choice: Value) -> u64 {
        self.api("POST", &format!("/queues/{queue}/{action}"), choice).ok().number("count")
    }

    /// The value of a series, named without `spillway_`.
    #[track_caller]
    pub fn metric(&self, series: &str) -> f64 {
        let (metrics, start) = (self.scrape(), format!("spillway_{series} "));
        let value = metrics.lines().find_map(|line| line.strip_prefix(&start));
        value.unwrap_or_else(|| panic!("no {series} in:\n{metrics}")).parse().unwrap()
    }

    #[track_caller]
    pub fn scrape(&self) -> String {
        let reply = self.http("GET", "/metrics", &[], "").ok();
        assert!(reply.content_type.starts_with("text/plain"), "{}", reply.content_type);
        reply.text
    }

    /// Returns the first alarm of this kind.
    #[track_caller]
    pub fn wait_for_alarm(&self, kind: &str) -> Value {
        wait_for(|| {
            self.items("/alarms").into_iter().find(|alarm| alarm["kind"] == kind).ok_or(format!("no {kind} alarm"))
        })
    }

    #[track_caller]
    pub fn compact(&self) {
        self.api("POST", "/journal/compact", Value::Null).ok();
    }

    #[track_caller]
    pub fn wait_for_queue(&self, name: &str, field: &str, value: impl Into<Value>) {
        self.wait_for_field(&format!("/queues/{name}"), field, &value.into());
    }

    #[track_caller]
    pub fn wait_for_address(&self, name: &str, field: &str, value: impl Into<Value>) {
        self.wait_for_field(&format!("/addresses/{name}"), field, &value.into());
    }

    #[track_caller]
    pub fn wait_for_bridge(&self, name: &str, field: &str, value: impl Into<Value>) {
        self.wait_for_field(&format!("/bridges/{name}"), field, &value.into());
    }

    /// What a restarted producer would ask.
    pub fn next_sequence(&self, address: &str, producer: &str) -> u64 {
        let reply = self.api("GET", &format!("/addresses/{address}/producers/{producer}"), Value::Null);
        if reply.status == 404 { 0 } else { reply.ok().number("next_sequence") }
    }

    pub fn rewind(&self, queue: &str, from: impl Into<Value>) -> Reply {
        self.api("POST", &format!("/queues/{queue}/rewind"), json!({"from_offset": from.into()}))
    }

    #[track_caller]
    fn wait_for_field(&self, path: &str, field: &str, value: &Value) {
        wait_for(|| match self.api("GET", path, Value::Null) {
            reply if reply.status == 200 && reply.field(field) == *value => Ok(()),
            reply => Err(format!("{field} is not {value} in {}", reply.text)),
        });
    }
}
