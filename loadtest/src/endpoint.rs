//! The deployment under test, as its clients and publishers reach it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::{Certificate, RequestBuilder, Response, StatusCode};
use serde_json::Value;
use url::Url;

use crate::http2::Http2Client;
use crate::inflate::Compressed;
use crate::protocols::Protocols;
use crate::tls::TlsClient;

/// How long a request may wait for its answer's status and headers.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Endpoint {
    backend: reqwest::Client,
    subscribers: reqwest::Client,
    http2: Option<Http2Client>,
    /// `None` if WebSockets do not ask for compression.
    pub compressed: Option<Arc<Compressed>>,
    /// Several, if one proxy process cannot hold all clients.
    base_urls: Vec<Url>,
    api_key: String,
    token: Option<String>,
}

impl Endpoint {
    pub fn new(urls: &[String], api_key: &str, token: Option<&str>) -> Result<Self> {
        Self::with_protocols(urls, api_key, token, &Protocols::default())
    }

    pub fn with_protocols(
        urls: &[String],
        api_key: &str,
        token: Option<&str>,
        protocols: &Protocols,
    ) -> Result<Self> {
        let base_urls: Vec<_> = urls.iter().map(|url| base_url(url)).collect::<Result<_>>()?;
        let is_secure = base_urls.iter().any(|url| url.scheme() == "https");
        ensure!(is_secure || protocols.tls.is_none(), "--ca-file needs an https or wss --url");
        let tls = match &protocols.tls {
            None if is_secure && protocols.http2 => Some(TlsClient::trusting_system_roots()?),
            tls => tls.clone(),
        };
        let roots = protocols.tls.iter().flat_map(|tls| tls.roots.iter());
        let roots: Vec<_> = roots.map(|root| Certificate::from_der(root)).collect::<Result<_, _>>()?;
        // HTTP/1.1 gives each client a connection of its own. Proxy variables are ignored.
        let agent = concat!("segue-loadtest/", env!("CARGO_PKG_VERSION"));
        let builder = || {
            let builder = reqwest::Client::builder().http1_only().no_proxy().user_agent(agent);
            // Loading the system's roots takes tens of milliseconds.
            if is_secure && roots.is_empty() { builder } else { builder.tls_certs_only(roots.clone()) }
        };
        Ok(Self {
            // Drop idle connections before a proxy does, or its close could race with a publish.
            backend: builder().pool_idle_timeout(Duration::from_secs(4)).build()?,
            // No pool: it walks all its waiters for each new connection, which is quadratic in a reconnect storm.
            subscribers: builder().pool_max_idle_per_host(0).build()?,
            http2: protocols.http2.then(|| Http2Client::new(tls)),
            compressed: protocols.compression.then(Arc::default),
            base_urls,
            api_key: api_key.to_owned(),
            token: token.map(str::to_owned),
        })
    }

    pub fn name(&self) -> &str {
        self.base_urls[0].as_str().trim_end_matches('/')
    }

    /// `client` is a number that spreads requests over the base URLs. The token goes in the query, as a browser must send it.
    pub fn subscribe(&self, client: u64, transport: &str, channel: &str) -> RequestBuilder {
        let query = [("channel", Some(channel)), ("token", self.token.as_deref())];
        self.subscribers.get(self.url(client, transport)).query(&query)
    }

    pub fn publish(&self, client: u64) -> RequestBuilder {
        self.backend.post(self.url(client, "publish")).bearer_auth(&self.api_key).timeout(ANSWER_TIMEOUT)
    }

    /// Sends any request but a WebSocket's, over HTTP/2 if that is in use. An error is only its root cause.
    pub async fn send(&self, client: u64, request: RequestBuilder) -> Result<Response, String> {
        let Some(http2) = &self.http2 else { return request.send().await.map_err(root_cause) };
        let request = request.build().map_err(root_cause)?;
        http2.send(client, &request).await.map_err(|error| error.root_cause().to_string())
    }

    /// Finds a wrong address, key or channel name before any load starts.
    pub async fn check(&self, channel: &str) -> Result<()> {
        let name = self.name();
        let request = self.backend.get(self.url(0, "head")).query(&[("channel", channel)]);
        let request = request.bearer_auth(&self.api_key).timeout(ANSWER_TIMEOUT);
        let answer = self.send(0, request).await.map_err(|cause| {
            let fix = if cause.contains("certificate") {
                "check the host in --url, and give its authority's certificate as --ca-file"
            } else {
                "check --url, and that the deployment is up"
            };
            anyhow!("cannot reach {name} ({cause}): {fix}")
        })?;
        let status = answer.status();
        let body: Value = answer.json().await.unwrap_or_default();
        match (status, body["detail"].as_str()) {
            (StatusCode::OK, _) if body["cursor"].is_string() => Ok(()),
            (StatusCode::UNAUTHORIZED, _) => {
                bail!("{name} refused the API key: pass one of its SEGUE_API_KEY values as --api-key")
            }
            (StatusCode::BAD_REQUEST, Some(detail)) => {
                bail!("{name} said: {detail}: change --channel-prefix")
            }
            _ if status.is_server_error() => bail!("{name} answered {status}: wait until it is healthy"),
            _ => bail!("{name}/v1/head answered {status}, not as Segue does: --url must end just before /v1"),
        }
    }

    fn url(&self, client: u64, route: &str) -> Url {
        let mut url = self.base_urls[client as usize % self.base_urls.len()].clone();
        url.set_path(&format!("{}/v1/{route}", url.path().trim_end_matches('/')));
        url
    }
}

/// The innermost message of an error. The outer ones quote the URL, which holds the token.
pub fn root_cause(error: reqwest::Error) -> String {
    anyhow::Error::from(error.without_url()).root_cause().to_string()
}

fn base_url(text: &str) -> Result<Url> {
    const FIX: &str = "--url must look like https://events.example.com, with http, https, ws or wss";
    let mut url = Url::parse(text).ok().context(FIX)?;
    let scheme = match url.scheme() {
        "http" | "ws" => "http",
        "https" | "wss" => "https",
        _ => bail!(FIX),
    };
    url.set_scheme(scheme).ok().context(FIX)?;
    ensure!(
        url.username().is_empty() && url.password().is_none() && url.query().is_none(),
        "--url takes no credentials or query: use --api-key and --token"
    );
    // Accept the URL that a page subscribes to, since that is the one people have at hand.
    let path = url.path().trim_end_matches("/v1/ws").trim_end_matches("/v1/sse").to_owned();
    url.set_path(&path);
    url.set_fragment(None);
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_scheme_and_a_path_prefix_lead_to_the_routes() {
        for (given, expected) in [
            ("ws://host:81", "http://host:81/v1/sse"),
            ("wss://host/v1/ws", "https://host/v1/sse"),
            ("https://host/events/", "https://host/events/v1/sse"),
        ] {
            assert_eq!(Endpoint::new(&[given.into()], "key", None).unwrap().url(0, "sse").as_str(), expected);
        }
    }

    #[test]
    fn a_refused_url_is_not_quoted() {
        for given in ["host:8080", "ftp://secret", "https://user:secret@host", "https://host?token=secret"] {
            assert!(!base_url(given).unwrap_err().to_string().contains("secret"));
        }
    }
}
