//! Keeps a channel's events within its retention.

use rusqlite::{OptionalExtension, Result, params};

use super::{
    reads::{self, RetentionMark, StoredHead},
    transaction::{Change, micros},
};
use crate::config::Retention;

/// Drops the oldest events until the rest are within every bound, and gives the oldest that is left. `newest` always stays.
pub fn trim(
    change: &Change,
    channel: &str,
    stored: &StoredHead,
    newest: RetentionMark,
    retention: &Retention,
) -> Result<RetentionMark> {
    let min_stamp = change.now.saturating_sub(micros(retention.age)).max(stored.head.born);
    let min_offset = newest.position.offset.saturating_sub(retention.events as u64) + 1;
    let min_bytes_before = stored.total_bytes.saturating_sub(retention.bytes as u64);
    let RetentionMark { position, bytes_before } = stored.oldest;
    if position.stamp >= min_stamp && position.offset >= min_offset && bytes_before >= min_bytes_before {
        return Ok(stored.oldest);
    }

    let deletable_after = change.deletable_after(channel);
    let sql = "SELECT event_offset, stamp, bytes_before FROM events
               WHERE channel = ?1 AND stamp >= ?2 AND event_offset >= ?3 AND bytes_before >= ?4
               ORDER BY stamp LIMIT 1";
    let bounds = params![channel, min_stamp.max(deletable_after + 1), min_offset, min_bytes_before];
    let found = (change.connection.prepare_cached(sql)?).query_row(bounds, |row| {
        Ok(RetentionMark { position: reads::position(row)?, bytes_before: row.get(2)? })
    });
    let oldest = found.optional()?.unwrap_or(newest);
    let sql = "DELETE FROM events WHERE channel = ?1 AND stamp > ?2 AND stamp < ?3";
    change.run(sql, params![channel, deletable_after, oldest.position.stamp])?;
    Ok(oldest)
}
