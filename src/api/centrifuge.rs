//! `GET /connection/websocket`, up to the point where the socket leaves HTTP.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::header,
    response::{IntoResponse, Response},
};
use segue_protocol::{Code, Cursors, StartAt};

use super::{
    caller::{self, Peer},
    handshake,
    query::Query,
    state::Api,
    subscribe::finish_upgrade,
};
use crate::{
    connection::{ConnectRequest, Subscriber},
    dialect::centrifuge::{Format, PROTOBUF_SUBPROTOCOL},
    refusal::Refusal,
};

pub async fn websocket(State(api): State<Arc<Api>>, request: Request) -> Response {
    let mut request = request.map(drop);
    let upgrade = match handshake::accept(&mut request) {
        Ok(upgrade) => upgrade,
        Err(rejection) => return rejection.into_response(),
    };
    let (headers, query, config) = (request.headers(), Query::parse(request.uri().query()), api.config.get());
    // Older SDKs ask for protobuf in the query.
    let is_protobuf = upgrade
        .headers()
        .get(header::SEC_WEBSOCKET_PROTOCOL)
        .is_some_and(|name| name == PROTOBUF_SUBPROTOCOL)
        || ["format", "cf_protocol"].into_iter().any(|name| query.get(name) == Some("protobuf"));
    let format = if is_protobuf { Format::Protobuf } else { Format::Json };

    let Peer(peer) = *request.extensions().get().expect("the server marks every request with its peer");
    let connect_request = ConnectRequest {
        channels: Vec::new(),
        cursors: Cursors::default(),
        from: StartAt::Now,
        credential: caller::credential(headers, &query, &config.settings),
        address: caller::address(peer, headers, &config.settings),
    };
    let admission = api.gate.admit(&connect_request).await.map_err(|refusal| match refusal.code {
        // An SDK renews only the token of its connect command, and would come back with this one for ever.
        Code::TokenExpired => Refusal::new(Code::Unauthorized, "the token in the URL or header has expired"),
        _ => refusal,
    });
    finish_upgrade(&api, upgrade, admission, |admission| Subscriber::Centrifuge { admission, format })
}
