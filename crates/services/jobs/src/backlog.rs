use std::{collections::VecDeque, mem, sync::Arc};

use parking_lot::Mutex;

/// Output that nobody has read yet. It keeps its start and its end, and counts what lay between.
/// Clones share it.
#[derive(Clone)]
pub struct Backlog {
    head_size: usize,
    tail_size: usize,
    unread: Arc<Mutex<Unread>>,
}

#[derive(Default)]
struct Unread {
    head: Vec<u8>,
    omitted: usize,
    tail: VecDeque<u8>,
}

impl Backlog {
    /// Keeps about this many bytes of each end.
    pub fn new(head_size: usize, tail_size: usize) -> Self {
        Self {
            head_size,
            tail_size,
            unread: Arc::default(),
        }
    }

    /// Adds output, which may stop in the middle of a character.
    pub fn push(&self, bytes: &[u8]) {
        let Unread {
            head,
            omitted,
            tail,
        } = &mut *self.unread.lock();
        let (first, rest) =
            bytes.split_at(bytes.len().min(self.head_size.saturating_sub(head.len())));
        head.extend(first);
        tail.extend(rest);
        let excess = tail.len().saturating_sub(self.tail_size);
        tail.drain(..excess);
        *omitted += excess;
    }

    /// The unread text, which stays unread.
    pub fn peek(&self) -> String {
        self.unread.lock().text().0
    }

    /// Takes the unread text. A character that is not whole yet is left for the next time.
    pub fn take(&self) -> String {
        let mut unread = self.unread.lock();
        let text;
        (text, unread.head) = mem::take(&mut *unread).text();
        text
    }
}

impl Default for Backlog {
    /// As much as fits in one tool result.
    fn default() -> Self {
        Self::new(8_000, 24_000)
    }
}

impl Unread {
    /// The text, and the start of a character that follows it.
    fn text(&self) -> (String, Vec<u8>) {
        let mut bytes = self.head.clone();
        let mut torn = 0;
        if self.omitted > 0 {
            torn = self
                .tail
                .iter()
                .take(3)
                .take_while(|&&byte| byte & 0xC0 == 0x80)
                .count();
            let omitted = self.omitted + torn + split_unfinished(&mut bytes).len();
            bytes.extend(format!("\n[{omitted} bytes omitted]\n").bytes());
        }
        bytes.extend(self.tail.range(torn..));
        let unfinished = split_unfinished(&mut bytes);
        (String::from_utf8_lossy(&bytes).into_owned(), unfinished)
    }
}

fn split_unfinished(bytes: &mut Vec<u8>) -> Vec<u8> {
    let unfinished = bytes
        .utf8_chunks()
        .last()
        .map_or(0, |chunk| chunk.invalid().len());
    bytes.split_off(bytes.len() - unfinished)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cut_or_read_splits_a_character() {
        let backlog = Backlog::new(4, 4);
        backlog.push("一二三四五".as_bytes());
        assert_eq!(backlog.take(), "一\n[9 bytes omitted]\n五");

        let (start, end) = "a😀".as_bytes().split_at(3);
        backlog.push(start);
        assert_eq!(backlog.take(), "a");
        backlog.push(end);
        assert_eq!(
            [backlog.peek(), backlog.take(), backlog.take()],
            ["😀", "😀", ""]
        );
    }
}
