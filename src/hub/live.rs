//! A channel's frames outside its log: signals and presence. A channel that has neither allocates none of this.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use parking_lot::Mutex;
use segue_protocol::{Member, Presence, ServerFrame};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::{
    roster_snapshot::{MemberMap, RosterSnapshot, SnapshotCache, SnapshotWriter},
    sink::{LiveFrame, Sink},
};
use crate::{
    budget::{Lease, Pool, Pressure},
    store::presence::{MemberChange, Members},
};

/// A signal such as a mouse position is of no use once it is older than this.
const SIGNAL_AGE: Duration = Duration::from_secs(1);
/// A reader that is further behind in presence gets a snapshot.
const CHANGE_AGE: Duration = Duration::from_secs(5);
const RECENT_BYTES: usize = 512 << 10;
/// The same when more than half of the pool is in use, since any client with a grant can send signals.
const SHORT_RECENT_BYTES: usize = 16 << 10;

/// What nodes broadcast to a channel's followers. A kind that this version does not know is ignored.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BusMessage {
    Signal { sender: u64, frame: Box<RawValue> },
    Presence(Vec<MemberChange>),
}

impl BusMessage {
    pub fn to_line(&self) -> String {
        serde_json::to_string(self).expect("a broadcast holds only text, numbers and valid JSON")
    }
}

/// The latest frames of one kind. They are numbered, and each reader keeps the number of the last that it got.
struct Recent {
    frames: VecDeque<Arc<LiveFrame>>,
    lease: Lease,
    count: u32,
}

impl Recent {
    fn new(pool: &Arc<Pool>) -> Self {
        Self { frames: VecDeque::new(), lease: pool.lease(), count: 0 }
    }

    fn push(&mut self, frame: Arc<LiveFrame>) {
        self.lease.grow(frame.bytes());
        self.count = self.count.wrapping_add(1);
        self.frames.push_back(frame);
        let max_bytes =
            if self.lease.pressure() == Pressure::Low { RECENT_BYTES } else { SHORT_RECENT_BYTES };
        self.drop_while(|recent, _| recent.lease.bytes() > max_bytes && recent.frames.len() > 1);
    }

    fn drop_while(&mut self, unwanted: impl Fn(&Self, &LiveFrame) -> bool) {
        while self.frames.front().is_some_and(|oldest| unwanted(self, oldest)) {
            self.lease.shrink(self.frames.pop_front().map_or(0, |oldest| oldest.bytes()));
        }
    }

    /// The index of the first frame after number `seen`, or `None` if that frame has been dropped.
    fn after(&self, seen: u32) -> Option<usize> {
        self.frames.len().checked_sub(self.count.wrapping_sub(seen) as usize)
    }
}

/// How far a reader has come in a channel's signals and presence.
#[derive(Default, Clone, Copy)]
pub struct Seen {
    signals: u32,
    /// `None` until the first snapshot.
    changes: Option<u32>,
}

/// Whether changes to the roster could be applied.
#[derive(PartialEq, Eq)]
pub enum Applied {
    All,
    /// A change is missing, so the roster has to be read from the store.
    OutOfStep,
}

/// Which version of the roster this node has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RosterVersion {
    /// The stamp of the channel's latest change.
    pub version: u64,
    /// The stamp up to which the roster is known to be right.
    as_of: u64,
}

pub struct Live {
    signals: Recent,
    changes: Recent,
    roster: Option<Roster>,
    snapshot: Mutex<SnapshotCache>,
}

/// This node's copy of a channel's members.
struct Roster {
    members: MemberMap,
    version: RosterVersion,
}

impl Live {
    pub fn new(pool: &Arc<Pool>) -> Self {
        let snapshot = Mutex::new(SnapshotCache::new(pool.lease()));
        Self { signals: Recent::new(pool), changes: Recent::new(pool), roster: None, snapshot }
    }

    pub fn seen_by_newcomer(&self) -> Seen {
        Seen { signals: self.signals.count, changes: None }
    }

    /// The version of the roster that a reader has, unless it is due a snapshot.
    pub fn version_seen(&self, seen: Seen) -> Option<u64> {
        let next = self.changes.frames.get(self.changes.after(seen.changes?)?);
        Some(next.map_or(self.version()?.version, |change| change.applies_to))
    }

    /// For a reader from another process, which has this version of the roster.
    pub fn seen_at_version(&self, version: u64) -> Seen {
        let behind = match self.version() {
            Some(own) if own.version == version => Some(0),
            _ => self
                .changes
                .frames
                .iter()
                .rev()
                .position(|change| change.applies_to == version)
                .map(|newer| newer + 1),
        };
        Seen {
            changes: behind.map(|behind| self.changes.count.wrapping_sub(behind as u32)),
            ..self.seen_by_newcomer()
        }
    }

    pub fn add_signal(&mut self, sender: u64, frame: Box<RawValue>) {
        self.signals
            .push(Arc::new(LiveFrame { sender: Some(sender), ..LiveFrame::new("signal", frame.into()) }));
    }

    pub fn version(&self) -> Option<RosterVersion> {
        self.roster.as_ref().map(|roster| roster.version)
    }

    pub fn members(&self) -> Option<&MemberMap> {
        Some(&self.roster.as_ref()?.members)
    }

    pub fn has_room_for(&self, sub: &str, max_users: usize) -> bool {
        self.roster
            .as_ref()
            .is_none_or(|roster| roster.members.len() < max_users || roster.members.contains_key(sub))
    }

    /// Applies changes for as long as each continues the roster.
    pub fn apply(&mut self, changes: Vec<MemberChange>) -> Applied {
        for change in changes {
            let Some(roster) = &mut self.roster else { return Applied::OutOfStep };
            if change.stamp <= roster.version.as_of {
                continue;
            }
            if change.previous != roster.version.version {
                return Applied::OutOfStep;
            }
            let frame = if change.joined {
                let member = Member::new(&change.sub, change.info);
                roster.members.insert(change.sub, Arc::new(member.clone()));
                Presence::change(&change.channel, vec![member], Vec::new())
            } else {
                roster.members.remove(&change.sub);
                Presence::change(&change.channel, Vec::new(), vec![change.sub])
            };
            let version = if roster.members.is_empty() { 0 } else { change.stamp };
            roster.version = RosterVersion { version, as_of: change.stamp };
            self.changes.push(encode(frame, change.previous));
        }
        Applied::All
    }

    /// Takes the store's list of members, and queues the difference for readers. Returns false if the list was
    /// left out of the answer, or if changes that came during the read have overtaken it.
    pub fn replace(&mut self, channel: &str, before_read: Option<RosterVersion>, read: Members) -> bool {
        let overtaken =
            self.version() != before_read && self.version().is_some_and(|now| now.as_of > read.as_of);
        let Some(members) = read.members.filter(|_| !overtaken) else { return false };
        let members: MemberMap =
            members.into_iter().map(|member| (member.sub.clone(), Arc::new(member))).collect();
        if let Some(old) = &self.roster {
            let joined = members.values().filter(|member| !old.members.contains_key(&member.sub));
            let joined: Vec<_> = joined.map(|member| Member::clone(member)).collect();
            let left: Vec<_> =
                old.members.keys().filter(|sub| !members.contains_key(*sub)).cloned().collect();
            if !joined.is_empty() || !left.is_empty() {
                self.changes.push(encode(Presence::change(channel, joined, left), old.version.version));
            }
        }
        self.roster =
            Some(Roster { members, version: RosterVersion { version: read.version, as_of: read.as_of } });
        self.snapshot.get_mut().clear();
        true
    }

    /// If there is a roster again later, every reader gets a snapshot of it.
    pub fn forget_roster(&mut self) {
        self.roster = None;
        self.snapshot.get_mut().clear();
        self.changes.drop_while(|_, _| true);
        self.changes.count = self.changes.count.wrapping_add(1);
    }

    pub fn sweep(&mut self, now: Instant) {
        self.signals.drop_while(|_, oldest| oldest.created_at + SIGNAL_AGE < now);
        self.changes.drop_while(|_, oldest| oldest.created_at + CHANGE_AGE < now);
        self.snapshot.get_mut().sweep(now);
    }

    /// For a reader that is behind in the log, which gets no signals.
    pub fn skip_signals(&self, seen: &mut Seen) {
        seen.signals = self.signals.count;
    }

    /// Delivers what the reader has not seen, while the sink has room. The caller must finish the snapshot whose
    /// writer this returns, and then wake the readers.
    pub fn deliver(&self, channel: &str, seen: &mut Seen, sink: &mut impl Sink) -> Option<SnapshotWriter> {
        let mut next = self.signals.after(seen.signals).unwrap_or(0);
        while let Some(signal) = self.signals.frames.get(next).filter(|_| sink.has_room()) {
            if signal.created_at.elapsed() <= SIGNAL_AGE {
                sink.live(signal);
            }
            next += 1;
        }
        seen.signals = self.signals.count.wrapping_sub((self.signals.frames.len() - next) as u32);

        let roster = self.roster.as_ref()?;
        while seen.changes != Some(self.changes.count) && sink.has_room() {
            let (frame, number) = match seen.changes.and_then(|seen| Some((seen, self.changes.after(seen)?)))
            {
                Some((seen, index)) => (self.changes.frames[index].clone(), seen.wrapping_add(1)),
                None => match self.snapshot(channel, roster, seen.changes) {
                    Ok(RosterSnapshot { frame, last_change }) => (frame, last_change),
                    Err(unfinished) => return unfinished,
                },
            };
            sink.live(&frame);
            seen.changes = Some(number);
        }
        None
    }

    /// A snapshot for a reader that has seen the changes up to this number. The error means that the reader has to wait
    /// for one, and holds its writer if this call began it.
    fn snapshot(
        &self,
        channel: &str,
        roster: &Roster,
        seen: Option<u32>,
    ) -> Result<RosterSnapshot, Option<SnapshotWriter>> {
        let (mut cache, behind) = (self.snapshot.lock(), |number| self.changes.count.wrapping_sub(number));
        // In a busy room, the changes that follow a snapshot can be gone before it is written. It is still sent, or the
        // reader might never get one.
        let suits = |latest: &&RosterSnapshot| {
            let is_news = seen.is_none_or(|seen| behind(latest.last_change) < behind(seen));
            behind(latest.last_change) == 0 || (latest.may_be_outdated() && is_news)
        };
        if cache.latest.as_ref().filter(suits).is_none() {
            let mut writer = cache.begin(channel, &roster.members, self.changes.count).ok_or(None)?;
            if writer.step() {
                return Err(Some(writer));
            }
            cache.finish(writer);
        }
        cache.latest.clone().ok_or(None)
    }

    /// Takes the writer from `deliver`, once it has no step left.
    pub fn finish_snapshot(&self, writer: SnapshotWriter) {
        self.snapshot.lock().finish(writer);
    }
}

fn encode(frame: Presence, applies_to: u64) -> Arc<LiveFrame> {
    let json = ServerFrame::Presence(frame).to_json();
    Arc::new(LiveFrame { applies_to, ..LiveFrame::new("presence", json.into()) })
}

#[cfg(test)]
mod tests {
    use segue_protocol::Gap;
    use serde_json::value::to_raw_value;

    use super::*;
    use crate::hub::Entry;

    /// Of each presence frame, whether it is a snapshot and how many joined.
    #[derive(Default)]
    struct Reader(Vec<(bool, usize)>, Seen);

    impl Sink for Vec<(bool, usize)> {
        fn has_room(&self) -> bool {
            true
        }
        fn event(&mut self, _: &Arc<Entry>) {}
        fn gap(&mut self, _: Gap) {}
        fn live(&mut self, frame: &Arc<LiveFrame>) {
            let presence: Presence = serde_json::from_str(&frame.json).unwrap();
            assert_eq!(frame.is_snapshot, presence.snapshot);
            self.push((presence.snapshot, presence.joined.len()));
        }
    }

    impl Reader {
        fn read(&mut self, live: &Live) -> Option<SnapshotWriter> {
            live.deliver("room", &mut self.1, &mut self.0)
        }
    }

    /// Has members join until there are this many, with 1 kB of `info` each.
    fn fill(live: &mut Live, count: u64) {
        if live.version().is_none() {
            live.replace("room", None, Members { version: 0, as_of: 0, members: Some(Vec::new()) });
        }
        let join = |previous: u64| MemberChange {
            channel: "room".into(),
            sub: previous.to_string(),
            info: Some(to_raw_value(&"x".repeat(1000)).unwrap()),
            joined: true,
            stamp: previous + 1,
            previous,
        };
        assert!(live.apply((live.version().unwrap().version..count).map(join).collect()) == Applied::All);
    }

    fn room(members: u64) -> Live {
        let mut live = Live::new(&Pool::new(64 << 20));
        fill(&mut live, members);
        live
    }

    fn finish(live: &Live, writer: Option<SnapshotWriter>) {
        let mut writer = writer.expect("the reader began a snapshot");
        while writer.step() {}
        live.finish_snapshot(writer);
    }

    #[test]
    fn a_small_snapshot_comes_at_once() {
        let mut reader = Reader::default();
        assert!(reader.read(&room(50)).is_none());
        assert_eq!(reader.0, [(true, 50)]);
    }

    #[test]
    fn a_large_snapshot_is_written_once_for_all_and_followed_by_the_changes_meanwhile() {
        let (mut live, [mut first, mut second]) = (room(200), <[Reader; 2]>::default());
        let writer = first.read(&live);
        fill(&mut live, 201);
        assert!(second.read(&live).is_none());
        assert!(first.0.is_empty() && second.0.is_empty());
        finish(&live, writer);
        for mut reader in [first, second] {
            assert!(reader.read(&live).is_none());
            assert_eq!(reader.0, [(true, 200), (false, 1)]);
        }
    }

    #[test]
    fn readers_get_snapshots_of_a_room_that_changes_faster_than_they_are_written() {
        let (mut live, [mut quick, mut late]) = (room(200), <[Reader; 2]>::default());
        let mut writer = quick.read(&live);
        for members in [1000, 2000] {
            fill(&mut live, members);
            finish(&live, writer);
            writer = quick.read(&live);
            assert!(late.read(&live).is_none());
        }
        finish(&live, writer);
        for mut reader in [quick, late] {
            assert!(reader.read(&live).is_none());
            assert_eq!(reader.0, [(true, 200), (true, 1000), (true, 2000)]);
        }
    }

    #[test]
    fn a_snapshot_of_a_forgotten_roster_is_not_sent() {
        let (mut live, mut reader) = (room(200), Reader::default());
        let of_forgotten = reader.read(&live);
        live.forget_roster();
        fill(&mut live, 100);
        let current = reader.read(&live);
        finish(&live, of_forgotten);
        assert!(reader.read(&live).is_none());
        finish(&live, current);
        assert!(reader.read(&live).is_none());
        assert_eq!(reader.0, [(true, 100)]);
    }
}
