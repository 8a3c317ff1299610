//! Makes connections of another process into this server's.

use anyhow::{Context, Result};
use serde_json::value::RawValue;
use tokio::net::TcpStream;

use super::{
    accept::Server,
    descriptor::Descriptor,
    exchange::next_id,
    http::{self, Arrival},
    stream::Stream,
};

/// A connection that has all it needs but its socket. Calling it runs the connection.
pub type Restored = Box<dyn FnOnce(TcpStream) + Send>;

impl Server {
    fn descriptor(&self) -> Result<Descriptor> {
        Descriptor::try_take(&self.descriptors).context("this process has no room for more sockets")
    }

    pub fn restore_http(&self, state: &RawValue) -> Result<Restored> {
        let (arrival, descriptor): (Arrival, _) = (serde_json::from_str(state.get())?, self.descriptor()?);
        let site = self.site.clone();
        Ok(Box::new(move |tcp| http::spawn(&site, Stream::new(tcp, descriptor), arrival)))
    }

    pub async fn restore_subscriber(&self, state: &RawValue) -> Result<Restored> {
        let descriptor = self.descriptor()?;
        let run = self.site.gate.restore(state, next_id()).await?;
        Ok(Box::new(move |tcp| run(Stream::new(tcp, descriptor))))
    }
}
