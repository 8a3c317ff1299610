//! `GET /v1/sse` and `GET /v1/ws`, up to the point where the socket leaves HTTP.

use std::{sync::Arc, time::SystemTime};

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, Version, header, request::Parts},
    response::{IntoResponse, Response},
};
use parking_lot::Mutex;
use segue_protocol::{Code, Cursors};

use super::{
    caller::{self, Peer},
    handshake, problem,
    query::Query,
    state::Api,
};
use crate::{
    connection::{Admission, ConnectRequest, Handoff, Subscriber},
    dialect::segue::DataFormat,
    refusal::Refusal,
    transport::sse::Framing,
};

/// On a response, tells the server to give the socket to a subscriber and not to send the response itself.
#[derive(Clone)]
pub struct HandoffMark(Arc<Mutex<Option<Handoff>>>);

impl HandoffMark {
    fn mark(mut response: Response, handoff: Handoff) -> Response {
        response.extensions_mut().insert(Self(Arc::new(Mutex::new(Some(handoff)))));
        response
    }

    pub fn take(response: &Response) -> Option<Handoff> {
        response.extensions().get::<Self>()?.0.lock().take()
    }
}

/// Whether a request asks to become a subscriber.
pub fn is_subscribe(uri: &Uri) -> bool {
    matches!(uri.path(), "/v1/sse" | "/v1/ws" | "/connection/websocket")
}

fn connect_request(api: &Api, request: &Parts, query: &Query) -> Result<ConnectRequest, Refusal> {
    let (headers, settings) = (&request.headers, &api.config.get().settings);
    // An EventSource reconnects with its first URL, so its last event's id replaces that URL's cursor.
    let cursors = match headers.get("last-event-id").filter(|id| !id.is_empty()) {
        Some(id) => Cursors::parse(&String::from_utf8_lossy(id.as_bytes())),
        None => query.last_event_id().map_or_else(|| Cursors::parse(&query.cursor()), Cursors::parse),
    };
    let Peer(peer) = *request.extensions.get().expect("the server marks every request with its peer");
    Ok(ConnectRequest {
        channels: query.channels()?,
        cursors,
        from: query.from()?,
        credential: caller::credential(headers, query, settings),
        address: caller::address(peer, headers, settings),
    })
}

pub async fn websocket(State(api): State<Arc<Api>>, request: Request) -> Response {
    let mut request = request.map(drop);
    let compression = api.config.get().settings.websocket_compression;
    let mut upgrade = match handshake::accept(&mut request) {
        Ok(upgrade) => upgrade,
        Err(rejection) => return rejection.into_response(),
    };
    let (request, ()) = request.into_parts();
    let deflate = compression.then(|| handshake::agree_on_deflate(&request.headers, &mut upgrade)).flatten();
    let entry = match connect_request(&api, &request, &Query::parse(request.uri.query())) {
        Ok(connect_request) => api.gate.admit(&connect_request).await,
        Err(refusal) => Err(refusal),
    };
    finish_upgrade(&api, upgrade, entry, |admission| Subscriber::WebSocket { admission, deflate })
}

/// Upgrades a refused client too, so that it can be told why. Only a draining node answers with a status.
pub(super) fn finish_upgrade(
    api: &Api,
    upgrade: Response,
    admission: Result<Admission, Refusal>,
    subscriber: impl FnOnce(Result<Admission, Refusal>) -> Subscriber,
) -> Response {
    match &admission {
        Err(refusal) if refusal.code == Code::Draining => return refusal.clone().into_response(),
        Err(refusal) => problem::count(refusal),
        Ok(_) => {}
    }
    HandoffMark::mark(upgrade, Handoff { gate: api.gate.clone(), subscriber: subscriber(admission) })
}

/// How an SSE client wants to learn of a final refusal.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Errors {
    Status,
    Inband,
}

pub async fn sse(State(api): State<Arc<Api>>, request: Parts) -> Response {
    let query = Query::parse(request.uri.query());
    let errors = match query.choice("errors", [("status", Errors::Status), ("inband", Errors::Inband)]) {
        Ok(errors) => errors,
        Err(refusal) => return refusal.into_response(),
    };
    match open_stream(&api, &request, &query).await {
        Ok(response) => response,
        // Any status but 200 stops an EventSource for good.
        Err(refusal) if refusal.code.is_temporary() || errors == Errors::Inband => {
            problem::count(&refusal);
            (stream_headers(), api.gate.sse_refusal(&refusal)).into_response()
        }
        Err(refusal) => refusal.into_response(),
    }
}

async fn open_stream(api: &Api, request: &Parts, query: &Query<'_>) -> Result<Response, Refusal> {
    let connect_request = connect_request(api, request, query)?;
    let format = query.choice("format", [("json", DataFormat::Json), ("raw", DataFormat::Raw)])?;
    if connect_request.channels.is_empty() {
        return Err(Refusal::bad_request("`channel` is required, as in /v1/sse?channel=news"));
    }
    let admission = api.gate.admit(&connect_request).await?;
    if admission.has_seen_every_end(&connect_request.cursors) {
        return Ok((StatusCode::NO_CONTENT, [(header::CACHE_CONTROL, "no-store")]).into_response());
    }
    // Hyper dates the responses that it writes, but it does not write this one.
    let date = [(header::DATE, httpdate::fmt_http_date(SystemTime::now()))];
    let mut response = (stream_headers(), date).into_response();
    if request.method == Method::HEAD {
        return Ok(response);
    }
    let framing = if request.version == Version::HTTP_11 { Framing::Chunked } else { Framing::UntilClose };
    if framing == Framing::Chunked {
        response.headers_mut().insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    Ok(HandoffMark::mark(
        response,
        Handoff { gate: api.gate.clone(), subscriber: Subscriber::Sse { admission, framing, format } },
    ))
}

fn stream_headers() -> HeaderMap {
    let headers = [
        (header::CONTENT_TYPE, "text/event-stream"),
        // `no-transform` keeps proxies from compressing, for which they would buffer.
        (header::CACHE_CONTROL, "no-cache, no-store, no-transform"),
        (header::HeaderName::from_static("x-accel-buffering"), "no"),
        (header::CONNECTION, "close"),
    ];
    headers.into_iter().map(|(name, value)| (name, HeaderValue::from_static(value))).collect()
}
