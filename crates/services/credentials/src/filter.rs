//! Hides keys in a stream of bytes, wherever its chunks end.

use memchr::memmem;

use crate::{Credentials, ExposeSecret, KEY_MASK, SecretString};

/// Masks one stream. The default knows no key.
#[derive(Default)]
pub struct KeyFilter {
    keys: Vec<SecretString>,
    /// The end of the stream so far, if a key starts in that way.
    held: Vec<u8>,
}

impl Credentials {
    /// A filter for the keys that [`Credentials::mask`] hides now.
    pub fn filter(&self) -> KeyFilter {
        KeyFilter {
            keys: self.resolved.lock().clone(),
            held: Vec::new(),
        }
    }
}

impl KeyFilter {
    /// Masks the next chunk in place. What may be the start of a key moves on to the one after.
    pub fn mask(&mut self, chunk: &mut Vec<u8>) {
        chunk.splice(..0, self.held.drain(..));
        let keys = self.keys.iter().map(|key| key.expose_secret().as_bytes());
        for key in keys.clone() {
            let (mut masked, mut done) = (Vec::new(), 0);
            for at in memmem::find_iter(chunk, key) {
                masked.extend(&chunk[done..at]);
                masked.extend(KEY_MASK.bytes());
                done = at + key.len();
            }
            chunk.splice(..done, masked);
        }
        let begun = |key: &[u8]| (1..key.len()).rfind(|&size| chunk.ends_with(&key[..size]));
        let size = keys.filter_map(begun).max().unwrap_or(0);
        self.held = chunk.split_off(chunk.len() - size);
    }

    /// What was held back, once the stream has ended.
    pub fn finish(self) -> Vec<u8> {
        self.held
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_masked_however_the_stream_is_cut() {
        let key = "sk-0123456789abcdef";
        let text = format!("s{key}{key} sk-01 and sk-0");
        for size in 1..=text.len() {
            let mut filter = KeyFilter {
                keys: vec![key.into()],
                held: Vec::new(),
            };
            let mut seen = Vec::new();
            for mut chunk in text.as_bytes().chunks(size).map(Vec::from) {
                filter.mask(&mut chunk);
                seen.extend(chunk);
            }
            seen.extend(filter.finish());
            assert_eq!(seen, text.replace(key, KEY_MASK).as_bytes());
        }
    }
}
