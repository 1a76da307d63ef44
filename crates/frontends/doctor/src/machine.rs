//! Folders, config, programs and the terminal.

use std::{
    env,
    io::{self, IsTerminal},
    path::Path,
};

use dsh_config::{Layers, Origin};
use dsh_frontend::{Launch, Locale};
use dsh_runtime::{Ctx, Host};
use dsh_trust::{Status, Trust};
use nix::unistd::{AccessFlags, access};

use crate::{Finding, broken, good, weak};

pub fn check(ctx: &Ctx, host: &Host) -> Vec<Finding> {
    let mut findings = vec![home(&host.home)];
    findings.extend(
        ctx.get::<Layers>()
            .map(|layers| config(&layers, &host.home)),
    );
    findings.extend(preset(ctx));
    findings.extend(ctx.get::<Trust>().map(|trust| project(&trust, &host.cwd)));
    findings.extend([git(host), terminal(host)]);
    findings
}

fn home(home: &Path) -> Finding {
    let nearest = home.ancestors().find(|path| path.exists());
    if nearest.is_some_and(|path| path.is_dir() && access(path, AccessFlags::W_OK).is_ok()) {
        good("home", home.display())
    } else {
        broken(
            "home",
            format!("{} cannot be written", home.display()),
            "set DSH_HOME to a folder of your own",
        )
    }
}

/// A broken layer never gets this far: it stops the start, with its file and line.
fn config(layers: &Layers, home: &Path) -> Finding {
    let misnamed = home.join("config.yaml");
    if misnamed.exists() {
        let text = format!("{} is not read", misnamed.display());
        return weak("config", text, "name it config.yml");
    }
    let labels = layers.stack().labels().join(", ");
    good(
        "config",
        if labels.is_empty() {
            "as shipped"
        } else {
            &labels
        },
    )
}

/// The fault of the preset that `--preset` names, if it has one.
fn preset(ctx: &Ctx) -> Option<Finding> {
    let (id, layers) = (ctx.get::<Launch>()?.preset.clone()?, ctx.get::<Layers>()?);
    let fault = layers.shelf.load(&id, &Origin::of("--preset")).err()?;
    Some(broken("preset", fault, "mend its file, or name another"))
}

fn project(trust: &Trust, cwd: &Path) -> Finding {
    let project = trust.project(cwd);
    let (root, fix) = (
        project.root.display(),
        format!(
            "review {}, then run `dsh trust`",
            project.covered().join(", ")
        ),
    );
    match &project.status {
        Status::Plain => good("project", format!("{root} has no config of its own")),
        Status::Trusted => good("project", format!("{root} is trusted")),
        Status::Untrusted => weak("project", format!("{root} is not trusted"), fix),
        Status::Lapsed(changed) => weak(
            "project",
            format!("{} changed since you trusted {root}", changed.join(", ")),
            fix,
        ),
    }
}

fn git(host: &Host) -> Finding {
    match env::split_paths(host.var("PATH").unwrap_or_default())
        .map(|folder| folder.join("git"))
        .find(|git| git.is_file())
    {
        Some(git) => good("git", git.display()),
        None => weak("git", "not on PATH", "install git; --worktree needs it"),
    }
}

fn terminal(host: &Host) -> Finding {
    if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        return weak(
            "terminal",
            "none here, so only one-shot runs work",
            "for the interface, run dsh in a terminal, with no pipe",
        );
    }
    let locale @ Locale(name) = Locale::of(host);
    match host.var("TERM") {
        None | Some("dumb") => weak(
            "terminal",
            "TERM names no screen to draw on",
            "export TERM=xterm-256color",
        ),
        Some(_) if !locale.is_utf8() => weak(
            "terminal",
            format!("the locale {name} is not UTF-8"),
            "export LC_ALL=C.UTF-8",
        ),
        Some(term) if host.var("NO_COLOR").is_some() => {
            good("terminal", format!("{term}, {name}, no colour (NO_COLOR)"))
        }
        Some(term) => good("terminal", format!("{term}, {name}")),
    }
}
