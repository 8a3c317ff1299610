//! Writes a command straight in Redis's protocol. The client library collects the arguments and then copies them
//! into that form, which holds up every publish behind a large one. So the commands that carry events are written here.

use bytes::Bytes;

/// Room for `*`, the number of arguments, and the line's end.
const COUNT_BYTES: usize = 24;
/// What an argument of some megabytes takes besides its text.
pub const ARGUMENT_OVERHEAD: usize = 12;

#[derive(Default)]
pub struct Command {
    /// The number of arguments comes first and is known last, so this begins with room for it.
    bytes: Vec<u8>,
    count: usize,
}

impl Command {
    pub fn new(name: &str, capacity: usize) -> Self {
        let mut command = Self { bytes: Vec::with_capacity(COUNT_BYTES + capacity), count: 0 };
        command.bytes.resize(COUNT_BYTES, 0);
        command.text(name);
        command
    }

    pub fn text(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        let text = text.as_ref();
        self.begin_argument(text.len(), text);
        self.bytes.extend_from_slice(b"\r\n");
        self
    }

    /// Writes an argument of this length as far as `start` goes.
    fn begin_argument(&mut self, length: usize, start: &[u8]) {
        for part in [b"$", itoa::Buffer::new().format(length).as_bytes(), b"\r\n", start] {
            self.bytes.extend_from_slice(part);
        }
        self.count += 1;
    }

    pub fn number(&mut self, number: impl itoa::Integer) -> &mut Self {
        self.text(itoa::Buffer::new().format(number))
    }

    pub fn pack(mut self) -> Bytes {
        let (mut start, mut digits) = (COUNT_BYTES, itoa::Buffer::new());
        for part in ["\r\n", digits.format(self.count), "*"] {
            start -= part.len();
            self.bytes[start..][..part.len()].copy_from_slice(part.as_bytes());
        }
        Bytes::from(self.bytes).slice(start..)
    }
}

/// Commands that are sent with nothing between them.
#[derive(Default)]
pub struct Batch {
    pub parts: Vec<Bytes>,
    pub count: usize,
}

impl Batch {
    /// Leaves `command` empty.
    pub fn add(&mut self, command: &mut Command) {
        self.parts.push(std::mem::take(command).pack());
        self.count += 1;
    }

    /// The command gets one more argument, which is `start` and `rest` joined. `rest` is not copied.
    pub fn add_ending_with(&mut self, command: &mut Command, start: &[u8], rest: &[Bytes]) {
        command.begin_argument(start.len() + rest.iter().map(Bytes::len).sum::<usize>(), start);
        self.add(command);
        self.parts.extend_from_slice(rest);
        self.parts.push(Bytes::from_static(b"\r\n"));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_command_is_packed_as_the_client_library_packs_it(arguments: Vec<(Vec<u8>, u64)>) {
            let (mut ours, mut theirs) = (Command::new("SET", 0), redis::cmd("SET"));
            for (text, number) in &arguments {
                ours.text(text).number(*number);
                theirs.arg(text).arg(number);
            }
            prop_assert_eq!(ours.pack(), theirs.get_packed_command());
        }

        #[test]
        fn a_batch_is_packed_as_the_client_library_packs_a_pipeline(start: Vec<u8>, rest: [Vec<u8>; 2]) {
            let (mut ours, mut theirs) = (Batch::default(), redis::pipe());
            ours.add_ending_with(Command::new("SET", 0).text("key"), &start, &rest.clone().map(Bytes::from));
            ours.add(&mut Command::new("EXEC", 0));
            theirs.cmd("SET").arg("key").arg([start, rest.concat()].concat()).cmd("EXEC");
            prop_assert_eq!((ours.parts.concat(), ours.count), (theirs.get_packed_pipeline(), theirs.len()));
        }
    }
}
