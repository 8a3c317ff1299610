//! The TLS handshake of an accepted socket.

use std::{
    io,
    net::IpAddr,
    sync::{Arc, LazyLock},
    thread::available_parallelism,
};

use rustls::{ServerConfig, server::Acceptor};
use tokio::{
    net::TcpStream,
    sync::Semaphore,
    task::spawn_blocking,
    time::{sleep_until, timeout},
};
use tokio_rustls::{LazyConfigAcceptor, server::TlsStream};

use super::{
    descriptor::Descriptor,
    exchange::Site,
    http::{self, Arrival},
    http2,
    stream::Stream,
};
use crate::telemetry::METRICS;

/// Encrypted bytes that wait for a blocked socket: two full records.
const UNSENT_BYTES: usize = 32 << 10;

/// Signing takes up to a millisecond. It runs on other threads and on half of the cores at most, so that a storm of
/// handshakes leaves time for deliveries.
static SIGNING: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(available_parallelism().map_or(1, |cores| cores.get().div_ceil(2))));

pub fn spawn(site: &Arc<Site>, tls: Arc<ServerConfig>, tcp: TcpStream, peer: IpAddr, descriptor: Descriptor) {
    let (site, lifecycle) = (site.clone(), &site.lifecycle);
    let (max_time, newcomer) = (site.config.get().settings.header_timeout.0, lifecycle.newcomers.token());
    lifecycle.work.spawn(async move {
        let _newcomer = newcomer;
        let outcome = tokio::select! {
            outcome = timeout(max_time, handshake(tls, tcp)) => outcome.unwrap_or_else(|late| Err(late.into())),
            () = async { sleep_until(site.last_head_by().await).await } => return,
        };
        match outcome {
            Ok(tls) if tls.get_ref().1.alpn_protocol() == Some(b"h2") => {
                http2::spawn(&site, Stream::with_tls(tls, descriptor), Vec::new(), peer)
            }
            Ok(tls) => http::spawn(&site, Stream::with_tls(tls, descriptor), Arrival::new(peer)),
            Err(error) => {
                METRICS.tls_handshake_failures.inc();
                tracing::debug!(event = "tls_handshake_failed", error = error.to_string());
            }
        }
    });
}

/// The permit covers only the computing, so a client that stalls holds none.
async fn handshake(tls: Arc<ServerConfig>, tcp: TcpStream) -> io::Result<TlsStream<TcpStream>> {
    let hello = LazyConfigAcceptor::new(Acceptor::default(), tcp).await?;
    let permit = SIGNING.acquire().await;
    let sign = move || {
        let _permit = permit;
        hello.into_stream_with(tls, |connection| connection.set_buffer_limit(Some(UNSENT_BYTES)))
    };
    spawn_blocking(sign).await?.await
}
