//! Makes a subscriber of another process into one of this node.

use anyhow::{Result, anyhow, bail};
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::{
    driver::{Driver, Ids, Socket},
    gate::Gate,
    handles::Handles,
    saved::SavedSubscriber,
};
use crate::{
    auth::Identity,
    dialect::{
        Dialect,
        centrifuge::Centrifuge,
        segue::{SegueSse, SegueWebSocket},
    },
    session::{Session, Subscription},
};

/// A subscriber that has all it needs but its socket. Calling it runs the subscriber.
type Restored<S> = Box<dyn FnOnce(S) + Send>;

impl Gate {
    /// The limits on users and addresses are not applied, since the client is already in.
    pub async fn restore<S: Socket>(&self, state: &RawValue, id: u64) -> Result<Restored<S>> {
        let saved: SavedSubscriber = serde_json::from_str(state.get())?;
        match &*saved.dialect {
            SegueWebSocket::NAME => self.restore_in::<S, SegueWebSocket>(saved, id).await,
            SegueSse::NAME => self.restore_in::<S, SegueSse>(saved, id).await,
            Centrifuge::NAME if self.services.config.get().settings.centrifuge => {
                self.restore_in::<S, Centrifuge>(saved, id).await
            }
            other => bail!("this process does not speak {other}"),
        }
    }

    async fn restore_in<S: Socket, D: Dialect>(
        &self,
        saved: SavedSubscriber,
        id: u64,
    ) -> Result<Restored<S>> {
        let (services, timeline) = (self.services.clone(), saved.timeline());
        let (config, session) = (services.config.get(), serde_json::from_str(saved.session.get())?);
        let mut session = Session::<D>::restore(session, config.clone(), services.node_id, timeline)?;
        let guard = self.lifecycle.admit(self.max_connections());
        let guard = guard.map_err(|closed| anyhow!("this process takes no more subscribers: {closed:?}"))?;

        let mut handles = Handles::default();
        if let Some(address) = saved.address {
            handles.address = Some(Box::new(self.addresses.permit(address, usize::MAX)?));
        }
        for Subscription { channel, .. } in session.subscriptions() {
            let roster_version = saved.rosters.get(&**channel).copied();
            handles.readers.add(services.hub.resume(channel, config.rules.policy(channel), roster_version));
        }
        let mut removals = Vec::new();
        if let Some((Identity { sub: Some(sub), removable_from, .. }, user)) =
            session.identity().zip(saved.user)
        {
            let (user, listed) = services.auth.restore_user(sub, *removable_from, user, timeline).await?;
            handles.restore_user(user);
            removals = listed;
        }
        Ok(Box::new(move |socket| {
            services.judge(&mut session, Instant::now());
            session.apply_removals(&removals, Instant::now());
            Driver::spawn(
                socket,
                session,
                handles,
                services,
                Ids { request: id, sender: saved.sender_id },
                Some(guard),
            );
        }))
    }
}
