//! Brings one subscriber up to date in one channel. Live delivery, resuming and catching up are this one loop.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll},
};

use futures::{FutureExt, future::BoxFuture};
use segue_protocol::{Cursors, Place, StartAt};

use super::{
    channel::Asker,
    live::Seen,
    page::FetchedPage,
    progress::{Mode, Progress},
    registry::Joined,
    sink::Sink,
    snapshots::NeedsSnapshot,
    wakers::WakerKey,
};
use crate::{clock::jitter, refusal::Refusal, store::Span};

/// A page fills at least one socket write, and takes Redis about a millisecond.
const PAGE_BYTES: usize = 128 << 10;
const PAGE_EVENTS: usize = 1000;

/// Where a subscription is to begin.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Cursor(Place),
    /// Just after the event with this stamp. If the log cannot go on from there, it is where a gap would lead.
    Stamp(u64),
    From(StartAt),
    /// A subscription to the state. One without a cursor is at an unknown place, and so gets a snapshot.
    State(Place),
}

impl Origin {
    /// The channel's cursor if the client presented one, and otherwise `from`.
    pub fn of(channel: &str, cursors: &Cursors, from: StartAt) -> Self {
        match (cursors.place(channel), from) {
            (place, StartAt::State) => Self::State(place.unwrap_or(Place::Unknown)),
            (place, from) => place.map_or(Self::From(from), Self::Cursor),
        }
    }

    pub fn is_resume(self) -> bool {
        matches!(self, Self::Cursor(_) | Self::Stamp(_) | Self::State(Place::At(_)))
    }

    /// The place, if it is known without the store.
    pub(super) fn given_place(self) -> Option<Place> {
        match self {
            Self::Cursor(place) | Self::State(place) => Some(place),
            Self::From(StartAt::Start) => Some(Place::Start),
            Self::From(_) | Self::Stamp(_) => None,
        }
    }

    /// What to read in order to find the place, which is then the page's `start`.
    pub(super) fn span(self) -> Span {
        match self {
            Self::From(StartAt::Last(count @ 1..)) => Span::BeforeLast(count),
            Self::Stamp(stamp) => Span::After { stamp, events: 1, bytes: 1 },
            Self::State(Place::Unknown) => Span::State,
            _ => Span::Head,
        }
    }
}

/// The subscriber keeps its own `Progress`. A reader holds only what can be made again from that.
pub struct Reader {
    channel: Joined,
    /// The stamp of the channel's head when this reader began.
    began_at: u64,
    /// The epoch of the tail in which the store said that nothing follows the subscriber's place.
    confirmed_in: Option<u32>,
    fetch: Option<Box<Fetch>>,
    asker: Asker,
    seen: Seen,
    waker_key: Option<WakerKey>,
    /// Counted among the channel's blocked readers.
    blocked: bool,
}

enum Fetch {
    Reading(BoxFuture<'static, Result<FetchedPage, Refusal>>),
    Failed(Refusal),
    Delivering(OpenPage),
}

#[derive(Clone)]
struct OpenPage {
    fetched: FetchedPage,
    next: usize,
}

/// A reader's state at one moment, for going back to.
pub struct Bookmark {
    progress: Progress,
    seen: Seen,
    page: Option<OpenPage>,
}

/// Whether a reader may begin a read of the store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fetching {
    Allowed,
    Deferred,
}

/// Why a reader stopped delivering.
#[derive(Debug, PartialEq, Eq)]
pub enum Pause {
    /// The task is woken when there is more.
    Waiting,
    /// The sink is full, and there may be more.
    Full,
    /// There is more in the store, but fetching was deferred.
    Behind,
}

impl Reader {
    /// Asks the store even for `now`, because the tail may be behind a publish that was just acknowledged.
    pub(super) async fn open(channel: Joined, origin: Origin) -> Result<(Self, Progress), Refusal> {
        // A crowd that joins a large state shares a recent snapshot, and gets the events since from the feed.
        let shared = (origin == Origin::State(Place::Unknown) && channel.snapshots().is_large())
            .then(|| channel.snapshots().in_memory(&channel.name, &channel.tail, 0));
        let page = match (shared.flatten(), origin.span()) {
            (Some(shared), _) => shared.page,
            (None, Span::Head) => channel.read_head_to_follow().await?.page,
            (None, span) => {
                // The head tells how costly the read is, and has to be read anyway when the feed starts.
                if span != Span::State && channel.tail.read().head().is_none() {
                    channel.read_head_to_follow().await?;
                }
                channel.read(span, Asker::Newcomer).await?.page
            }
        };
        let place = origin.given_place().unwrap_or(Place::At(page.start));
        let mut progress = Progress::at(place, &page.head);
        if let Origin::State(_) = origin {
            channel.snapshots().note_head(&page.head);
            progress = progress.following_state();
        }
        Ok((Self::new(channel, page.head.position.stamp, None), progress))
    }

    /// `roster_version` is what the subscriber already has of the channel's presence.
    pub(super) fn new(channel: Joined, began_at: u64, roster_version: Option<u64>) -> Self {
        let seen = channel.live.get().map(|live| match roster_version {
            Some(version) => live.read().seen_at_version(version),
            None => live.read().seen_by_newcomer(),
        });
        channel.follow();
        Self {
            channel,
            began_at,
            confirmed_in: None,
            fetch: None,
            asker: Asker::Newcomer,
            seen: seen.unwrap_or_default(),
            waker_key: None,
            blocked: false,
        }
    }

    pub fn roster_version(&self) -> Option<u64> {
        self.channel.live.get()?.read().version_seen(self.seen)
    }

    /// Whether the node knows where the channel stands, and who is present in it.
    pub fn is_following(&self) -> bool {
        let has_roster = || self.channel.live.get().is_some_and(|live| live.read().version().is_some());
        let has_head = self.channel.tail.read().head().is_some();
        has_head && (!self.has_presence() || has_roster())
    }

    pub fn channel(&self) -> &Arc<str> {
        &self.channel.name
    }

    pub fn began_at(&self) -> u64 {
        self.began_at
    }

    pub fn has_presence(&self) -> bool {
        self.channel.policy().presence
    }

    /// Judged by this node's copy of the roster, so users who arrive together can exceed the limit.
    pub fn has_room_for(&self, sub: &str, max_users: usize) -> bool {
        self.channel.live.get().is_none_or(|live| live.read().has_room_for(sub, max_users))
    }

    pub fn is_fetching(&self) -> bool {
        self.fetch.is_some()
    }

    /// Whether a page of this channel is likely to be more than one write.
    pub fn has_full_pages(&self) -> bool {
        self.channel.has_full_pages()
    }

    /// Delivers whatever follows `progress`. A reader must stay with the task that first polls it.
    pub fn deliver(
        &mut self,
        cx: &mut Context<'_>,
        progress: &mut Progress,
        fetching: Fetching,
        sink: &mut impl Sink,
    ) -> Pause {
        self.waker_key.get_or_insert_with(|| self.channel.wakers.add(cx.waker()));
        let pause = self.deliver_log(cx, progress, fetching, sink);
        let Some(live) = self.channel.live.get() else { return pause };
        let live = live.read();
        if pause == Pause::Behind || self.fetch.is_some() {
            live.skip_signals(&mut self.seen);
        }
        if let Some(writer) = live.deliver(&self.channel.name, &mut self.seen, sink) {
            self.channel.finish_roster_snapshot(writer);
        }
        if sink.has_room() { pause } else { Pause::Full }
    }

    fn deliver_log(
        &mut self,
        cx: &mut Context<'_>,
        progress: &mut Progress,
        fetching: Fetching,
        sink: &mut impl Sink,
    ) -> Pause {
        loop {
            self.poll_fetch(cx);
            let needed = match self.fetch.as_deref_mut() {
                None => match self.deliver_from_tail(progress, sink) {
                    Ok(Pause::Behind) if fetching == Fetching::Allowed => {
                        let span = span_after(progress.place, PAGE_EVENTS, PAGE_BYTES);
                        self.fetch = Some(Box::new(Fetch::Reading(self.read_page(span))));
                        continue;
                    }
                    Ok(pause) => return pause,
                    Err(needed) => needed,
                },
                Some(Fetch::Reading(_)) => return Pause::Waiting,
                Some(Fetch::Failed(refusal)) => {
                    sink.damaged(refusal.clone());
                    self.fetch = None;
                    continue;
                }
                Some(Fetch::Delivering(_)) => match self.deliver_from_page(progress, sink) {
                    Ok(Pause::Full) => return Pause::Full,
                    Ok(_) => continue,
                    Err(needed) => needed,
                },
            };
            // A snapshot takes the place of the page that showed the need for it, or that page would be read again.
            let fetching = if self.fetch.is_some() { Fetching::Allowed } else { fetching };
            self.fetch = self.fetch_snapshot(needed, fetching).map(Box::new);
            if self.fetch.is_none() {
                return Pause::Behind;
            }
        }
    }

    fn fetch_snapshot(&self, NeedsSnapshot(min_stamp): NeedsSnapshot, fetching: Fetching) -> Option<Fetch> {
        match self.channel.snapshots().in_memory(&self.channel.name, &self.channel.tail, min_stamp) {
            Some(fetched) => Some(Fetch::Delivering(OpenPage { fetched, next: 0 })),
            None => (fetching == Fetching::Allowed).then(|| Fetch::Reading(self.read_page(Span::State))),
        }
    }

    fn deliver_from_page(
        &mut self,
        progress: &mut Progress,
        sink: &mut impl Sink,
    ) -> Result<Pause, NeedsSnapshot> {
        let Some(Fetch::Delivering(OpenPage { fetched: FetchedPage { page, epoch }, next })) =
            self.fetch.as_deref_mut()
        else {
            return Ok(Pause::Waiting);
        };
        if page.snapshot.is_some() && !sink.has_room() {
            return Ok(Pause::Full);
        }
        if progress.mode == Mode::State && page.snapshot.is_none() && *next == 0 {
            self.channel.snapshots().check_page(page, progress, self.began_at)?;
        }
        *next = page.deliver(&self.channel.name, *next, progress, sink);
        if *next < page.entries.len() {
            return Ok(Pause::Full);
        }
        self.confirmed_in = (progress.place == Place::At(page.head.position)).then_some(*epoch);
        (self.fetch, self.asker) = (None, Asker::Reading);
        Ok(Pause::Waiting)
    }

    /// Also frees a page whose events or state have been erased since it was read.
    fn poll_fetch(&mut self, cx: &mut Context<'_>) {
        if let Some(fetch) = self.fetch.as_deref_mut()
            && let Fetch::Reading(read) = fetch
            && let Poll::Ready(fetched) = read.poll_unpin(cx)
        {
            *fetch = fetched
                .map_or_else(Fetch::Failed, |fetched| Fetch::Delivering(OpenPage { fetched, next: 0 }));
        }
        let is_erased =
            |open: &OpenPage| open.fetched.page.has_erased_data(open.next, self.channel.tail.read().erased());
        if self.page().is_some_and(is_erased) {
            self.fetch = None;
            // If a rollback has undone the erasure, every further page would go the same way.
            self.channel.ask_for_comparison();
        }
    }

    fn deliver_from_tail(
        &mut self,
        progress: &mut Progress,
        sink: &mut impl Sink,
    ) -> Result<Pause, NeedsSnapshot> {
        let tail = self.channel.tail.read();
        let Some(head) = tail.head() else { return Ok(Pause::Waiting) };
        if progress.mode == Mode::State {
            let snapshots = self.channel.snapshots();
            if !tail.is_verified() {
                drop(tail);
                self.channel.ask_for_comparison();
                return Ok(Pause::Waiting);
            }
            snapshots.check_tail(&tail, progress, self.began_at)?;
        }
        let Place::At(position) = progress.place else { return Ok(Pause::Behind) };
        let Some(entries) = tail.after(position) else {
            let feed_is_behind = head.stamp < position.stamp && self.confirmed_in == Some(tail.epoch());
            return Ok(if feed_is_behind { Pause::Waiting } else { Pause::Behind });
        };
        for entry in entries {
            if !sink.has_room() {
                return Ok(Pause::Full);
            }
            progress.deliver(entry, sink);
        }
        drop(tail);
        if position == head {
            return Ok(Pause::Waiting);
        }
        self.asker = Asker::Reading;
        // Most channels have one reader, and nobody else would use the events that it has had.
        if self.channel.readers.load(Relaxed) == 1 {
            self.channel.tail.write().drop_through(head);
        }
        Ok(Pause::Waiting)
    }

    /// Tries for as long as the subscriber stays, so that an outage of the store closes no connection. Where
    /// the events are damaged it reads the head alone, which takes the subscriber past them with a gap.
    fn read_page(&self, span: Span) -> BoxFuture<'static, Result<FetchedPage, Refusal>> {
        let (channel, asker) = (Arc::clone(&self.channel), self.asker);
        Box::pin(async move {
            loop {
                let read = match channel.read(span, asker).await {
                    Err(refusal) if refusal.channel_is_damaged && span != Span::State => {
                        channel.read(Span::Head, asker).await
                    }
                    read => read,
                };
                let Err(refusal) = read else { return read };
                tokio::time::sleep(jitter(200..=600)).await;
                if refusal.channel_is_damaged {
                    return Err(refusal);
                }
            }
        })
    }

    fn page(&self) -> Option<&OpenPage> {
        match self.fetch.as_deref()? {
            Fetch::Delivering(page) => Some(page),
            Fetch::Reading(_) | Fetch::Failed(_) => None,
        }
    }

    pub fn bookmark(&self, progress: Progress) -> Bookmark {
        Bookmark { progress, seen: self.seen, page: self.page().cloned() }
    }

    /// Undoes all that was delivered since the bookmark, so that it is delivered again.
    pub fn rewind(&mut self, bookmark: Bookmark, progress: &mut Progress) {
        self.seen = bookmark.seen;
        if std::mem::replace(progress, bookmark.progress) != bookmark.progress {
            self.fetch = bookmark.page.map(|page| Box::new(Fetch::Delivering(page)));
            self.confirmed_in = None;
        }
    }

    /// Marks the reader as unable to take events. Returns the memory that its page takes, and wakes the task if
    /// a page arrives later.
    pub fn block(&mut self, cx: &mut Context<'_>) -> usize {
        if !std::mem::replace(&mut self.blocked, true) {
            self.channel.blocked_readers.fetch_add(1, Relaxed);
        }
        self.poll_fetch(cx);
        self.page().map_or(0, |open| open.fetched.page.bytes)
    }

    pub fn unblock(&mut self) {
        if std::mem::take(&mut self.blocked) {
            self.channel.blocked_readers.fetch_sub(1, Relaxed);
        }
    }

    /// Frees the page. The subscriber still has its place, so the page can be read again.
    pub fn drop_page(&mut self) {
        self.fetch = None;
    }
}

/// What to read for a subscriber at `place`.
pub fn span_after(place: Place, events: usize, bytes: usize) -> Span {
    match place {
        Place::Unknown => Span::Head,
        Place::Start => Span::After { stamp: 0, events, bytes },
        Place::At(position) => Span::After { stamp: position.stamp, events, bytes },
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.unblock();
        if let Some(key) = self.waker_key {
            self.channel.wakers.remove(key);
        }
    }
}
