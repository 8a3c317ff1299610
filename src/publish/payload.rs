//! Puts a payload on one line without reinterpreting it: digits, key order and strings stay as written.

use std::borrow::Cow;

use segue_protocol::Code;
use serde_json::value::RawValue;

use crate::refusal::Refusal;

/// `field` names the payload in errors.
pub fn one_line(
    field: &str,
    data: &RawValue,
    max_bytes: usize,
    max_depth: usize,
) -> Result<Box<RawValue>, Refusal> {
    let json = data.get();
    let mut line = String::new();
    let (mut depth, mut copied_to) = (0, 0);
    let mut bytes = json.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'"' => _ = bytes.nth(rest_of_string(&json.as_bytes()[at + 1..])),
            b' ' | b'\t' | b'\n' | b'\r' => {
                line.push_str(&json[copied_to..at]);
                copied_to = at + 1;
            }
            b'[' | b'{' if depth == max_depth => {
                return Err(Refusal::new(
                    Code::TooLarge,
                    format!("`{field}` is nested deeper than the limit of {depth}"),
                ));
            }
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
    }
    let mut line = if copied_to == 0 { Cow::Borrowed(json) } else { Cow::Owned(line + &json[copied_to..]) };

    let size = line.len();
    if size > max_bytes {
        return Err(Refusal::new(
            Code::TooLarge,
            format!("`{field}` has {size} bytes, and the limit is {max_bytes}"),
        ));
    }
    // Some line readers split at these. Valid JSON has them only inside strings, where escaping changes nothing.
    if !line.is_ascii() && line.contains(['\u{85}', '\u{2028}', '\u{2029}']) {
        line = line
            .replace('\u{85}', "\\u0085")
            .replace('\u{2028}', "\\u2028")
            .replace('\u{2029}', "\\u2029")
            .into();
    }
    Ok(match line {
        Cow::Borrowed(_) => data.to_owned(),
        Cow::Owned(line) => {
            RawValue::from_string(line).expect("taking blanks from between tokens leaves JSON valid")
        }
    })
}

/// How many bytes come before the quote that closes a string.
fn rest_of_string(text: &[u8]) -> usize {
    let mut at = 0;
    while let Some(found) = text.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        if text[at + found] == b'"' {
            return at + found;
        }
        at += found + 2;
    }
    text.len()
}
