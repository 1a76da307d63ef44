//! Objects by hash, the sessions that own them, and the collector that keeps to the quota.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::tree::{Node, listing};

pub type Hash = [u8; 32];

/// The least that a file takes on disk.
const BLOCK: u64 = 4096;

pub fn hash(bytes: &[u8]) -> Hash {
    Sha256::digest(bytes).into()
}

/// The disk that `size` bytes take.
pub fn footprint(size: u64) -> u64 {
    size.max(1).next_multiple_of(BLOCK)
}

/// An open store. Several processes may use it at once.
pub struct Store {
    root: PathBuf,
    /// One byte for each block of `objects`: appending needs no lock, and its length is the sum.
    /// Users hold it locked in common, and the collector alone.
    tally: File,
}

impl Store {
    pub fn open(root: PathBuf) -> io::Result<Self> {
        for folder in ["objects", "owners", "indexes"] {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(root.join(folder))?;
        }
        let tally = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(root.join("tally"))?;
        tally.lock_shared()?;
        Ok(Self { root, tally })
    }

    pub fn used(&self) -> u64 {
        self.tally.metadata().map_or(0, |tally| tally.len() * BLOCK)
    }

    pub fn put(&self, hash: &Hash, bytes: &[u8]) -> io::Result<()> {
        let (path, size) = (self.object(hash), bytes.len() as u64);
        // A power cut can leave an object short.
        if !path.metadata().is_ok_and(|object| object.len() == size) {
            (&self.tally).write_all(&vec![0; (footprint(size) / BLOCK) as usize])?;
            replace(&path, bytes)?;
        }
        Ok(())
    }

    /// Like [`Store::put`], but it reads the object back, and mends one that is damaged.
    pub fn secure(&self, hash: &Hash, bytes: &[u8]) -> io::Result<()> {
        self.put(hash, bytes)?;
        if fs::read(self.object(hash))? != bytes {
            replace(&self.object(hash), bytes)?;
        }
        Ok(())
    }

    pub fn get(&self, wanted: &Hash) -> io::Result<Vec<u8>> {
        match fs::read(self.object(wanted)) {
            Ok(bytes) if hash(&bytes) == *wanted => Ok(bytes),
            Ok(_) => Err(io::Error::other("the snapshot is damaged")),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(io::Error::other(
                "the snapshot is gone: it made way for newer ones, or its session was deleted",
            )),
            Err(error) => Err(error),
        }
    }

    /// Where the hashes of a workspace's files are remembered.
    pub fn index(&self, folder: &Path) -> PathBuf {
        let key = hash(folder.as_os_str().as_encoded_bytes());
        self.root.join("indexes").join(hex::encode(&key[..8]))
    }

    /// Keeps a snapshot for as long as its owner exists and the quota allows.
    pub fn own(&self, owner: &str, root: &Hash) -> io::Result<()> {
        File::options()
            .append(true)
            .create(true)
            .open(self.owner(owner))?
            .write_all(root)
    }

    /// Says whether it owned anything.
    pub fn disown(&self, owner: &str) -> io::Result<bool> {
        match fs::remove_file(self.owner(owner)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            removed => removed.map(|()| true),
        }
    }

    /// Keeps the newest snapshots that fit in `budget` bytes, and removes all else.
    pub fn collect(&self, budget: u64) -> io::Result<()> {
        self.tally.lock()?;
        let (mut kept, mut size) = (HashSet::new(), 0);
        for root in self.roots()? {
            let mut added = HashSet::new();
            size += self.mark(root, &kept, &mut added);
            if size > budget {
                break;
            }
            kept.extend(added);
        }
        // First, because an index vouches for the objects that it names.
        for index in fs::read_dir(self.root.join("indexes"))? {
            fs::remove_file(index?.path())?;
        }
        let mut used = 0;
        for object in fs::read_dir(self.root.join("objects"))? {
            let object = object?;
            match hex::FromHex::from_hex(object.file_name().as_encoded_bytes()) {
                Ok(hash) if kept.contains::<Hash>(&hash) => {
                    used += footprint(object.metadata()?.len())
                }
                _ => fs::remove_file(object.path())?,
            }
        }
        self.tally.set_len(used / BLOCK)?;
        self.tally.lock_shared()
    }

    /// Every owned snapshot: those of the session that was active last come first, newest first.
    pub fn roots(&self) -> io::Result<Vec<Hash>> {
        let mut owners = Vec::new();
        for owner in fs::read_dir(self.root.join("owners"))? {
            let owner = owner?;
            owners.push((
                Reverse(owner.metadata()?.modified()?),
                fs::read(owner.path())?,
            ));
        }
        owners.sort();
        Ok(owners
            .iter()
            .flat_map(|(_, roots)| roots.as_chunks().0.iter().rev().copied())
            .collect())
    }

    /// Gathers the objects of a snapshot that are not `kept` yet, and says how much disk they take.
    fn mark(&self, root: Hash, kept: &HashSet<Hash>, added: &mut HashSet<Hash>) -> u64 {
        let (mut size, mut objects) = (0, vec![(root, true)]);
        while let Some((hash, is_listing)) = objects.pop() {
            if kept.contains(&hash) || !added.insert(hash) {
                continue;
            }
            let object = self.object(&hash).metadata();
            size += object.map_or(0, |object| footprint(object.len()));
            if !is_listing {
                continue;
            }
            let entries = listing(self, &hash).unwrap_or_default();
            objects.extend(entries.into_values().filter_map(|node| match node {
                Node::File { content, .. } => Some((content, false)),
                Node::Dir { listing, .. } => Some((listing, true)),
                Node::Link { .. } | Node::OmittedFile { .. } | Node::OmittedDir => None,
            }));
        }
        size
    }

    fn object(&self, hash: &Hash) -> PathBuf {
        self.root.join("objects").join(hex::encode(hash))
    }

    fn owner(&self, owner: &str) -> PathBuf {
        self.root
            .join("owners")
            .join(owner.replace(['/', '.'], "_"))
    }
}

/// Writes a private file all at once.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(path.parent().expect("it lies in the store"))?;
    file.write_all(bytes)?;
    Ok(file.into_temp_path().persist(path)?)
}
