//! A snapshot is a tree of hashes, so two of them share all that did not change.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use dsh_world::snapshot::{SnapshotId, Span};
use serde::{Deserialize, Serialize};

use super::store::{Hash, Store};

/// What is at one path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Node {
    File {
        mode: u32,
        size: u64,
        content: Hash,
    },
    Link {
        target: Vec<u8>,
    },
    Dir {
        mode: u32,
        listing: Hash,
    },
    /// A file that is too large or cannot be read. The stamp shows when it changes.
    OmittedFile {
        stamp: u64,
    },
    /// A build folder, a repository's history, or a folder that cannot be read.
    OmittedDir,
}

/// A folder's entries by name.
pub type Listing = BTreeMap<Vec<u8>, Node>;

/// Each path that differs, parents first, with what it was before and after.
pub type Changes = BTreeMap<PathBuf, [Option<Node>; 2]>;

impl Node {
    pub fn is_leaf(&self) -> bool {
        !matches!(self, Self::Dir { .. } | Self::OmittedDir)
    }

    pub fn is_omitted(&self) -> bool {
        matches!(self, Self::OmittedFile { .. } | Self::OmittedDir)
    }

    /// Without what lies inside it, which has paths of its own.
    fn shallow(self) -> Self {
        match self {
            Self::Dir { mode, .. } => Self::Dir {
                mode,
                listing: Hash::default(),
            },
            other => other,
        }
    }

    fn listing(&self) -> Option<Hash> {
        match self {
            Self::Dir { listing, .. } => Some(*listing),
            _ => None,
        }
    }
}

pub fn root(id: &SnapshotId) -> io::Result<Hash> {
    hex::FromHex::from_hex(&id.0).map_err(io::Error::other)
}

pub fn listing(store: &Store, hash: &Hash) -> io::Result<Listing> {
    postcard::from_bytes(&store.get(hash)?).map_err(io::Error::other)
}

/// Reads only the folders that differ.
pub fn changes(store: &Store, Span { before, after }: &Span) -> io::Result<Changes> {
    let mut changes = Changes::new();
    let mut folders = vec![(PathBuf::new(), [Some(root(before)?), Some(root(after)?)])];
    while let Some((folder, hashes)) = folders.pop() {
        let mut entries = BTreeMap::<Vec<u8>, [Option<Node>; 2]>::new();
        for (side, hash) in hashes.iter().enumerate() {
            let Some(hash) = hash else { continue };
            for (name, node) in listing(store, hash)? {
                entries.entry(name).or_default()[side] = Some(node);
            }
        }
        entries.retain(|_, [before, after]| before != after);
        for (name, sides) in entries {
            let path = folder.join(OsStr::from_bytes(&name));
            let inside = sides
                .each_ref()
                .map(|side| side.as_ref().and_then(Node::listing));
            // What an omitted folder holds is unknown, not absent.
            if inside[0] != inside[1] && !sides.contains(&Some(Node::OmittedDir)) {
                folders.push((path.clone(), inside));
            }
            let sides = sides.map(|side| side.map(Node::shallow));
            if sides[0] != sides[1] {
                changes.insert(path, sides);
            }
        }
    }
    Ok(changes)
}

/// Looks up paths in one snapshot.
pub struct Finder<'a> {
    store: &'a Store,
    root: Hash,
    read: BTreeMap<Hash, Listing>,
}

impl<'a> Finder<'a> {
    pub fn new(store: &'a Store, id: &SnapshotId) -> io::Result<Self> {
        Ok(Self {
            store,
            root: root(id)?,
            read: BTreeMap::new(),
        })
    }

    pub fn find(&mut self, path: &Path) -> io::Result<Option<Node>> {
        let mut node = Some(Node::Dir {
            mode: 0,
            listing: self.root,
        });
        for name in path {
            let Some(hash) = node.as_ref().and_then(Node::listing) else {
                return Ok(node.filter(|node| *node == Node::OmittedDir));
            };
            if !self.read.contains_key(&hash) {
                self.read.insert(hash, listing(self.store, &hash)?);
            }
            node = self.read[&hash].get(name.as_bytes()).cloned();
        }
        Ok(node.map(Node::shallow))
    }
}
