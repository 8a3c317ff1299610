//! The names of keys and pub/sub topics, in format 1.

use std::{borrow::Cow, fmt::Write, ops::RangeInclusive};

/// Pub/sub ignores the database number, so topics carry it themselves.
#[derive(Clone)]
pub struct Keys {
    prefix: String,
    database: i64,
}

/// The names that belong to one channel. They share a hash tag, and so a Cluster slot.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct ChannelKeys {
    stem: String,
    database: i64,
    pub slot: u16,
}

/// The names that belong to the ingest stream. Its whole name is their hash tag, so they share its slot.
pub struct QueueKeys {
    pub stream: String,
    pub lease: String,
    pub dead_letters: String,
    /// Names this deployment among the stream's consumers.
    pub owner: String,
    /// Marks whose entries have been acknowledged, but that have no expiry yet.
    pub spent_marks: String,
    pub slot: u16,
}

/// How a brace in an idempotency key is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Braces {
    Kept,
    /// For a server that takes the hash tag from the last braces in a name, as Redis Enterprise does.
    Escaped,
}

impl Keys {
    pub fn new(prefix: &str, database: i64) -> Self {
        Self { prefix: prefix.into(), database }
    }

    pub fn channel(&self, channel: &str) -> ChannelKeys {
        let tag = escape_braces(channel);
        ChannelKeys {
            slot: slot(&tag),
            stem: [&self.prefix, ":v1:{", &tag, "}"].concat(),
            database: self.database,
        }
    }

    /// A channel for trials that nobody else uses, in one of these slots.
    pub fn probe(&self, slots: &RangeInclusive<u16>) -> ChannelKeys {
        loop {
            let keys = self.channel(&format!("*probe:{:016x}", rand::random::<u64>()));
            if slots.contains(&keys.slot) {
                return keys;
            }
        }
    }

    /// What the keys of all channels start with.
    pub fn channel_prefix(&self) -> String {
        format!("{}:v1:{{", self.prefix)
    }

    /// The channel that a key belongs to, and the rest of the key's name, such as `log`.
    pub fn channel_of<'a>(&self, key: &'a str) -> Option<(String, &'a str)> {
        let (tag, rest) = key.strip_prefix(&self.channel_prefix())?.split_once("}:")?;
        Some((tag.replace("%7D", "}").replace("%7B", "{").replace("%25", "%"), rest))
    }

    /// Presence and the job queue share one slot. That makes a join or a leave and the job that reports it one
    /// step, and lets a node renew one lease however many channels it has.
    pub fn presence_and_jobs(&self) -> (u16, [String; 8]) {
        // No user's channel holds a `*`.
        let keys = self.channel("*two-way");
        // In the order that the scripts expect.
        let names = ["jobs-due", "jobs", "leases", "seats", "members", "details", "leaving", "versions"];
        (keys.slot, names.map(|name| keys.named(name)))
    }

    pub fn queue(&self, stream: &str) -> QueueKeys {
        let name = |what| format!("{}:ingest:{{{stream}}}:{what}", self.prefix);
        QueueKeys {
            stream: stream.into(),
            lease: name("lease"),
            dead_letters: name("dead"),
            owner: format!("prefix:{}", self.prefix),
            spent_marks: name("spent"),
            slot: slot(stream),
        }
    }
}

impl ChannelKeys {
    pub fn head(&self) -> String {
        self.named("head")
    }

    pub fn log(&self) -> String {
        self.named("log")
    }

    pub fn state(&self) -> String {
        self.named("state")
    }

    pub fn named(&self, name: &str) -> String {
        [&self.stem, ":", name].concat()
    }

    pub fn idempotency(&self, key: &str, braces: Braces) -> String {
        match braces == Braces::Escaped && key.contains(['{', '}']) {
            true => format!("{}:escaped-key:{}", self.stem, escape_braces(key)),
            false => format!("{}:key:{key}", self.stem),
        }
    }

    pub fn ingested(&self, generation: &str) -> String {
        format!("{}:ingested:{generation}", self.stem)
    }

    pub fn refused(&self, generation: &str) -> String {
        format!("{}:refused:{generation}", self.stem)
    }

    pub fn topic(&self) -> String {
        // Sized at once, since one is made for each publish.
        let mut topic = String::with_capacity(self.stem.len() + 8);
        let _ = write!(topic, "{}:live:{}", self.stem, self.database);
        topic
    }
}

pub const SLOTS: u16 = 16384;

/// A brace would end the hash tag early, or empty it.
fn escape_braces(name: &str) -> Cow<'_, str> {
    match name.contains(['%', '{', '}']) {
        true => name.replace('%', "%25").replace('{', "%7B").replace('}', "%7D").into(),
        false => name.into(),
    }
}

fn slot(hash_tag: &str) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(hash_tag.as_bytes()) % SLOTS
}
