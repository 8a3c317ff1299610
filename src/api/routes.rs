//! Every route, once: its path, its handler, and what the OpenAPI document says of it.

use std::sync::Arc;

use aide::{
    axum::{
        ApiRouter,
        routing::{get_with, post_with},
    },
    transform::TransformOperation,
};
use axum::{
    Extension, Router,
    http::{Method, StatusCode},
    middleware::{from_fn, from_fn_with_state},
    routing::options,
};
use serde_json::{Map, Value, json};

use super::{
    admin::{channels, fleet, metrics},
    backend::{self, DEFAULT_HISTORY_EVENTS, History, MAX_HISTORY_EVENTS, Present, Published},
    centrifuge, control, cors,
    health::{self, Health},
    limits,
    openapi::{self, Describe, Document},
    pages, problem,
    query::MAX_CHANNELS,
    schemas::{NewEvent, OneOrMany, channel_name, whole_number},
    state::Api,
    subscribe,
};
use crate::{
    fleet::{Drains, Statuses},
    refusal::Refusal,
};

const NO_STORE: &str = "The store is unavailable; try again after `Retry-After`";

type Routes = ApiRouter<Arc<Api>>;

/// The router of each listener.
pub struct Routers {
    /// For clients and backends.
    pub public: Router,
    /// For operators.
    pub admin: Router,
}

impl Routers {
    pub fn new(api: &Arc<Api>, statuses: Arc<Statuses>) -> Self {
        Document::prepare();
        let check_head = from_fn_with_state(api.clone(), limits::check_head);
        let centrifuge = centrifuge_routes().layer(check_head.clone());
        // CORS goes on the outside, so that a page can read every refusal.
        let sse = sse_routes().layer(check_head.clone()).layer(from_fn(cors::allow_any_origin));
        let public =
            backend_routes().merge(websocket_routes()).merge(health_routes()).layer(check_head).merge(sse);
        let admin = admin_routes().merge(dashboard_routes());
        let admin_health = health_routes();
        let document = Document::of(public.clone().merge(centrifuge.clone()).merge(admin.clone()));

        let public = if api.config.get().settings.centrifuge { public.merge(centrifuge) } else { public };
        let public = if api.config.get().settings.dev { public.merge(pages::demo()) } else { public };
        let admin = admin
            .layer(Extension(document))
            .layer(Extension(statuses))
            .layer(Extension(Arc::new(Drains::default())))
            .merge(admin_health)
            .merge(pages::dashboard());
        Self { public: finish(public, api), admin: finish(admin, api) }
    }
}

fn finish(routes: Routes, api: &Arc<Api>) -> Router {
    let not_found =
        async || problem::with_status(StatusCode::NOT_FOUND, &Refusal::bad_request("there is no such route"));
    let wrong_method = async |method: Method| {
        let refusal = Refusal::bad_request(format!("this route does not take {method}"));
        problem::with_status(StatusCode::METHOD_NOT_ALLOWED, &refusal)
    };
    Router::from(routes).fallback(not_found).method_not_allowed_fallback(wrong_method).with_state(api.clone())
}

fn of_one_channel(operation: TransformOperation) -> TransformOperation {
    operation
        .required_query("channel", "The channel's name", channel_name())
        .refuses(400, "A parameter is missing or invalid")
        .refuses(503, NO_STORE)
}

fn backend_routes() -> Routes {
    let publish = post_with(backend::publish, |op| {
        op.named("publish", "Publish one event, or an array of up to 1,000")
            .body::<OneOrMany<NewEvent>>()
            .answers::<OneOrMany<Published>>(
                200,
                "The store has the events. An array is answered by an array",
            )
            .refuses(400, "An event is invalid; nothing was stored")
            .refuses(408, "The body took too long; nothing was stored")
            .refuses(409, "The channel has ended")
            .refuses(413, "An event, the array, the body or the state is too large; nothing was stored")
            .refuses(503, "The outcome is unknown; retry with the same idempotency keys")
    });
    let head = get_with(backend::head, |op| {
        op.named("head", "Get a channel's current cursor")
            .with(of_one_channel)
            .ok("Where the channel stands, also before its first event")
    });
    let history = get_with(backend::history, |op| {
        let limit = json!({
            "type": "integer", "minimum": 1, "maximum": MAX_HISTORY_EVENTS, "default": DEFAULT_HISTORY_EVENTS,
        });
        let from = json!({"type": "string", "pattern": "^(now|start|last:[0-9]+)$", "default": "start"});
        op.named("history", "Read a channel's retained events")
            .with(of_one_channel)
            .query("cursor", "Read after this place, and not from the start", json!({"type": "string"}))
            .query("from", "Where to begin without a cursor", from)
            .query("limit", "Most events in the answer", limit)
            .answers::<History>(200, "The `gap` and `event` frames after the cursor")
    });
    let state = get_with(backend::state, |op| {
        op.named("state", "Read a channel's state")
            .with(of_one_channel)
            .answers::<backend::ChannelState>(200, "The latest data of each key, as of the cursor")
    });
    let presence = get_with(backend::presence, |op| {
        op.named("presence", "List who is present in a channel")
            .with(of_one_channel)
            .answers::<Present>(200, "One member for each user")
            .refuses(400, "`channel` is invalid, or no rule gives it presence")
    });
    Routes::new()
        .api_route("/v1/publish", publish)
        .api_route("/v1/head", head)
        .api_route("/v1/history", history)
        .api_route("/v1/state", state)
        .api_route("/v1/presence", presence)
        .with_path_items(|path| path.tag("Backend"))
        .merge(control::routes())
}

fn channel_list() -> Value {
    json!({"type": "array", "items": channel_name(), "maxItems": MAX_CHANNELS})
}

fn subscribing(operation: TransformOperation) -> TransformOperation {
    let from = json!({"type": "string", "pattern": "^(now|start|state|last:[0-9]+)$", "default": "now"});
    operation
        .tag("Clients")
        .takes_token()
        .query("cursor", "Where to resume: cursors joined by commas", json!({"type": "string"}))
        .query("from", "Where a channel without a cursor starts. `state` applies with a cursor too", from)
        .header("Last-Event-ID", "Replaces `cursor` whole")
}

fn sse_routes() -> Routes {
    let choice = |default, other| json!({"type": "string", "enum": [default, other], "default": default});
    let stream = "One `ServerFrame` on each `data:` line. Temporary refusals come as frames too";
    let sse = get_with(subscribe::sse, |op| {
        op.named("subscribeSse", "Subscribe with Server-Sent Events")
            .required_query("channel", "The channels", channel_list())
            .with(subscribing)
            .query("format", "`raw` sends an event's payload without its frame", choice("json", "raw"))
            .query("errors", "`inband` turns 400, 401 and 403 into a frame", choice("status", "inband"))
            .content::<String>(200, stream, "text/event-stream")
            .status(204, "The client has seen the end of every channel")
            .refuses(400, "A parameter is missing or invalid")
            .refuses(401, "A private channel needs a valid token")
            .refuses(403, "The token does not grant a channel")
    });
    Routes::new().api_route("/v1/sse", sse.merge(options(cors::preflight)))
}

fn websocket_routes() -> Routes {
    let websocket = get_with(subscribe::websocket, |op| {
        op.named("subscribeWebSocket", "Subscribe with a WebSocket")
            .query("channel", "The channels to start with", channel_list())
            .with(subscribing)
            .status(101, "One `ServerFrame` in each text message. Refusals come as a frame and a close code")
            .refuses(400, "The request is no WebSocket upgrade")
            .refuses(503, "The node is draining")
    });
    Routes::new().api_route("/v1/ws", websocket)
}

fn centrifuge_routes() -> Routes {
    let websocket = get_with(centrifuge::websocket, |op| {
        op.named(
            "subscribeCentrifuge",
            "Connect one of Centrifugo's SDKs. Only with the `centrifuge` setting",
        )
        .tag("Clients")
        .status(101, "Centrifugo's client protocol, in JSON or protobuf")
        .refuses(400, "The request is no WebSocket upgrade")
        .refuses(404, "The setting is off")
        .refuses(503, "The node is draining")
    });
    Routes::new().api_route("/connection/websocket", websocket)
}

fn health_routes() -> Routes {
    let live =
        get_with(health::live, |op| op.named("live", "Liveness, on both listeners").ok("The process runs"));
    let ready = get_with(health::ready, |op| {
        op.named("ready", "Readiness, on both listeners")
            .answers::<Health>(200, "The node takes connections")
            .answers::<Health>(503, "The node is starting or draining")
    });
    Routes::new()
        .api_route("/health/live", live)
        .api_route("/health/ready", ready)
        .with_path_items(|path| path.tag("Health"))
}

fn admin_routes() -> Routes {
    let scrape = get_with(metrics::scrape, |op| {
        op.named("metrics", "Prometheus metrics").on_admin_listener().content::<String>(
            200,
            "OpenMetrics text",
            "application/openmetrics-text",
        )
    });
    let drain = post_with(fleet::drain, |op| {
        op.named("drain", "Shut this node down, as SIGTERM does")
            .on_admin_listener()
            .answers::<fleet::DrainStarted>(202, "The shutdown has begun, now or earlier")
    });
    let drain_node = post_with(fleet::drain_node, |op| {
        op.named("drainNode", "Shut down any node on this store, as SIGTERM does")
            .on_admin_listener()
            .required_query("node", "The node's id", json!({"type": "string"}))
            .answers::<fleet::DrainStarted>(202, "That node's shutdown has begun, now or earlier")
            .refuses(400, "`node` is missing")
            .refuses(404, "No running node with that id has confirmed")
    });
    let drains = get_with(fleet::drains, |op| {
        op.named("drains", "List the shutdowns of the last 24 hours, of every node on this store")
            .on_admin_listener()
            .query("limit", "Most reports in the answer", whole_number())
            .ok("The reports")
            .refuses(400, "`limit` is no number")
            .refuses(503, NO_STORE)
    });
    let document = get_with(openapi::serve, |op| {
        op.named("openapi", "This document")
            .on_admin_listener()
            .answers::<Map<String, Value>>(200, "OpenAPI 3.1")
    });
    Routes::new()
        .api_route("/metrics", scrape)
        .api_route("/admin/drain", drain)
        .api_route("/admin/nodes/drain", drain_node)
        .api_route("/admin/drains", drains)
        .api_route("/admin/openapi.json", document)
        .with_path_items(|path| path.tag("Admin"))
}

fn dashboard_routes() -> Routes {
    let status = get_with(fleet::status, |op| {
        op.named("status", "Every node's figures. May change with the dashboard")
            .on_admin_listener()
            .query("after", "From the previous answer", whole_number())
            .ok("Nodes report while this is asked for, so a first answer may have none")
            .refuses(400, "`after` is no number")
    });
    let busiest = get_with(channels::busiest, |op| {
        op.named("channels", "This node's busiest channels. May change with the dashboard")
            .on_admin_listener()
            .ok("Most subscribers first")
    });
    let inspect = get_with(channels::inspect, |op| {
        op.named("inspect", "Inspect a channel. May change with the dashboard")
            .on_admin_listener()
            .with(of_one_channel)
            .query("after", "From the previous answer", whole_number())
            .ok("The channel's state and latest events")
    });
    let connections = get_with(control::connections, |op| {
        control::describe_connections(op.on_admin_listener(), "inspectUser")
    });
    Routes::new()
        .api_route("/admin/status", status)
        .api_route("/admin/channels", busiest)
        .api_route("/admin/channel", inspect)
        .api_route("/admin/connections", connections)
        .with_path_items(|path| path.tag("Dashboard"))
}
