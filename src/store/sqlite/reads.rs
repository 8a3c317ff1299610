//! Queries.

use rusqlite::{Connection, OptionalExtension, Result, Row, params};
use segue_protocol::Position;
use serde_json::value::RawValue;

use super::damage::{blame, is_damage};
use crate::store::{Body, Head, Page, Read, Record, Span, log::state_of, throttle::log_failure};

/// The columns that `record` reads, in its order.
pub const RECORD_COLUMNS: &str = "event_offset, stamp, previous_stamp, ends, body";

pub struct StoredHead {
    pub head: Head,
    pub total_bytes: u64,
    pub events_expire_at: Option<u64>,
    pub expires_at: u64,
    /// No event that is kept is before this one.
    pub oldest: RetentionMark,
}

/// Where an event lies, by each measure that retention uses.
#[derive(Clone, Copy)]
pub struct RetentionMark {
    pub position: Position,
    pub bytes_before: u64,
}

pub struct Found {
    /// A damaged state is left out.
    pub page: Page,
    pub expires_at: u64,
}

/// The head as stored, even if it has expired and awaits the sweep.
pub fn head(connection: &Connection, channel: &str) -> Result<Option<StoredHead>> {
    let sql = "SELECT last_offset, stamp, born, ended, total_bytes, events_expire_at, expires_at, state_bytes, erased,
                      oldest_offset, oldest_stamp, oldest_bytes_before
               FROM heads WHERE channel = ?1";
    let stored = connection.prepare_cached(sql)?.query_row([channel], |row| {
        Ok(StoredHead {
            head: Head {
                position: position(row)?,
                born: row.get(2)?,
                ended: row.get(3)?,
                state_bytes: row.get(7)?,
                erased: row.get(8)?,
            },
            total_bytes: row.get(4)?,
            events_expire_at: row.get(5)?,
            expires_at: row.get(6)?,
            oldest: RetentionMark {
                position: Position { offset: row.get(9)?, stamp: row.get(10)? },
                bytes_before: row.get(11)?,
            },
        })
    });
    stored.optional()
}

/// Must run inside a transaction, so that the events and the head are of one instant.
pub fn page(connection: &Connection, read: &Read, now: u64) -> Result<Option<Found>> {
    let Some(stored) = head(connection, &read.channel)?.filter(|stored| stored.expires_at > now) else {
        return Ok(None);
    };
    let head = stored.head;
    // Damage can keep events from before the channel was forgotten in the file.
    let start = Position { offset: 0, stamp: head.born };
    let first_of_last = |count| {
        let offset = head.position.offset.saturating_sub(count);
        records(connection, &read.channel, Position { offset, ..start }, 1, 1)
    };
    let records = match read.span {
        _ if stored.events_expire_at.is_none_or(|at| at <= now) => Vec::new(),
        Span::Head | Span::State => Vec::new(),
        Span::After { stamp, events, bytes } => records(
            connection,
            &read.channel,
            Position { stamp: stamp.max(head.born), ..start },
            events,
            bytes,
        )?,
        Span::Newest => first_of_last(1)?,
        Span::BeforeLast(count) => first_of_last(count)?,
    };
    let mut page = Page::new(head, stored.total_bytes, records);
    match read.span {
        Span::State => page.state = state(connection, &read.channel)?,
        Span::BeforeLast(_) => page.start = page.records.pop().map(|first| first.previous),
        _ => {}
    }
    Ok(Some(Found { page, expires_at: stored.expires_at }))
}

fn state(connection: &Connection, channel: &str) -> Result<Option<Box<RawValue>>> {
    let sql = "SELECT coalesce(group_concat(prefix || data, ','), '') FROM state WHERE channel = ?1";
    connection
        .prepare_cached(sql)?
        .query_row([channel], |row| Ok(row.get_ref(0)?.as_str().ok().and_then(state_of)))
}

/// The events whose stamp and offset are both above those of `after`.
fn records(
    connection: &Connection,
    channel: &str,
    mut after: Position,
    max_events: usize,
    max_bytes: usize,
) -> Result<Vec<Record>> {
    const FOLLOWING: &str =
        "FROM events WHERE channel = ?1 AND stamp > ?2 AND event_offset > ?3 ORDER BY stamp";
    let mut query = connection.prepare_cached(&format!("SELECT {RECORD_COLUMNS} {FOLLOWING}"))?;
    let mut rows = query.query(params![channel, after.stamp, after.offset])?;
    let (mut records, mut bytes) = (Vec::new(), 0);
    while records.len() < max_events && bytes < max_bytes {
        match rows.next() {
            Ok(None) => break,
            Ok(Some(row)) => {
                after.stamp = row.get::<_, u64>(1).map_or(after.stamp, |stamp| stamp.max(after.stamp));
                if let Some(record) = record(row) {
                    bytes += record.body.data.get().len();
                    records.push(record);
                }
            }
            // The index alone gives the stamp of the unreadable row, so the read can go on behind it.
            Err(error) if is_damage(&error) => {
                log_failure("read", &blame(Some(channel), error));
                let values = params![channel, after.stamp, after.offset];
                after.stamp =
                    connection.query_row(&format!("SELECT stamp {FOLLOWING}"), values, |row| row.get(0))?;
                drop(rows);
                rows = query.query(params![channel, after.stamp, after.offset])?;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(records)
}

/// Where the event with this idempotency key was stored.
pub fn position_of(connection: &Connection, channel: &str, key: &str, now: u64) -> Result<Option<Position>> {
    let sql =
        "SELECT event_offset, stamp FROM idempotency WHERE channel = ?1 AND key = ?2 AND expires_at > ?3";
    connection.prepare_cached(sql)?.query_row(params![channel, key, now], position).optional()
}

pub fn position(row: &Row) -> Result<Position> {
    Ok(Position { offset: row.get(0)?, stamp: row.get(1)? })
}

/// Gives `None` for a damaged row. Readers then find the chain broken, and report a gap.
pub fn record(row: &Row) -> Option<Record> {
    let position = position(row).ok()?;
    let previous = Position { offset: position.offset.checked_sub(1)?, stamp: row.get(2).ok()? };
    let body = Body::from_json(row.get_ref(4).ok()?.as_str().ok()?)?;
    Some(Record { position, previous, end: row.get(3).ok()?, body })
}
