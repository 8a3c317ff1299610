//! The protocol's number for each of Segue's reasons. The number decides what an SDK does next.

use segue_protocol::Code;

use super::messages::Error;
use crate::dialect::answer::Decline;

/// The SDK stays unsubscribed.
pub const UNSUBSCRIBED_BY_SERVER: u32 = 2000;
/// The SDK subscribes again from its position.
pub const INSUFFICIENT_STATE: u32 = 2500;
pub const CLOSE_NOT_AVAILABLE: u16 = 3508;

/// The error of a command, and the close code. An SDK comes back after a close below 3500, and stops otherwise.
fn numbers(code: Code) -> (u32, u16) {
    match code {
        Code::BadRequest => (107, 3501),
        Code::TooLarge => (106, 3501),
        Code::Unauthorized => (101, 3500),
        // After the close the SDK presents the same token, and the error then makes it fetch a new one.
        Code::TokenExpired => (109, 3005),
        Code::Revoked => (101, 3503),
        Code::Forbidden => (103, 3507),
        Code::ChannelEnded => (108, CLOSE_NOT_AVAILABLE),
        Code::Draining => (100, 3001),
        Code::OverCapacity | Code::RateLimited => (111, 3013),
        Code::TooSlow => (100, 3008),
        Code::Timeout => (100, 3012),
        other if other.is_temporary() => (100, 3004),
        _ => (107, 3501),
    }
}

pub fn close_code(code: Code) -> u16 {
    numbers(code).1
}

pub fn refused(code: Code, message: &str) -> Error {
    // An SDK stops for good if a refresh fails with an error that is not temporary.
    let temporary = code.is_temporary() || code == Code::TokenExpired;
    Error { code: numbers(code).0, message: message.into(), temporary }
}

pub fn declined(decline: Decline) -> Error {
    let (code, message) = match decline {
        Decline::UnknownMethod => (104, "this gateway does not know the command".into()),
        Decline::AlreadySubscribed => (105, "this socket is already subscribed to the channel".into()),
        Decline::NotOffered(feature) => (108, format!("this gateway does not offer {feature}")),
        Decline::Gap => (112, "the channel cannot be read on from that position".into()),
    };
    Error { code, message, temporary: false }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_sdk_comes_back_exactly_when_that_or_a_new_token_can_help() {
        for &code in Code::ALL {
            let can_help = code.is_temporary() || code == Code::TokenExpired;
            let codes = if can_help { 3000..3500 } else { 3500..4000 };
            assert!(codes.contains(&close_code(code)), "{code:?}");
            assert_eq!(refused(code, "").code == 109, code == Code::TokenExpired);
        }
    }
}
