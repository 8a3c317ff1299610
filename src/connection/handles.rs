//! What a connection holds of the node's shared state. The session says what the connection has, and these follow.

use std::sync::Arc;

use segue_protocol::Code;

use super::{
    addresses::AddressPermit, delivery::Readers, ends::Subject, requests::Finished, services::Services,
};
use crate::{
    auth::UserHandle,
    dialect::Dialect,
    hub::Reader,
    presence::PresenceGuard,
    refusal::Refusal,
    session::{Outcome, Session, Subscription},
    store::presence::MemberKey,
};

#[derive(Default)]
pub struct Handles {
    pub readers: Readers,
    pub address: Option<Box<AddressPermit>>,
    user: Option<Box<User>>,
}

struct User {
    handle: UserHandle,
    /// One for each channel in which this connection makes the user present.
    memberships: Vec<PresenceGuard>,
}

impl Handles {
    pub fn user(&mut self) -> Option<&mut UserHandle> {
        Some(&mut self.user.as_mut()?.handle)
    }

    pub fn subject(&self) -> Subject {
        Subject {
            sub: self.user.as_ref().map(|user| user.handle.sub.clone()),
            channels: self.readers.iter().map(|reader| reader.channel().clone()).collect(),
        }
    }

    /// Keeps the handle that a request brought, if the node's limits allow it, and gives the rest for the session.
    pub fn accept(&mut self, services: &Services, finished: Finished) -> Result<Outcome, Refusal> {
        Ok(match finished {
            Finished::Subscribed(reader, progress) => {
                let channel = reader.channel().clone();
                self.add_reader(services, reader)?;
                Outcome::Subscribed(Subscription { channel, progress })
            }
            Finished::Authenticated(authenticated) => {
                self.set_user(services, authenticated.user)?;
                Outcome::Authenticated(authenticated.identity)
            }
            Finished::Done(outcome) => outcome,
        })
    }

    pub fn add_reader(&mut self, services: &Services, reader: Reader) -> Result<(), Refusal> {
        let max = services.config.get().settings.max_presence_users;
        if self.user().is_some_and(|user| !reader.has_room_for(&user.sub, max)) {
            return Err(Refusal::new(Code::OverCapacity, format!("{max} users may be present in a channel")));
        }
        self.readers.add(reader);
        Ok(())
    }

    pub fn set_user(&mut self, services: &Services, mut handle: Option<UserHandle>) -> Result<(), Refusal> {
        services.auth.count(handle.as_mut(), self.user())?;
        // The memberships stay until `follow`, so that renewing a token does not look like a leave.
        let memberships = self.user.take().map(|user| user.memberships).unwrap_or_default();
        self.user = handle.map(|handle| Box::new(User { handle, memberships }));
        Ok(())
    }

    /// For a connection from another process. It is counted, but never refused.
    pub fn restore_user(&mut self, handle: Option<UserHandle>) {
        self.user = handle.map(|handle| Box::new(User { handle, memberships: Vec::new() }));
        self.user().map(|user| user.try_count(usize::MAX, None));
    }

    /// Releases what the session no longer has, and makes its user present in the channels that have presence.
    pub fn follow<D: Dialect>(&mut self, services: &Services, session: &Session<D>) {
        self.readers.keep_only(session.subscriptions());
        // The client's next connection overlaps with this one, and must find room under the limits.
        if session.is_leaving() {
            self.address = None;
            self.user().map(UserHandle::stop_counting);
        }
        let (Some(user), Some(identity)) = (&mut self.user, session.identity()) else {
            self.user = None;
            return;
        };
        let join = |reader: &Reader| {
            let key = MemberKey { channel: reader.channel().clone(), sub: Arc::clone(&user.handle.sub) };
            services.presence.join(key, identity.info.as_deref())
        };
        // The new ones are made before the old are dropped, so the user never leaves a channel that stays.
        user.memberships = self.readers.iter().filter(|reader| reader.has_presence()).map(join).collect();
    }
}
