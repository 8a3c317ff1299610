//! Changes. Each runs inside the writer's transaction.

use std::sync::Arc;

use rusqlite::{Connection, Result, params};
use segue_protocol::Position;

use super::{
    reads::{self, RetentionMark, StoredHead},
    transaction::{Change, Notice, micros},
    trim::trim,
};
use crate::{
    config::Retention,
    store::{Append, Appended, Body, Head, IDEMPOTENCY_WINDOW, Page, Read, Record, log::state_size},
};

pub fn append(change: &mut Change, append: &Append) -> Result<Vec<Appended>> {
    let Change { connection, now, .. } = *change;
    let Append { channel, events, retention, only_if_idle } = append;
    let mut stored = living_head(change, channel)?.unwrap_or_else(|| new_head(now));
    let last = stored.head.position;
    let busy = only_if_idle.is_some_and(|idle| last.offset == 0 || now < last.stamp + micros(idle));

    let (mut outcomes, mut records) = (Vec::with_capacity(events.len()), Vec::new());
    let mut newest = stored.oldest;
    for event in events {
        let key = event.idempotency_key.as_deref();
        if let Some(first) =
            key.map(|key| reads::position_of(connection, channel, key, now)).transpose()?.flatten()
        {
            outcomes.push(Appended::Duplicate(first));
            continue;
        }
        if stored.head.ended || busy {
            outcomes.push(Appended::Refused);
            continue;
        }
        if !change_state(change, channel, &event.body, &mut stored.head, retention)? {
            outcomes.push(Appended::StateFull);
            continue;
        }
        let previous = stored.head.position;
        let position = Position { offset: previous.offset + 1, stamp: now.max(previous.stamp + 1) };
        let Position { offset, stamp } = position;
        let body = event.body.to_json();
        // With OR FAIL, SQLite keeps no journal for undoing the statement. Any error undoes the whole transaction.
        let sql =
            "INSERT OR FAIL INTO events (channel, event_offset, stamp, previous_stamp, ends, bytes_before, body)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)";
        let row = params![&**channel, offset, stamp, previous.stamp, event.end, stored.total_bytes, body];
        connection.prepare_cached(sql)?.execute(row)?;
        if let Some(key) = key {
            let sql = "INSERT OR REPLACE INTO idempotency (channel, key, event_offset, stamp, expires_at)
                       VALUES (?1, ?2, ?3, ?4, ?5)";
            let row = params![&**channel, key, offset, stamp, now + micros(IDEMPOTENCY_WINDOW)];
            connection.prepare_cached(sql)?.execute(row)?;
        }
        newest = RetentionMark { position, bytes_before: stored.total_bytes };
        if records.is_empty() && stored.events_expire_at.is_none() {
            stored.oldest = newest;
        }
        stored.head = Head { position, ended: event.end, ..stored.head };
        stored.total_bytes += body.len() as u64;
        outcomes.push(Appended::Stored(position));
        records.push(Record { position, previous, end: event.end, body: event.body.clone() });
    }

    if !records.is_empty() {
        stored.oldest = trim(change, channel, &stored, newest, retention)?;
        advance_head(change, channel, stored, retention)?;
        change.notices.push((channel.clone(), Notice::Events(records)));
    }
    Ok(outcomes)
}

/// Saves the head after an append. Its two times of expiry are indexed, and moving them costs more than all the
/// rest. So they are set a little late, and then left alone until they would be early.
fn advance_head(change: &Change, channel: &str, mut stored: StoredHead, retention: &Retention) -> Result<()> {
    let (events_due, head_due) =
        (change.now + micros(retention.age), change.now + micros(retention.cursor_ttl));
    let head_margin = micros(retention.renewal_margin());
    let margin = head_margin / 4;
    let are_times_right =
        stored.events_expire_at.is_some_and(|at| (events_due..=events_due + margin).contains(&at))
            && (head_due..=head_due + head_margin).contains(&stored.expires_at);
    if !are_times_right {
        (stored.events_expire_at, stored.expires_at) = (Some(events_due + margin), head_due + margin);
        return save_head(change.connection, channel, &stored);
    }
    let StoredHead { head: Head { position, ended, state_bytes, .. }, total_bytes, oldest, .. } = stored;
    let sql = "UPDATE OR FAIL heads SET last_offset = ?2, stamp = ?3, ended = ?4, total_bytes = ?5, state_bytes = ?6,
                                        oldest_offset = ?7, oldest_stamp = ?8, oldest_bytes_before = ?9
               WHERE channel = ?1";
    let row = params![
        channel,
        position.offset,
        position.stamp,
        ended,
        total_bytes,
        state_bytes,
        oldest.position.offset,
        oldest.position.stamp,
        oldest.bytes_before
    ];
    change.run(sql, row).map(drop)
}

/// Applies the event's key, if it has one. Gives `false`, and changes nothing, if the state has no room.
fn change_state(
    change: &Change,
    channel: &str,
    body: &Body,
    head: &mut Head,
    retention: &Retention,
) -> Result<bool> {
    let Some(prefix) = body.state_prefix() else { return Ok(true) };
    let sql =
        "SELECT octet_length(prefix) + octet_length(data) + 1 FROM state WHERE channel = ?1 AND prefix = ?2";
    let old_bytes = change.number(sql, [channel, &prefix])? as usize;
    let data = Some(body.data.get()).filter(|data| *data != "null");
    let new_bytes = data.map_or(0, |data| prefix.len() + data.len() + 1);
    let size = state_size(head.state_bytes.saturating_sub(1 + old_bytes) + new_bytes);
    if new_bytes > old_bytes && size > retention.state_bytes {
        return Ok(false);
    }
    match data {
        Some(data) => change.run(
            "INSERT INTO state (channel, prefix, data) VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET data = ?3",
            [channel, &prefix, data],
        )?,
        None => change.run("DELETE FROM state WHERE channel = ?1 AND prefix = ?2", [channel, &prefix])?,
    };
    head.state_bytes = size;
    Ok(true)
}

pub fn erase(change: &mut Change, channel: &Arc<str>) -> Result<Option<Head>> {
    // Also the events that expiry had to leave. If they still cannot be deleted, the caller must know.
    change.run("DELETE FROM events WHERE channel = ?1", [channel])?;
    let Some(mut stored) = living_head(change, channel)? else { return Ok(None) };
    let stamp = stored.head.position.stamp;
    (stored.head.state_bytes, stored.head.erased, stored.events_expire_at) = (0, stamp, None);
    save_head(change.connection, channel, &stored)?;
    change.run("DELETE FROM state WHERE channel = ?1", [channel])?;
    change
        .run("INSERT OR REPLACE INTO erasures (channel, stamp) VALUES (?1, ?2)", params![channel, stamp])?;
    change
        .notices
        .push((channel.clone(), Notice::Erased { stamp, row: change.connection.last_insert_rowid() }));
    Ok(Some(stored.head))
}

pub fn create(change: &mut Change, read: &Read) -> Result<Option<Page>> {
    let Change { connection, now, .. } = *change;
    if living_head(change, &read.channel)?.is_none() {
        save_head(connection, &read.channel, &new_head(now))?;
        renew(change, read)?;
    }
    Ok(reads::page(connection, read, now)?.map(|found| found.page))
}

pub fn renew(change: &mut Change, read: &Read) -> Result<()> {
    let retention = &read.retention;
    let until =
        |has_events| change.now + micros(retention.head_lifetime(has_events) + retention.renewal_margin());
    let sql = "UPDATE heads SET expires_at = iif(last_offset > 0, ?2, ?3) WHERE channel = ?1";
    change.connection.prepare_cached(sql)?.execute(params![&*read.channel, until(true), until(false)])?;
    Ok(())
}

fn new_head(now: u64) -> StoredHead {
    let head = Head::new(now);
    let oldest = RetentionMark { position: head.position, bytes_before: 0 };
    StoredHead { head, total_bytes: 0, events_expire_at: None, expires_at: now, oldest }
}

/// The channel's head, after removing whatever of the channel has expired.
pub fn living_head(change: &Change, channel: &str) -> Result<Option<StoredHead>> {
    let Some(mut stored) = reads::head(change.connection, channel)? else { return Ok(None) };
    let forgotten = stored.expires_at <= change.now;
    if forgotten || stored.events_expire_at.is_some_and(|at| at <= change.now) {
        let sql = "DELETE FROM events WHERE channel = ?1 AND stamp > ?2";
        change.run(sql, params![channel, change.deletable_after(channel)])?;
        if forgotten {
            change.run("DELETE FROM heads WHERE channel = ?1", [channel])?;
            return Ok(None);
        }
        stored.events_expire_at = None;
        save_head(change.connection, channel, &stored)?;
    }
    Ok(Some(stored))
}

fn save_head(connection: &Connection, channel: &str, stored: &StoredHead) -> Result<()> {
    let StoredHead { head, total_bytes, events_expire_at, expires_at, oldest } = stored;
    let Head { position, born, ended, state_bytes, erased } = head;
    // An upsert, unlike a replace, leaves alone the columns that a later format adds.
    let sql = "INSERT INTO heads (channel, last_offset, stamp, born, ended, total_bytes, events_expire_at, expires_at,
                                  state_bytes, erased, oldest_offset, oldest_stamp, oldest_bytes_before)
               VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13)
               ON CONFLICT DO UPDATE SET last_offset = ?2, stamp = ?3, ended = ?5, total_bytes = ?6,
                                         events_expire_at = ?7, expires_at = ?8, state_bytes = ?9, erased = ?10,
                                         oldest_offset = ?11, oldest_stamp = ?12, oldest_bytes_before = ?13";
    let row = params![
        channel,
        position.offset,
        position.stamp,
        born,
        ended,
        total_bytes,
        events_expire_at,
        expires_at,
        state_bytes,
        erased,
        oldest.position.offset,
        oldest.position.stamp,
        oldest.bytes_before
    ];
    connection.prepare_cached(sql)?.execute(row)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::{collections::HashMap, time::Duration};

    use serde_json::value::to_raw_value;

    use super::{super::file, *};
    use crate::store::NewEvent;

    #[test]
    fn every_append_leaves_exactly_what_retention_allows_and_expires_nothing_early() {
        let folder = tempfile::tempdir().unwrap();
        let connection = &file::open(folder.path()).unwrap().writing;
        connection.execute_batch("BEGIN").unwrap();
        let (mut now, mut kept) = (1_000_000_000, Vec::<(u64, usize)>::new());
        for step in 0..600 {
            // Each bound is the tightest in turn. Steps are shorter and longer than the margin, and than the age.
            let (seconds, events, bytes) =
                [(160, 5, 9999), (160, 99, 400), (160, 99, 9999), (16, 99, 9999)][step / 50 % 4];
            let age = Duration::from_secs(seconds);
            let retention = Retention { age, cursor_ttl: age * 100, events, bytes, state_bytes: 0 };
            now += 1_000_000 * if step % 97 == 0 { 200 } else { [1, 2, 7, 1, 9][step % 5] };
            let body = Body::new(None, to_raw_value(&"x".repeat(step % 7 * 20)).unwrap());
            // The first event follows a head that was made in the same microsecond.
            kept.push((now + u64::from(step == 0), body.to_json().len()));
            while kept.len() > events
                || kept[0].0 < now - micros(age)
                || kept.iter().map(|(_, size)| size).sum::<usize>() > bytes
            {
                kept.remove(0);
            }

            let event = NewEvent { body, end: false, idempotency_key: None, queued: None };
            let mut change = Change { connection, now, notices: Vec::new(), undeletable: &HashMap::new() };
            append(&mut change, &Append::new("a".into(), vec![event], retention)).unwrap();
            let stamps = change.rows("SELECT stamp FROM events ORDER BY id", [], |row| row.get::<_, u64>(0));
            assert_eq!(stamps.unwrap(), Vec::from_iter(kept.iter().map(|(stamp, _)| *stamp)), "step {step}");
            let stored = reads::head(connection, "a").unwrap().unwrap();
            let events_last = stored.events_expire_at.unwrap() - now;
            assert!((micros(age)..=micros(age + age / 16)).contains(&events_last), "step {step}");
            assert!(stored.expires_at >= now + micros(retention.cursor_ttl), "step {step}");
        }
    }
}
