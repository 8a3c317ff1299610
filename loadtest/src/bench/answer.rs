//! Finds the end of an HTTP answer to a publish.

use anyhow::{Result, bail};
use memchr::memchr_iter;

const LAST_CHUNK: &[u8] = b"\r\n0\r\n\r\n";

/// Where the body starts, once all of it is in `bytes`. A chunked body keeps its framing: only the answers to
/// arrays are long enough to be chunked, and nothing reads those.
pub fn body_start(bytes: &[u8]) -> Result<Option<usize>> {
    let (mut start, mut length, mut is_chunked) = (0, None, false);
    for end in memchr_iter(b'\n', bytes) {
        let line = bytes[start..end].trim_ascii_end();
        start = end + 1;
        if let Some(value) = header(line, "content-length:") {
            length = Some(str::from_utf8(value)?.parse::<usize>()?);
        }
        is_chunked |= header(line, "transfer-encoding:").is_some();
        if line.is_empty() {
            let is_whole = match length {
                Some(length) => bytes.len() >= start + length,
                None if is_chunked => bytes.ends_with(LAST_CHUNK),
                None => bail!("the answer to a publish has no Content-Length"),
            };
            return Ok(is_whole.then_some(start));
        }
    }
    Ok(None)
}

fn header<'a>(line: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let (start, value) = line.split_at_checked(name.len())?;
    start.eq_ignore_ascii_case(name.as_bytes()).then(|| value.trim_ascii())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_is_whole_only_with_its_last_byte() {
        for (header, body) in
            [("Content-Length: 2", "{}"), ("transfer-encoding: chunked", "2\r\n{}\r\n0\r\n\r\n")]
        {
            let answer = format!("HTTP/1.1 200 OK\r\n{header}\r\n\r\n{body}").into_bytes();
            assert_eq!(body_start(&answer).unwrap(), Some(answer.len() - body.len()));
            assert!((0..answer.len()).all(|cut| body_start(&answer[..cut]).unwrap().is_none()));
        }
    }
}
