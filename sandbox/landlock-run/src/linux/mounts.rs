//! Namespaces, and the mounts that do what Landlock cannot: take rights away below a grant.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::{env, fs, io, mem};

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_RECURSIVE, MOUNT_ATTR_NODEV, MOUNT_ATTR_RDONLY, syscall};
use nix::NixPath;
use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use nix::sched::{self, CloneFlags};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use nix::sys::{prctl, signal::Signal};
use nix::unistd::{getegid, geteuid};

use super::During;
use crate::{Error, Grant, Plan};

const NONE: Option<&str> = None;

/// Leaves the caller's namespaces. Root goes without a user namespace if it can, because inside
/// one it would lose its access to files that other users own.
pub fn unshare(plan: &Plan) -> Result<(), Error> {
    let mut spaces = CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWIPC;
    spaces.set(CloneFlags::CLONE_NEWNET, plan.no_network);
    let (uid, gid) = (geteuid(), getegid());
    if !uid.is_root() || sched::unshare(spaces).is_err() {
        sched::unshare(spaces | CloneFlags::CLONE_NEWUSER).during("create namespaces")?;
        fs::write("/proc/self/setgroups", "deny")
            .and_then(|()| fs::write("/proc/self/uid_map", format!("{uid} {uid} 1")))
            .and_then(|()| fs::write("/proc/self/gid_map", format!("{gid} {gid} 1")))
            .during("map the user into its namespace")?;
    }
    if plan.no_network {
        raise_loopback().during("bring up the loopback interface")?;
    }
    Ok(())
}

/// Builds the view of the file system. It runs as the first process of the PID namespace.
pub fn arrange(plan: &Plan) -> Result<(), Error> {
    prctl::set_pdeathsig(Signal::SIGKILL).during("follow the launcher's end")?;
    let cwd = env::current_dir();
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)
        .during("detach the mounts")?;

    let mut paths = plan.paths.clone();
    for (_, path) in paths.iter_mut().filter(|(grant, _)| *grant != Grant::Pin) {
        *path = path
            .canonicalize()
            .map_err(|error| Error::RulePath(path.clone(), error))?;
    }
    paths.sort_by(|a, b| a.1.cmp(&b.1));

    // Every cover is cut from the untouched tree, before anything is laid over it.
    let mut covers = Vec::new();
    for (grant, path) in paths.iter().filter(|(_, path)| path != "/") {
        let cover =
            Cover::cut(*grant, path).map_err(|error| Error::RulePath(path.clone(), error))?;
        covers.extend(cover.map(|cover| (path, cover)));
    }
    // The kernel renames no mount point, not even a covered one. Since the covers bury these
    // mounts, a pinned folder is no device of its own, and files still move in and out of it.
    for (_, path) in paths.iter().filter(|(grant, _)| *grant == Grant::Pin) {
        let pinned = clone_tree(path).and_then(|tree| attach(&tree, path));
        pinned.during(format_args!("pin {}", path.display()))?;
    }
    if !paths
        .iter()
        .any(|(grant, path)| *grant == Grant::Write && path == "/")
    {
        let root = fs::File::open("/").and_then(|root| restrict(&root, MOUNT_ATTR_RDONLY));
        root.during("make the file system read-only")?;
    }
    for (path, cover) in &covers {
        cover
            .lay(path)
            .during(format_args!("mount {}", path.display()))?;
    }
    let inert = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC | MsFlags::MS_RDONLY;
    for (path, _) in covers
        .iter()
        .filter(|(_, cover)| matches!(cover, Cover::EmptyFolder))
    {
        mount(
            NONE,
            *path,
            NONE,
            MsFlags::MS_REMOUNT | MsFlags::MS_BIND | inert,
            NONE,
        )
        .during(format_args!("seal {}", path.display()))?;
    }
    mount(Some("proc"), "/proc", Some("proc"), inert, NONE).during("mount /proc")?;
    private_terminals().during("mount /dev/pts")?;
    // The working folder still points into the tree below the covers.
    cwd.and_then(env::set_current_dir)
        .during("enter the working folder")
}

/// What is mounted over a path.
enum Cover {
    Folder(OwnedFd),
    File(OwnedFd),
    EmptyFolder,
}

impl Cover {
    fn cut(grant: Grant, path: &Path) -> io::Result<Option<Self>> {
        if matches!(grant, Grant::Pin | Grant::Connect) {
            return Ok(None);
        }
        let kind = path.metadata()?.file_type();
        let (source, attributes) = match grant {
            Grant::Hide if kind.is_dir() => return Ok(Some(Self::EmptyFolder)),
            // Nobody can open a device on a `nodev` mount, so even root is told "permission denied".
            Grant::Hide => (Path::new("/dev/null"), MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV),
            // A device is writable on a read-only mount, and its mode stays safe there.
            _ if !kind.is_dir() && !kind.is_file() => return Ok(None),
            Grant::Write => (path, 0),
            _ => (path, MOUNT_ATTR_RDONLY),
        };
        let tree = clone_tree(source)?;
        restrict(&tree, attributes)?;
        Ok(Some(if kind.is_dir() {
            Self::Folder(tree)
        } else {
            Self::File(tree)
        }))
    }

    fn lay(&self, path: &Path) -> io::Result<()> {
        // Inside a hidden folder there is nothing yet to mount on.
        if !path.exists() {
            if let Self::File(_) = self {
                fs::create_dir_all(path.parent().unwrap_or(path))?;
                fs::File::create_new(path)?;
            } else {
                fs::create_dir_all(path)?;
            }
        }
        match self {
            Self::Folder(tree) | Self::File(tree) => attach(tree, path),
            Self::EmptyFolder => Ok(mount(
                Some("tmpfs"),
                path,
                Some("tmpfs"),
                MsFlags::empty(),
                Some("mode=755"),
            )?),
        }
    }
}

/// Puts the user's own terminals out of reach, while new ones can still be opened.
fn private_terminals() -> io::Result<()> {
    let options = Some("newinstance,ptmxmode=0666,mode=620");
    mount(
        Some("devpts"),
        "/dev/pts",
        Some("devpts"),
        MsFlags::MS_NOSUID | MsFlags::MS_NOEXEC,
        options,
    )?;
    Ok(mount(
        Some("/dev/pts/ptmx"),
        "/dev/ptmx",
        NONE,
        MsFlags::MS_BIND,
        NONE,
    )?)
}

/// A detached copy of the mounts at `path`. A link is copied, not followed.
fn clone_tree(path: &Path) -> io::Result<OwnedFd> {
    let flags =
        libc::OPEN_TREE_CLONE | (libc::O_CLOEXEC | AT_RECURSIVE | libc::AT_SYMLINK_NOFOLLOW) as u32;
    // SAFETY: the path is a C string that outlives the call.
    let fd = path.with_nix_path(|path| unsafe {
        syscall(libc::SYS_open_tree, AT_FDCWD, path.as_ptr(), flags)
    })?;
    // SAFETY: on success the call returns a new descriptor that nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(Errno::result(fd)? as i32) })
}

fn attach(tree: &OwnedFd, path: &Path) -> io::Result<()> {
    let (tree, flags) = (tree.as_raw_fd(), libc::MOVE_MOUNT_F_EMPTY_PATH);
    // SAFETY: both paths are C strings that outlive the call.
    let status = path.with_nix_path(|path| unsafe {
        syscall(
            libc::SYS_move_mount,
            tree,
            c"".as_ptr(),
            AT_FDCWD,
            path.as_ptr(),
            flags,
        )
    })?;
    Ok(Errno::result(status).map(drop)?)
}

/// Sets attributes on a mount and all below it.
fn restrict(tree: &impl AsRawFd, attributes: u64) -> io::Result<()> {
    let change = libc::mount_attr {
        attr_set: attributes,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    let (tree, flags) = (tree.as_raw_fd(), AT_EMPTY_PATH | AT_RECURSIVE);
    // SAFETY: the call reads the C string, and `change` up to the size given.
    let status = unsafe {
        syscall(
            libc::SYS_mount_setattr,
            tree,
            c"".as_ptr(),
            flags,
            &change,
            size_of_val(&change),
        )
    };
    Ok(Errno::result(status).map(drop)?)
}

fn raise_loopback() -> nix::Result<()> {
    let socket = socket(
        AddressFamily::Inet,
        SockType::Datagram,
        SockFlag::SOCK_CLOEXEC,
        None,
    )?;
    // SAFETY: `ifreq` is plain data, for which all zeroes is a value.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
    // SAFETY: this request reads one `ifreq`.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) })
        .map(drop)
}
