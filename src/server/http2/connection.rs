//! One HTTP/2 connection: accepts its streams, and decides when it ends.

use std::{future::poll_fn, io::Cursor, net::IpAddr, pin::pin, sync::Arc};

use bytes::Bytes;
use futures::FutureExt;
use h2::{
    Reason,
    server::{Builder, Connection},
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite},
    time::{Instant, sleep_until, timeout},
};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{
    request,
    shared::{OpenStream, Shared},
};
use crate::{
    lifecycle::State,
    server::{
        exchange::Site,
        linger::{linger, time_is_up},
        stream::Stream,
        timeouts::Timeouts,
    },
    telemetry::METRICS,
};

/// Chromium opens no more than this on one connection.
const MAX_STREAMS: usize = 256;
/// Bodies that have arrived and wait for room in the node's budget. Sixteen can fill their own windows before they
/// hold up the connection's other requests.
const RECEIVE_WINDOW_BYTES: u32 = 1 << 20;
/// The unsent bytes that one stream may have. Past this it counts as blocked, like a socket that is full.
const SEND_BUFFER_BYTES: usize = 32 << 10;
/// HTTP/2 counts 32 bytes for each header beside its text.
const HEADER_LIST_OVERHEAD: usize = 8192;

#[derive(PartialEq, Eq)]
enum End {
    /// A last GOAWAY has told the client which requests were not begun, so that it can send those elsewhere.
    Orderly,
    Abrupt,
}

/// `unread` is what has been read from the socket already.
pub fn spawn(site: &Arc<Site>, mut stream: Stream, unread: Vec<u8>, peer: IpAddr) {
    let (site, lifecycle) = (site.clone(), &site.lifecycle);
    let newcomer = lifecycle.newcomers.token();
    lifecycle.work.spawn(async move {
        let settings = &site.config.get().settings;
        let (reader, writer) = tokio::io::split(&mut stream);
        let handshake = Builder::new()
            .max_concurrent_streams(MAX_STREAMS as u32)
            .max_pending_accept_reset_streams(MAX_STREAMS)
            .initial_connection_window_size(RECEIVE_WINDOW_BYTES)
            .max_send_buffer_size(SEND_BUFFER_BYTES)
            .max_header_list_size(
                (settings.max_url_bytes + settings.max_header_bytes + HEADER_LIST_OVERHEAD) as u32,
            )
            .handshake(tokio::io::join(Cursor::new(unread).chain(reader), writer));
        let connection = tokio::select! {
            connection = timeout(settings.header_timeout.0, handshake) => match connection {
                Ok(Ok(connection)) => connection,
                _ => return,
            },
            () = async { sleep_until(site.last_head_by().await).await } => return,
        };
        if serve(&site, connection, peer, newcomer).await == End::Orderly {
            linger(&site, &mut stream).await;
        }
    });
}

async fn serve(
    site: &Arc<Site>,
    mut connection: Connection<impl AsyncRead + AsyncWrite + Unpin, Bytes>,
    peer: IpAddr,
    newcomer: TaskTrackerToken,
) -> End {
    let (config, shared, mut newcomer) = (site.config.get(), Shared::new(), Some(newcomer));
    let (mut timeouts, mut changes) =
        (Timeouts::new(&config.settings, &config.timing), shared.activity.subscribe());
    let (mut closing, mut draining) =
        (pin!(site.closing().fuse()), pin!(site.lifecycle.reached(State::Draining).fuse()));
    let (mut idle_since, mut is_going_away, mut is_unwanted) = (Instant::now(), false, false);
    loop {
        let activity = *changes.borrow_and_update();
        // Requests whose streams were reset still run, so the protocol's own limit does not bound them.
        if activity.is_flooded || activity.open > 2 * MAX_STREAMS {
            METRICS.refusals.get_or_create(&[("reason", "rate_limited")]).inc();
            connection.abrupt_shutdown(Reason::ENHANCE_YOUR_CALM);
            let _ = timeout(config.timing.straggler, poll_fn(|cx| connection.poll_closed(cx))).await;
            return End::Abrupt;
        }
        // A new connection first gets to make its request, so that an EventSource hears when to come back.
        if (is_unwanted || activity.must_go_away) && newcomer.is_none() && !is_going_away {
            connection.graceful_shutdown();
            (is_going_away, idle_since) = (true, Instant::now());
        }
        let idle_until = if is_going_away {
            timeouts.for_last_bytes(idle_since)
        } else if newcomer.is_some() {
            timeouts.for_head(idle_since, || site.last_answer())
        } else {
            timeouts.for_idle(idle_since, || site.last_answer())
        };
        tokio::select! {
            accepted = connection.accept() => {
                let (request, mut respond) = match accepted {
                    Some(Ok(stream)) => stream,
                    Some(Err(_)) => return End::Abrupt,
                    None => return End::Orderly,
                };
                newcomer = None;
                match site.http2_streams.clone().try_acquire_owned() {
                    Ok(permit) => request::spawn(site, request, respond, OpenStream::new(&shared, permit), peer),
                    Err(_) => respond.send_reset(Reason::REFUSED_STREAM),
                }
            }
            _ = changes.changed() => idle_since = Instant::now(),
            () = &mut draining => is_unwanted = true,
            close_by = &mut closing => timeouts.close_by = Some(close_by),
            () = site.crowded.notified(), if activity.open == 0 && newcomer.is_none() && !is_going_away => is_unwanted = true,
            () = sleep_until(idle_until), if activity.open == 0 => match is_going_away || newcomer.is_some() {
                true => break,
                false => is_unwanted = true,
            },
        }
    }
    // The client has not answered in time, but a request of its own may be on the way.
    connection.abrupt_shutdown(Reason::NO_ERROR);
    tokio::select! {
        biased;
        _ = poll_fn(|cx| connection.poll_closed(cx)) => End::Orderly,
        () = time_is_up(site) => End::Abrupt,
    }
}
