//! Records as the scripts write them: one a line, in the log and on pub/sub alike.

use segue_protocol::Position;

use super::resp::{self, Values};
use crate::store::{Body, Record};

/// Leaves out damaged lines. If one was an event, readers find the chain broken and report a gap.
pub fn parse(lines: &[u8]) -> impl Iterator<Item = Record> {
    let mut start = 0;
    let ends = memchr::memchr_iter(b'\n', lines).chain([lines.len()]);
    ends.filter_map(move |end| record(&lines[std::mem::replace(&mut start, end + 1)..end]))
}

/// The record in one entry of an `XRANGE` answer, and the length of its line.
pub fn of_entry(mut entry: Values<'_>) -> Option<(Record, usize)> {
    let (_parts, _id, _fields) = (entry.array()?, entry.text()?, entry.array()?);
    let (b"r", line) = (entry.text()?, entry.text()?) else { return None };
    Some((record(line)?, line.len()))
}

/// The position before a record, of which only the start need be given.
pub fn previous_of(line: &[u8]) -> Option<Position> {
    positions(&mut fields(line)).map(|(_, previous)| previous)
}

fn record(line: &[u8]) -> Option<Record> {
    let mut fields = fields(line);
    let (position, previous) = positions(&mut fields)?;
    let end = resp::number(fields.next()?)? == 1;
    let body = Body::from_json(str::from_utf8(fields.nth(1)?).ok()?)?;
    Some(Record { position, previous, end, body })
}

fn fields(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.splitn(6, |byte| *byte == b' ')
}

/// A record's own position, and its predecessor's.
fn positions<'a>(fields: &mut impl Iterator<Item = &'a [u8]>) -> Option<(Position, Position)> {
    let mut number = || resp::number(fields.next()?).filter(|number| *number < 1 << 53);
    let position = Position { offset: number()?, stamp: number()? };
    let previous = Position { offset: position.offset.checked_sub(1)?, stamp: number()? };
    (previous.stamp < position.stamp).then_some((position, previous))
}
