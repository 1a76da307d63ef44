//! Turns what a walk saw into objects, reading only the files that changed since the last one.

use std::collections::HashMap;
use std::fs;
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::store::{Hash, Store, footprint, hash, replace};
use super::tree::{Listing, Node};
use super::walk::{Kind, Seen};
use crate::fs::target::open_unless_link;

/// The size of a row of the index: a key, and a hash.
const ROW: usize = size_of::<u64>() + size_of::<Hash>();

/// The size of the largest file to save, so that all saved files fit in `budget`.
pub fn largest_to_keep(seen: &[Seen], largest: u64, budget: u64) -> u64 {
    let (mut sizes, mut folders, mut total) = (Vec::new(), vec![seen], 0);
    while let Some(entries) = folders.pop() {
        // About what the folder's own listing takes.
        total += footprint(entries.len() as u64 * 100);
        for entry in entries {
            match &entry.kind {
                Kind::File { size, .. } if *size <= largest => sizes.push(*size),
                Kind::Dir(inside) => folders.push(inside),
                _ => {}
            }
        }
    }
    sizes.sort_unstable();
    let overflows = |size: &u64| {
        total += footprint(*size);
        total > budget
    };
    sizes
        .into_iter()
        .find(overflows)
        .map_or(largest, |size| size.saturating_sub(1))
}

/// Stores a walk of `folder` that `began` this long after the epoch, and returns its root.
pub fn save(
    store: &Store,
    folder: &Path,
    seen: &[Seen],
    largest: u64,
    began: Duration,
    cancel: &CancellationToken,
) -> io::Result<Hash> {
    let index = store.index(folder);
    let stored = fs::read(&index).unwrap_or_default();
    let rows = stored.as_chunks::<ROW>().0.iter();
    let known =
        rows.filter_map(|row| Some((u64::from_le_bytes(*row.first_chunk()?), row.last_chunk()?)));
    let mut saver = Saver {
        store,
        largest,
        began,
        cancel,
        known: known.collect(),
        learned: Vec::with_capacity(stored.len()),
    };
    let root = saver.folder(folder, seen)?;
    if saver.learned != stored {
        replace(&index, &saver.learned)?;
    }
    Ok(root)
}

struct Saver<'a> {
    store: &'a Store,
    largest: u64,
    began: Duration,
    cancel: &'a CancellationToken,
    /// Objects that are in the store: a file's by its stamp, and a listing by its hash's start.
    known: HashMap<u64, &'a Hash>,
    /// The rows of the next index.
    learned: Vec<u8>,
}

impl Saver<'_> {
    fn folder(&mut self, path: &Path, entries: &[Seen]) -> io::Result<Hash> {
        let mut nodes = Vec::with_capacity(entries.len());
        for entry in entries {
            if self.cancel.is_cancelled() {
                return Err(ErrorKind::Interrupted.into());
            }
            if let Some(node) = self.node(path, entry)? {
                nodes.push((entry.name.clone().into_vec(), node));
            }
        }
        let bytes = postcard::to_stdvec(&Listing::from_iter(nodes)).map_err(io::Error::other)?;
        let listing = hash(&bytes);
        let key = u64::from_le_bytes(*listing.first_chunk().expect("a hash has 32 bytes"));
        if !self.known.contains_key(&key) {
            self.store.put(&listing, &bytes)?;
        }
        self.learn(key, &listing);
        Ok(listing)
    }

    /// `None` if it has gone since the walk.
    fn node(&mut self, folder: &Path, seen: &Seen) -> io::Result<Option<Node>> {
        let (path, mode) = (|| folder.join(&seen.name), seen.mode);
        Ok(match seen.kind {
            Kind::Dir(ref inside) => Some(Node::Dir {
                mode,
                listing: self.folder(&path(), inside)?,
            }),
            Kind::OmittedDir => Some(Node::OmittedDir),
            Kind::Link => fs::read_link(path()).ok().map(|target| Node::Link {
                target: target.into_os_string().into_vec(),
            }),
            Kind::File { size, stamp } if size > self.largest => Some(Node::OmittedFile { stamp }),
            Kind::File { size, stamp } => {
                let (content, size) = match self.known.get(&stamp) {
                    Some(content) => (**content, size),
                    None => match read(&path(), self.largest) {
                        Ok(bytes) => {
                            let content = hash(&bytes);
                            self.store.put(&content, &bytes)?;
                            (content, bytes.len() as u64)
                        }
                        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                        Err(_) => return Ok(Some(Node::OmittedFile { stamp })),
                    },
                };
                if seen.changed.is_some_and(|time| self.is_settled(time)) {
                    self.learn(stamp, &content);
                }
                Some(Node::File {
                    mode,
                    size,
                    content,
                })
            }
        })
    }

    /// Whether a later write is sure to get another stamp. File times tick coarsely, and on some
    /// file systems only in whole seconds.
    fn is_settled(&self, changed: Duration) -> bool {
        let tick = Duration::from_millis(if changed.subsec_nanos() == 0 {
            2000
        } else {
            50
        });
        changed + tick < self.began
    }

    fn learn(&mut self, key: u64, hash: &Hash) {
        self.learned.extend(key.to_le_bytes());
        self.learned.extend(hash);
    }
}

/// A whole file, unless it has more than `limit` bytes.
pub fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let file = open_unless_link(path)?;
    let mut bytes = Vec::with_capacity(file.metadata()?.len().min(limit) as usize + 1);
    match file.take(limit.saturating_add(1)).read_to_end(&mut bytes)? {
        size if size as u64 > limit => Err(ErrorKind::FileTooLarge.into()),
        _ => Ok(bytes),
    }
}
