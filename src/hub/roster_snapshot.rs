//! A channel's members as one frame, which its readers share.
//!
//! A large room's frame has megabytes. Writing it in one go would hold up a worker, and every other worker whose reader
//! waits for the same frame. So it is written in steps, and its readers are woken when it is done.

use std::{collections::BTreeMap, sync::Arc, time::Duration, vec};

use segue_protocol::Member;
use tokio::time::Instant;

use super::sink::LiveFrame;
use crate::budget::Lease;

/// A snapshot of this size takes more than one step. It is not written anew after each change either: newcomers get it
/// and the changes since, so a busy room has one copy a second and not one for each newcomer.
const STEP_BYTES: usize = 64 << 10;
const MAX_AGE: Duration = Duration::from_secs(1);
/// What a member takes in the frame besides its `sub` and `info`.
const MEMBER_OVERHEAD: usize = 20;

/// The members by their `sub`.
pub type MemberMap = BTreeMap<String, Arc<Member>>;

#[derive(Clone)]
pub struct RosterSnapshot {
    pub frame: Arc<LiveFrame>,
    /// The number of the last change that it includes.
    pub last_change: u32,
}

impl RosterSnapshot {
    /// Whether a reader may get it although the roster has changed since.
    pub fn may_be_outdated(&self) -> bool {
        self.frame.bytes() >= STEP_BYTES && self.frame.created_at.elapsed() < MAX_AGE
    }
}

pub struct SnapshotCache {
    pub latest: Option<RosterSnapshot>,
    is_being_written: bool,
    /// Counts the times that the cache was cleared, so that a snapshot which was begun earlier is not kept.
    generation: u32,
    lease: Lease,
}

impl SnapshotCache {
    pub fn new(lease: Lease) -> Self {
        Self { latest: None, is_being_written: false, generation: 0, lease }
    }

    /// Gives `None` if a snapshot is being written already.
    pub fn begin(&mut self, channel: &str, members: &MemberMap, last_change: u32) -> Option<SnapshotWriter> {
        if std::mem::replace(&mut self.is_being_written, true) {
            return None;
        }
        let writer = SnapshotWriter::new(channel, members, last_change, self.generation);
        self.lease.grow(writer.json.capacity());
        Some(writer)
    }

    /// Takes a writer that has no step left.
    pub fn finish(&mut self, mut writer: SnapshotWriter) {
        if writer.generation == self.generation {
            writer.json.extend_from_slice(br#"],"left":[]}"#);
            let json = String::from_utf8(writer.json).expect("JSON is UTF-8");
            let frame = Arc::new(LiveFrame { is_snapshot: true, ..LiveFrame::new("presence", json.into()) });
            self.lease.resize(frame.bytes());
            self.latest = Some(RosterSnapshot { frame, last_change: writer.last_change });
            self.is_being_written = false;
        }
    }

    pub fn clear(&mut self) {
        (self.latest, self.is_being_written, self.generation) =
            (None, false, self.generation.wrapping_add(1));
        self.lease.resize(0);
    }

    pub fn sweep(&mut self, now: Instant) {
        // While connections still send the snapshot, a new one would only be a second copy.
        let is_unused = |latest: &RosterSnapshot| {
            latest.frame.created_at + MAX_AGE < now && Arc::strong_count(&latest.frame) == 1
        };
        if !self.is_being_written && self.latest.as_ref().is_some_and(is_unused) {
            self.clear();
        }
    }
}

/// Writes what the protocol's `Presence` would. That needs a copy of every member, and grows its text by doubling,
/// which for a large room takes five times the frame's size in fresh memory.
#[must_use = "no other snapshot is begun until this one is finished"]
pub struct SnapshotWriter {
    json: Vec<u8>,
    remaining: vec::IntoIter<Arc<Member>>,
    last_change: u32,
    generation: u32,
}

impl SnapshotWriter {
    fn new(channel: &str, members: &MemberMap, last_change: u32, generation: u32) -> Self {
        let start = format!(
            r#"{{"type":"presence","channel":{},"snapshot":true,"joined":["#,
            serde_json::json!(channel)
        );
        let info_bytes = |member: &Member| member.info.as_ref().map_or(0, |info| info.get().len());
        let bytes: usize =
            members.values().map(|member| member.sub.len() + info_bytes(member) + MEMBER_OVERHEAD).sum();
        let mut json = Vec::with_capacity(start.len() + bytes + MEMBER_OVERHEAD);
        json.extend_from_slice(start.as_bytes());
        let remaining = Vec::from_iter(members.values().cloned()).into_iter();
        Self { json, remaining, last_change, generation }
    }

    /// Returns whether a further step is needed.
    pub fn step(&mut self) -> bool {
        let end = self.json.len() + STEP_BYTES;
        while let Some(member) = self.remaining.next() {
            serde_json::to_writer(&mut self.json, &*member).expect("a member holds only text and valid JSON");
            if self.remaining.len() > 0 {
                self.json.push(b',');
                if self.json.len() >= end {
                    return true;
                }
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use segue_protocol::{Presence, ServerFrame};
    use serde_json::value::to_raw_value;

    use super::*;
    use crate::budget::Pool;

    proptest! {
        #[test]
        fn a_snapshot_is_written_as_the_protocol_writes_it(
            channel: String,
            infos: BTreeMap<String, Option<String>>,
            repeats in prop::sample::select(&[1, 200][..]),
        ) {
            let info = |text: &String| to_raw_value(&text.repeat(repeats)).unwrap();
            let list: Vec<_> = infos.iter().map(|(sub, text)| Member::new(sub, text.as_ref().map(info))).collect();
            let members = list.iter().map(|member| (member.sub.clone(), Arc::new(member.clone()))).collect();
            let mut cache = SnapshotCache::new(Pool::new(0).lease());
            let mut writer = cache.begin(&channel, &members, 0).unwrap();
            while writer.step() {}
            cache.finish(writer);
            let expected = ServerFrame::Presence(Presence::snapshot(&channel, list)).to_json();
            prop_assert_eq!(&*cache.latest.unwrap().frame.json, expected);
        }
    }
}
