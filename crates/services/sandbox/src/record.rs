//! A session's permissions in its log.
//!
//! A permission preset is a mode with the approval policy that suits it, and has the mode's name.

use std::path::PathBuf;
use std::sync::Arc;

use dsh_interaction::{ApprovalPolicy, Approvals, PolicyChanged};
use dsh_session::{Entry, Fold, LogError, Session, Vocabulary, records};
use dsh_world::Mode;
use serde::{Deserialize, Serialize};

/// Lists this crate's records and folds.
pub fn vocabulary(vocabulary: &mut Vocabulary) {
    vocabulary
        .record::<PresetChosen>()
        .record::<ModeChanged>()
        .record::<Granted>()
        .record::<WentRemote>()
        .fold::<Permissions>();
}

/// A permission preset was chosen. A record for each control that it changes follows.
#[derive(Debug, Serialize, Deserialize)]
pub struct PresetChosen {
    pub preset: Mode,
}

/// The session's sandbox mode from here on.
#[derive(Debug, Serialize, Deserialize)]
pub struct ModeChanged {
    pub mode: Mode,
}

/// A person opened a folder, file or socket for the rest of the session.
#[derive(Debug, Serialize, Deserialize)]
pub struct Granted {
    pub path: PathBuf,
}

/// The session works on another machine, to which its paths and grants belong.
#[derive(Debug, Serialize, Deserialize)]
pub struct WentRemote {
    pub name: String,
    pub workspace: PathBuf,
}

records!(
    WentRemote = "world/remote",
    PresetChosen = "permission/preset",
    ModeChanged = "sandbox/mode",
    Granted = "sandbox/grant"
);

/// What a session's log says that it may touch.
#[derive(Default)]
pub struct Permissions {
    pub mode: Option<Mode>,
    pub grants: Vec<PathBuf>,
    /// The name of the other machine, if it works on one.
    pub remote: Option<String>,
}

impl Fold for Permissions {
    fn apply(&mut self, entry: &Entry) {
        if let Some(ModeChanged { mode }) = entry.get() {
            self.mode = Some(*mode);
        } else if let Some(Granted { path }) = entry.get() {
            self.grants.push(path.clone());
        } else if let Some(WentRemote { name, .. }) = entry.get() {
            self.remote = Some(name.clone());
        }
    }
}

/// The name of a session's permission preset, or `custom` if its controls match none.
pub fn preset(session: &Session) -> &'static str {
    match controls(session) {
        (Some(mode), approval) if approval == approval_for(mode) => mode.name(),
        _ => "custom",
    }
}

/// Switches to a preset. If it is in force already, nothing is logged.
pub(crate) fn choose(session: &Arc<Session>, mode: Mode) -> Result<(), LogError> {
    if preset(session) != mode.name() {
        session.append(PresetChosen { preset: mode })?;
    }
    set(session, mode, approval_for(mode))
}

/// Logs each control that changes, and both for a session that has none yet.
pub(crate) fn set(
    session: &Arc<Session>,
    mode: Mode,
    policy: ApprovalPolicy,
) -> Result<(), LogError> {
    let (old_mode, old_policy) = controls(session);
    if old_mode != Some(mode) {
        session.append(ModeChanged { mode })?;
    }
    if old_mode.is_none() || old_policy != policy {
        session.append(PolicyChanged { policy })?;
    }
    Ok(())
}

/// Logs each of `paths` that is not granted yet.
pub(crate) fn grant(session: &Arc<Session>, paths: Vec<PathBuf>) -> Result<(), LogError> {
    for path in paths {
        if !session.read(|logged: &Permissions| logged.grants.contains(&path)) {
            session.append(Granted { path })?;
        }
    }
    Ok(())
}

fn controls(session: &Session) -> (Option<Mode>, ApprovalPolicy) {
    (
        session.read(|it: &Permissions| it.mode),
        session.read(|it: &Approvals| it.policy),
    )
}

fn approval_for(mode: Mode) -> ApprovalPolicy {
    match mode {
        Mode::ReadOnly | Mode::WorkspaceWrite => ApprovalPolicy::Ask,
        Mode::DangerFullAccess => ApprovalPolicy::Never,
    }
}
