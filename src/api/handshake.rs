//! The opening handshake of a WebSocket.

use axum::{
    body::Body,
    http::{HeaderMap, HeaderValue, Request, header},
    response::{IntoResponse, Response},
};
use tokio_tungstenite::tungstenite::{Error, error::ProtocolError, handshake::server::create_response};

use super::caller::join_lines;
use crate::{refusal::Refusal, transport::websocket::Deflate};

pub enum Rejection {
    NoUpgrade,
    WrongVersion,
}

/// Gives the response that completes the handshake.
pub fn accept(request: &mut Request<()>) -> Result<Response, Rejection> {
    join_lines(request.headers_mut(), header::CONNECTION, ", ");
    let mut response = create_response(request).map_err(|error| match error {
        Error::Protocol(ProtocolError::MissingSecWebSocketVersionHeader) => Rejection::WrongVersion,
        _ => Rejection::NoUpgrade,
    })?;
    // A browser that has offered subprotocols drops the connection unless the server picks one.
    if let Some(protocol) = first_subprotocol(request.headers()) {
        response.headers_mut().insert(header::SEC_WEBSOCKET_PROTOCOL, protocol);
    }
    Ok(response.map(|()| Body::empty()))
}

/// Accepts the client's offer of permessage-deflate, if it has made one.
pub fn agree_on_deflate(headers: &HeaderMap, response: &mut Response) -> Option<Deflate> {
    let lines =
        headers.get_all(header::SEC_WEBSOCKET_EXTENSIONS).iter().filter_map(|line| line.to_str().ok());
    let (deflate, answer) = Deflate::negotiate(lines)?;
    response.headers_mut().insert(header::SEC_WEBSOCKET_EXTENSIONS, answer.parse().ok()?);
    Some(deflate)
}

fn first_subprotocol(headers: &HeaderMap) -> Option<HeaderValue> {
    let lines = headers.get_all(header::SEC_WEBSOCKET_PROTOCOL).iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(str::trim).find(|name| !name.is_empty())?.parse().ok()
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        match self {
            Self::NoUpgrade => Refusal::bad_request(
                "this route needs a WebSocket upgrade; a proxy in between must pass on the Upgrade and Connection headers",
            )
            .into_response(),
            Self::WrongVersion => {
                let refusal = Refusal::bad_request("`Sec-WebSocket-Version` must be 13");
                ([(header::SEC_WEBSOCKET_VERSION, "13")], refusal).into_response()
            }
        }
    }
}
