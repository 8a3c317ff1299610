//! The hostile clients of a rolling deploy: a swarm for each node, renewed when the node is replaced.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;
use segue_rig::{Gateway, GatewayCommand};
use tokio::time::timeout;

use crate::hostile::behaviour::{Behaviour, scaled};
use crate::hostile::clients::{HostileClients, LARGEST_BODY};
use crate::hostile::fixtures::{FULL_ROOM_MEMBERS, Fixtures, replay_as_newcomer};
use crate::hostile::keys::Keys;
use crate::hostile::swarm::{SharedAttempts, Swarm};
use crate::protocols::Protocols;
use crate::results::Attempts;

/// 130 MB of different events, about as much as a node's whole memory budget.
const BACKLOGS: usize = 16;

pub struct Swarms {
    keys: Arc<Keys>,
    protocols: Protocols,
    fixtures: Fixtures,
    scale: f64,
    patience: Duration,
    by_node: Mutex<BTreeMap<usize, Swarm>>,
    attempts: SharedAttempts,
}

impl Swarms {
    /// Fills the store that `gateway` uses. No client runs yet.
    pub async fn prepare(
        gateway: GatewayCommand,
        keys: Arc<Keys>,
        protocols: Protocols,
        scale: f64,
        patience: Duration,
    ) -> Result<Self> {
        let size = |count| scaled(count, scale.min(1.0));
        let fixtures = Fixtures { backlogs: size(BACKLOGS), room_members: size(FULL_ROOM_MEMBERS) };
        fixtures.store(gateway, &keys).await?;
        // Making it during the run would hold up the audited clients, which share the tester's threads.
        LazyLock::force(&LARGEST_BODY);
        Ok(Self {
            keys,
            protocols,
            fixtures,
            scale,
            patience,
            by_node: Mutex::default(),
            attempts: Arc::default(),
        })
    }

    /// Starts the swarm of node `index`, and then checks that the node still serves a new client.
    /// The audited clients might not show that: they may all have connected before the swarm.
    pub async fn start(&self, index: usize, node: &Gateway) -> Result<()> {
        let clients = HostileClients::new(node, self.protocols.clone(), self.keys.clone(), self.fixtures);
        let swarm = Swarm::start(&clients, self.scale, &self.attempts).await;
        self.by_node.lock().insert(index, swarm);
        let replayed = timeout(self.patience, replay_as_newcomer(node, &self.protocols, &self.keys)).await;
        replayed
            .unwrap_or_else(|_| Err(anyhow!("its replay took longer than --patience")))
            .with_context(|| format!("node {} did not serve a new client beside the hostile ones", index + 1))
    }

    pub fn stop(&self, index: usize) {
        self.by_node.lock().remove(&index);
    }

    pub fn attempts(&self) -> BTreeMap<Behaviour, Attempts> {
        self.attempts.lock().clone()
    }
}
