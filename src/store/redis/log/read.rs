//! Reading a channel's head and a page of its log.

use redis::RedisResult;
use segue_protocol::Position;

use crate::{
    clock::since_epoch,
    config::Retention,
    store::{
        Head, Page, Read, Record, Span,
        empty_heads::{EmptyHeads, NEW_HEAD_THRESHOLD},
        log::{state_of, state_size},
        redis::{
            command::Command,
            keys::ChannelKeys,
            multiplexer::{Commands, Reply},
            records,
            resp::Values,
            script::{Flags, Script, Scripting, millis},
        },
    },
};

const SOURCES: &[&str] = &[
    include_str!("read_head.lua"),
    include_str!("head.lua"),
    include_str!("state.lua"),
    include_str!("read.lua"),
];
static CREATE: Script = Script::new(Flags::Writes, SOURCES);
/// Runs at `maxmemory` too, so that resumes work on a full Redis.
static READ: Script = Script::new(Flags::AllowOom, SOURCES);
/// For a primary that lacks replicas or cannot save. It renews no head, and runs on a replica too, so it is
/// only ever the second choice.
static READ_ONLY: Script = Script::new(Flags::NoWrites, SOURCES);

/// The answer of `read.lua`.
struct Answer<'a> {
    head: Head,
    total_bytes: u64,
    lines: &'a [u8],
    last_seen: u64,
    left_out: usize,
    made_empty_head: bool,
}

impl<'a> Answer<'a> {
    /// The inner `None` is a channel that does not exist.
    fn read(values: &mut Values<'a>) -> Option<Option<Self>> {
        if values.is_null() {
            return Some(None);
        }
        let (_parts, _head_parts) = (values.array()?, values.array()?);
        let head = Head {
            position: Position { offset: values.number()?, stamp: values.number()? },
            born: values.number()?,
            ended: values.number()? == 1,
            state_bytes: state_size(values.number()? as usize),
            erased: values.number()?,
        };
        let total_bytes = values.number()?;
        let (lines, last_seen, left_out) = (values.text()?, values.number()?, values.number()? as usize);
        Some(Some(Self {
            head,
            total_bytes,
            lines,
            last_seen,
            left_out,
            made_empty_head: values.number()? == 1,
        }))
    }
}

pub struct PageRead<'a> {
    pub keys: &'a ChannelKeys,
    pub read: &'a Read,
    pub empty_heads: &'a EmptyHeads,
    pub scripting: Scripting,
    pub commands: Commands,
}

impl PageRead<'_> {
    /// The page, and the stamp to go on from if the log has more. A damaged state is left out.
    pub async fn page(self) -> RedisResult<Option<(Page, Option<u64>)>> {
        let after = if let Span::After { stamp, .. } = self.read.span { stamp } else { 0 };
        let mut may_leave_out = true;
        let for_new_head = self.empty_heads.retention_for_new(self.read.retention, since_epoch());
        loop {
            let reply = self.run_script(for_new_head, may_leave_out).await?;
            let Some(Answer { head, total_bytes, lines, last_seen, left_out, made_empty_head }) =
                reply.read(Answer::read)?
            else {
                return Ok(None);
            };
            if made_empty_head {
                self.empty_heads.count(for_new_head, since_epoch());
            }
            let stamp = head.position.stamp;
            let more_after = (0 < last_seen && last_seen < stamp).then_some(last_seen);
            let empty = Page::new(head, total_bytes, Vec::new());
            match self.read.span {
                Span::State => {
                    let state = str::from_utf8(lines).ok().and_then(state_of);
                    return Ok(Some((Page { state, ..empty }, None)));
                }
                Span::BeforeLast(_) => {
                    let start = records::previous_of(lines).filter(|start| start.stamp < last_seen);
                    return Ok(Some((Page { start, ..empty }, more_after.filter(|_| start.is_none()))));
                }
                _ => {}
            }
            let mut order = Order { after, last: stamp };
            let records = match left_out {
                0 => Some(records::parse(lines).filter(|record| order.admits(record)).collect()),
                count => self.range(order, count).await?,
            };
            if let Some(records) = records {
                return Ok(Some((Page::new(head, total_bytes, records), more_after)));
            }
            may_leave_out = false;
        }
    }

    /// Costs Redis a fifth of what the same entries do inside a script. Entries never change, so they are what the
    /// script would have read. Gives `None` if they neither fill the page nor reach the last stamp.
    async fn range(&self, mut order: Order, count: usize) -> RedisResult<Option<Vec<Record>>> {
        let Span::After { events, bytes, .. } = self.read.span else { return Ok(None) };
        let Order { after, last } = order;
        let mut range = Command::new("XRANGE", 256);
        range.text(self.keys.log()).number(after + 1).number(last).text("COUNT").number(count);
        self.commands.send(range.pack()).await?.read(|entries| {
            let count = entries.array()?;
            let (mut page, mut page_bytes) = (Vec::with_capacity(count), 0);
            let found = (0..count).map_while(|_| entries.value()).filter_map(records::of_entry);
            for (record, length) in found.filter(|(record, _)| order.admits(record)) {
                let is_last = record.position.stamp == last;
                page.push(record);
                page_bytes += length;
                if is_last || page.len() >= events || page_bytes >= bytes {
                    return Some(Some(page));
                }
            }
            Some(None)
        })
    }

    async fn run_script(&self, for_new_head: Retention, may_leave_out: bool) -> RedisResult<Reply> {
        let (script, mode) = if self.read.create { (&CREATE, "create") } else { (&READ, "renew") };
        match self.call(script, mode, for_new_head, may_leave_out).await {
            Err(error) if !self.read.create && matches!(error.code(), Some("NOREPLICAS" | "MISCONF")) => {
                self.call(&READ_ONLY, "look", for_new_head, may_leave_out).await
            }
            reply => reply,
        }
    }

    async fn call(
        &self,
        script: &Script,
        mode: &str,
        for_new_head: Retention,
        may_leave_out: bool,
    ) -> RedisResult<Reply> {
        let mut call =
            script.command(self.scripting, &[self.keys.head(), self.keys.log(), self.keys.state()], 0);
        call.text(mode).number(millis(NEW_HEAD_THRESHOLD));
        let retention = self.read.retention;
        for (retention, has_events) in [(for_new_head, false), (retention, false), (retention, true)] {
            let lifetime = retention.head_lifetime(has_events);
            call.number(millis(lifetime)).number(millis(lifetime + retention.renewal_margin()));
        }
        match self.read.span {
            Span::Head => call.text("head"),
            Span::State => call.text("state"),
            Span::After { stamp, events, bytes } => call
                .text(if may_leave_out { "count" } else { "after" })
                .number(stamp)
                .number(events)
                .number(bytes),
            Span::Newest => call.text("newest").number(0).number(1).number(1),
            Span::BeforeLast(count) => call.text("before").number(count.min(1 << 53)),
        };
        script.send(&self.commands, self.scripting, call).await
    }
}

/// The stamps between which the next record of a page must lie.
struct Order {
    after: u64,
    last: u64,
}

impl Order {
    /// An entry whose record contradicts its place in the log would send readers round in circles.
    fn admits(&mut self, record: &Record) -> bool {
        let fits = self.after < record.position.stamp && record.position.stamp <= self.last;
        self.after = if fits { record.position.stamp } else { self.after };
        fits
    }
}
