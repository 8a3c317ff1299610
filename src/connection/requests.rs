//! Runs a session's requests, each in a task of its own. A request may hold a lock, a permit or a place in a batch
//! that others wait for, so it must never wait for the client's socket.

use std::sync::Arc;

use futures::future::OptionFuture;
use segue_protocol::{ServerFrame, Signal};
use serde_json::value::RawValue;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};

use super::{history::History, services::Services};
use crate::{
    auth::{Authenticated, Proof, Sending, UserHandle},
    dialect::answer::Answer,
    hub::{BusMessage, Progress, Reader},
    publish::Publication,
    refusal::Refusal,
    session::{Outcome, Request},
    store::{Appended, timed},
};

/// What a request gives back. The first two come with a handle, which the connection keeps beside its session.
pub enum Finished {
    Subscribed(Reader, Progress),
    Authenticated(Box<Authenticated>),
    Done(Outcome),
}

/// Dropping it cancels a request that has not begun to write to the store.
pub type RunningRequest = oneshot::Receiver<Result<Finished, Refusal>>;

/// `sender` names the connection, which does not get its own signals back.
pub fn start(
    services: Arc<Services>,
    request: Request,
    not_before: Option<Instant>,
    user: Option<&UserHandle>,
    sender: u64,
) -> RunningRequest {
    // Authenticating takes a permit of the token's user, who may be another.
    let user = user.filter(|_| !matches!(request, Request::Authenticate { .. })).map(UserHandle::for_command);
    let sent_bytes = request.sent_bytes();
    let (mut reply, running) = oneshot::channel();
    tokio::spawn(async move {
        if let Some(at) = not_before
            && timeout_at(at, reply.closed()).await.is_ok()
        {
            return;
        }
        // The user's permit comes first, since other users wait for the turn.
        let admission = async {
            let permit =
                OptionFuture::from(user.as_ref().map(UserHandle::command_permit)).await.transpose()?;
            Ok((permit, services.large_sends.turn(sent_bytes.unwrap_or(0)).await?))
        };
        let admission = tokio::select! {
            biased;
            admission = admission => admission,
            () = reply.closed() => return,
        };
        let _admission = match admission {
            Ok(admission) => admission,
            Err(refusal) => return drop(reply.send(Err(refusal))),
        };
        let result = tokio::select! {
            result = run(&services, request, sender) => result,
            () = reply.closed(), if sent_bytes.is_none() => return,
        };
        let _ = reply.send(result);
    });
    running
}

async fn run(services: &Services, request: Request, sender: u64) -> Result<Finished, Refusal> {
    Ok(match request {
        Request::Subscribe { channel, origin } => {
            let (reader, progress) = services.subscribe(&channel, origin).await?;
            Finished::Subscribed(reader, progress)
        }
        Request::SubscribeWithRoster { channel, origin } => {
            let (reader, progress) = services.subscribe(&channel, origin).await?;
            // Trouble with presence must not keep the events from the client.
            let _ = services.with_roster(&channel, |_| ()).await;
            Finished::Subscribed(reader, progress)
        }
        Request::Members(channel) => {
            let members =
                services.with_roster(&channel, |members| members.values().cloned().collect()).await?;
            Finished::Done(Outcome::Read(Answer::Members(members)))
        }
        Request::CountMembers(channel) => {
            let count = services.with_roster(&channel, |members| members.len()).await?;
            Finished::Done(Outcome::Read(Answer::MemberCount(count)))
        }
        Request::History { channel, range } => {
            let policy = services.config.get().rules.policy(&channel);
            let history = History { hub: &services.hub, channel: &channel, policy };
            // Boxed, since every request's task is as large as the largest.
            Finished::Done(Outcome::Read(Box::pin(history.read(range)).await?))
        }
        Request::Authenticate { token } => {
            Finished::Authenticated(Box::new(services.auth.identify(&token, Proof::Token).await?))
        }
        Request::Publish { sub, publication } => {
            services.auth.check_send_rate(&sub, Sending::Publish)?;
            Finished::Done(publish(services, publication).await?)
        }
        Request::Signal { sub, signal } => {
            services.auth.check_send_rate(&sub, Sending::Signal)?;
            Finished::Done(send_signal(services, signal, sender).await?)
        }
    })
}

async fn publish(services: &Services, publication: Publication) -> Result<Outcome, Refusal> {
    let channel = publication.channel.clone();
    let appended =
        match services.notifier.as_ref().filter(|_| services.config.get().rules.policy(&channel).notify) {
            Some(notifier) => notifier.publish(publication).await?,
            None => services.publisher.publish(vec![publication]).await?[0],
        };
    match appended {
        Appended::Stored(position) => Ok(Outcome::Published { channel, position, duplicate: false }),
        Appended::Duplicate(position) => Ok(Outcome::Published { channel, position, duplicate: true }),
        refused => Err(refused.refusal(&channel).expect("the event was not stored")),
    }
}

async fn send_signal(services: &Services, signal: Signal, sender: u64) -> Result<Outcome, Refusal> {
    let channel = signal.channel.clone();
    let frame = RawValue::from_string(ServerFrame::Signal(signal).to_json()).expect("a frame is valid JSON");
    timed("broadcast", services.store.broadcast(&channel, BusMessage::Signal { sender, frame }.to_line()))
        .await?;
    Ok(Outcome::Signalled)
}
