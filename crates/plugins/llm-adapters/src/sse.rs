//! Server-sent events: bytes in, the `data` of each event out.
//!
//! Every wire repeats an event's name inside its data, so the other fields are skipped.

/// The most that one event may hold.
pub const MAX_EVENT_BYTES: usize = 16 << 20;

const BOM: &[u8] = "\u{feff}".as_bytes();

/// An event grew past [`MAX_EVENT_BYTES`].
#[derive(Debug, PartialEq)]
pub struct EventTooLarge;

/// Splits a stream into events, wherever the network cut it.
#[derive(Default)]
pub struct Parser {
    /// The start of a line whose end has not arrived.
    line: Vec<u8>,
    /// The data lines of the open event, each with a newline.
    data: Vec<u8>,
    /// The last line ended with CR, so an LF now ends nothing.
    after_cr: bool,
    /// Bytes of any kind since the last event.
    unfinished: usize,
}

impl Parser {
    /// Calls `on_event` for each event that `bytes` completes.
    pub fn feed<E: From<EventTooLarge>>(
        &mut self,
        mut bytes: &[u8],
        mut on_event: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.unfinished += bytes.len();
        while let Some(end) = memchr::memchr2(b'\n', b'\r', bytes) {
            let (mut line, terminator) = (&bytes[..end], bytes[end]);
            bytes = &bytes[end + 1..];
            if !self.line.is_empty() {
                self.line.extend_from_slice(line);
                line = &self.line;
            }
            let after_cr = std::mem::replace(&mut self.after_cr, terminator == b'\r');
            if let Some(value) = line
                .strip_prefix(BOM)
                .unwrap_or(line)
                .strip_prefix(b"data:")
            {
                self.data
                    .extend_from_slice(value.strip_prefix(b" ").unwrap_or(value));
                self.data.push(b'\n');
            } else if line.is_empty() && !(after_cr && terminator == b'\n') {
                if !self.data.trim_ascii().is_empty() {
                    on_event(self.data.trim_ascii())?;
                    self.unfinished = bytes.len();
                }
                self.data.clear();
            }
            self.line.clear();
        }
        self.line.extend_from_slice(bytes);
        if self.unfinished > MAX_EVENT_BYTES {
            return Err(EventTooLarge.into());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn events<'a>(
        pieces: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<Vec<String>, EventTooLarge> {
        let (mut parser, mut events) = (Parser::default(), Vec::new());
        for piece in pieces {
            parser.feed(piece, |data| {
                events.push(String::from_utf8(data.to_vec()).unwrap());
                Ok(())
            })?;
        }
        Ok(events)
    }

    #[test]
    fn an_endless_event_is_refused() {
        let megabyte = vec![b'x'; 1 << 20];
        assert_eq!(events(std::iter::repeat(&megabyte[..])), Err(EventTooLarge));
        let line = [b"data: ", &megabyte[..], b"\n"].concat();
        assert_eq!(events(std::iter::repeat(&line[..])), Err(EventTooLarge));
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn a_split_at_any_byte_changes_nothing(
            sent in prop::collection::vec(prop::collection::vec("[a-z:{}é汉🙂]{1,6}", 1..3), 0..5),
            newline in prop::sample::select(vec!["\n", "\r\n", "\r"]),
            field in prop::sample::select(vec!["data:", "data: "]),
        ) {
            let mut stream = String::from("\u{feff}");
            for lines in &sent {
                for line in lines {
                    stream += &format!("{field}{line}{newline}");
                }
                stream += &format!("event: x{newline}{newline}: keep-alive{newline}{newline}");
            }
            let expected: Vec<_> = sent.iter().map(|lines| lines.join("\n")).collect();
            prop_assert_eq!(&events(stream.as_bytes().chunks(1)).unwrap(), &expected);
            for at in 0..=stream.len() {
                let (head, tail) = stream.as_bytes().split_at(at);
                prop_assert_eq!(&events([head, tail]).unwrap(), &expected);
            }
        }
    }
}
