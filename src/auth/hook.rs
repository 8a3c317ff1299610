//! Asks the backend who a client is, for applications that have a login cookie and no JWT.
//!
//! Answers are cached in the store and not in the node, since a deploy moves every client to another node.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use anyhow::{anyhow, bail};
use aws_lc_rs::digest::{Context, SHA256};
use axum::http::{HeaderMap, StatusCode};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http_body_util::{BodyExt, Limited};
use parking_lot::Mutex;
use segue_protocol::Code;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::{
    sync::{Semaphore, oneshot},
    time::{Instant, timeout_at},
};
use url::Url;

use super::{
    fields::{Fields, WrongField},
    grants::Grants,
    identity::member_info,
};
use crate::{
    clock::unix_micros,
    config::{Policy, Retention, SharedConfig},
    hook_calls,
    hub::Hub,
    publish::Publisher,
    refusal::Refusal,
    shared_call::SharedCalls,
    store::Span,
};

const MAX_ANSWER_BYTES: usize = 64 << 10;
/// The queue holds this many calls for each one that may run. At 50 ms a call, a full queue empties within the
/// default timeout.
const WAITING_CALLS_PER_PERMIT: usize = 100;
const DEFAULT_TTL_SECONDS: u32 = 3600;

/// The headers of a subscriber's request that the backend gets to see.
pub type HookHeaders = HeaderMap;

/// The backend's answer for a client that it knows, in the form that the store caches.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Authorization {
    pub sub: Option<String>,
    pub subscribe: Vec<String>,
    pub publish: Vec<String>,
    pub signal: Vec<String>,
    pub info: Option<Box<RawValue>>,
    ttl_seconds: Option<NonZeroU32>,
}

impl Authorization {
    fn parse(body: &[u8]) -> anyhow::Result<Self> {
        // The parser's own message may quote the body.
        let fields: Fields = serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body))
            .map_err(|_| anyhow!("the answer is not a JSON object"))?;
        let Grants { subscribe, publish, signal, info } = Grants::read(&fields)?;
        let whole_seconds = |seconds: f64| {
            NonZeroU32::new(seconds.ceil() as u32).ok_or_else(|| WrongField::new("ttl_seconds", "above 0"))
        };
        Ok(Self {
            sub: fields.id("sub")?,
            subscribe,
            publish,
            signal,
            info: info.map(|info| member_info(&info)).transpose()?,
            ttl_seconds: fields.number("ttl_seconds")?.map(whole_seconds).transpose()?,
        })
    }

    pub fn lifetime(&self) -> Duration {
        Duration::from_secs(self.ttl_seconds.map_or(DEFAULT_TTL_SECONDS, Into::into).into())
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HookAnswer {
    /// `None` for a client that the backend refused.
    #[serde(rename = "permit")]
    pub authorization: Option<Authorization>,
    /// When the backend was asked, in Unix microseconds.
    pub asked_at: u64,
    /// When the backend was asked, by this node's monotonic clock. `None` for an answer from the cache.
    #[serde(skip)]
    pub call_began: Option<Instant>,
}

pub struct Authorizer {
    url: Url,
    config: SharedConfig,
    hub: Arc<Hub>,
    publisher: Arc<Publisher>,
    client: reqwest::Client,
    permits: Semaphore,
    calls: Mutex<SharedCalls<String, Result<HookAnswer, Refusal>>>,
}

fn unanswered() -> Refusal {
    Refusal::new(Code::Timeout, "the application did not say who this client is; try again")
}

/// The cache's channel for these headers. The store never sees a cookie, only this hash of it.
fn cache_channel(headers: &HookHeaders) -> String {
    let mut hash = Context::new(&SHA256);
    for (name, value) in headers {
        [name.as_str().as_bytes(), b":", value.as_bytes(), b"\n"].iter().for_each(|part| hash.update(part));
    }
    format!("*authorized:{}", URL_SAFE_NO_PAD.encode(hash.finish()))
}

impl Authorizer {
    pub fn new(
        config: SharedConfig,
        hub: Arc<Hub>,
        publisher: Arc<Publisher>,
    ) -> anyhow::Result<Option<Arc<Self>>> {
        let Some(url) = config.get().settings.authorize_url.clone() else { return Ok(None) };
        let (client, permits) = (
            hook_calls::client(&config.get().settings)?,
            Semaphore::new(config.get().settings.hook_concurrency),
        );
        Ok(Some(Arc::new(Self {
            url,
            config,
            hub,
            publisher,
            client,
            permits,
            calls: Mutex::new(SharedCalls::new()),
        })))
    }

    /// An answer is cached for at most half its lifetime, so a client that reconnects as it expires gets a new one.
    fn retention(&self, authorization: Option<&Authorization>) -> Retention {
        let configured = self.config.get().settings.authorize_cache.0;
        let time =
            authorization.map_or(configured, |authorization| configured.min(authorization.lifetime() / 2));
        Policy::internal(1, time, time).retention
    }

    pub async fn cached(&self, headers: &HookHeaders) -> Result<Option<HookAnswer>, Refusal> {
        let page =
            self.hub.read_existing(&cache_channel(headers), self.retention(None), Span::Newest).await?;
        Ok(page.and_then(|page| serde_json::from_str(page.records.first()?.body.data.get()).ok()))
    }

    /// Requests with the same headers share one call. A call that has begun finishes even if its clients leave,
    /// since they can use the cached answer when they retry.
    pub async fn ask(self: &Arc<Self>, headers: &HookHeaders) -> Result<HookAnswer, Refusal> {
        let channel = cache_channel(headers);
        let answer = {
            let mut calls = self.calls.lock();
            match calls.join(&channel) {
                Some(answer) => answer,
                None if calls.len()
                    >= self.config.get().settings.hook_concurrency * WAITING_CALLS_PER_PERMIT =>
                {
                    return Err(Refusal::new(
                        Code::OverCapacity,
                        "too many clients are waiting to be authorised",
                    ));
                }
                None => {
                    let (reply, answer) = calls.open(channel.clone());
                    tokio::spawn(self.clone().run_call(channel, headers.clone(), reply));
                    answer
                }
            }
        };
        answer.await.unwrap_or_else(|_| Err(unanswered()))
    }

    async fn run_call(
        self: Arc<Self>,
        channel: String,
        headers: HookHeaders,
        mut reply: oneshot::Sender<Result<HookAnswer, Refusal>>,
    ) {
        let deadline = Instant::now() + self.config.get().settings.hook_timeout.0;
        let call = async {
            let _permit = tokio::select! {
                biased;
                permit = self.permits.acquire() => permit,
                () = reply.closed() => return None,
            };
            Some(self.call(headers).await)
        };
        let answer =
            timeout_at(deadline, call).await.unwrap_or_else(|_| Some(Err(anyhow!("no answer in time"))));
        if let Some(answer) = &answer {
            self.record(&channel, answer).await;
        }
        self.calls.lock().close(&channel);
        let _ = reply.send(answer.and_then(Result::ok).ok_or_else(unanswered));
    }

    /// Counts the outcome of a call, and caches its answer.
    async fn record(&self, channel: &str, answer: &anyhow::Result<HookAnswer>) {
        match answer {
            Ok(answer) => {
                hook_calls::count(if answer.authorization.is_some() {
                    "authorize_allowed"
                } else {
                    "authorize_refused"
                });
                // If caching fails, the only cost is that the backend is asked again sooner.
                let _ =
                    self.publisher.note(channel, self.retention(answer.authorization.as_ref()), answer).await;
            }
            Err(error) => {
                hook_calls::count("authorize_failed");
                hook_calls::log_failure("authorize_failed", error);
            }
        }
    }

    async fn call(&self, headers: HookHeaders) -> anyhow::Result<HookAnswer> {
        let (asked_at, call_began) = (unix_micros(), Some(Instant::now()));
        let response = self
            .client
            .get(self.url.clone())
            .headers(headers)
            .send()
            .await
            .map_err(reqwest::Error::without_url)?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                return Ok(HookAnswer { authorization: None, asked_at, call_began });
            }
            status => bail!("the backend answered {status}"),
        }
        let body = Limited::new(reqwest::Body::from(response), MAX_ANSWER_BYTES)
            .collect()
            .await
            .map_err(|error| anyhow!(error))?;
        Ok(HookAnswer { authorization: Some(Authorization::parse(&body.to_bytes())?), asked_at, call_began })
    }
}
