//! Serves the web console's files, which the binary holds.

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rust_embed::Embed;

use crate::Admin;
use crate::extract::Name;
use crate::problem::Problem;

/// Names and bodies come from strangers. Should one ever be taken for HTML, it can run and fetch nothing.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
                      font-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'";

/// What `index.html` needs to show the login page.
const FOR_LOGIN: [&str; 16] = [
    "icon.svg",
    "start.js",
    "core/api.js",
    "core/dom.js",
    "core/format.js",
    "core/route.js",
    "core/session.js",
    "pages/login.js",
    "parts/widgets.js",
    "styles/base.css",
    "styles/controls.css",
    "styles/dialog.css",
    "styles/figures.css",
    "styles/settings.css",
    "styles/shell.css",
    "styles/table.css",
];

#[derive(Embed)]
#[folder = "console"]
struct Files;

pub fn routes() -> Router<Admin> {
    Router::new()
        .route("/", get(async |headers: HeaderMap| file("index.html", &headers)))
        .route("/console/{*path}", get(async |Name(path): Name, headers: HeaderMap| file(&path, &headers)))
}

pub fn is_for_login(path: &str) -> bool {
    path == "/" || path.strip_prefix("/console/").is_some_and(|file| FOR_LOGIN.contains(&file))
}

fn file(path: &str, request: &HeaderMap) -> Result<Response, Problem> {
    let missing = || Problem::not_found(format!("the console has no file {path:?}"));
    let content_type = content_type(path).ok_or_else(missing)?;
    let file = Files::get(path).ok_or_else(missing)?;
    let tag = format!("\"{}\"", BASE64_URL_SAFE_NO_PAD.encode(&file.metadata.sha256_hash()[..12]));
    let known = request.get(header::IF_NONE_MATCH).and_then(|tags| tags.to_str().ok());
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::ETAG, &tag),
        // Browsers ask each time, so an upgrade never mixes old modules with new ones.
        (header::CACHE_CONTROL, "no-cache"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    Ok(match known {
        Some(known) if known.contains(&tag) => (StatusCode::NOT_MODIFIED, headers).into_response(),
        _ => (headers, Body::from(file.data)).into_response(),
    })
}

fn content_type(path: &str) -> Option<&'static str> {
    Some(match path.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "js" => "text/javascript; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => return None,
    })
}
