//! The one way into the store for events.

mod body;
mod fields;
mod payload;

use std::{collections::HashMap, sync::Arc};

use futures::future::join_all;
use segue_protocol::{Position, check_channel, check_event_name, check_idempotency_key, check_key};
use serde::Serialize;
use serde_json::{json, value::RawValue};
use tokio::{sync::Semaphore, time::Instant};

pub use self::{body::PublishBody, fields::Object, payload::one_line};
use crate::{
    config::{Retention, Settings, SharedConfig},
    refusal::Refusal,
    store::{Append, Appended, Body, Head, Log, NewEvent, Read, Span, StoreError, timed},
    telemetry::METRICS,
};

/// Two of the largest arrays at once. Further appends wait, within the store's time limit.
const CONCURRENT_APPENDS: usize = 2048;

/// An event as its sender gave it.
pub struct Draft<'a> {
    pub channel: String,
    pub data: &'a RawValue,
    pub event: Option<String>,
    pub idempotency_key: Option<String>,
    pub key: Option<String>,
    pub end: bool,
}

/// An event that is fit to be stored.
#[derive(Debug, Clone)]
pub struct Publication {
    pub channel: Arc<str>,
    pub event: NewEvent,
}

impl Draft<'_> {
    pub fn check(self, settings: &Settings) -> Result<Publication, Refusal> {
        let Self { channel, data, event, idempotency_key, key, end } = self;
        check_channel(&channel)?;
        event.as_deref().map(check_event_name).transpose()?;
        idempotency_key.as_deref().map(check_idempotency_key).transpose()?;
        key.as_deref().map(check_key).transpose()?;
        let mut body =
            Body::new(event, one_line("data", data, settings.max_event_bytes, settings.max_json_depth)?);
        body.key = key;
        Ok(Publication {
            channel: channel.into(),
            event: NewEvent { body, end, idempotency_key, queued: None },
        })
    }
}

impl Publication {
    /// Adds the sender to a client's event, and keeps each user's idempotency keys apart.
    pub fn sent_by(mut self, sub: &str) -> Self {
        let NewEvent { body, idempotency_key, .. } = &mut self.event;
        (body.sub, body.idempotency_key) = (Some(sub.into()), idempotency_key.take());
        // Longer than a backend's key can be, and with the subject quoted, so that no two can be equal.
        *idempotency_key =
            body.idempotency_key.as_ref().map(|key| format!("{:<129}", json!([sub, key]).to_string()));
        self
    }
}

pub struct Publisher {
    log: Arc<dyn Log>,
    config: SharedConfig,
    permits: Semaphore,
}

impl Publisher {
    pub fn new(log: Arc<dyn Log>, config: SharedConfig) -> Self {
        Self { log, config, permits: Semaphore::new(CONCURRENT_APPENDS) }
    }

    /// Gives one outcome per event. After an error, any of the channels may have its events.
    pub async fn publish(&self, publications: Vec<Publication>) -> Result<Vec<Appended>, Refusal> {
        Ok(self.publish_each(publications).await.into_iter().collect::<Result<_, _>>()?)
    }

    /// Gives one result per event. A channel's events fail together, and do not stop those of other channels.
    pub async fn publish_each(&self, publications: Vec<Publication>) -> Vec<Result<Appended, StoreError>> {
        let started = Instant::now();
        let results = match <[_; 1]>::try_from(publications) {
            Ok([Publication { channel, event }]) => {
                let retention = self.retention(&channel);
                vec![self.append(channel, vec![event], retention).await.map(|outcomes| outcomes[0])]
            }
            Err(publications) => Box::pin(self.append_by_channel(publications)).await,
        };
        results.iter().for_each(tally);
        if results.iter().all(Result::is_ok) {
            METRICS.publish_duration_seconds.observe(started.elapsed().as_secs_f64());
        }
        results
    }

    async fn append_by_channel(&self, publications: Vec<Publication>) -> Vec<Result<Appended, StoreError>> {
        let count = publications.len();
        let mut channels: HashMap<Arc<str>, (Vec<usize>, Vec<NewEvent>)> = HashMap::new();
        for (index, Publication { channel, event }) in publications.into_iter().enumerate() {
            let (indices, events) = channels.entry(channel).or_default();
            indices.push(index);
            events.push(event);
        }
        let appends = channels.into_iter().map(|(channel, (indices, events))| async move {
            let retention = self.retention(&channel);
            (indices, self.append(channel, events, retention).await)
        });

        let mut results = vec![Ok(Appended::Refused); count];
        for (indices, answer) in join_all(appends).await {
            for (nth, index) in indices.into_iter().enumerate() {
                results[index] = answer.as_ref().map(|outcomes| outcomes[nth]).map_err(Clone::clone);
            }
        }
        results
    }

    /// Deletes the channel's events and state. Gives `None` if the store does not know the channel.
    pub async fn erase(&self, channel: &str) -> Result<Option<Head>, Refusal> {
        Ok(timed("erase", self.log.erase(&channel.into(), self.retention(channel))).await?)
    }

    /// Where the event with this idempotency key was stored, if that is still remembered.
    pub async fn position_of(&self, channel: &str, key: &str) -> Result<Option<Position>, StoreError> {
        timed("read", self.log.position_of(channel, key)).await
    }

    /// The event at this position, if the log still has it.
    pub async fn body_at(&self, channel: &str, position: Position) -> Result<Option<Body>, StoreError> {
        let span = Span::After { stamp: position.stamp.saturating_sub(1), events: 1, bytes: 1 };
        let read = Read { channel: channel.into(), span, retention: self.retention(channel), create: false };
        let mut records = timed("read", self.log.read(read)).await?.into_iter().flat_map(|page| page.records);
        Ok(records.find(|record| record.position == position).map(|record| record.body))
    }

    fn retention(&self, channel: &str) -> Retention {
        self.config.get().rules.policy(channel).retention
    }

    /// Appends to one of Segue's own channels, through which nodes tell each other things.
    pub async fn note(
        &self,
        channel: &str,
        retention: Retention,
        note: &impl Serialize,
    ) -> Result<Position, StoreError> {
        let data = serde_json::value::to_raw_value(note)
            .map_err(|error| StoreError::temporary(error.to_string()))?;
        let event = NewEvent { body: Body::new(None, data), end: false, idempotency_key: None, queued: None };
        match self.append(channel.into(), vec![event], retention).await?[..] {
            [Appended::Stored(position)] => Ok(position),
            _ => Err(StoreError::temporary(format!("the store refused a note for {channel:?}"))),
        }
    }

    async fn append(
        &self,
        channel: Arc<str>,
        events: Vec<NewEvent>,
        retention: Retention,
    ) -> Result<Vec<Appended>, StoreError> {
        let append = async {
            let _permit = self.permits.acquire().await;
            self.log.append(Append::new(channel, events, retention)).await
        };
        timed("append", append).await
    }
}

fn tally(result: &Result<Appended, StoreError>) {
    let outcome = match result {
        Ok(Appended::Stored(_)) => "stored",
        Ok(Appended::Duplicate(_)) => "duplicate",
        Ok(Appended::Refused) => "channel_ended",
        Ok(Appended::StateFull) => "state_full",
        Err(_) => "unavailable",
    };
    METRICS.publishes.get_or_create(&[("outcome", outcome)]).inc();
}
