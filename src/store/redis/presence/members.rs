//! Reading a channel's members.

use std::time::Duration;

use redis::RedisResult;
use segue_protocol::Member;
use serde_json::json;
use tokio::time::sleep;

use crate::store::{
    presence::{Members, PRESENCE_BATCH},
    redis::{
        command::Command,
        multiplexer::Commands,
        resp::{self, Values},
        script::{Flags, Script, Scripting},
    },
};

/// About as long as a batch of the largest details takes Redis and the node together.
const BATCH_PAUSE: Duration = Duration::from_millis(3);

static MEMBERS: Script = Script::new(Flags::NoWrites, &[include_str!("members.lua")]);

pub struct MembersRead<'a> {
    /// Those of `Keys::presence_and_jobs`.
    pub keys: &'a [String; 8],
    pub channel: &'a str,
    pub known_version: Option<u64>,
    pub scripting: Scripting,
    pub commands: Commands,
}

/// The answer of `members.lua`.
struct Answer<'a> {
    list: Members,
    /// The members whose details are still to be read.
    remaining: Vec<&'a [u8]>,
}

impl MembersRead<'_> {
    /// The details of a large room are megabytes, so all but the first are read in batches, and Redis serves others
    /// in between. A member who has left by then is left out. Gives `None` if the data is damaged.
    pub async fn members(self) -> RedisResult<Option<Members>> {
        let mut call = MEMBERS.command(self.scripting, self.keys, 0);
        call.text(json!(self.channel).to_string()).number(PRESENCE_BATCH);
        if let Some(version) = self.known_version {
            call.number(version);
        }
        let reply = MEMBERS.send(&self.commands, self.scripting, call).await?;
        let Ok(Answer { mut list, remaining }) = reply.read(Answer::read) else { return Ok(None) };
        let [_, _, _, _, _, details_key, ..] = self.keys;
        for names in remaining.chunks(PRESENCE_BATCH) {
            sleep(BATCH_PAUSE).await;
            let mut details = Command::new("HMGET", 0);
            details.text(details_key);
            names.iter().for_each(|name| _ = details.text(name));
            let reply = self.commands.send(details.pack()).await?;
            let Ok(members) = reply.read(|details| with_details(names, details)) else { return Ok(None) };
            list.members.get_or_insert_default().extend(members);
        }
        Ok(Some(list))
    }
}

impl<'a> Answer<'a> {
    fn read(values: &mut Values<'a>) -> Option<Self> {
        let (parts, _) = (values.array()?, values.array()?);
        let (version, as_of) = (resp::number(values.text()?)?, resp::number(values.text()?)?);
        let (mut members, mut remaining) = (None, Vec::new());
        if parts > 1 {
            let mut names: Vec<_> = (0..values.array()?).map(|_| values.text()).collect::<Option<_>>()?;
            remaining = names.split_off(names.len().min(PRESENCE_BATCH));
            members = Some(with_details(&names, values)?);
        }
        Some(Self { list: Members { version, as_of, members }, remaining })
    }
}

/// Joins members and the answer of `HMGET` for them. `update.lua` describes the form of both.
fn with_details(names: &[&[u8]], details: &mut Values<'_>) -> Option<Vec<Member>> {
    let mut members = Vec::with_capacity(details.array()?);
    for name in names {
        let Some(details) = details.value()?.text() else { continue };
        let sub: String = serde_json::from_slice(name.splitn(2, |byte| *byte == b'\n').nth(1)?).ok()?;
        let info = details.splitn(3, |byte| *byte == b' ').nth(2).unwrap_or(b"null");
        members.push(Member::new(&sub, serde_json::from_slice(info).ok()?));
    }
    Some(members)
}
