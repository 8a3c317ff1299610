//! Makes a call on the primary that serves a slot, and follows the slot when it moves.

use std::{sync::Arc, time::Duration};

use redis::{FromRedisValue, RedisError, RedisResult, ScriptInvocation};
use tokio::time::{Instant, sleep};

use super::{
    dialer::Dialer,
    keys::Keys,
    link::{Lane, Link},
    router::Router,
    script::Script,
};
use crate::store::Result;

/// How long a call waits for its slot to finish moving, and how often it asks.
const REDIRECT_TIMEOUT: Duration = Duration::from_secs(2);
const REDIRECT_PAUSE: Duration = Duration::from_millis(25);

pub struct Client {
    pub router: Arc<Router>,
    pub dialer: Arc<Dialer>,
    pub keys: Keys,
    pub wait_replicas: u16,
}

impl Client {
    /// Repeats an attempt only after a redirect, which proves that it did not run.
    pub async fn on_primary<T, F>(
        &self,
        slot: u16,
        attempt: impl Fn(Arc<Link>) -> F,
    ) -> Result<(T, Arc<Link>)>
    where
        F: Future<Output = RedisResult<T>>,
    {
        let give_up_at = Instant::now() + REDIRECT_TIMEOUT;
        loop {
            let link = self.router.link(slot)?;
            match link.while_alive(attempt(link.clone())).await? {
                Ok(answer) => return Ok((answer, link)),
                Err(error) if is_redirect(&error) && Instant::now() < give_up_at => {
                    self.router.request_refresh();
                    sleep(REDIRECT_PAUSE).await;
                }
                Err(error) => return Err(link.failed_with(&error)),
            }
        }
    }

    /// Runs a script with the keys and arguments that `fill` gives it.
    pub async fn run<T: FromRedisValue>(
        &self,
        slot: u16,
        lane: Lane,
        script: &Script,
        fill: impl Fn(&mut ScriptInvocation),
    ) -> Result<(T, Arc<Link>)> {
        let attempt = |link: Arc<Link>| {
            let mut call = script.prepare(link.features.scripting);
            fill(&mut call);
            async move { call.invoke_async(&mut link.connection(lane)).await }
        };
        self.on_primary(slot, attempt).await
    }

    /// Runs a script of presence or of the job queue. They all take the same keys.
    pub async fn run_on_presence_and_jobs<T: FromRedisValue>(
        &self,
        script: &Script,
        fill: impl Fn(&mut ScriptInvocation),
    ) -> Result<T> {
        let (slot, keys) = self.keys.presence_and_jobs();
        Ok(self.run(slot, Lane::Reads, script, |call| fill(call.key(&keys))).await?.0)
    }

    /// Waits until as many replicas as the settings ask for have what was written in this lane.
    pub async fn replicated(&self, link: &Link, lane: Lane) -> Result<()> {
        match self.wait_replicas {
            0 => Ok(()),
            replicas => link.replicated(lane, replicas).await,
        }
    }
}

/// `ASK` is waited out like the others and not followed, since a channel's keys are only usable together.
fn is_redirect(error: &RedisError) -> bool {
    matches!(error.code(), Some("MOVED" | "ASK" | "TRYAGAIN"))
}
