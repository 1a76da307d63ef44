//! The Landlock ruleset.

use std::fs::{self, File};
use std::path::Path;
use std::{io, ptr};

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, RulesetStatus, Scope,
};

use crate::{ABI_SCOPES, Error, Grant, Plan};

const CREATE_RULESET_VERSION: libc::c_uint = 1;

pub fn kernel_abi() -> u8 {
    let no_ruleset = ptr::null::<u8>();
    // SAFETY: with this flag the call reads no memory and only returns a number.
    let abi = unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            no_ruleset,
            0usize,
            CREATE_RULESET_VERSION,
        )
    };
    u8::try_from(abi).unwrap_or(0)
}

pub(crate) fn usable_abi(plan: &Plan) -> Result<u8, Error> {
    match kernel_abi().min(plan.max_abi.unwrap_or(u8::MAX)) {
        0 => Err(Error::NoLandlock),
        abi => Ok(abi),
    }
}

/// Restricts this process, and sets `no_new_privs`.
pub(crate) fn enforce(plan: &Plan, version: u8) -> Result<(), Error> {
    let abi = ABI::from(i32::from(version));
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(abi))?;
    if version >= ABI_SCOPES {
        ruleset = ruleset.scope(Scope::AbstractUnixSocket | Scope::Signal)?;
    }
    let hidden = plan
        .paths
        .iter()
        .filter(|(grant, _)| *grant == Grant::Hide && !plan.namespaces);
    let mut rules = Rules {
        ruleset: ruleset.create()?,
        abi,
        hidden: hidden.map(|(_, path)| path.as_path()).collect(),
    };
    for (grant, path) in &plan.paths {
        let rights = match grant {
            Grant::Read => AccessFs::from_read(abi),
            // Sockets made inside need no right, and `/tmp` holds those of tmux and ssh-agent.
            Grant::Write => AccessFs::from_all(abi) & !AccessFs::ResolveUnix,
            Grant::Connect => AccessFs::from_all(abi) & AccessFs::ResolveUnix,
            Grant::Hide | Grant::Pin => continue,
        };
        let file = open(path, 0).map_err(|error| Error::RulePath(path.clone(), error))?;
        rules.allow(path, &file, rights)?;
    }
    match rules.ruleset.restrict_self()?.ruleset {
        RulesetStatus::FullyEnforced => Ok(()),
        RulesetStatus::PartiallyEnforced | RulesetStatus::NotEnforced => Err(Error::NoLandlock),
    }
}

struct Rules<'a> {
    ruleset: RulesetCreated,
    abi: ABI,
    hidden: Vec<&'a Path>,
}

impl Rules<'_> {
    /// Landlock can only add rights, so a folder that holds a hidden path is granted entry by entry.
    fn allow(&mut self, path: &Path, file: &File, rights: BitFlags<AccessFs>) -> Result<(), Error> {
        if self.hidden.contains(&path) {
            return Ok(());
        }
        if !self.hidden.iter().any(|hidden| hidden.starts_with(path)) {
            return self.add(file, rights);
        }
        self.add(file, rights & AccessFs::ReadDir)?;
        // An entry that cannot be listed or opened stays denied.
        for entry in fs::read_dir(path).into_iter().flatten().flatten() {
            if let Ok(file) = open(&entry.path(), libc::O_NOFOLLOW) {
                self.allow(&entry.path(), &file, rights)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, file: &File, mut rights: BitFlags<AccessFs>) -> Result<(), Error> {
        if !file.metadata().is_ok_and(|it| it.is_dir()) {
            rights &= AccessFs::from_file(self.abi);
        }
        if !rights.is_empty() {
            (&mut self.ruleset).add_rule(PathBeneath::new(file, rights))?;
        }
        Ok(())
    }
}

fn open(path: &Path, flags: i32) -> io::Result<File> {
    let flags = nix::fcntl::OFlag::from_bits_retain(libc::O_PATH | libc::O_CLOEXEC | flags);
    Ok(nix::fcntl::open(path, flags, nix::sys::stat::Mode::empty())?.into())
}

impl From<RulesetError> for Error {
    fn from(error: RulesetError) -> Self {
        Self::Ruleset(error.to_string())
    }
}
