//! A layout as bubblewrap's arguments.

use std::ffi::OsString;
use std::path::Path;

use dsh_world::{Layer, Right};

use super::Layout;

/// What root keeps, as under the built-in launcher.
const ROOT_CAPABILITIES: [&str; 8] = [
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "SETGID",
    "SETUID",
    "NET_BIND_SERVICE",
];

/// The arguments up to and including `--`.
pub fn args(layout: &Layout) -> Vec<OsString> {
    let mut args: Vec<OsString> = Vec::new();
    let mut add = |flags: &str, paths: &[&Path]| {
        args.extend(
            flags
                .split(' ')
                .map(OsString::from)
                .chain(paths.iter().map(OsString::from)),
        );
    };
    add(
        "--unshare-pid --unshare-ipc --as-pid-1 --cap-drop ALL --ro-bind / / --dev /dev",
        &[],
    );
    if nix::unistd::geteuid().is_root() {
        for name in ROOT_CAPABILITIES {
            add(&format!("--cap-add CAP_{name}"), &[]);
        }
    }
    if !layout.network {
        add("--unshare-net", &[]);
    }
    // The layers bury these mounts, which still keeps their folders from being renamed.
    for pin in layout
        .pins
        .iter()
        .filter(|pin| !pin.is_symlink() && !pin.starts_with("/dev"))
    {
        add("--ro-bind", &[pin, pin]);
    }
    for Layer { path, right } in &layout.layers {
        match right {
            Right::Write if path.starts_with("/dev") => add("--dev-bind", &[path, path]),
            Right::Write => add("--bind", &[path, path]),
            Right::Read => add("--ro-bind", &[path, path]),
            Right::Hidden if path.is_dir() => add("--tmpfs", &[path]),
            Right::Hidden => add("--ro-bind /dev/null", &[path]),
        }
    }
    for folder in layout.paths(Right::Hidden).filter(|path| path.is_dir()) {
        add("--remount-ro", &[folder]);
    }
    add("--remount-ro /dev --proc /proc --remount-ro /proc --", &[]);
    args
}
