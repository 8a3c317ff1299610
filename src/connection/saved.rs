//! A subscriber as it passes to another process in an upgrade. `upgrade/messages.rs` has the rules for changing it.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::{handles::Handles, services::Services};
use crate::{auth::SavedUser, clock::unix_micros, dialect::Dialect, saved::Timeline, session::Session};

/// An upgrade gives up sooner than this, so a state that seems older means that the wall clock has been set.
const MAX_AGE: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SavedSubscriber {
    /// In Unix microseconds.
    saved_at: u64,
    pub sender_id: u64,
    pub address: Option<IpAddr>,
    pub user: Option<SavedUser>,
    /// The version of each presence roster that the client has.
    pub rosters: BTreeMap<String, u64>,
    pub dialect: String,
    pub session: Box<RawValue>,
}

impl SavedSubscriber {
    pub fn of<D: Dialect>(
        services: &Services,
        session: &Session<D>,
        handles: &mut Handles,
        sender_id: u64,
        now: Instant,
    ) -> Option<Self> {
        let timeline = Timeline { saved_at: now };
        let rosters = handles
            .readers
            .iter()
            .filter_map(|reader| Some((reader.channel().to_string(), reader.roster_version()?)));
        Some(Self {
            saved_at: unix_micros(),
            sender_id,
            address: handles.address.as_ref().map(|permit| permit.address),
            rosters: rosters.collect(),
            user: handles.user().map(|user| services.auth.save_user(user, timeline)),
            dialect: D::NAME.into(),
            session: serde_json::value::to_raw_value(&session.save(timeline)?).ok()?,
        })
    }

    pub fn timeline(&self) -> Timeline {
        let (now, age) = (Instant::now(), Duration::from_micros(unix_micros().saturating_sub(self.saved_at)));
        Timeline { saved_at: now.checked_sub(age).filter(|_| age < MAX_AGE).unwrap_or(now) }
    }
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;

    use super::*;
    use crate::{
        config::Config,
        dialect::{
            centrifuge::Centrifuge,
            segue::{SegueSse, SegueWebSocket},
        },
        node_id::NodeId,
    };

    fn restored_and_saved<D: Dialect + DeserializeOwned>(session: &RawValue) -> String {
        let (config, timeline) =
            (Config::from_flags(&[]).unwrap().into(), Timeline { saved_at: Instant::now() });
        let session = Session::<D>::restore(
            serde_json::from_str(session.get()).unwrap(),
            config,
            NodeId::default(),
            timeline,
        );
        serde_json::to_string(&session.unwrap().save(timeline).unwrap()).unwrap()
    }

    #[test]
    fn the_subscribers_of_format_1_are_restored_whole() {
        for line in include_str!("../upgrade/golden/subscribers.jsonl").lines() {
            let saved: SavedSubscriber = serde_json::from_str(line).unwrap();
            assert_eq!(serde_json::to_string(&saved).unwrap(), line);
            let again = match &*saved.dialect {
                SegueSse::NAME => restored_and_saved::<SegueSse>(&saved.session),
                SegueWebSocket::NAME => restored_and_saved::<SegueWebSocket>(&saved.session),
                Centrifuge::NAME => restored_and_saved::<Centrifuge>(&saved.session),
                other => panic!("no dialect {other}"),
            };
            assert_eq!(again, saved.session.get());
        }
    }
}
