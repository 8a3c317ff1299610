//! A channel's frames outside its log: signals and presence. A channel that has neither allocates none of this.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use segue_protocol::{Member, Presence, ServerFrame};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::sink::{LiveFrame, Sink};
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
/// A snapshot of this size is not encoded anew after each change. Newcomers get it and the changes since, so a
/// busy room has one copy a second and not one for each newcomer.
const LARGE_SNAPSHOT_BYTES: usize = 64 << 10;
const SNAPSHOT_AGE: Duration = Duration::from_secs(1);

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
    members: BTreeMap<String, Member>,
    version: RosterVersion,
}

struct SnapshotCache {
    /// The frame, and the number of the last change that it includes.
    latest: Option<(Arc<LiveFrame>, u32)>,
    lease: Lease,
}

impl SnapshotCache {
    fn clear(&mut self) {
        self.latest = None;
        self.lease.resize(0);
    }
}

impl Live {
    pub fn new(pool: &Arc<Pool>) -> Self {
        let snapshot = Mutex::new(SnapshotCache { latest: None, lease: pool.lease() });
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
        let (json, created_at) = (frame.into(), Instant::now());
        self.signals.push(Arc::new(LiveFrame {
            kind: "signal",
            json,
            sender: Some(sender),
            applies_to: 0,
            encodings: Default::default(),
            created_at,
        }));
    }

    pub fn version(&self) -> Option<RosterVersion> {
        self.roster.as_ref().map(|roster| roster.version)
    }

    pub fn members(&self) -> Option<&BTreeMap<String, Member>> {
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
                roster.members.insert(change.sub, member.clone());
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
        let members: BTreeMap<_, _> =
            members.into_iter().map(|member| (member.sub.clone(), member)).collect();
        if let Some(old) = &self.roster {
            let joined: Vec<_> =
                members.values().filter(|member| !old.members.contains_key(&member.sub)).cloned().collect();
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
        // While connections still send the snapshot, a new one would only be a second copy.
        let cache = self.snapshot.get_mut();
        let unused =
            |frame: &Arc<LiveFrame>| frame.created_at + SNAPSHOT_AGE < now && Arc::strong_count(frame) == 1;
        if cache.latest.as_ref().is_some_and(|(frame, _)| unused(frame)) {
            cache.clear();
        }
    }

    /// For a reader that is behind in the log, which gets no signals.
    pub fn skip_signals(&self, seen: &mut Seen) {
        seen.signals = self.signals.count;
    }

    /// Delivers what the reader has not seen, while the sink has room.
    pub fn deliver(&self, channel: &str, seen: &mut Seen, sink: &mut impl Sink) {
        let mut next = self.signals.after(seen.signals).unwrap_or(0);
        while let Some(signal) = self.signals.frames.get(next).filter(|_| sink.has_room()) {
            if signal.created_at.elapsed() <= SIGNAL_AGE {
                sink.live(signal);
            }
            next += 1;
        }
        seen.signals = self.signals.count.wrapping_sub((self.signals.frames.len() - next) as u32);

        let Some(roster) = &self.roster else { return };
        while seen.changes != Some(self.changes.count) && sink.has_room() {
            let (frame, number) = match seen.changes.and_then(|seen| Some((seen, self.changes.after(seen)?)))
            {
                Some((seen, index)) => (self.changes.frames[index].clone(), seen.wrapping_add(1)),
                None => self.snapshot(channel, roster),
            };
            sink.live(&frame);
            seen.changes = Some(number);
        }
    }

    /// A snapshot, and the number of the last change that it includes. All later changes are still at hand.
    fn snapshot(&self, channel: &str, roster: &Roster) -> (Arc<LiveFrame>, u32) {
        let mut cache = self.snapshot.lock();
        let reusable = cache.latest.clone().filter(|(frame, number)| {
            let worth_keeping =
                frame.bytes() >= LARGE_SNAPSHOT_BYTES && frame.created_at.elapsed() < SNAPSHOT_AGE;
            *number == self.changes.count || (worth_keeping && self.changes.after(*number).is_some())
        });
        reusable.unwrap_or_else(|| {
            let frame = presence_frame(snapshot_json(channel, &roster.members), 0);
            cache.lease.resize(frame.bytes());
            cache.latest.insert((frame, self.changes.count)).clone()
        })
    }
}

fn encode(frame: Presence, applies_to: u64) -> Arc<LiveFrame> {
    presence_frame(ServerFrame::Presence(frame).to_json(), applies_to)
}

/// Writes what the protocol's `Presence` would. That needs a copy of every member, and grows its text by doubling,
/// which for a large room takes five times the frame's size in fresh memory.
fn snapshot_json(channel: &str, members: &BTreeMap<String, Member>) -> String {
    #[derive(Serialize)]
    #[serde(tag = "type", rename = "presence")]
    struct Snapshot<'a> {
        channel: &'a str,
        snapshot: bool,
        joined: Vec<&'a Member>,
        left: [(); 0],
    }
    const ROOM_FOR_NAMES: usize = 20;
    let info_bytes = |member: &Member| member.info.as_ref().map_or(0, |info| info.get().len());
    let bytes: usize =
        members.values().map(|member| member.sub.len() + info_bytes(member) + ROOM_FOR_NAMES).sum();
    let mut json = Vec::with_capacity(bytes + channel.len() + 4 * ROOM_FOR_NAMES);
    let frame = Snapshot { channel, snapshot: true, joined: members.values().collect(), left: [] };
    serde_json::to_writer(&mut json, &frame).expect("a frame holds only text and valid JSON");
    String::from_utf8(json).expect("JSON is UTF-8")
}

fn presence_frame(json: String, applies_to: u64) -> Arc<LiveFrame> {
    Arc::new(LiveFrame {
        kind: "presence",
        json: json.into(),
        sender: None,
        applies_to,
        created_at: Instant::now(),
        encodings: Default::default(),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::value::to_raw_value;

    use super::*;

    proptest! {
        #[test]
        fn a_snapshot_is_written_as_the_protocol_writes_it(channel: String, infos: BTreeMap<String, Option<String>>) {
            let member = |sub, info: &Option<_>| Member::new(sub, info.as_ref().map(|info| to_raw_value(info).unwrap()));
            let members: BTreeMap<_, _> = infos.iter().map(|(sub, info)| (sub.clone(), member(sub, info))).collect();
            let frame = ServerFrame::Presence(Presence::snapshot(&channel, members.values().cloned().collect()));
            prop_assert_eq!(snapshot_json(&channel, &members), frame.to_json());
        }
    }
}
