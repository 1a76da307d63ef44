//! Things on this machine that would be a way round the rules on paths.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use dsh_runtime::Host;
use nix::unistd::{AccessFlags, access, getuid};

/// Sockets through which a library resolves names. They run nothing.
const NAME_SERVICES: [&str; 2] = [
    "/run/nscd/socket",
    "/run/systemd/resolve/io.systemd.Resolve",
];

pub fn name_services() -> impl Iterator<Item = PathBuf> {
    NAME_SERVICES.into_iter().filter_map(real_socket)
}

/// The well-known sockets that run commands or sign for whoever connects, as far as they exist.
pub fn control_sockets(host: &Host) -> BTreeSet<PathBuf> {
    let uid = getuid();
    let mut candidates = vec![
        "/run/docker.sock".to_owned(),
        "/var/run/docker.sock".to_owned(),
        "/run/containerd/containerd.sock".to_owned(),
        "/run/podman/podman.sock".to_owned(),
        "/run/dbus/system_bus_socket".to_owned(),
        format!("/run/user/{uid}/bus"),
        format!("/tmp/tmux-{uid}/default"),
    ];
    for name in [
        "SSH_AUTH_SOCK",
        "DOCKER_HOST",
        "DBUS_SESSION_BUS_ADDRESS",
        "TMUX",
    ] {
        let address = host.var(name).and_then(|value| value.split(',').next());
        let path = address.map(|it| {
            it.trim_start_matches("unix://")
                .trim_start_matches("unix:path=")
        });
        candidates.extend(path.map(str::to_owned));
    }
    candidates.into_iter().filter_map(real_socket).collect()
}

/// Every socket that is bound to a path now, except the name services.
pub fn bound_sockets() -> BTreeSet<PathBuf> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let paths: BTreeSet<_> = table
        .lines()
        .filter_map(|row| Some(&row[row.find(" /")? + 1..]))
        .collect();
    paths
        .into_iter()
        .filter(|path| !NAME_SERVICES.contains(path))
        .filter_map(real_socket)
        .collect()
}

/// Disks that this user could read raw, hidden files and all.
pub fn readable_disks() -> impl Iterator<Item = PathBuf> {
    let devices = fs::read_dir("/dev").into_iter().flatten().flatten();
    let disks = devices.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_block_device()));
    disks
        .map(|entry| entry.path())
        .filter(|path| access(path, AccessFlags::R_OK).is_ok())
}

fn real_socket(path: impl AsRef<Path>) -> Option<PathBuf> {
    let real = path.as_ref().canonicalize().ok()?;
    real.metadata()
        .ok()?
        .file_type()
        .is_socket()
        .then_some(real)
}
