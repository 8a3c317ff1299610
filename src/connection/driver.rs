//! The task that owns a subscriber's socket, and connects its session to the socket, the clock and the node.
//!
//! It is polled by hand because its size is most of what an idle connection costs. Tokio rounds a task up to a multiple
//! of 128 bytes, and a WebSocket's just fills 640. So put a new field in `Extras`, or check the `quiet-ws` benchmark.

use std::{
    io,
    mem::MaybeUninit,
    ops::ControlFlow,
    os::fd::OwnedFd,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures::FutureExt;
use pin_project_lite::pin_project;
use segue_protocol::Code;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Instant, Sleep, sleep_until},
};

use super::{
    ends::{self, Subject},
    handles::Handles,
    holds::{Evicted, Holds, Kept},
    mail,
    pace::Pace,
    requests::{self, Finished, RunningRequest},
    saved::SavedSubscriber,
    services::Services,
};
use crate::{
    auth,
    dialect::Dialect,
    lifecycle::{ConnectionGuard, ConnectionKind, Owner, PassTicket},
    refusal::Refusal,
    session::{Input, Session, Status},
    telemetry::{METRICS, logs},
};

/// How much is read in one poll, so that a client that floods the node cannot keep the thread.
const READ_BYTES: usize = 16 << 10;

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin + 'static {
    /// Makes the close discard unsent bytes, which the kernel would otherwise keep offering for minutes.
    fn discard_on_close(&self);

    /// Sends what the socket itself still holds, and marks the end of the output.
    fn poll_finish(&mut self, _cx: &mut Context<'_>) -> Poll<()> {
        Poll::Ready(())
    }

    /// The client has been told to move. If others share its connection, its next request must not use that.
    fn send_client_away(&self) {}

    /// A second descriptor of the socket, if another process could carry on with that alone.
    fn duplicate(&self) -> Option<OwnedFd> {
        None
    }
}

#[derive(Clone, Copy)]
pub struct Ids {
    /// Of the HTTP request that opened the connection.
    pub request: u64,
    /// Tells the connection's signals from all others. It stays the same through an upgrade.
    pub sender: u64,
}

pub struct Driver<S, D> {
    // Declared first, so that it is closed before dropping the guard lets a drain go on.
    socket: S,
    session: Session<D>,
    handles: Handles,
    extras: Option<Box<Extras>>,
    services: Arc<Services>,
    ids: Ids,
    /// `None` for a client that was upgraded only to be told why it is refused.
    guard: Option<ConnectionGuard>,
}

/// What a connection does not need as long as it only listens and keeps up.
#[derive(Default)]
struct Extras {
    request: Option<RunningRequest>,
    pace: Option<Pace>,
    holds: Option<Box<Holds>>,
    /// For the latest upgrade.
    ticket: Option<Box<PassTicket>>,
    /// Kept for the log from when the connection began to close.
    subject: Option<Box<Subject>>,
}

pin_project! {
    struct Task<S, D> {
        driver: Driver<S, D>,
        #[pin]
        timer: Sleep,
    }
}

impl<S: Socket, D: Dialect> Future for Task<S, D> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let task = self.project();
        let end = match task.driver.step(cx, task.timer) {
            Ok(ControlFlow::Continue(())) => return Poll::Pending,
            Ok(ControlFlow::Break(end)) => end,
            Err(error) if ends::is_loss::<D>(&error) => End::Lost,
            Err(_) => End::Closed,
        };
        task.driver.finish(end);
        Poll::Ready(())
    }
}

/// Why the driver stops.
#[derive(Clone, Copy)]
enum End {
    /// The session has finished, or the client has left.
    Closed,
    /// The socket failed.
    Lost,
    Overdue,
    /// The unfinished frame was needed for other clients, and without it the stream cannot go on.
    OutputEvicted,
    /// The connection goes on in the successor.
    Passed,
}

impl<S: Socket, D: Dialect> Driver<S, D> {
    pub fn spawn(
        socket: S,
        session: Session<D>,
        handles: Handles,
        services: Arc<Services>,
        ids: Ids,
        guard: Option<ConnectionGuard>,
    ) {
        let driver = Self { socket, session, handles, extras: None, services, ids, guard };
        driver.begin();
        tokio::spawn(Task { driver, timer: sleep_until(Instant::now()) });
    }

    fn begin(&self) {
        if self.guard.is_none() {
            return;
        }
        METRICS.connections.get_or_create(&[("transport", D::TRANSPORT)]).inc();
        tracing::debug!(
            event = "connection_opened",
            connection = logs::id(self.services.node_id, self.ids.request),
            transport = D::TRANSPORT,
            channels = self.session.subscriptions().len()
        );
    }

    fn finish(&self, end: End) {
        if matches!(end, End::Overdue | End::OutputEvicted) && self.session.outbox().is_blocked() {
            self.socket.discard_on_close();
        }
        let Some(guard) = &self.guard else { return };
        METRICS.connections.get_or_create(&[("transport", D::TRANSPORT)]).dec();
        let reason = match end {
            End::Passed => return,
            End::Overdue if guard.drain_slot().is_some() => {
                self.services.lifecycle.note_terminated();
                "straggler"
            }
            End::OutputEvicted => Code::TooSlow.as_str(),
            End::Closed | End::Lost | End::Overdue => self.session.end_reason(),
        };
        let is_lost = matches!(end, End::Lost) && !self.session.is_closing();
        ends::log(if is_lost { ends::CONNECTION_LOST } else { reason }, D::TRANSPORT, || {
            (logs::id(self.services.node_id, self.ids.request), self.subject())
        });
        METRICS.closes.get_or_create(&[("reason", reason)]).inc();
        tracing::debug!(
            event = "connection_closed",
            connection = logs::id(self.services.node_id, self.ids.request),
            reason
        );
    }

    fn subject(&self) -> Subject {
        let kept = self.extras.as_ref().and_then(|extras| extras.subject.as_deref());
        kept.cloned().unwrap_or_else(|| self.handles.subject())
    }

    fn ticket(&mut self) -> Option<&mut PassTicket> {
        self.extras.as_mut()?.ticket.as_deref_mut()
    }

    fn step(&mut self, cx: &mut Context<'_>, mut timer: Pin<&mut Sleep>) -> io::Result<ControlFlow<End>> {
        match self.ticket().map(|ticket| ticket.poll_owner(cx)) {
            Some(Poll::Pending) => return Ok(ControlFlow::Continue(())),
            Some(Poll::Ready(Owner::Successor)) => return Ok(ControlFlow::Break(End::Passed)),
            Some(Poll::Ready(Owner::ThisProcess)) | None => {}
        }
        let now = Instant::now();
        let was_reading = self.session.wants_input();
        if was_reading {
            self.read(cx, now)?;
        }
        self.take_news(cx, now);
        if self.ticket().is_some() && self.offer(cx, now).is_break() {
            cx.waker().wake_by_ref();
            return Ok(ControlFlow::Continue(()));
        }
        self.advance(cx, now);
        self.write(cx, now)?;
        if self.count_memory(cx, now) == Some(Evicted::Output) {
            return Ok(ControlFlow::Break(End::OutputEvicted));
        }
        let deadline = match self.session.status(now) {
            Status::Running { deadline } => deadline,
            Status::Finished if self.socket.poll_finish(cx).is_ready() => {
                return Ok(ControlFlow::Break(End::Closed));
            }
            Status::Finished if now < self.session.deadline() => self.session.deadline(),
            Status::Finished | Status::Overdue => return Ok(ControlFlow::Break(End::Overdue)),
        };
        // Every frame moves the deadline further off. Resetting the timer each time would cost more than letting
        // it fire early once.
        if deadline < timer.deadline() || timer.deadline() <= now {
            timer.as_mut().reset(deadline);
        }
        if timer.poll(cx).is_ready() || (!was_reading && self.session.wants_input()) {
            cx.waker().wake_by_ref();
        }
        Ok(ControlFlow::Continue(()))
    }

    fn read(&mut self, cx: &mut Context<'_>, now: Instant) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); READ_BYTES];
        let mut buffer = ReadBuf::uninit(&mut space);
        if Pin::new(&mut self.socket).poll_read(cx, &mut buffer)?.is_pending() {
            return Ok(());
        }
        if buffer.filled().is_empty() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.session.receive(buffer.filled(), now);
        // The socket wakes the task only after a read that found nothing.
        cx.waker().wake_by_ref();
        Ok(())
    }

    /// Gives the session the outcome of its request, and what else the node has for it.
    fn take_news(&mut self, cx: &mut Context<'_>, now: Instant) {
        if let Some(extras) = &mut self.extras
            && let Some(Poll::Ready(result)) = extras.request.as_mut().map(|request| request.poll_unpin(cx))
        {
            extras.request = None;
            let result =
                result.unwrap_or_else(|_| Err(Refusal::new(Code::Timeout, "the command was cut short")));
            let brings_identity = matches!(result, Ok(Finished::Authenticated(_)));
            self.session
                .complete(result.and_then(|finished| self.handles.accept(&self.services, finished)), now);
            // The settings may have changed while the token was checked.
            if brings_identity {
                self.services.judge(&mut self.session, now);
            }
        }
        if self.handles.user().is_some_and(|user| user.is_disconnected(cx.waker())) {
            self.session.disconnect(&auth::revoked(), now);
        }
        if let Some(mail) = self.handles.user().and_then(|user| user.take_mail()) {
            mail::deliver(*mail, &mut self.session, now);
        }
        let Self { guard: Some(guard), session, services, .. } = self else { return };
        if !guard.take_news() {
            return;
        }
        // Every connection starts with news, so this runs in its first step.
        guard.wake_for_news(cx.waker());
        if !session.has_config(&services.config.get()) {
            services.judge(session, now);
        }
        if let Some(slot) = guard.drain_slot() {
            session.drain(slot, services.lifecycle.replacement());
        }
        if guard.is_asked_to_move() {
            session.rebalance(now);
        }
        if self.ticket().is_none_or(|ticket| ticket.is_void()) {
            let ticket = self.services.lifecycle.passing.ticket().map(Box::new);
            if ticket.is_some() || self.extras.is_some() {
                self.extras.get_or_insert_default().ticket = ticket;
            }
        }
    }

    /// Queues for the upgrade between two requests. Breaks once the connection has been offered to the successor.
    fn offer(&mut self, cx: &mut Context<'_>, now: Instant) -> ControlFlow<()> {
        self.sync_handles();
        let Some(Extras { ticket: Some(ticket), request, .. }) = self.extras.as_deref_mut() else {
            return ControlFlow::Continue(());
        };
        if request.is_some() {
            ticket.leave_queue();
        } else if ticket.has_turn(cx) {
            let saved =
                SavedSubscriber::of(&self.services, &self.session, &mut self.handles, self.ids.sender, now);
            if let Some((saved, socket)) = saved.zip(self.socket.duplicate()) {
                ticket.offer(ConnectionKind::Subscriber, &saved, socket);
                return ControlFlow::Break(());
            }
            ticket.stay();
        }
        ControlFlow::Continue(())
    }

    /// Does what is due, and starts the request that the session asks for.
    fn advance(&mut self, cx: &mut Context<'_>, now: Instant) {
        if let Some(request) = self.session.advance(now) {
            let (sender, user) = (self.ids.sender, self.handles.user());
            let extras = self.extras.get_or_insert_default();
            let pace = extras.pace.get_or_insert_with(|| Pace::new(now));
            let not_before = pace.delay(&request, &self.services.config.get().settings, now);
            let running =
                requests::start(self.services.clone(), request, not_before, user.as_deref(), sender);
            extras.request = Some(running);
            cx.waker().wake_by_ref();
        }
        self.sync_handles();
    }

    fn sync_handles(&mut self) {
        if self.session.take_changed() {
            if self.session.is_closing() {
                let subject = Box::new(self.subject());
                let extras = self.extras.get_or_insert_default();
                (extras.subject, extras.request) = (Some(subject), None);
            }
            self.handles.follow(&self.services, &self.session);
            if self.session.has_notice() {
                self.socket.send_client_away();
            }
        }
    }

    /// Adds the events that are ready, and makes one write.
    fn write(&mut self, cx: &mut Context<'_>, now: Instant) -> io::Result<()> {
        let (me, was_blocked, before) =
            (self.ids.sender, self.session.outbox().is_blocked(), self.session.outbox().len());
        let readers = &mut self.handles.readers;
        let mut batch = self.session.output().map(|output| readers.fill(cx, me, output)).unwrap_or_default();
        if self.session.outbox().len() > before {
            self.session.note_delivery(now);
        }
        let written = self.session.outbox().write_to(cx, &mut self.socket)?;
        if written < self.session.outbox().len()
            && let Some(output) = self.session.output()
        {
            readers.take_back(&mut batch, written, output);
        }
        // TLS keeps what its own socket has refused. If some remains, this has the task woken to try again.
        let _ = Pin::new(&mut self.socket).poll_flush(cx)?;
        batch.count_in_metrics();
        self.session.note_written(written, now);
        if let Some(slot) = batch.ended_at_gap.filter(|_| D::RESUBSCRIBES_AT_GAP) {
            self.session.end_at_gap(slot, now);
        }
        if let Some(refusal) = &batch.damage {
            self.session.disconnect(refusal, now);
        }

        if written > 0
            && let Some(Extras { holds: Some(holds), .. }) = self.extras.as_deref()
        {
            holds.note_progress();
        }
        let outbox = self.session.outbox();
        if outbox.is_blocked() {
            return Ok(());
        }
        if was_blocked {
            readers.unblock();
        }
        if was_blocked || batch.has_more || !outbox.is_empty() {
            cx.waker().wake_by_ref();
        }
        // After a protocol error we cannot parse the client's close frame, so we shut down our side and wait for its
        // EOF. Closing the socket with input unread would send a reset, which can destroy our own close frame.
        if self.session.input() == Input::Broken && written > 0 {
            let _ = Pin::new(&mut self.socket).poll_shutdown(cx);
        }
        Ok(())
    }

    /// Counts what the connection keeps against the node's budget, and gives up what has been evicted.
    fn count_memory(&mut self, cx: &mut Context<'_>, now: Instant) -> Option<Evicted> {
        let outbox = self.session.outbox();
        let page_bytes = if outbox.is_blocked() { self.handles.readers.block(cx) } else { 0 };
        let kept = Kept { input_bytes: self.session.input_bytes(), outbox, page_bytes };
        if kept.is_within_allowance() {
            self.extras.as_mut().and_then(|extras| extras.holds.take());
            return None;
        }
        let holds = self.extras.get_or_insert_default().holds.get_or_insert_default();
        let evicted = holds.update(cx, &self.services.budget, self.ids.request, &kept)?;
        match evicted {
            Evicted::Pages => self.handles.readers.drop_pages(),
            Evicted::Input => {
                let message = "the node holds too many large messages, and this one had waited longest";
                self.session.refuse_input(&Refusal::new(Code::OverCapacity, message), now);
            }
            Evicted::Output => {}
        }
        cx.waker().wake_by_ref();
        Some(evicted)
    }
}
