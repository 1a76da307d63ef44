//! The sandbox backends: how each wraps a command, and what it cannot enforce.

mod bubblewrap;
mod layout;
mod outside;
mod seatbelt;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fmt, io};

use dsh_runtime::Host;
use dsh_world::{DenialSigns, Enforcement, Guard, Right};
use landlock_run::{ABI_RENAME, ABI_SCOPES, ABI_SOCKETS, ABI_TRUNCATE, Grant, Plan};
use schemars::JsonSchema;
use serde::Deserialize;

pub use layout::Layout;

use crate::{Config, LAUNCHER_ARG};

/// The devices that ordinary programs write to.
const DEVICES: [&str; 6] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/tty",
    "/dev/ptmx",
    "/dev/pts",
];

/// A way to confine commands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    /// The built-in launcher, with Landlock and user, mount and PID namespaces.
    Namespaces,
    /// The `bwrap` program, with Landlock inside where the kernel has it.
    Bubblewrap,
    /// The built-in launcher, with Landlock alone.
    Landlock,
    /// macOS's `sandbox-exec`.
    Seatbelt,
}

impl Backend {
    /// Those of this operating system, strongest first.
    pub fn native() -> Vec<Self> {
        if cfg!(target_os = "macos") {
            vec![Self::Seatbelt]
        } else {
            vec![Self::Namespaces, Self::Bubblewrap, Self::Landlock]
        }
    }

    /// What would make it work.
    pub fn remedy(self) -> &'static str {
        match self {
            Self::Namespaces => {
                "it needs Linux 5.19 with Landlock, and unprivileged user namespaces"
            }
            Self::Bubblewrap => "it needs the bubblewrap package, and user namespaces",
            Self::Landlock => "it needs Linux 5.13 with landlock in the lsm= boot option",
            Self::Seatbelt => "it needs macOS",
        }
    }

    /// Whether it keeps a guarded path that exists from being changed.
    pub fn enforces(self, guard: Guard) -> bool {
        match self {
            Self::Namespaces | Self::Seatbelt => true,
            Self::Bubblewrap => guard != Guard::Link,
            Self::Landlock => false,
        }
    }

    /// How a command's output reads when this backend has blocked it.
    pub fn denial_signs(self, layout: &Layout) -> DenialSigns {
        let mut errors = match self {
            Self::Namespaces | Self::Bubblewrap => vec![
                "read-only file system",
                "permission denied",
                "device or resource busy",
            ],
            Self::Landlock => vec!["permission denied", "operation not permitted"],
            Self::Seatbelt => vec!["operation not permitted"],
        };
        if !layout.network {
            errors.extend([
                "network is unreachable",
                "could not resolve",
                "name resolution",
            ]);
        }
        let hidden = layout.paths(Right::Hidden);
        DenialSigns {
            errors: errors.into_iter().map(String::from).collect(),
            hidden: hidden
                .map(|path| path.to_string_lossy().to_lowercase())
                .collect(),
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// A backend on this machine.
#[derive(Clone, Copy)]
pub struct Runner<'a> {
    pub backend: Backend,
    pub config: &'a Config,
    pub host: &'a Host,
}

impl Runner<'_> {
    /// The command line that runs this program with `arg`, confined to `layout`.
    pub fn confine(self, layout: &Layout, arg: &str) -> io::Result<Vec<OsString>> {
        let layout = self.harden(layout.clone());
        let launch = |program: &Path, plan: Plan| {
            [vec![program.into(), LAUNCHER_ARG.into()], plan.args()].concat()
        };
        let mut program = own_program()?;
        let mut argv = match self.backend {
            Backend::Namespaces if self.abi() == 1 => {
                return Err(io::Error::other(
                    "this kernel's Landlock cannot move files between folders",
                ));
            }
            Backend::Namespaces | Backend::Landlock => launch(&program, self.plan(&layout)),
            Backend::Bubblewrap => {
                program = env::current_exe()?;
                let mut argv = [self.bubblewrap(&layout)?, bubblewrap::args(&layout)].concat();
                if self.abi() >= ABI_RENAME {
                    argv.extend(launch(&program, self.plan(&layout)));
                }
                argv
            }
            Backend::Seatbelt => [
                "/usr/bin/sandbox-exec",
                "-p",
                &seatbelt::profile(&layout),
                "--",
            ]
            .map(OsString::from)
            .into(),
        };
        argv.extend([program.into(), arg.into()]);
        Ok(argv)
    }

    /// What it cannot enforce on this kernel.
    pub fn gaps(self) -> Vec<String> {
        let alone = self.backend == Backend::Landlock;
        let before = |abi| self.backend != Backend::Seatbelt && self.abi() < abi;
        let gaps = [
            (
                alone,
                "git hooks, git config and project config are put back after a command, not locked",
            ),
            (
                alone,
                "modes and times of outside files, and your other terminals, are not protected",
            ),
            (
                alone && before(ABI_RENAME),
                "files cannot be moved between folders",
            ),
            (
                alone && before(ABI_TRUNCATE),
                "outside files can be truncated",
            ),
            (
                alone && before(ABI_SCOPES),
                "outside processes can be signalled",
            ),
            (before(ABI_SCOPES), "abstract sockets can be reached"),
            (
                alone && before(ABI_SOCKETS),
                "outside sockets can be reached unless a well-known one exists",
            ),
            (
                !alone && before(ABI_SOCKETS),
                "outside sockets made after the sandbox started can be reached",
            ),
            (
                self.backend == Backend::Seatbelt,
                "a process that leaves its group can outlive dsh",
            ),
        ];
        gaps.into_iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, gap)| gap.to_owned())
            .collect()
    }

    pub fn enforcement(self) -> Enforcement {
        if self.gaps().is_empty() {
            Enforcement::Full
        } else {
            Enforcement::Partial
        }
    }

    fn abi(self) -> u8 {
        self.config.landlock_abi()
    }

    /// Adds what this backend needs on this machine, whatever the policy.
    fn harden(self, mut layout: Layout) -> Layout {
        let mut hidden = Vec::new();
        if matches!(self.backend, Backend::Namespaces | Backend::Landlock) {
            hidden
                .extend(outside::readable_disks().filter(|disk| layout.right(disk) == Right::Read));
        }
        if matches!(self.backend, Backend::Namespaces | Backend::Bubblewrap)
            && self.abi() < ABI_SOCKETS
        {
            hidden.extend(&outside::bound_sockets() | &outside::control_sockets(self.host));
        }
        for path in hidden {
            if layout.right(&path) != Right::Hidden && !layout.sockets.contains(&path) {
                layout.cover(path, Right::Hidden);
            }
        }
        if let Some(program) = env::current_exe()
            .ok()
            .filter(|it| it.exists() && layout.right(it) == Right::Hidden)
        {
            layout.cover(program, Right::Read);
        }
        layout
    }

    fn plan(self, layout: &Layout) -> Plan {
        let mut paths = vec![(Grant::Read, PathBuf::from("/"))];
        let devices = DEVICES
            .into_iter()
            .map(PathBuf::from)
            .filter(|path| path.exists());
        paths.extend(devices.map(|path| (Grant::Write, path)));
        let resolvers = outside::name_services().filter(|_| layout.network);
        paths.extend(
            layout
                .sockets
                .iter()
                .cloned()
                .chain(resolvers)
                .map(|path| (Grant::Connect, path)),
        );
        for layer in &layout.layers {
            let grant = match layer.right {
                // Inside bubblewrap, its mounts have done this.
                Right::Hidden if self.backend == Backend::Bubblewrap => continue,
                Right::Hidden => Grant::Hide,
                Right::Read => Grant::Read,
                Right::Write => Grant::Write,
            };
            paths.push((grant, layer.path.clone()));
        }
        let (namespaces, alone) = (
            self.backend == Backend::Namespaces,
            self.backend == Backend::Landlock,
        );
        if namespaces {
            paths.extend(layout.pins.iter().map(|path| (Grant::Pin, path.clone())));
        }
        // An older Landlock can only refuse all Unix sockets, which is worth it if one leads out.
        let no_unix_sockets = alone
            && self.abi() < ABI_SOCKETS
            && layout.sockets.is_empty()
            && !outside::control_sockets(self.host).is_empty();
        let no_network = !layout.network && (namespaces || alone);
        Plan {
            paths,
            namespaces,
            reap: alone,
            no_network,
            no_unix_sockets,
            max_abi: self.config.max_landlock_abi,
        }
    }

    /// A `bwrap` in a writable folder could have been put there by an earlier command.
    fn bubblewrap(self, layout: &Layout) -> io::Result<Vec<OsString>> {
        if !self.config.runner_command.is_empty() {
            return Ok(self
                .config
                .runner_command
                .iter()
                .map(OsString::from)
                .collect());
        }
        let folders = env::split_paths(self.host.var("PATH").unwrap_or_default())
            .filter(|it| it.is_absolute());
        let mut found = folders.filter_map(|folder| folder.join("bwrap").canonicalize().ok());
        let program = found.find(|program| layout.right(program) != Right::Write);
        Ok(vec![
            program
                .ok_or_else(|| io::Error::other("bwrap is not on PATH"))?
                .into(),
        ])
    }
}

/// The path that runs this very program, even after an upgrade has replaced its file.
pub fn own_program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") {
        Ok("/proc/self/exe".into())
    } else {
        env::current_exe()
    }
}
