//! Turns Redis's errors into the store's.

use redis::RedisError;

use crate::{config::Address, store::StoreError};

/// Says which server failed and, for the usual causes, what to do.
pub fn explain(address: &Address, error: &RedisError) -> StoreError {
    // An old server's answer to HELLO quotes the arguments, and with them the password.
    if error.to_string().contains("unknown command") {
        return StoreError::lasting(format!(
            "Redis at {address} lacks a command that Segue needs; its version must be 7 or later, with RESP3 turned on"
        ));
    }
    let text = format!("Redis at {address}: {}", error.to_string().replace(['\r', '\n'], " "));
    let lasting = |fix| StoreError::lasting(format!("{text}; {fix}"));
    let temporary = |fix| StoreError::temporary(format!("{text}; {fix}"));
    match error.code() {
        Some("WRONGPASS" | "NOAUTH") => lasting("authentication failed: check the URL's user and password"),
        Some("CROSSSLOT") => temporary("the hashing policy must keep keys with the same {tag} together"),
        Some("TAKEN") => StoreError::lasting(text),
        Some("NOPERM") => lasting("allow it in the user's ACL"),
        // Redis 7.0 says no more than this of a command inside a script.
        _ if text.contains("user executing the script") => {
            lasting("`segue check` names what the user's ACL lacks")
        }
        Some("NOREPLICAS") => temporary("fewer replicas are in step than min-replicas-to-write asks for"),
        Some("OOM") => temporary("raise maxmemory or lower the retention"),
        _ if text.contains("certificate") => lasting(
            "check the host name; set redis_ca_file to a private authority's certificate or to the server's \
                own, or else set redis_tls_insecure",
        ),
        _ => StoreError::temporary(text),
    }
}
