//! The settings of the Centrifugo server.
//!
//! Its manual names further ones for speed (`use_singleflight`, `write_delay`, `batch_periodic_events`), which only
//! the paid edition has.

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::tls::Certificate;

pub fn config(
    address: SocketAddr,
    redis_url: Option<String>,
    api_key: &str,
    certificate: Option<&Certificate>,
    compression: bool,
) -> Value {
    let tls = certificate.map_or_else(
        || json!({"enabled": false}),
        |certificate| json!({"enabled": true, "cert_pem": certificate.file(), "key_pem": certificate.key_file()}),
    );
    json!({
        "usage_stats": {"disabled": true},
        "log": {"level": "warn"},
        "http_server": {"address": address.ip(), "port": address.port(), "tls": tls},
        // By default it answers a publish that failed with 200.
        "http_api": {"key": api_key, "error_mode": "transport"},
        "engine": {"type": "redis", "redis": {"address": redis_url, "io_timeout": "1m"}},
        "client": {
            "allow_anonymous_connect_without_token": true,
            "ping_interval": "10m",
            "queue_max_size": 64 << 20,
        },
        // The two buffer settings lower its memory per connection.
        "websocket": {
            "compression": compression,
            "read_buffer_size": 512,
            "use_write_buffer_pool": true,
            "write_timeout": "1m",
        },
        "channel": {"without_namespace": {
            "allow_subscribe_for_client": true,
            "allow_subscribe_for_anonymous": true,
            "history_size": 10_000,
            "history_ttl": "1h",
            "force_recovery": true,
        }},
    })
}
