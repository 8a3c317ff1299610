//! Bytes on their way to one socket. An idle connection holds no buffer, and a large payload is never copied.

use std::{
    cell::Cell,
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::{Buf, Bytes};
use tokio::io::AsyncWrite;

/// From this size a payload is referred to and not copied. At about this size, both cost the same.
pub const SHARED_PAYLOAD_BYTES: usize = 4 << 10;
/// A thread keeps one buffer up to this size, so that a write that goes through allocates nothing.
const MAX_SPARE_BYTES: usize = 256 << 10;

thread_local! {
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// The body of a frame.
pub enum Payload<'a> {
    Copied(&'a [u8]),
    Shared(SharedBytes),
    /// Shared bytes between two short pieces, which are copied.
    Enclosed(&'a [u8], SharedBytes, &'a [u8]),
}

/// Part of an event or snapshot that many connections send. It keeps that value, its owner, in memory.
pub struct SharedBytes {
    bytes: Bytes,
    /// The owner's address, which is the same for every connection that sends these bytes.
    pub owner: usize,
    /// How much memory the owner takes.
    pub owner_bytes: usize,
}

struct PartOf<T>(Arc<T>, fn(&T) -> &[u8]);

impl<T> AsRef<[u8]> for PartOf<T> {
    fn as_ref(&self) -> &[u8] {
        self.1(&self.0)
    }
}

impl SharedBytes {
    /// `size` gives the memory that all of the owner takes.
    pub fn of<T: Send + Sync + 'static>(
        owner: &Arc<T>,
        part: fn(&T) -> &[u8],
        size: fn(&T) -> usize,
    ) -> Self {
        Self {
            bytes: Bytes::from_owner(PartOf(owner.clone(), part)),
            owner: Arc::as_ptr(owner).addr(),
            owner_bytes: size(owner),
        }
    }
}

impl<'a> Payload<'a> {
    /// A part of something that many connections send, shared unless it is small.
    #[inline]
    pub fn of<T: Send + Sync + 'static>(
        owner: &'a Arc<T>,
        part: fn(&T) -> &[u8],
        size: fn(&T) -> usize,
    ) -> Self {
        match part(owner) {
            small if small.len() < SHARED_PAYLOAD_BYTES => Self::Copied(small),
            _ => Self::Shared(SharedBytes::of(owner, part, size)),
        }
    }

    #[inline]
    pub fn size(&self) -> usize {
        match self {
            Self::Copied(bytes) => bytes.len(),
            Self::Shared(shared) => shared.bytes.len(),
            Self::Enclosed(before, shared, after) => before.len() + shared.bytes.len() + after.len(),
        }
    }
}

#[derive(Default)]
pub struct Outbox {
    own: Vec<u8>,
    shared: Option<Box<SharedParts>>,
    /// The socket refused some of the last write.
    blocked: bool,
}

#[derive(Default)]
struct SharedParts {
    /// Each part, with the index in `Outbox::own` that it goes before.
    parts: Vec<(usize, SharedBytes)>,
    len: usize,
}

impl Outbox {
    /// With what another process had not written yet.
    pub fn restore(own: Vec<u8>, blocked: bool) -> Self {
        Self { own, shared: None, blocked }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.own.len() + self.shared.as_ref().map_or(0, |shared| shared.len)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn is_blocked(&self) -> bool {
        self.blocked
    }

    /// The memory that this outbox does not share with others.
    pub fn own_bytes(&self) -> usize {
        self.own.capacity()
    }

    pub fn first_shared(&self) -> Option<&SharedBytes> {
        Some(&self.shared.as_ref()?.parts.first()?.1)
    }

    /// The buffer to append to.
    #[inline(always)]
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        // A blocked outbox would keep the thread's large buffer for as long as its client stalls.
        if self.own.capacity() == 0 && !self.blocked {
            self.take_spare();
        }
        &mut self.own
    }

    #[inline(never)]
    fn take_spare(&mut self) {
        self.own = SPARE.take();
    }

    #[inline(always)]
    pub fn push(&mut self, payload: Payload<'_>) {
        match payload {
            Payload::Copied(bytes) => self.buffer().extend_from_slice(bytes),
            Payload::Shared(part) => self.push_shared(part),
            Payload::Enclosed(before, part, after) => self.push_enclosed(before, part, after),
        }
    }

    fn push_enclosed(&mut self, before: &[u8], part: SharedBytes, after: &[u8]) {
        self.buffer().extend_from_slice(before);
        self.push_shared(part);
        self.buffer().extend_from_slice(after);
    }

    fn push_shared(&mut self, part: SharedBytes) {
        let shared = self.shared.get_or_insert_default();
        shared.len += part.bytes.len();
        shared.parts.push((self.own.len(), part));
    }

    /// Takes back the frames that were added since the outbox had this length.
    pub fn truncate(&mut self, len: usize) {
        if let Some(shared) = &mut self.shared {
            while let Some((_, last)) = shared.parts.pop_if(|(index, _)| *index + shared.len > len) {
                shared.len -= last.bytes.len();
            }
        }
        self.own.truncate(len - self.shared.as_ref().map_or(0, |shared| shared.len));
    }

    /// Everything in the outbox, in order.
    pub fn slices(&self) -> Vec<IoSlice<'_>> {
        let (mut slices, mut start) = (Vec::new(), 0);
        for (index, part) in self.shared.iter().flat_map(|shared| &shared.parts) {
            slices.extend([IoSlice::new(&self.own[start..*index]), IoSlice::new(&part.bytes)]);
            start = *index;
        }
        slices.push(IoSlice::new(&self.own[start..]));
        slices
    }

    /// Writes what the socket takes, and returns how much that was. If it refuses some, the task is woken
    /// when it takes more. The bytes stay in the outbox until `consume`.
    pub fn write_to(
        &self,
        cx: &mut Context<'_>,
        socket: &mut (impl AsyncWrite + Unpin),
    ) -> io::Result<usize> {
        let mut slices = if self.shared.is_some() { self.slices() } else { Vec::new() };
        let (mut unwritten, mut written) = (&mut slices[..], 0);
        while written < self.len() {
            let socket = Pin::new(&mut *socket);
            let attempt = match self.shared {
                None => socket.poll_write(cx, &self.own[written..]),
                Some(_) => socket.poll_write_vectored(cx, unwritten),
            };
            let Poll::Ready(count) = attempt? else { break };
            if count == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            written += count;
            if self.shared.is_some() {
                IoSlice::advance_slices(&mut unwritten, count);
            }
        }
        Ok(written)
    }

    /// Removes what the socket took. If anything remains, the outbox is blocked.
    pub fn consume(&mut self, written: usize) {
        if written == 0 && self.blocked {
            return;
        }
        let rest = if written < self.len() { self.take_after(written) } else { Self::default() };
        let Self { own: mut used, blocked, .. } = std::mem::replace(self, rest);
        if !blocked && (1..=MAX_SPARE_BYTES).contains(&used.capacity()) {
            used.clear();
            SPARE.set(used);
        }
    }

    /// A blocked outbox with all but the first `skip` bytes, in a buffer no larger than they need.
    fn take_after(&mut self, mut skip: usize) -> Self {
        let mut skipped_of = |len: usize| {
            let skipped = skip.min(len);
            skip -= skipped;
            skipped
        };
        let (mut rest, mut start) = (Self { blocked: true, ..Self::default() }, 0);
        for (index, mut part) in self.shared.take().into_iter().flat_map(|shared| shared.parts) {
            rest.own.extend_from_slice(&self.own[start + skipped_of(index - start)..index]);
            part.bytes.advance(skipped_of(part.bytes.len()));
            if !part.bytes.is_empty() {
                rest.push_shared(part);
            }
            start = index;
        }
        rest.own.extend_from_slice(&self.own[start + skipped_of(self.own.len() - start)..]);
        rest.own.shrink_to_fit();
        rest
    }

    /// Everything in the outbox, as one copy.
    pub fn to_vec(&self) -> Vec<u8> {
        self.slices().iter().map(|slice| &**slice).collect::<Vec<_>>().concat()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn truncating_and_consuming_act_as_on_one_plain_buffer(
            sizes in prop::collection::vec(prop_oneof![1..50usize, Just(SHARED_PAYLOAD_BYTES + 5)], 1..8),
            kept in any::<prop::sample::Index>(),
            writes in prop::collection::vec(0..6000usize, 1..4),
        ) {
            let (mut outbox, mut plain, mut ends) = (Outbox::default(), Vec::new(), Vec::new());
            for (number, size) in sizes.into_iter().enumerate() {
                let bytes = Arc::new((0..size).map(|index| (index + number) as u8).collect::<Vec<_>>());
                outbox.push(Payload::of(&bytes, |bytes| bytes, Vec::len));
                plain.extend_from_slice(&bytes);
                ends.push(plain.len());
            }
            outbox.truncate(*kept.get(&ends));
            plain.truncate(*kept.get(&ends));
            for written in writes {
                let written = written.min(plain.len());
                outbox.consume(written);
                plain.drain(..written);
                prop_assert_eq!((outbox.len(), outbox.is_blocked()), (plain.len(), !plain.is_empty()));
                prop_assert!(outbox.to_vec() == plain);
            }
        }
    }
}
