//! Finds out who a client is, from a token or from the authorise hook, and keeps the limits of each user.

mod fields;
mod fingerprint;
mod grants;
mod hook;
mod identity;
mod jwks;
mod mail;
mod notices;
mod removals;
mod revocations;
mod saved;
mod send_rates;
mod token;
mod users;

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use segue_protocol::{Code, Pattern};
use subtle::{Choice, ConstantTimeEq};
use tokio::{sync::OnceCell, time::Instant};

pub use self::{
    fingerprint::Fingerprint,
    grants::Grants,
    hook::HookHeaders,
    identity::{Identity, Proof, Removal, Sending, may_send, may_subscribe, member_info},
    jwks::check_key_set,
    mail::{ChannelOffset, ConnectionReport, Mail},
    revocations::next_second,
    saved::{SavedIdentity, SavedUser},
    token::{expired, sign},
    users::UserHandle,
};
use crate::{
    config::{Settings, SharedConfig},
    hub::Hub,
    publish::Publisher,
    refusal::Refusal,
    saved::Timeline,
};
use {
    hook::{Authorization, Authorizer},
    removals::{Listed, Removals},
    revocations::Revocations,
    send_rates::SendRates,
    token::Verifier,
};

/// The hook is asked again if the user was disconnected during the call. After this many tries the client is deferred.
const MAX_HOOK_ANSWERS: usize = 4;

/// A client that has proved who it is.
pub struct Authenticated {
    pub identity: Identity,
    /// `None` if the identity names no user.
    pub user: Option<UserHandle>,
}

pub struct Auth {
    config: SharedConfig,
    verifier: Verifier,
    authorizer: Option<Arc<Authorizer>>,
    send_rates: Mutex<SendRates>,
    revocations: Arc<Revocations>,
    removals: Arc<Removals>,
    listening: OnceCell<()>,
}

pub fn revoked() -> Refusal {
    Refusal::new(Code::Revoked, "the user was disconnected; only a token issued since then is valid")
}

fn has_users(settings: &Settings) -> bool {
    settings.verifies_tokens() || settings.authorize_url.is_some()
}

impl Auth {
    pub fn new(config: SharedConfig, hub: Arc<Hub>, publisher: Arc<Publisher>) -> anyhow::Result<Self> {
        let settings = &config.get().settings;
        let authorizer = Authorizer::new(config.clone(), hub.clone(), publisher.clone())?;
        let users = Arc::default();
        let removals =
            Removals { hub: hub.clone(), publisher: publisher.clone(), users, config: config.clone() };
        let revocations =
            Revocations { hub, publisher, users: removals.users.clone(), config: config.clone() };
        let verifier = Verifier::default();
        if let Some(url) = &settings.jwks_url {
            verifier.key_set(url)?;
        }
        Ok(Self {
            verifier,
            config,
            authorizer,
            send_rates: Mutex::default(),
            revocations: Arc::new(revocations),
            removals: Arc::new(removals),
            listening: OnceCell::new(),
        })
    }

    /// Must succeed before the node takes clients.
    pub async fn start(&self) -> Result<(), Refusal> {
        if has_users(&self.config.get().settings) { self.listen().await } else { Ok(()) }
    }

    /// Must succeed before these settings take effect, since they may bring the node's first users.
    pub async fn prepare_for(&self, settings: &Settings) -> Result<(), Refusal> {
        if has_users(settings) && !has_users(&self.config.get().settings) {
            self.listen().await
        } else {
            Ok(())
        }
    }

    /// Begins to follow disconnects and removals, unless that has been done.
    async fn listen(&self) -> Result<(), Refusal> {
        let listen = async || {
            let Removals { hub, users, .. } = &*self.removals;
            let removals = notices::subscribe(self.removals.clone(), hub, users.clone()).await?;
            let disconnects = notices::subscribe(self.revocations.clone(), hub, users.clone()).await?;
            // Neither starts unless both can, or a second attempt would start one of them twice.
            tokio::spawn(removals);
            tokio::spawn(disconnects);
            Ok(())
        };
        self.listening.get_or_try_init(listen).await.copied()
    }

    pub fn is_api_key(&self, presented: &[u8]) -> bool {
        let config = self.config.get();
        let keys = config.settings.api_key.iter();
        keys.fold(Choice::from(0), |found, key| found | key.expose().as_bytes().ct_eq(presented)).into()
    }

    pub async fn disconnect(&self, sub: &str) -> Result<(), Refusal> {
        self.revocations.disconnect(sub).await
    }

    /// Stores the user's removal from a channel, and gives its stamp. Every node hears of it.
    pub async fn remove(&self, sub: &str, channel: &str) -> Result<u64, Refusal> {
        self.removals.remove(sub, channel).await
    }

    /// Acts on a removal without waiting to hear of it from the store.
    pub fn apply_removal(&self, sub: &str, channel: &str, stamp: u64) {
        self.removals.apply(sub, channel, stamp);
    }

    /// Marks the channels that the identity lacks, and from which its user was once removed, as removed.
    ///
    /// A page cannot change the URL of its EventSource. Once its cookie or the hook stopped granting such a channel,
    /// the page would be refused whole, and lose its other channels after all.
    pub async fn recall_removals(&self, identity: &mut Identity, channels: &[String]) -> Result<(), Refusal> {
        let config = self.config.get();
        let lacks = |channel: &&String| {
            !identity.is_removed_from(channel)
                && may_subscribe(&config.rules, Some(identity), channel).is_err()
        };
        let lacking: Vec<_> = channels.iter().filter(lacks).collect();
        let sub = identity.sub.as_ref().filter(|_| identity.proof != Proof::Token && !lacking.is_empty());
        if let Some(sub) = sub {
            let once =
                self.removals.list(sub, 0).await?.removals.into_iter().filter_map(|removal| removal.channel);
            let recalled = once.filter(|channel| lacking.iter().any(|lacking| **lacking == **channel));
            identity.removed = identity.removed.iter().cloned().chain(recalled).collect();
        }
        Ok(())
    }

    /// The user's connections to this node.
    pub fn connections_of(&self, sub: &str) -> impl Future<Output = Vec<ConnectionReport>> + use<> {
        self.removals.users.connections(sub)
    }

    pub async fn identify(&self, token: &str, proof: Proof) -> Result<Authenticated, Refusal> {
        let mut claims = self.verifier.verify(token, &self.config.get().settings).await?;
        let info = claims.grants.info.take().map(|info| member_info(&info)).transpose();
        claims.grants.info = info.map_err(|refusal| token::invalid(&refusal.message))?;
        let issued_at = claims.issued_at().map_or(0, |issued| (issued.floor() * 1e6) as u64);
        let (user, removals) = self.look_up(claims.sub.as_deref(), issued_at).await?;
        if let Some(disconnected_at) =
            user.as_ref().map(|user| user.checked_against).filter(|stamp| *stamp > 0)
            && claims.issued_at().is_none_or(|issued| issued.floor() <= (disconnected_at / 1_000_000) as f64)
        {
            return Err(revoked());
        }
        let mut authenticated = self.authenticated(proof, user, removals, claims.grants, claims.time_left)?;
        authenticated.identity.fingerprint = claims.fingerprint;
        Ok(authenticated)
    }

    /// A browser keeps one cookie of a name for each path and domain, and sends them all. The first that is
    /// valid and `suffices` counts, or else the first that is valid.
    pub async fn identify_by_cookies(
        &self,
        tokens: &[String],
        suffices: impl Fn(&Identity) -> bool,
    ) -> Result<Authenticated, Refusal> {
        let mut outcomes = Vec::new();
        for token in tokens {
            match self.identify(token, Proof::Cookie).await {
                Ok(authenticated) if suffices(&authenticated.identity) => return Ok(authenticated),
                outcome => outcomes.push(outcome),
            }
        }
        // A cookie that could not be judged may be the right one, so its temporary refusal goes first.
        let best = outcomes.into_iter().min_by_key(|outcome| match outcome {
            Err(refusal) if refusal.code.is_temporary() => 0,
            Ok(_) => 1,
            Err(refusal) if refusal.code != Code::Unauthorized => 2,
            Err(_) => 3,
        });
        best.unwrap_or_else(|| Err(token::invalid("the cookie is empty")))
    }

    /// Whether the present settings would still accept what this identity was proved with.
    pub fn still_trusts(&self, identity: &Identity) -> bool {
        let settings = &self.config.get().settings;
        match identity.proof {
            Proof::Token | Proof::Cookie => identity.fingerprint.meets(settings),
            Proof::Hook => settings.authorize_url.is_some(),
        }
    }

    /// Asks the authorise hook, unless an answer is cached. An answer counts only if the backend was asked after
    /// the user's latest disconnect.
    pub async fn identify_by_hook(&self, headers: &HookHeaders) -> Result<Authenticated, Refusal> {
        let unknown = || Refusal::new(Code::Unauthorized, "the application does not know this client");
        let authorizer = self.authorizer.as_ref().ok_or_else(unknown)?;
        let mut cached = authorizer.cached(headers).await?;
        // The stamp of a disconnect, and when this node first saw it. A call that began later came after the
        // disconnect, even if the store's clock is ahead of this node's.
        let mut seen: Option<(u64, Instant)> = None;
        for _ in 0..MAX_HOOK_ANSWERS {
            let answer = match cached.take() {
                Some(answer) => answer,
                None => authorizer.ask(headers).await?,
            };
            let authorization = answer.authorization.ok_or_else(unknown)?;
            let (user, removals) = self.look_up(authorization.sub.as_deref(), answer.asked_at).await?;
            let disconnected_at = user.as_ref().map_or(0, |user| user.checked_against);
            let seen_at = seen.filter(|(stamp, _)| *stamp == disconnected_at).map(|(_, at)| at);
            if disconnected_at < answer.asked_at || seen_at.is_some_and(|at| Some(at) <= answer.call_began) {
                let lifetime = authorization.lifetime();
                let Authorization { subscribe, publish, signal, info, .. } = authorization;
                let grants = Grants { subscribe, publish, signal, info };
                return self.authenticated(Proof::Hook, user, removals, grants, lifetime);
            }
            seen = Some((disconnected_at, seen_at.unwrap_or_else(Instant::now)));
        }
        Err(Refusal::new(Code::Timeout, "the user keeps being disconnected; try again"))
    }

    /// Reads the user's latest disconnect, and the removals since `issued_at`. The user is registered before the
    /// read, so a disconnect or removal that the read misses is heard live.
    async fn look_up(
        &self,
        sub: Option<&str>,
        issued_at: u64,
    ) -> Result<(Option<UserHandle>, Listed), Refusal> {
        let Some(sub) = sub.filter(|sub| !sub.is_empty()) else { return Ok(Default::default()) };
        let mut user = self.revocations.users.handle(sub);
        let (disconnected_at, removals) = {
            let _permit = user.command_permit().await?;
            tokio::try_join!(self.revocations.latest(sub), self.removals.list(sub, issued_at))?
        };
        user.checked_against = disconnected_at.unwrap_or(0);
        Ok((Some(user), removals))
    }

    fn authenticated(
        &self,
        proof: Proof,
        user: Option<UserHandle>,
        removals: Listed,
        grants: Grants,
        lifetime: Duration,
    ) -> Result<Authenticated, Refusal> {
        let patterns = |texts: Vec<String>| texts.into_iter().filter_map(|text| text.parse::<Pattern>().ok());
        let (config, sub) = (self.config.get(), user.as_ref().map(|user| user.sub.clone()));
        let mut identity = Identity {
            expires_at: Instant::now() + lifetime,
            proof,
            fingerprint: Fingerprint::default(),
            subscribe: patterns(grants.subscribe).collect(),
            user_channels: Box::default(),
            publish: patterns(grants.publish).collect(),
            signal: patterns(grants.signal).collect(),
            info: grants.info,
            sub,
            removable_from: removals.apply_from,
            removed: Box::default(),
        };
        identity.grant_user_channels(&config.settings.user_channels);
        identity.apply_removals(&removals.removals)?;
        Ok(Authenticated { identity, user })
    }

    pub fn save_user(&self, user: &UserHandle, timeline: Timeline) -> SavedUser {
        let full_at = |sending| self.send_rates.lock().full_at(&user.sub, sending);
        let rate = |sending| full_at(sending).map_or(0, |at| timeline.save(at));
        SavedUser {
            checked_against: user.checked_against,
            publish_rate: rate(Sending::Publish),
            signal_rate: rate(Sending::Signal),
        }
    }

    /// For a connection from another process, which may have stopped before it heard of a disconnect or a removal.
    pub async fn restore_user(
        &self,
        sub: &str,
        removable_from: u64,
        saved: SavedUser,
        timeline: Timeline,
    ) -> Result<(Option<UserHandle>, Vec<Removal>), Refusal> {
        let (mut user, listed) = self.look_up(Some(sub), removable_from).await?;
        if let Some(user) = &mut user {
            let disconnected_at = std::mem::replace(&mut user.checked_against, saved.checked_against);
            if disconnected_at > saved.checked_against {
                self.revocations.users.disconnect(sub, disconnected_at);
            }
            for (sending, at) in
                [(Sending::Publish, saved.publish_rate), (Sending::Signal, saved.signal_rate)]
            {
                self.send_rates.lock().restore(&user.sub, sending, timeline.restore(at));
            }
        }
        Ok((user, listed.removals))
    }

    /// Counts one event or signal against the user's rate.
    pub fn check_send_rate(&self, sub: &Arc<str>, sending: Sending) -> Result<(), Refusal> {
        let settings = &self.config.get().settings;
        let rate = match sending {
            Sending::Publish => settings.max_client_publish_rate,
            Sending::Signal => settings.max_client_signal_rate,
        };
        if self.send_rates.lock().allow(sub, sending, rate) {
            return Ok(());
        }
        Err(Refusal::new(Code::RateLimited, format!("a user may {} {rate} times a second", sending.as_str())))
    }

    /// Counts a connection against its user's limit. `earlier` is the user of its previous token.
    pub fn count(
        &self,
        user: Option<&mut UserHandle>,
        earlier: Option<&mut UserHandle>,
    ) -> Result<(), Refusal> {
        let max = self.config.get().settings.max_connections_per_user;
        if user.is_none_or(|user| user.try_count(max, earlier)) {
            return Ok(());
        }
        Err(Refusal::new(Code::OverCapacity, format!("a user may have {max} connections to a node")))
    }
}
