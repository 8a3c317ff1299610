//! Reads a page of a channel's history for a client that names places by their stamps.

use std::sync::Arc;

use segue_protocol::{Code, Position};

use crate::{
    config::Policy,
    dialect::{
        answer::{Answer, Decline},
        call::{HistoryRange, Order, Since},
    },
    hub::{Entry, EntryPage, Hub},
    refusal::Refusal,
    store::Span,
};

const MAX_EVENTS: usize = 1000;
/// As for a subscriber's page, since both are read under the same permits.
const MAX_BYTES: usize = 128 << 10;
/// Reading backwards needs a further try if the events are too large for one page, or if the head moves much.
const MAX_TRIES: usize = 12;

pub struct History<'a> {
    pub hub: &'a Hub,
    pub channel: &'a str,
    pub policy: Policy,
}

impl History<'_> {
    pub async fn read(&self, range: HistoryRange) -> Result<Answer, Refusal> {
        let limit = MAX_EVENTS.min(range.limit as usize);
        match (range.since, range.order) {
            (Some(Since::Foreign), _) => Ok(Answer::Declined(Decline::Gap)),
            _ if limit == 0 => Ok(answer(Vec::new(), &self.page(Span::Head).await?)),
            (None, Order::OldestFirst) => self.forwards(0, limit).await,
            (Some(Since::Stamp(stamp)), Order::OldestFirst) => self.forwards(stamp, limit).await,
            (None, Order::NewestFirst) => {
                let head = self.page(Span::Head).await?.head.position;
                self.backwards(head.offset + 1, head, limit).await
            }
            (Some(Since::Stamp(stamp)), Order::NewestFirst) => {
                let page = self.after(stamp.saturating_sub(1), 1).await?;
                match page.entries.first().filter(|entry| entry.position.stamp == stamp) {
                    Some(entry) => self.backwards(entry.position.offset, page.head.position, limit).await,
                    None => Ok(Answer::Declined(Decline::Gap)),
                }
            }
        }
    }

    /// From stamp 0 it gives whatever is retained.
    async fn forwards(&self, stamp: u64, limit: usize) -> Result<Answer, Refusal> {
        let page = self.after(stamp, limit).await?;
        if stamp > 0 && page.start.stamp != stamp {
            return Ok(Answer::Declined(Decline::Gap));
        }
        let unbroken = page.entries.chunk_by(|older, newer| newer.previous == older.position).next();
        Ok(answer(unbroken.unwrap_or_default().into(), &page))
    }

    /// The events just before offset `end`. The store reads only forwards, and finds a place only by its distance
    /// from the head, so this reads from a little before them and checks that the page reaches `end`.
    async fn backwards(&self, end: u64, mut head: Position, mut limit: usize) -> Result<Answer, Refusal> {
        let mut slack = 0;
        for _ in 0..MAX_TRIES {
            let distance = (head.offset + 1).saturating_sub(end) + (limit + slack) as u64;
            let first = self.page(Span::BeforeLast(distance)).await?;
            let moved = first.head.position.offset.saturating_sub(head.offset) as usize;
            let start = first.start;
            head = first.head.position;
            if start.offset + 1 >= end {
                if moved <= slack {
                    return Ok(answer(Vec::new(), &first));
                }
                slack = (2 * moved).min(MAX_EVENTS);
                continue;
            }
            let page = self.after(start.stamp, (end - 1 - start.offset) as usize).await?;
            let before_end =
                &page.entries[..page.entries.partition_point(|entry| entry.position.offset < end)];
            let unbroken = before_end.chunk_by(|older, newer| newer.previous == older.position).next_back();
            match unbroken {
                Some(run) if run.last().is_some_and(|last| last.position.offset + 1 == end) => {
                    return Ok(answer(run.iter().rev().take(limit).cloned().collect(), &page));
                }
                _ => (limit, slack) = ((limit / 2).min(page.entries.len()).max(1), slack / 2),
            }
        }
        Err(Refusal::new(Code::Timeout, "the channel changes too fast to be read backwards"))
    }

    async fn after(&self, stamp: u64, events: usize) -> Result<EntryPage, Refusal> {
        self.page(Span::After { stamp, events, bytes: MAX_BYTES }).await
    }

    async fn page(&self, span: Span) -> Result<EntryPage, Refusal> {
        self.hub.read(self.channel, &self.policy, span).await
    }
}

fn answer(entries: Vec<Arc<Entry>>, page: &EntryPage) -> Answer {
    Answer::History { entries, head: page.head.position }
}
