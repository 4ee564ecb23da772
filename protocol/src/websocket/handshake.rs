//! Recognises an HTTP request, and answers it with an upgrade or with the reason against one.

use std::time::Duration;

use spillway_access::Access;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, timeout, timeout_at};
use tungstenite::error::{Error, ProtocolError};
use tungstenite::handshake::machine::TryParse;
use tungstenite::handshake::server::{Request, create_response, write_response};
use tungstenite::http::header::SEC_WEBSOCKET_PROTOCOL;
use tungstenite::http::{HeaderValue, StatusCode};

use super::Subprotocol;

/// Browsers send along every cookie of the host, whatever its port.
const MAX_REQUEST_BYTES: usize = 32 * 1024;
/// How long a refused client has to read its answer.
const LINGER: Duration = Duration::from_secs(1);
const METHODS: [&str; 7] = ["GET ", "HEAD ", "POST ", "PUT ", "PATCH ", "DELETE ", "OPTIONS "];

type Rejection = (StatusCode, String);

/// Even one byte decides, since no messaging handshake begins as these methods do.
pub fn is_http(start: &[u8]) -> bool {
    !start.is_empty()
        && METHODS.iter().any(|method| method.bytes().zip(start).all(|(expected, byte)| expected == *byte))
}

/// On success, WebSocket frames come next. Otherwise the client has been told the reason that is returned.
pub async fn upgrade<W: Subprotocol>(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    access: &Access,
    deadline: Instant,
) -> Result<(), String> {
    let too_slow =
        |_| Err((StatusCode::REQUEST_TIMEOUT, "the request took longer than limits.handshake-timeout".into()));
    let request = timeout_at(deadline, read_request(stream)).await.unwrap_or_else(too_slow);
    match request.and_then(|request| accept::<W>(&request, access)) {
        Ok(response) => stream.write_all(&response).await.map_err(|error| error.to_string()),
        Err((status, reason)) => {
            let answer = async {
                stream.write_all(refusal(status, &reason, W::TITLE).as_bytes()).await?;
                stream.shutdown().await?;
                tokio::io::copy(stream, &mut tokio::io::sink()).await
            };
            _ = timeout(LINGER, answer).await;
            Err(reason)
        }
    }
}

async fn read_request(stream: &mut (impl AsyncRead + Unpin)) -> Result<Request, Rejection> {
    let mut stream = stream.take(MAX_REQUEST_BYTES as u64);
    let mut bytes = Vec::with_capacity(1024);
    while let Ok(1..) = stream.read_buf(&mut bytes).await {
        match Request::try_parse(&bytes).map_err(rejection)? {
            Some((length, request)) if length == bytes.len() => return Ok(request),
            Some(_) => return Err((StatusCode::BAD_REQUEST, "data came before the upgrade was answered".into())),
            None => {}
        }
    }
    Err(if stream.limit() == 0 {
        (StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, format!("the request exceeds {MAX_REQUEST_BYTES} bytes"))
    } else {
        (StatusCode::BAD_REQUEST, "the request is incomplete".into())
    })
}

fn accept<W: Subprotocol>(request: &Request, access: &Access) -> Result<Vec<u8>, Rejection> {
    let mut response = create_response(request).map_err(rejection)?;
    access.check(request.headers()).map_err(|foreign| (StatusCode::FORBIDDEN, foreign.to_string()))?;

    let lists = request.headers().get_all(SEC_WEBSOCKET_PROTOCOL);
    let offered = Vec::from_iter(lists.iter().flat_map(|list| list.as_bytes().split(|&byte| byte == b',')));
    if let Some(name) = W::NAMES.iter().find(|name| offered.iter().any(|offer| offer.trim_ascii() == name.as_bytes())) {
        response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(name));
    } else if !offered.is_empty() {
        return Err((StatusCode::BAD_REQUEST, format!("the subprotocol must be one of {}", W::NAMES.join(", "))));
    }
    let mut bytes = Vec::new();
    write_response(&mut bytes, &response).map_err(rejection)?;
    Ok(bytes)
}

fn rejection(error: Error) -> Rejection {
    match error {
        Error::Protocol(
            ProtocolError::WrongHttpMethod
            | ProtocolError::WrongHttpVersion
            | ProtocolError::MissingConnectionUpgradeHeader
            | ProtocolError::MissingUpgradeWebSocketHeader
            | ProtocolError::MissingSecWebSocketVersionHeader,
        ) => (StatusCode::UPGRADE_REQUIRED, "the request is not an upgrade to WebSocket version 13".into()),
        _ => (StatusCode::BAD_REQUEST, error.to_string()),
    }
}

fn refusal(status: StatusCode, reason: &str, title: &str) -> String {
    let body = format!(
        "Refused: {reason}.\n\
         This port of Spillway serves {title} over TCP and WebSocket. The REST API is on the admin port.\n"
    );
    format!(
        "HTTP/1.1 {status}\r\nConnection: close, upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
         Content-Type: text/plain\r\nX-Content-Type-Options: nosniff\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}
