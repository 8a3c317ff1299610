//! Ends a connection whose peer may still be sending. Closing on unread input sends a reset, which can destroy the
//! last answer before the peer has read it.

use std::time::Duration;

use tokio::{
    io::AsyncWriteExt,
    time::{sleep, sleep_until},
};

use super::{exchange::Site, stream::Stream};

const LINGER: Duration = Duration::from_secs(1);

/// Marks the end of the output, and discards input until the peer has closed its side.
pub async fn linger(site: &Site, stream: &mut Stream) {
    let read_to_end = async {
        stream.shutdown().await?;
        tokio::io::copy(stream, &mut tokio::io::sink()).await
    };
    tokio::select! {
        _ = read_to_end => {}
        () = time_is_up(site) => {}
    }
}

/// Ends when a peer has had long enough to take the connection's last bytes.
pub async fn time_is_up(site: &Site) {
    tokio::select! {
        () = sleep(LINGER) => {}
        () = async { sleep_until(site.closing().await).await } => {}
    }
}
