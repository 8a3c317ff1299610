//! One socket while HTTP has it: until it closes, times out, or goes to a subscriber or to another process.

use std::{
    future::poll_fn,
    net::IpAddr,
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream::BoxStream};
use hyper::{Request, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{
    exchange::{Activity, Departure, Role, Site, Stage, answer},
    http2,
    linger::linger,
    metered::Metered,
    stream::Stream,
    timeouts::Timeouts,
};
use crate::{
    api,
    connection::Socket,
    lifecycle::{ConnectionKind, Owner, PassTicket},
    saved::base64_bytes,
    telemetry::METRICS,
};

/// Room for the request line's method and version, and for the separators between headers.
const HEAD_OVERHEAD: usize = 8192;

enum End {
    Close,
    /// The peer may still be sending the request that was refused.
    Linger,
    /// The peer does not take its answer, so the kernel need not keep it either.
    Reset,
    Subscribe(Box<Departure>),
    /// The peer has begun with the preface of HTTP/2.
    Http2,
    /// It is between two requests, and its turn has come to pass to a successor.
    Pass {
        kept_alive: bool,
    },
}

/// What is known of a connection before its next request. It is also all that passes of it in an upgrade.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Arrival {
    peer: IpAddr,
    /// The start of a request, read from the socket and not yet handled.
    #[serde(with = "base64_bytes")]
    unread: Bytes,
    /// It has had an answer, so it may stay silent for `idle_timeout`.
    kept_alive: bool,
}

impl Arrival {
    pub fn new(peer: IpAddr) -> Self {
        Self { peer, unread: Bytes::new(), kept_alive: false }
    }
}

pub fn spawn(site: &Arc<Site>, stream: Stream, arrival: Arrival) {
    let (site, lifecycle) = (site.clone(), &site.lifecycle);
    let (role, counted) = (site.role, lifecycle.passing.http_connections.token());
    let mut newcomer = (role == Role::Public && !arrival.kept_alive).then(|| lifecycle.newcomers.token());
    let task = async move {
        let (mut next, mut upgrades, _counted) = (Some((stream, arrival)), Upgrades::new(&site), counted);
        while let Some((stream, arrival)) = next {
            next = serve(&site, stream, arrival, newcomer.take(), &mut upgrades).await;
        }
    };
    match role {
        Role::Public => lifecycle.work.spawn(task),
        Role::Admin => tokio::spawn(task),
    };
}

/// The connection's ticket for each upgrade.
struct Upgrades {
    tickets: Option<BoxStream<'static, PassTicket>>,
    ticket: Option<PassTicket>,
}

impl Upgrades {
    fn new(site: &Site) -> Self {
        let is_on = site.config.get().settings.upgrade_socket.is_some();
        Self { tickets: is_on.then(|| site.lifecycle.passing.tickets().boxed()), ticket: None }
    }

    fn ticket(&mut self, cx: &mut Context<'_>) -> Option<&mut PassTicket> {
        while let Poll::Ready(Some(ticket)) = self.tickets.as_mut()?.poll_next_unpin(cx) {
            self.ticket = Some(ticket);
        }
        self.ticket.as_mut()
    }

    /// Offers the connection, whose turn has come.
    async fn offer(&mut self, role: Role, stream: &Stream, arrival: &Arrival) -> Owner {
        let Some(ticket) = &mut self.ticket else { return Owner::ThisProcess };
        let kind = if role == Role::Admin { ConnectionKind::AdminHttp } else { ConnectionKind::Http };
        match stream.duplicate() {
            Some(socket) => ticket.offer(kind, arrival, socket),
            None => ticket.stay(),
        }
        poll_fn(|cx| ticket.poll_owner(cx)).await
    }
}

/// Gives the connection back if it was offered to a successor in vain.
async fn serve(
    site: &Arc<Site>,
    stream: Stream,
    Arrival { peer, unread, kept_alive }: Arrival,
    mut newcomer: Option<TaskTrackerToken>,
    upgrades: &mut Upgrades,
) -> Option<(Stream, Arrival)> {
    let (config, stream) = (site.config.get(), Mutex::new(stream));
    let (settings, activity) = (&config.settings, Activity::new());
    if kept_alive {
        *activity.stage.lock() = Stage::Idle(Instant::now());
    }
    let service = service_fn(|request: Request<Incoming>| {
        *activity.stage.lock() = Stage::Handling;
        activity.admitting.store(api::is_subscribe(request.uri()), Relaxed);
        answer(site, &activity, peer, request).boxed()
    });
    let mut connection = http1::Builder::new()
        // Hyper's own timer would also run between requests, and cut a proxy's idle connections.
        .header_read_timeout(None)
        // A request that has arrived whole is carried out, whatever its sender does next.
        .half_close(true)
        .max_buf_size(settings.max_url_bytes + settings.max_header_bytes + HEAD_OVERHEAD)
        .serve_connection(
            TokioIo::new(Metered { stream: &stream, traffic: &activity.traffic, unread }),
            service,
        );

    let mut closing = pin!(site.closing().fuse());
    let mut timeouts = Timeouts::new(settings, &config.timing);
    let mut timer = pin!(sleep_until(Instant::now() + settings.header_timeout.0));
    let (mut crowded, mut idle_since) = (pin!(site.crowded.notified()), None);
    let end = poll_fn(|cx| {
        if let Poll::Ready(close_by) = closing.poll_unpin(cx) {
            timeouts.close_by = Some(close_by);
        }
        let waited_since = activity.stage.lock().waiting_since();
        let polled = connection.poll_without_shutdown(cx);
        let mut stage = activity.stage.lock();
        newcomer.take_if(|_| !matches!(*stage, Stage::Head(_)));
        if let Poll::Ready(outcome) = polled {
            if site.role == Role::Public && outcome.as_ref().is_err_and(hyper::Error::is_parse_version_h2) {
                return Poll::Ready(End::Http2);
            }
            let refused =
                matches!(*stage, Stage::Sending(_) | Stage::Idle(_)) && activity.refused.load(Relaxed);
            let unparsed = outcome.is_err_and(|error| error.is_parse());
            return Poll::Ready(if refused || unparsed { End::Linger } else { End::Close });
        }
        if matches!(*stage, Stage::Sending(_)) && !activity.traffic.blocked.load(Relaxed) {
            *stage = Stage::Idle(Instant::now());
        }
        if matches!(*stage, Stage::Idle(_)) && activity.traffic.received.load(Relaxed) {
            *stage = Stage::Head(Instant::now());
        }
        if let Some(ticket) = upgrades.ticket(cx) {
            match stage.waiting_since() {
                None => ticket.leave_queue(),
                // Hyper needs one more poll after an answer, to read or refuse what is left of the request's body.
                since if since != waited_since => cx.waker().wake_by_ref(),
                _ if ticket.has_turn(cx) => {
                    return Poll::Ready(End::Pass { kept_alive: matches!(*stage, Stage::Idle(_)) });
                }
                _ => {}
            }
        }
        // Each request gives up the place in the queue, so the connection that is idle longest goes first.
        let since = if let Stage::Idle(since) = *stage { Some(since) } else { None };
        if std::mem::replace(&mut idle_since, since) != since {
            crowded.set(site.crowded.notified());
        }
        if since.is_some() && crowded.as_mut().poll(cx).is_ready() {
            return Poll::Ready(End::Close);
        }
        let deadline = match &mut *stage {
            Stage::Handling if activity.admitting.load(Relaxed) && stream.lock().has_ended(cx) => {
                return Poll::Ready(End::Close);
            }
            Stage::Handling => return Poll::Pending,
            Stage::Head(since) => timeouts.for_head(*since, || site.last_answer()),
            Stage::Idle(since) => timeouts.for_idle(*since, || site.last_answer()),
            Stage::Sending(answer) => {
                match timeouts.next_check(answer, activity.traffic.written.swap(0, Relaxed)) {
                    Some(check_at) => check_at,
                    None => {
                        METRICS.refusals.get_or_create(&[("reason", "too_slow")]).inc();
                        return Poll::Ready(End::Reset);
                    }
                }
            }
            Stage::Leaving(departure) => {
                return Poll::Ready(End::Subscribe(departure.take().expect("a socket leaves only once")));
            }
        };
        timer.as_mut().reset(deadline);
        ready!(timer.as_mut().poll(cx));
        match *stage {
            Stage::Sending(_) => {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            Stage::Head(_) if activity.traffic.received.load(Relaxed) => {
                METRICS.refusals.get_or_create(&[("reason", "timeout")]).inc();
            }
            _ => {}
        }
        Poll::Ready(End::Close)
    })
    .await;

    let http1::Parts { read_buf, io, .. } = connection.into_parts();
    let unread = [read_buf, io.into_inner().unread].concat();
    let mut stream = stream.into_inner();
    // Gives back the last answer's share of memory.
    *activity.stage.lock() = Stage::Handling;
    match end {
        End::Subscribe(departure) => {
            let Departure { handoff, id, head } = *departure;
            handoff.spawn(id, stream, &head, &unread);
        }
        End::Linger => linger(site, &mut stream).await,
        End::Pass { kept_alive } => {
            let arrival = Arrival { peer, unread: unread.into(), kept_alive };
            if upgrades.offer(site.role, &stream, &arrival).await == Owner::ThisProcess {
                return Some((stream, arrival));
            }
        }
        End::Reset => stream.discard_on_close(),
        End::Http2 => http2::spawn(site, stream, unread, peer),
        // The peer has taken every answer or is being cut, so there is nothing to wait for.
        End::Close => poll_fn(|cx| stream.poll_finish(cx)).now_or_never().unwrap_or_default(),
    }
    None
}
