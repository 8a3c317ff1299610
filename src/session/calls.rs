//! Checks and answers calls: the commands of a client that keeps a stamp in place of a cursor.

use segue_protocol::{Code, Gap, GapReason, Place, Position, Publish, ServerFrame, StartAt, check_channel};
use tokio::time::Instant;

use super::{
    Session, commands,
    request::{Outcome, Request, Subscription},
};
use crate::{
    auth,
    dialect::{
        Dialect,
        answer::{Answer, Decline, Recovery},
        call::{Call, Method, OnGap, Since},
    },
    hub::Origin,
    refusal::Refusal,
    telemetry::METRICS,
};

enum Next {
    Run(Request),
    Answer(Answer),
}

impl<D: Dialect> Session<D> {
    /// Gives the call's request, or answers it if it needs none.
    pub(super) fn start_call(&mut self, call: Call, now: Instant) -> Option<Request> {
        match self.next_for(&call, now) {
            Ok(Next::Run(request)) => return Some(request),
            Ok(Next::Answer(answer)) => self.dialect.answer(&call, answer, &mut self.outbox),
            Err(refusal) => self.reject(Some(call.request_id()), &refusal, now),
        }
        self.commands.as_mut()?.finish();
        None
    }

    fn next_for(&mut self, call: &Call, now: Instant) -> Result<Next, Refusal> {
        // Subscribes come in one message with the connect. If that fails, they must not run as anonymous.
        match (matches!(call.method, Method::Connect { .. }), self.dialect.awaits_connect()) {
            (true, false) => return Err(Refusal::bad_request("this socket has already connected")),
            (false, true) => {
                return Err(Refusal::bad_request("a connect must succeed before other commands"));
            }
            _ => {}
        }
        let decline = |decline| Next::Answer(Answer::Declined(decline));
        Ok(match &call.method {
            Method::Connect { token: None } => Next::Answer(self.admitted(None, now)),
            Method::Connect { token: Some(token) } | Method::Refresh { token } => {
                Next::Run(Request::Authenticate { token: token.clone() })
            }
            Method::Subscribe { channel, .. } if self.slot_of(channel).is_some() => {
                decline(Decline::AlreadySubscribed)
            }
            Method::Subscribe { channel, since, joins_and_leaves, .. } => {
                check_channel(channel)?;
                commands::check_subscribe(channel, &self.config, self.identity(), &self.subscriptions)?;
                let origin = match since {
                    Some(Since::Stamp(stamp)) => Origin::Stamp(*stamp),
                    Some(Since::Foreign) | None => Origin::From(StartAt::Now),
                };
                Next::Run(match *joins_and_leaves && self.config.rules.policy(channel).presence {
                    true => Request::SubscribeWithRoster { channel: channel.clone(), origin },
                    false => Request::Subscribe { channel: channel.clone(), origin },
                })
            }
            Method::Unsubscribe { channel } => {
                if let Some(slot) = self.slot_of(channel) {
                    self.remove(slot);
                }
                Next::Answer(Answer::Done)
            }
            Method::Publish { channel, data } => {
                let publish = Publish::new(call.request_id(), channel, data.clone());
                Next::Run(commands::publish(publish, &self.config.settings, self.identity())?)
            }
            Method::Members { channel } | Method::CountMembers { channel }
                if !self.config.rules.policy(channel).presence =>
            {
                decline(Decline::NotOffered("presence in a channel whose rule lacks presence = true".into()))
            }
            Method::Members { channel } => Next::Run(Request::Members(self.subscribed_to(channel)?)),
            Method::CountMembers { channel } => {
                Next::Run(Request::CountMembers(self.subscribed_to(channel)?))
            }
            Method::History { channel, range } => {
                Next::Run(Request::History { channel: self.subscribed_to(channel)?, range: *range })
            }
            Method::Ping => Next::Answer(Answer::Done),
            Method::NotOffered(feature) => decline(Decline::NotOffered(feature.clone())),
            Method::Unknown => decline(Decline::UnknownMethod),
        })
    }

    pub(super) fn complete_call(&mut self, call: &Call, outcome: Result<Outcome, Refusal>, now: Instant) {
        match outcome.and_then(|outcome| self.answer_for(call, outcome, now)) {
            Ok(answer) => self.dialect.answer(call, answer, &mut self.outbox),
            Err(refusal) => self.reject(Some(call.request_id()), &refusal, now),
        }
    }

    fn answer_for(&mut self, call: &Call, outcome: Outcome, now: Instant) -> Result<Answer, Refusal> {
        Ok(match (outcome, &call.method) {
            (Outcome::Authenticated(identity), _) => {
                let answer = self.admitted(Some(identity.expires_at), now);
                (self.identity, self.changed) = (Some(Box::new(identity)), true);
                self.drop_ungranted_channels(now);
                answer
            }
            (Outcome::Subscribed(subscription), Method::Subscribe { since, on_gap, .. }) => {
                self.begin_subscription(subscription, *since, *on_gap)?
            }
            // The user may have been removed from the channel during the read.
            (
                Outcome::Read(answer),
                Method::History { channel, .. }
                | Method::Members { channel }
                | Method::CountMembers { channel },
            ) => auth::may_subscribe(&self.config.rules, self.identity(), channel).map(|()| answer)?,
            _ => Answer::Done,
        })
    }

    fn admitted(&self, token_expires_at: Option<Instant>, now: Instant) -> Answer {
        Answer::Admitted {
            node: self.node_id,
            heartbeat: self.timers.heartbeat(),
            token_lifetime: token_expires_at.map(|at| at - now),
        }
    }

    fn begin_subscription(
        &mut self,
        subscription: Subscription,
        since: Option<Since>,
        on_gap: OnGap,
    ) -> Result<Answer, Refusal> {
        self.changed = true;
        // The token may have expired while the request ran.
        auth::may_subscribe(&self.config.rules, self.identity(), &subscription.channel)?;
        let position = position_of(&subscription);
        let recovery = match since {
            None => Recovery::NotAsked,
            Some(since) if since.is_at(position) => Recovery::Complete,
            Some(since) => {
                count_gap(since, position);
                Recovery::Failed
            }
        };
        if recovery == Recovery::Failed && on_gap == OnGap::Refuse {
            return Ok(Answer::Declined(Decline::Gap));
        }
        self.subscriptions.reserve_exact(1);
        self.subscriptions.push(subscription);
        Ok(Answer::Subscribed { slot: self.subscriptions.len() - 1, stamp: position.stamp, recovery })
    }

    /// Ends a subscription whose reader has come to a gap. The client subscribes again from the last event that it
    /// got, and the answer to that tells it of the gap.
    pub fn end_at_gap(&mut self, slot: usize, now: Instant) {
        let ended = self.remove(slot);
        self.send(&ServerFrame::Gap(Gap::new(&ended.channel, GapReason::Reset, position_of(&ended))), now);
    }

    /// Only a subscriber may read a channel. Its subscription has passed the grants and the limit on new channels.
    fn subscribed_to(&self, channel: &str) -> Result<String, Refusal> {
        let refusal = || Refusal::new(Code::Forbidden, "subscribe to the channel before reading it");
        self.slot_of(channel).map(|_| channel.into()).ok_or_else(refusal)
    }
}

fn position_of(subscription: &Subscription) -> Position {
    match subscription.progress.place {
        Place::At(position) => position,
        Place::Start | Place::Unknown => Position::default(),
    }
}

fn count_gap(since: Since, goes_on_from: Position) {
    let is_trim =
        goes_on_from.offset > 0 && matches!(since, Since::Stamp(stamp) if stamp < goes_on_from.stamp);
    METRICS.gaps.get_or_create(&[("reason", if is_trim { "trimmed" } else { "reset" })]).inc();
}
