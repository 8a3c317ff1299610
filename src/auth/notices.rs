//! Tells every node of something that happened to a user, through a channel that all nodes subscribe to.
//!
//! A node that was cut off for longer than the channel's retention gets a gap, and looks up each of its users.

use std::{sync::Arc, time::Duration};

use segue_protocol::StartAt;
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::sleep;

use super::users::Users;
use crate::{
    clock::jitter,
    config::Policy,
    hub::{Hub, Item, Items, Origin},
    publish::Publisher,
    refusal::Refusal,
};

/// One kind of notice, and what a node does about it.
pub trait Listener: Send + Sync + 'static {
    const CHANNEL: &str;
    type Notice: Serialize + DeserializeOwned + Sync;

    fn hear(&self, notice: Self::Notice);

    /// Applies what the store has on this user, in place of notices that were missed.
    fn look_up(&self, sub: &str) -> impl Future<Output = Result<(), Refusal>> + Send;
}

fn policy() -> Policy {
    Policy::internal(10_000, Duration::from_secs(600), Duration::from_secs(600))
}

pub async fn send<L: Listener>(publisher: &Publisher, notice: &L::Notice) -> Result<(), Refusal> {
    publisher.note(L::CHANNEL, policy().retention, notice).await?;
    Ok(())
}

/// Gives the task that listens. It hears every notice that is sent after this has returned.
pub async fn subscribe<L: Listener>(
    listener: Arc<L>,
    hub: &Arc<Hub>,
    users: Arc<Users>,
) -> Result<impl Future<Output = ()> + use<L>, Refusal> {
    let mut items = Items::new(hub.subscribe(L::CHANNEL, policy(), Origin::From(StartAt::Now)).await?);
    Ok(async move {
        loop {
            match items.next().await {
                Item::Event(event) => {
                    if let Ok(notice) = serde_json::from_str(event.data.get()) {
                        listener.hear(notice);
                    }
                }
                Item::Gap => look_up_everyone(&*listener, &users).await,
            }
        }
    })
}

async fn look_up_everyone(listener: &impl Listener, users: &Users) {
    for sub in users.subs() {
        while listener.look_up(&sub).await.is_err() {
            sleep(jitter(200..=600)).await;
        }
    }
}
