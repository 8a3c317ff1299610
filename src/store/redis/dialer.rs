//! Opens connections to Redis servers.

use std::{io, time::Duration};

use redis::{RedisConnectionInfo, RedisError, RedisResult};
use rustls::pki_types::ServerName;
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::TlsConnector;

use super::{connection::Connection, errors::explain, multiplexer::Push, tls};
use crate::{
    config::{Address, RedisUrl, Settings},
    store::StoreError,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Dialer {
    pub url: RedisUrl,
    tls: Option<TlsConnector>,
}

impl Dialer {
    pub fn new(url: &RedisUrl, settings: &Settings) -> anyhow::Result<Self> {
        Ok(Self { url: url.clone(), tls: url.tls.then(|| tls::connector(settings)).transpose()? })
    }

    /// Connects with the URL's login.
    pub async fn dial(&self, address: &Address) -> RedisResult<Connection> {
        self.dial_with(address, &self.url.login, |_| {}).await
    }

    pub async fn dial_with(
        &self,
        address: &Address,
        login: &RedisConnectionInfo,
        on_push: impl Fn(Push<'_>) + Send + Sync + 'static,
    ) -> RedisResult<Connection> {
        let connecting = async {
            let socket = TcpStream::connect((address.host.as_str(), address.port)).await?;
            socket.set_nodelay(true)?;
            let Some(tls) = &self.tls else { return Connection::over(socket, login, on_push).await };
            let name = ServerName::try_from(address.host.clone()).map_err(io::Error::other)?;
            Connection::over(tls.connect(name, socket).await?, login, on_push).await
        };
        timeout(CONNECT_TIMEOUT, connecting).await.map_err(|_| io::Error::from(io::ErrorKind::TimedOut))?
    }

    /// Like `explain`, for an error that may have come from dialling.
    pub fn explain(&self, address: &Address, error: &RedisError) -> StoreError {
        let mut explained = explain(address, error);
        if !self.url.tls
            && (error.is_connection_dropped() || error.is_timeout())
            && !error.is_connection_refusal()
        {
            explained.message += "; if it expects TLS, start the URL with rediss";
        }
        explained
    }
}
