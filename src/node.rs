//! Builds the parts of a gateway, and hands each the parts that it uses. No part imports this module.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use crate::{
    api::{Answers, Api, Bodies},
    auth::Auth,
    budget::Budget,
    config::SharedConfig,
    connection::{Gate, LargeSends, Services},
    control::{Control, Responder},
    fleet::Statuses,
    hub::Hub,
    ingest,
    lifecycle::{Lifecycle, State},
    node_id::NodeId,
    notify::Notifier,
    presence::Presence,
    publish::Publisher,
    reload::{self, Reloader},
    store::Store,
};

pub struct Node {
    /// Random per process.
    pub id: Arc<str>,
    pub config: SharedConfig,
    pub lifecycle: Arc<Lifecycle>,
    pub store: Arc<dyn Store>,
    pub publisher: Arc<Publisher>,
    pub statuses: Arc<Statuses>,
    pub api: Arc<Api>,
    pub gate: Arc<Gate>,
    pub control: Arc<Control>,
    auth: Arc<Auth>,
}

impl Node {
    pub fn new(
        config: SharedConfig,
        lifecycle: Arc<Lifecycle>,
        store: Arc<dyn Store>,
        max_connections: usize,
    ) -> anyhow::Result<Arc<Self>> {
        let node_id = NodeId::random();
        let id: Arc<str> = node_id.to_string().into();
        let budget = Budget::new(config.get().settings.max_buffered_bytes);
        let hub = Hub::start(store.clone(), config.clone(), budget.tails.clone());
        let publisher = Arc::new(Publisher::new(store.clone(), config.clone()));
        let auth = Arc::new(Auth::new(config.clone(), hub.clone(), publisher.clone())?);
        let statuses = Statuses::new(
            id.clone(),
            config.clone(),
            lifecycle.clone(),
            store.clone(),
            hub.clone(),
            publisher.clone(),
        );
        let services = Services {
            node_id,
            first_sender_id: rand::random(),
            config: config.clone(),
            lifecycle: lifecycle.clone(),
            budget: budget.clone(),
            auth: auth.clone(),
            hub: hub.clone(),
            store: store.clone(),
            publisher: publisher.clone(),
            large_sends: LargeSends::default(),
            presence: Presence::start(store.clone(), config.clone(), &lifecycle),
            notifier: Notifier::start(config.clone(), store.clone(), publisher.clone(), &lifecycle)?,
        };
        let gate = Arc::new(Gate::new(services, lifecycle.clone(), max_connections));
        let responder = Responder {
            node_id: id.clone(),
            config: config.clone(),
            lifecycle: lifecycle.clone(),
            hub: hub.clone(),
            auth: auth.clone(),
        };
        let control = Control::new(responder, store.clone(), publisher.clone());
        let api = Arc::new(Api {
            node_id: id.clone(),
            config: config.clone(),
            lifecycle: lifecycle.clone(),
            store: store.clone(),
            budget,
            hub,
            publisher: publisher.clone(),
            auth: auth.clone(),
            gate: gate.clone(),
            control: control.clone(),
            bodies: Bodies::default(),
            answers: Answers::default(),
        });
        Ok(Arc::new(Self { id, config, lifecycle, store, publisher, statuses, api, gate, control, auth }))
    }

    /// Waits for the store, however long that takes. Later outages leave readiness alone.
    pub async fn become_ready(&self) {
        while self.lifecycle.state() == State::Starting {
            if self.store.is_up() && self.auth.start().await.is_ok() {
                self.control.join().await;
                return self.lifecycle.advance(State::Ready);
            }
            sleep(Duration::from_millis(10)).await;
        }
    }

    pub fn start_reloading(&self) -> std::io::Result<()> {
        reload::start(Reloader {
            config: self.config.clone(),
            auth: self.auth.clone(),
            budget: self.api.budget.clone(),
            hub: self.api.hub.clone(),
            gate: self.gate.clone(),
        })
    }

    pub fn start_ingest(&self) {
        if let Some(queue) = self.store.ingest_queue() {
            ingest::start(
                queue,
                self.id.clone(),
                self.config.clone(),
                self.publisher.clone(),
                &self.lifecycle,
            );
        }
    }
}
