//! Accepts sockets at a listener, and closes the listener gently.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::sleep,
};

use super::{
    descriptor::Descriptor,
    exchange::{Role, Site},
    http::{self, Arrival},
    listen::{self, Ownership},
    stream::Stream,
    tls,
};
use crate::lifecycle::{Listening, State};

/// The pause after an error such as a full descriptor table. Accepting again at once would only repeat it.
const ERROR_PAUSE: Duration = Duration::from_millis(100);
/// A closing listener waits `drain_delay` for handshakes under way, within these bounds: a round trip in a
/// data centre, and one to another continent.
const MIN_HANDSHAKE_TIME: Duration = Duration::from_millis(20);
const MAX_HANDSHAKE_TIME: Duration = Duration::from_millis(250);

pub struct Server {
    pub(super) site: Arc<Site>,
    pub(super) descriptors: Arc<Semaphore>,
}

impl Server {
    pub fn new(site: Site, max_sockets: usize) -> Arc<Self> {
        let descriptors = Arc::new(Semaphore::new(max_sockets.min(Semaphore::MAX_PERMITS)));
        site.http2_streams.add_permits(descriptors.available_permits());
        Arc::new(Self { site: Arc::new(site), descriptors })
    }

    /// Accepts connections until a shutdown closes the listener.
    pub async fn run(self: Arc<Self>, listener: TcpListener, ownership: Ownership) {
        let delay = self.site.config.get().timing.delay;
        let handshake_time = match ownership {
            Ownership::Sole => {
                let close_by = self.accept_until(&listener, self.site.closing()).await;
                let time_left = close_by.saturating_duration_since(tokio::time::Instant::now());
                delay.clamp(MIN_HANDSHAKE_TIME, MAX_HANDSHAKE_TIME).min(time_left / 2)
            }
            Ownership::ReusePort => {
                self.accept_until(&listener, self.site.lifecycle.reached(State::Draining)).await;
                delay.min(MAX_HANDSHAKE_TIME)
            }
            // The queue outlives this process, and the successor takes it over.
            Ownership::Systemd => {
                return self.accept_until(&listener, self.site.lifecycle.reached(State::Draining)).await;
            }
        };
        // After an upgrade another process accepts at this very socket, which must go on working.
        if self.site.lifecycle.listening() != Listening::Alone {
            return;
        }
        // Closing resets the connections that are in the queue or in their handshake, so those are taken first.
        listen::stop_new_attempts(&listener, ownership).unwrap_or_else(log_failure);
        self.accept_until(&listener, sleep(handshake_time)).await;
        self.accept_queue(listener).unwrap_or_else(log_failure);
    }

    async fn accept_until<T>(&self, listener: &TcpListener, stop: impl Future<Output = T>) -> T {
        let lifecycle = &self.site.lifecycle;
        let accept = async {
            loop {
                lifecycle.until_listening(|listening| listening != Listening::Passed).await;
                tokio::select! {
                    biased;
                    () = lifecycle.until_listening(|listening| listening == Listening::Passed) => {}
                    () = self.keep_accepting(listener) => {}
                }
            }
        };
        tokio::select! {
            biased;
            stopped = stop => stopped,
            never = accept => never,
        }
    }

    async fn keep_accepting(&self, listener: &TcpListener) {
        loop {
            let descriptor = Descriptor::take(&self.descriptors).await;
            match listener.accept().await {
                Ok((tcp, peer)) => self.serve(tcp, peer, descriptor),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    log_failure(error);
                    sleep(ERROR_PAUSE).await;
                }
            }
        }
    }

    /// Asks the kernel directly, since the runtime may not have heard of the last arrivals yet.
    fn accept_queue(&self, listener: TcpListener) -> io::Result<()> {
        let listener = listener.into_std()?;
        while let Some(descriptor) = Descriptor::try_take(&self.descriptors)
            && let Ok((tcp, peer)) = listener.accept()
        {
            tcp.set_nonblocking(true)?;
            self.serve(TcpStream::from_std(tcp)?, peer, descriptor);
        }
        Ok(())
    }

    fn serve(&self, tcp: TcpStream, peer: SocketAddr, descriptor: Descriptor) {
        if self.descriptors.available_permits() == 0 {
            self.site.crowded.notify_one();
        }
        // Fails only on a socket that is already dead, which the first read finds out.
        let _ = tcp.set_nodelay(true);
        match self.site.config.get().tls.clone().filter(|_| self.site.role == Role::Public) {
            Some(config) => tls::spawn(&self.site, config, tcp, peer.ip(), descriptor),
            None => http::spawn(&self.site, Stream::new(tcp, descriptor), Arrival::new(peer.ip())),
        }
    }
}

fn log_failure(error: io::Error) {
    tracing::warn!(event = "accept_failed", error = error.to_string());
}
