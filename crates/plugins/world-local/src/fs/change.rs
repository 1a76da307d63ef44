//! Writes and edits: compare, then swap, keeping the file's mode, owner, links and attributes.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use dsh_world::file_text;
use dsh_world::fs::{Changed, Edit, Expect, FsError};
use nix::fcntl::{OFlag, openat, renameat};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, unlinkat};
use parking_lot::Mutex;
use xattr::FileExt;

use super::splice::{self, Replacement};
use super::target::{At, Target};
use super::{CHUNK, SMALL_FILE, closest::closest, utf16_text, version};

/// Makes the comparison and the swap one step for every agent in this process.
static CHANGING: Mutex<()> = Mutex::new(());

/// The largest file in which a failed edit looks for similar lines.
const MAX_HINT_BYTES: u64 = 8 << 20;

pub fn write(target: &Target, bytes: &[u8], expect: Expect) -> Result<Changed, FsError> {
    let _changing = CHANGING.lock();
    match (target.open(OFlag::O_RDWR), expect) {
        (Err(FsError::NotFound(_)), Expect::Absent) => create(target, bytes),
        (opened, _) => replace(target, opened, expect, |_, out| {
            out.write_all(bytes).map(|()| 1).at(&target.real)
        }),
    }
}

pub fn edit(target: &Target, edit: &Edit, expect: Expect) -> Result<Changed, FsError> {
    let _changing = CHANGING.lock();
    let (path, opened) = (&target.real, target.open(OFlag::O_RDWR));
    replace(target, opened, expect, |file, out| {
        let mut edited = match utf16_text(file, path)? {
            None => apply(edit, path, BufReader::new(file), out),
            Some((encoding, text)) => {
                let mut new = Vec::new();
                let edited = apply(edit, path, text.as_bytes(), &mut new);
                let new = encoding.encode(&String::from_utf8_lossy(&new));
                out.write_all(&new).at(path).and(edited)
            }
        };
        if let Err(FsError::NoMatch { closest: hint, .. }) = &mut edited
            && let Edit::Replace { old, .. } = edit
            && let Some(text) = whole_text(file, MAX_HINT_BYTES).at(path)?
        {
            *hint = closest(&text, old);
        }
        edited
    })
}

/// Copies `source` to `out` with the edit made, and counts the places that it changed.
fn apply(
    edit: &Edit,
    path: &Path,
    source: impl BufRead,
    out: &mut impl Write,
) -> Result<u64, FsError> {
    let missed = || FsError::NoMatch {
        path: path.into(),
        closest: Vec::new(),
    };
    match *edit {
        Edit::Insert { after, ref text } => {
            match splice::insert(source, out, after, text).at(path)? {
                Ok(()) => Ok(1),
                Err(total) => Err(FsError::PastEnd {
                    path: path.into(),
                    total,
                }),
            }
        }
        Edit::Replace { ref old, .. } if old.is_empty() => Err(missed()),
        Edit::Replace {
            ref old,
            ref new,
            all,
        } => {
            let replacement = Replacement { old, new, all };
            let found = replacement.apply(source, out, CHUNK).at(path)?;
            match found.count {
                0 => Err(missed()),
                count @ 2.. if !all => Err(FsError::Ambiguous {
                    path: path.into(),
                    count,
                    lines: found.first_lines,
                }),
                count => Ok(count),
            }
        }
    }
}

fn create(target: &Target, bytes: &[u8]) -> Result<Changed, FsError> {
    let (real, folder) = (&target.real, target.make_folder()?);
    let mut new = NewFile::create(&folder, target.name().into(), 0o666).at(real)?;
    (&new.file)
        .write_all(bytes)
        .and_then(|()| new.file.sync_data())
        .at(real)?;
    new.keep = true;
    let texts = whole_text(&new.file, SMALL_FILE)
        .at(real)?
        .map(|after| (String::new(), after));
    Ok(Changed {
        real: real.clone(),
        version: version(&new.file).at(real)?,
        created: true,
        places: 1,
        texts,
    })
}

/// Has `fill` write the new contents aside, and swaps them in only if it succeeds.
fn replace(
    target: &Target,
    opened: Result<File, FsError>,
    expect: Expect,
    fill: impl FnOnce(&File, &mut BufWriter<&File>) -> Result<u64, FsError>,
) -> Result<Changed, FsError> {
    let real = &target.real;
    let old = match (opened, expect) {
        (Err(FsError::NotFound(_)), Expect::Version(_)) => {
            return Err(FsError::Stale(real.clone()));
        }
        (opened, _) => opened?,
    };
    match expect {
        Expect::Absent => return Err(FsError::Exists(real.clone())),
        Expect::Version(seen) if seen != version(&old).at(real)? => {
            return Err(FsError::Stale(real.clone()));
        }
        Expect::Version(_) => {}
    }
    let before = whole_text(&old, SMALL_FILE).at(real)?;

    let folder = target.folder()?;
    let mut sibling = stand_in(&folder, &old);
    let draft = sibling
        .as_ref()
        .map_or_else(tempfile::tempfile, |new| new.file.try_clone())
        .at(real)?;
    let mut out = BufWriter::with_capacity(CHUNK, &draft);
    let places = fill(&old, &mut out)?;
    out.flush().at(real)?;

    // A rename is atomic, but a file that is a mount point refuses one.
    if let Some(new) = &mut sibling {
        draft
            .set_permissions(old.metadata().at(real)?.permissions())
            .at(real)?;
        draft.sync_all().at(real)?;
        new.keep = renameat(&folder, new.name.as_os_str(), &folder, target.name()).is_ok();
    }
    let current = if sibling.is_some_and(|new| new.keep) {
        &draft
    } else {
        overwrite(&old, &draft).at(real)?;
        &old
    };
    let texts = before.zip(whole_text(current, SMALL_FILE).at(real)?);
    Ok(Changed {
        real: real.clone(),
        version: version(current).at(real)?,
        created: false,
        places,
        texts,
    })
}

/// An empty file that can be renamed over `old`, unless that would break a hard link, change the
/// owner or lose an extended attribute.
fn stand_in<'a>(folder: &'a OwnedFd, old: &File) -> Option<NewFile<'a>> {
    let metadata = old.metadata().ok().filter(|old| old.nlink() == 1)?;
    let name = format!(".dsh-{:016x}.tmp", fastrand::u64(..));
    let new = NewFile::create(folder, name.into(), 0o600).ok()?;
    fchown(&new.file, Some(metadata.uid()), Some(metadata.gid())).ok()?;
    copy_attributes(old, &new.file).ok()?;
    Some(new)
}

/// Gives `new` exactly the extended attributes of `old`. On Linux, ACLs are among them.
fn copy_attributes(old: &File, new: &File) -> io::Result<()> {
    // Listing fails on a file system that has none.
    let names = [old, new].into_iter().flat_map(File::list_xattr).flatten();
    for name in names {
        match old.get_xattr(&name)? {
            wanted if wanted == new.get_xattr(&name)? => {}
            Some(value) => new.set_xattr(&name, &value)?,
            None => new.remove_xattr(&name)?,
        }
    }
    Ok(())
}

/// Copies `draft` over `file`. Growth goes first, so that a full disk leaves the old text whole.
fn overwrite(mut file: &File, mut draft: &File) -> io::Result<()> {
    let (old_size, new_size) = (file.metadata()?.len(), draft.metadata()?.len());
    for (start, size) in [
        (old_size, new_size.saturating_sub(old_size)),
        (0, old_size.min(new_size)),
    ] {
        file.seek(SeekFrom::Start(start))?;
        draft.seek(SeekFrom::Start(start))?;
        if let Err(error) = io::copy(&mut draft.take(size), &mut file) {
            file.set_len(old_size)?;
            return Err(error);
        }
    }
    file.set_len(new_size)?;
    file.sync_data()
}

/// The file's text, if it has at most `max_bytes`. Leaves the file at its start.
fn whole_text(mut file: &File, max_bytes: u64) -> io::Result<Option<String>> {
    file.rewind()?;
    if file.metadata()?.len() > max_bytes {
        return Ok(None);
    }
    let mut bytes = Vec::new();
    file.take(max_bytes).read_to_end(&mut bytes)?;
    file.rewind()?;
    Ok(Some(file_text(&bytes).into_owned()))
}

/// A file that did not exist before, and is removed again unless it is kept.
struct NewFile<'a> {
    folder: &'a OwnedFd,
    name: std::ffi::OsString,
    file: File,
    keep: bool,
}

impl<'a> NewFile<'a> {
    fn create(
        folder: &'a OwnedFd,
        name: std::ffi::OsString,
        mode: nix::libc::mode_t,
    ) -> io::Result<Self> {
        let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let file = openat(
            folder,
            name.as_os_str(),
            flags,
            Mode::from_bits_truncate(mode),
        )?
        .into();
        Ok(Self {
            folder,
            name,
            file,
            keep: false,
        })
    }
}

impl Drop for NewFile<'_> {
    fn drop(&mut self) {
        if !self.keep {
            let _ = unlinkat(
                self.folder,
                self.name.as_os_str(),
                UnlinkatFlags::NoRemoveDir,
            );
        }
    }
}
