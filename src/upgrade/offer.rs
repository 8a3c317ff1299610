//! A node's part in upgrades from its start to its drain: first as a successor, then as a predecessor.

use std::{os::fd::OwnedFd, path::PathBuf, sync::Arc};

use anyhow::Result;
use tokio::task::JoinHandle;

use super::{
    child::Child, parts::Parts, predecessor::await_successor, socket::UpgradeSocket, successor::Takeover,
};
use crate::server::Ownership;

/// Finishes any takeover, and then waits for a successor in turn. The task ends when the node begins to drain.
pub fn offer(
    parts: Arc<Parts>,
    path: PathBuf,
    takeover: Option<Takeover>,
    listeners: Vec<OwnedFd>,
    ownership: Ownership,
    child: Arc<Child>,
) -> Result<JoinHandle<()>> {
    let mut socket = takeover.is_none().then(|| UpgradeSocket::bind(&path)).transpose()?;
    Ok(tokio::spawn(async move {
        if let Some(takeover) = takeover {
            socket = takeover.finish(&parts, &path).await;
        }
        if let Some(socket) = socket {
            await_successor(parts, socket, listeners, ownership, child).await;
        }
    }))
}
