//! Reads Redis's protocol in place. The client library builds a tree of owned values for each reply, which took a
//! third of the node's time in a reconnect. So replies that come in bulk are read here, and only the others go to it.

use std::io;

/// Finds where each reply ends. It keeps its place, so a large reply is gone through once however it arrives.
#[derive(Default)]
pub struct Framer {
    scanned: usize,
    /// Values that the reply still lacks, or 0 between replies.
    missing: usize,
}

impl Framer {
    /// The length of the reply at the start of `input`, once all of it is there. Until then, each call must get
    /// the same start.
    pub fn reply_length(&mut self, input: &[u8]) -> io::Result<Option<usize>> {
        self.missing = self.missing.max(1);
        while self.missing > 0 {
            let Some((length, children)) = measure(&input[self.scanned..])? else { return Ok(None) };
            self.scanned += length;
            self.missing = (self.missing - 1).saturating_add(children);
        }
        Ok(Some(std::mem::take(&mut self.scanned)))
    }
}

/// How many bytes the first value has of its own, and how many values follow as its parts.
fn measure(input: &[u8]) -> io::Result<Option<(usize, usize)>> {
    let garbled = || io::Error::new(io::ErrorKind::InvalidData, "the answer is not in Redis's protocol");
    if input.first().is_some_and(|kind| !b"+-:,(#_$=!*~>%|".contains(kind)) {
        return Err(garbled());
    }
    let mut rest = Values(input);
    let Some((kind, line)) = rest.line() else { return Ok(None) };
    let header = input.len() - rest.0.len();
    let count = || number(line).map(|count| count as usize).ok_or_else(garbled);
    let (length, children) = match kind {
        b'$' | b'*' if line == b"-1" => (header, 0),
        b'$' | b'=' | b'!' => (header + count()? + 2, 0),
        b'*' | b'~' | b'>' => (header, count()?),
        b'%' => (header, 2 * count()?),
        // Attributes are a map that comes before the value that it describes.
        b'|' => (header, 2 * count()? + 1),
        _ => (header, 0),
    };
    Ok((length <= input.len()).then_some((length, children)))
}

/// Gives `None` for anything but 1 to 18 digits, so sums of a few cannot overflow.
pub fn number(digits: &[u8]) -> Option<u64> {
    let add = |sum: u64, digit: &u8| digit.is_ascii_digit().then(|| sum * 10 + u64::from(digit - b'0'));
    (1..=18).contains(&digits.len()).then(|| digits.iter().try_fold(0, add))?
}

/// The unread values of a whole reply. Each method gives `None` if the next value is of another type.
#[derive(Clone, Copy)]
pub struct Values<'a>(pub &'a [u8]);

impl<'a> Values<'a> {
    /// Enters an array or a push, and gives the number of its elements.
    pub fn array(&mut self) -> Option<usize> {
        let (b'*' | b'>', count) = self.line()? else { return None };
        Some(number(count)? as usize)
    }

    pub fn number(&mut self) -> Option<u64> {
        let (b':', digits) = self.line()? else { return None };
        number(digits)
    }

    pub fn text(&mut self) -> Option<&'a [u8]> {
        match self.line()? {
            (b'+', text) => Some(text),
            (b'$', length) => {
                let (text, rest) = self.0.split_at_checked(number(length)? as usize)?;
                self.0 = rest.get(2..)?;
                Some(text)
            }
            _ => None,
        }
    }

    /// Takes the next value whole, whatever its type.
    pub fn value(&mut self) -> Option<Self> {
        let (value, rest) = self.0.split_at(Framer::default().reply_length(self.0).ok()??);
        self.0 = rest;
        Some(Self(value))
    }

    pub fn is_null(self) -> bool {
        matches!(self.0, b"_\r\n" | b"$-1\r\n" | b"*-1\r\n")
    }

    fn line(&mut self) -> Option<(u8, &'a [u8])> {
        let end = self.0.iter().position(|byte| *byte == b'\n')?;
        let (line, rest) = self.0.split_at(end + 1);
        self.0 = rest;
        Some((line[0], line.get(1..end.saturating_sub(1)).unwrap_or_default()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const REPLIES: [&[u8]; 9] = [
        b"+OK\r\n",
        b"-MOVED 1 a:1\r\n",
        b"_\r\n",
        b"$-1\r\n",
        b"$0\r\n\r\n",
        b"*0\r\n",
        b"%2\r\n+a\r\n:-1\r\n+b\r\n~1\r\n,1.5\r\n",
        b"|1\r\n+ttl\r\n:1\r\n=6\r\ntxt:\r\n\r\n",
        b">3\r\n$8\r\nsmessage\r\n$1\r\na\r\n$6\r\n*9\r\n\r\n\r\n",
    ];

    proptest! {
        #[test]
        fn replies_are_found_however_the_stream_is_cut(
            sent in prop::collection::vec(prop::sample::select(&REPLIES[..]), 1..12),
            read_size in 1..40usize,
        ) {
            let (mut framer, mut input, mut found) = (Framer::default(), Vec::new(), Vec::new());
            for read in sent.concat().chunks(read_size) {
                input.extend_from_slice(read);
                while let Some(length) = framer.reply_length(&input).unwrap() {
                    found.push(input.drain(..length).collect::<Vec<_>>());
                }
            }
            prop_assert_eq!(found, sent);
        }

        #[test]
        fn any_input_is_measured_within_its_length_or_refused(input in "([*$%|>:_+-]?(-1|[0-9]{0,20})\r?\n?){0,8}") {
            let input = input.as_bytes();
            let length = Framer::default().reply_length(input).ok().flatten();
            prop_assert_eq!(Values(input).value().map(|value| value.0.len()), length);
            prop_assert!(Values(input).text().is_none_or(|text| text.len() < input.len()));
        }
    }

    #[test]
    fn another_protocol_is_refused_at_its_first_byte() {
        assert!(Framer::default().reply_length(b"H").is_err());
    }

    #[test]
    fn values_are_read_in_order_and_can_be_passed_over() {
        let mut values = Values(b"*3\r\n*1\r\n_\r\n:42\r\n$2\r\n\r\n\r\n");
        assert_eq!(values.array(), Some(3));
        assert_eq!(values.value().unwrap().0, b"*1\r\n_\r\n");
        assert_eq!((values.number(), values.text()), (Some(42), Some(&b"\r\n"[..])));
    }
}
