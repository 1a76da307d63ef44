//! Opens a path that the policy has allowed, following no link, so that a process cannot send
//! the operation elsewhere by planting one after the check.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use dsh_world::fs::FsError;
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, open, openat};
use nix::sys::stat::{Mode, SFlag, fstatat, mkdirat};

/// Never waits for a pipe, and never adopts a terminal.
const CAREFUL: OFlag = OFlag::O_NOFOLLOW
    .union(OFlag::O_NONBLOCK)
    .union(OFlag::O_NOCTTY)
    .union(OFlag::O_CLOEXEC);

#[cfg(target_os = "linux")]
const PASS_THROUGH: OFlag = OFlag::O_PATH;
#[cfg(not(target_os = "linux"))]
const PASS_THROUGH: OFlag = OFlag::O_RDONLY;

/// A real path that may be opened.
pub struct Target {
    pub real: PathBuf,
}

impl Target {
    /// The file's name in [`Target::folder`].
    pub fn name(&self) -> &OsStr {
        self.real.file_name().unwrap_or(".".as_ref())
    }

    /// Opens a regular file.
    pub fn open(&self, access: OFlag) -> Result<File, FsError> {
        let folder = self.folder()?;
        // Merely opening a device can have effects, so look first.
        let stat = fstatat(&folder, self.name(), AtFlags::AT_SYMLINK_NOFOLLOW).at(&self.real)?;
        match SFlag::from_bits_truncate(stat.st_mode) & SFlag::S_IFMT {
            SFlag::S_IFREG => openat(&folder, self.name(), access | CAREFUL, Mode::empty())
                .map(File::from)
                .at(&self.real),
            SFlag::S_IFDIR => Err(FsError::IsFolder(self.real.clone())),
            _ => Err(FsError::NotRegular(self.real.clone())),
        }
    }

    /// The folder that holds the file.
    pub fn folder(&self) -> Result<OwnedFd, FsError> {
        self.descend(|_, _| Err(Errno::ENOENT))
    }

    /// Like [`Target::folder`], creating the folders that are missing.
    pub fn make_folder(&self) -> Result<OwnedFd, FsError> {
        self.descend(|parent, name| mkdirat(parent, name, Mode::from_bits_truncate(0o777)))
    }

    fn descend(
        &self,
        on_missing: impl Fn(&OwnedFd, &OsStr) -> nix::Result<()>,
    ) -> Result<OwnedFd, FsError> {
        let flags = PASS_THROUGH | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let root = open("/", flags, Mode::empty()).at(&self.real)?;
        let mut names = self.real.parent().into_iter().flatten().skip(1);
        let folder = names.try_fold(root, |parent, name| {
            let enter = || openat(&parent, name, flags, Mode::empty());
            match enter() {
                Err(Errno::ENOENT) => on_missing(&parent, name).and_then(|()| enter()),
                entered => entered,
            }
        });
        folder.at(&self.real)
    }
}

/// Opens a file that a walk has just seen to be regular.
pub fn open_unless_link(path: &Path) -> io::Result<File> {
    Ok(open(path, OFlag::O_RDONLY | CAREFUL, Mode::empty())?.into())
}

/// Names the path that an I/O error was about.
pub trait At<T> {
    fn at(self, path: &Path) -> Result<T, FsError>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T, FsError> {
        self.map_err(Into::into)
            .map_err(|error: io::Error| match error.kind() {
                ErrorKind::NotFound => FsError::NotFound(path.into()),
                ErrorKind::AlreadyExists => FsError::Exists(path.into()),
                _ => FsError::Io {
                    path: path.into(),
                    message: error.to_string(),
                },
            })
    }
}
