//! Every setting, once: flags, variables, file keys, `--help` and the manual all come from this table.
//!
//! Mark a setting with `=> Reloads` only if no part of the node keeps a copy of it, or if `reload` updates the copy.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use axum::http::HeaderName;
use ipnet::IpNet;
use segue_protocol::Pattern;
use tracing::level_filters::LevelFilter;
use url::Url;

use super::{
    origins::AllowedOrigin,
    redis_url::RedisUrl,
    sources::{OnChange, Sources, Spec},
    value::{Item, LogFormat, Period, Secret, Value, WebhookSecret},
};

macro_rules! settings {
    ($($group:literal { $($(#[doc = $help:literal])+ $key:ident: $type:ty $(= $default:literal)? $(=> $on_change:ident)?,)* })*) => {
        /// The settings as given. `Config` holds what follows from them.
        #[derive(Debug)]
        pub struct Settings {
            $($($(#[doc = $help])+ pub $key: $type,)*)*
        }

        pub const SPECS: &[Spec] = &[$($(Spec {
            key: stringify!($key),
            group: $group,
            help: concat!($($help),+),
            default: settings!(@default $($default)?),
            placeholder: <$type as Value>::Item::PLACEHOLDER,
            shape: <$type as Value>::SHAPE,
            secret: <$type as Value>::Item::SECRET,
            on_change: settings!(@on_change $($on_change)?),
        },)*)*];

        impl Settings {
            pub fn read(sources: &Sources) -> anyhow::Result<Self> {
                let mut specs = SPECS.iter();
                Ok(Self { $($($key: sources.get(specs.next().expect("one spec per field"))?,)*)* })
            }
        }
    };
    (@on_change) => { OnChange::NeedsRestart };
    (@on_change $on_change:ident) => { OnChange::$on_change };
    (@default) => { None };
    (@default $default:literal) => { Some($default) };
}

settings! {
    "Node" {
        /// For trying Segue out: loopback only, every channel public, API key `dev`, no drain delay,
        /// the demo page at `/`
        dev: bool = "false",
        /// Address for clients, the backend API and health. On a hosting platform the default is
        /// 0.0.0.0 with its `PORT`. A socket passed by systemd replaces it
        listen: SocketAddr = "127.0.0.1:8080",
        /// Let a successor bind the same addresses while this process still runs
        reuse_port: bool = "false",
        /// Unix socket at which a new process takes over from this one, connections included
        upgrade_socket: Option<PathBuf>,
        /// Address for metrics, health and the dashboard. Off by default; 127.0.0.1:9090 with `--dev`
        admin_listen: Option<SocketAddr>,
        /// How long a connection may go without a frame before it gets a heartbeat
        heartbeat: Period = "20s",
        /// Also speak the client protocol of Centrifugo's SDKs, at `/connection/websocket`
        centrifuge: bool = "false",
        /// `json` or `text`. By default text on a terminal, and JSON elsewhere
        log_format: Option<LogFormat>,
        /// `error`, `warn`, `info`, `debug` or `trace`
        log_level: LevelFilter = "info" => Reloads,
        /// Reload, as on SIGHUP, when the settings file, a secret's file or the certificate changes
        watch_files: bool = "false",
    }
    "TLS and compression" {
        /// PEM file of the certificate and its chain. With it, the main listener speaks only TLS
        tls_cert_file: Option<PathBuf> => Reloads,
        /// PEM file of that certificate's private key
        tls_key_file: Option<PathBuf> => Reloads,
        /// Compress events for WebSocket clients that offer permessage-deflate
        websocket_compression: bool = "false" => Reloads,
    }
    "Access" {
        /// Keys for the backend API, of at least 16 bytes each. Several may be valid, for rotation
        api_key: Vec<Secret> => Reloads,
        /// Patterns of channels that anyone may subscribe to
        public_channels: Vec<Pattern> => Reloads,
        /// HMAC secrets for tokens, of at least 32 bytes each. `segue token` signs with the first
        jwt_secret: Vec<Secret> => Reloads,
        /// Where an identity provider publishes its keys. Needs the issuer and the audience
        jwks_url: Option<Url> => Reloads,
        /// How long before the real time that provider dates a token's `iat`: 5m for Entra
        jwks_backdate: Duration = "0s" => Reloads,
        /// The `iss` that every token must have
        jwt_issuer: Option<String> => Reloads,
        /// Audiences, one of which every token must have
        jwt_audience: Vec<String> => Reloads,
        /// The claim that holds the audience: `azp` for Clerk, `client_id` for Cognito's access tokens
        jwt_audience_claim: String = "aud" => Reloads,
        /// The claim that holds the grants, for providers that demand a namespaced one
        jwt_grants_claim: String = "segue" => Reloads,
        /// Patterns granted to every valid token, in which `{sub}` stands for its subject
        user_channels: Vec<Pattern> => Reloads,
        /// Other origins whose pages may authenticate by cookie, such as `https://*.example.com`
        allowed_origins: Vec<AllowedOrigin> => Reloads,
        /// The cookie that may hold a token
        token_cookie: String = "segue_token" => Reloads,
        /// How long a user's disconnect is remembered. Keep it above the lifetime of your tokens
        revocation_ttl: Period = "30d" => Reloads,
    }
    "Store" {
        /// Redis 7 or later, or Valkey. Without it, the embedded store is used
        redis_url: Option<RedisUrl>,
        /// Starts every Redis key and pub/sub channel
        redis_prefix: String = "segue",
        /// PEM file with the private authority that signed Redis's certificate, or with that certificate itself
        redis_ca_file: Option<PathBuf>,
        /// Encrypt the link to Redis without verifying its certificate, as Heroku's Redis needs
        redis_tls_insecure: bool = "false",
        /// Acknowledge a publish only once this many replicas have it
        redis_wait_replicas: u16 = "0",
        /// Redis stream whose entries are published, for backends that prefer `XADD` to HTTP
        ingest_stream: Option<String>,
        /// Folder of the embedded store. Processes on one host may share it
        data_dir: PathBuf = "./segue-data",
        /// Most events that a channel keeps
        retain_events: usize = "10000" => Reloads,
        /// Most bytes of events that a channel keeps
        retain_bytes: usize = "16777216" => Reloads,
        /// Most bytes of a channel's state, as one JSON object
        max_state_bytes: usize = "1048576" => Reloads,
        /// How long an event is kept, within those bounds
        retention: Period = "1h" => Reloads,
        /// How long an unused channel remembers its last offset and whether it has ended. By default 24h, and never
        /// below the retention
        cursor_ttl: Option<Period> => Reloads,
    }
    "Presence and hooks" {
        /// How long a user's leave waits after the last connection has gone. Keep it above a reconnect
        presence_grace: Period = "5s",
        /// How long the users of a node that has died stay present
        presence_lease: Period = "15s",
        /// The backend's route that says who a client without a JWT is
        authorize_url: Option<Url>,
        /// The client's headers that this route gets
        authorize_headers: Vec<HeaderName> = "cookie" => Reloads,
        /// How long all nodes reuse one of its answers
        authorize_cache: Period = "60s" => Reloads,
        /// The backend's route for joins, leaves and client publishes on channels whose rule has `notify`
        notify_url: Option<Url>,
        /// Standard Webhooks secrets (`whsec_` and base64) that sign those calls, one signature each
        notify_secret: Vec<WebhookSecret> => Reloads,
        /// How long a hook may take
        hook_timeout: Period = "5s",
        /// Calls that a node makes to each hook at once
        hook_concurrency: usize = "32",
    }
    "Drain" {
        /// The process is gone this long after SIGTERM. Set it below the platform's grace period
        shutdown_deadline: Period = "25s",
        /// Wait for the load balancer to notice, before connections move. By default 5s
        drain_delay: Option<Duration>,
        /// Connections moved a second; more if the deadline demands it
        drain_rate: usize = "2000",
        /// Time from `server_restarting` to the close. By default 1s
        drain_notice: Option<Duration>,
        /// Time from the close until a connection that is still open is cut. By default 3s
        straggler_deadline: Option<Duration>,
        /// Most connections a second that this node moves to even out the load. 0 is off
        rebalance_rate: u32 = "0" => Reloads,
    }
    "Limits" {
        /// Subscribers on this node. By default the open-file limit, less room for publishes and
        /// health checks
        max_connections: Option<usize> => Reloads,
        /// Connections of one user on this node. One that has been told to move no longer counts
        max_connections_per_user: usize = "100" => Reloads,
        /// Connections from one address, or one IPv6 /64, on this node. Off by default
        max_connections_per_address: Option<usize> => Reloads,
        /// Proxies whose `X-Forwarded-For` is believed
        trusted_proxies: Vec<IpNet> => Reloads,
        /// New connections a second on this node
        max_connection_rate: usize = "20000" => Reloads,
        /// Frames a second from one WebSocket
        max_client_frame_rate: usize = "1000" => Reloads,
        /// Events a second that one user may publish through this node
        max_client_publish_rate: usize = "100" => Reloads,
        /// Signals a second that one user may send through this node
        max_client_signal_rate: usize = "200" => Reloads,
        /// Size of a signal's `data`
        max_signal_bytes: usize = "4096" => Reloads,
        /// Users present in one channel
        max_presence_users: usize = "10000" => Reloads,
        /// New channels a second that this node's subscribers may create
        max_new_channel_rate: usize = "20000" => Reloads,
        /// Channels without events that this node has the store remember for the whole retention. Further
        /// ones are forgotten a minute after their last use
        max_empty_channels: usize = "500000",
        /// Memory for recent events, unfinished writes and unfinished messages on this node
        max_buffered_bytes: usize = "201326592" => Reloads,
        /// Size of an event's `data`, as JSON text without blanks between tokens
        max_event_bytes: usize = "262144" => Reloads,
        /// Nesting of arrays and objects in an event's `data`
        max_json_depth: usize = "128" => Reloads,
        /// Size of a request's body
        max_body_bytes: usize = "4194304" => Reloads,
        /// Size of a request's path and query, up to 65000
        max_url_bytes: usize = "60000" => Reloads,
        /// Size of a request's header names and values together
        max_header_bytes: usize = "32768" => Reloads,
        /// Size of a message from a WebSocket client
        max_frame_bytes: usize = "278528" => Reloads,
        /// Time to send a request's headers
        header_timeout: Period = "10s" => Reloads,
        /// Time to send a request's body, and the longest that a large body or answer waits for room
        body_timeout: Period = "30s" => Reloads,
        /// How long a keep-alive connection may wait between requests. Keep it above the proxy's
        idle_timeout: Period = "15m" => Reloads,
        /// How long a subscriber or a backend may accept none of the bytes that wait for it
        write_timeout: Period = "60s" => Reloads,
        /// Move each connection, as a drain does, shortly before it is this old. Off by default
        max_connection_age: Option<Period> => Reloads,
    }
}

impl Settings {
    pub fn verifies_tokens(&self) -> bool {
        !self.jwt_secret.is_empty() || self.jwks_url.is_some()
    }
}
