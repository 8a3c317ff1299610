//! A message from one of Centrifugo's SDKs gives the same commands however it is grouped, or an error that does not
//! quote it. Each input is tried in both formats.

#![no_main]
#![allow(dead_code)]

// The gateway's own files, without the hundreds of crates that its library would bring into the build.
#[path = "../../src/refusal.rs"]
mod refusal;

#[path = "../../src/dialect"]
mod dialect {
    pub mod call;
    pub mod centrifuge {
        pub mod commands;
        pub mod format;
        pub mod messages;
    }
}

use dialect::{
    call::Call,
    centrifuge::{
        commands::{self, Parsed},
        format::{Format, MAX_COMMANDS_PER_MESSAGE},
    },
};
use prost::Message;

fn check(format: Format, message: &[u8]) {
    let commands = match format.decode(message) {
        Ok(commands) => commands,
        Err(refusal) => return assert!(refusal.message.len() < 80 && refusal.message.is_ascii()),
    };
    assert!(commands.len() <= MAX_COMMANDS_PER_MESSAGE);
    let skip_space = |bytes| if format == Format::Json { <[u8]>::trim_ascii_start(bytes) } else { bytes };
    let mut rest = skip_space(message);
    for (command, size) in commands {
        let alone = [(command.clone(), size)];
        assert!(format.decode(&rest[..size]).is_ok_and(|read| read == alone), "a neighbour changed it");
        rest = skip_space(&rest[size..]);

        let again = Format::Protobuf.decode(&command.encode_length_delimited_to_vec());
        assert!(again.is_ok_and(|read| read.len() == 1 && read[0].0 == command));

        let id = command.id;
        match commands::parse(command) {
            Parsed::Call(call) => {
                assert_eq!(call.id, id);
                // A call that waits in an upgrade has to be read back by the successor.
                let saved = serde_json::to_string(&call).expect("a call can be saved");
                let restored: Call = serde_json::from_str(&saved).expect("and restored");
                assert_eq!(format!("{restored:?}"), format!("{call:?}"));
            }
            Parsed::Refused { id: answered, .. } => assert_eq!(answered, id),
            Parsed::Pong | Parsed::OneWay | Parsed::WithoutId => assert_eq!(id, 0, "it gets no answer"),
        }
    }
    assert!(rest.is_empty(), "a part of the message was skipped");
}

libfuzzer_sys::fuzz_target!(|message: &[u8]| {
    check(Format::Json, message);
    check(Format::Protobuf, message);
});
