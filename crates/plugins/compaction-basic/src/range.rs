//! Where a conversation may be cut: never between a call and its result.

use std::sync::Arc;

use dsh_goal::Round;
use dsh_llm::{Message, Role, Source};

/// The runs that stay together: a message, with any results that answer it.
pub fn groups(messages: &[Arc<Message>]) -> impl DoubleEndedIterator<Item = &[Arc<Message>]> {
    messages.chunk_by(|_, next| matches!(next.source, Source::Tool { .. }))
}

pub fn tokens(messages: &[Arc<Message>]) -> u64 {
    messages.iter().map(|message| message.tokens()).sum()
}

/// Where the part begins that the model has not answered yet.
pub fn unread(messages: &[Arc<Message>]) -> usize {
    messages
        .iter()
        .rposition(|message| message.role == Role::Assistant)
        .map_or(0, |last| last + 1)
}

/// How many messages to summarise. The last reply and what follows it always stay, and so does as
/// much before them as fits in `retained` tokens.
pub fn oldest(messages: &[Arc<Message>], retained: u64) -> usize {
    let mut cut = unread(messages).saturating_sub(1);
    let mut kept = tokens(&messages[cut..]);
    for group in groups(&messages[..cut]).rev() {
        kept += tokens(group);
        if kept > retained {
            break;
        }
        cut -= group.len();
    }
    cut
}

/// How many messages to summarise after an overflow. If the last reply and the requests that got
/// none are the bulk, they go too, or no later request could ever fit.
pub fn after_overflow(messages: &[Arc<Message>]) -> usize {
    let cut = oldest(messages, 0);
    let is_request =
        |message: &Arc<Message>| message.is_human() || message.source.parse::<Round>().is_some();
    match messages.iter().rposition(is_request) {
        Some(newest)
            if newest > cut && tokens(&messages[cut..newest]) > tokens(&messages[..cut]) =>
        {
            newest
        }
        _ => cut,
    }
}

#[cfg(test)]
mod tests {
    use dsh_llm::Block;

    use super::*;

    /// One message of equal size for each letter: a user's, an assistant's or a result.
    fn check(shape: &str, retained_messages: u64, summarised: &str) {
        let message = |letter| {
            let (role, source) = match letter {
                'a' => (Role::Assistant, Source::User),
                'r' => (
                    Role::User,
                    Source::Tool {
                        call_id: "c".into(),
                    },
                ),
                _ => (Role::User, Source::User),
            };
            Message::new(role, vec![Block::text("word")], source)
        };
        let messages = Vec::from_iter(shape.chars().map(message));
        assert_eq!(
            &shape[..oldest(&messages, retained_messages * messages[0].tokens())],
            summarised
        );
    }

    #[test]
    fn a_cut_never_parts_a_call_from_its_results() {
        check("uarrrar", 4, "uarrr");
        check("uarrrar", 6, "u");
        check("uarrrar", 7, "");
    }

    #[test]
    fn what_the_model_has_not_read_stays() {
        check("uararruu", 0, "uar");
        check("uu", 0, "");
    }
}
