//! The question that a project with config of its own raises at the start.

use std::sync::Arc;

use dsh_agent::Agent;
use dsh_interaction::{Notice, Question};
use dsh_runtime::{Ctx, Result};
use dsh_trust::{Status, Trust, TrustChanged};

use super::Sender;
use crate::state::Action;

/// Asks whether the project's own config may load. Returns whether trust was granted just now.
pub async fn ask(ctx: &Ctx, agent: &Arc<Agent>, sender: &Sender) -> Result<bool> {
    const TRUST: &str = "Trust this project";
    let Some(trust) = ctx.get::<Trust>() else {
        return Ok(false);
    };
    let project = trust.project(agent.cwd());
    let (files, since) = match &project.status {
        Status::Plain | Status::Trusted => return Ok(false),
        Status::Untrusted => (project.covered(), "This project has"),
        Status::Lapsed(changed) => (
            changed.clone(),
            "Since you trusted this project, there were changes to",
        ),
    };
    let question = Question {
        header: Some("Trust".into()),
        question: format!(
            "{since} files that can run commands as you: {}",
            dsh_text::reveal(&files.join(", "))
        ),
        options: vec!["Go on without them".into(), TRUST.into()],
        ..Question::default()
    };
    let answers = dsh_interaction::ask(agent, vec![question], &Default::default())
        .await
        .unwrap_or_default();
    // Typed words are no answer, and were most likely meant as a first message.
    for text in answers.iter().filter_map(|answer| answer.custom.clone()) {
        sender.send(Action::Restore(text));
    }
    if !answers.iter().any(|answer| answer.selected == [TRUST]) {
        Notice::warn(ctx, project.warning().unwrap_or_default());
        return Ok(false);
    }
    trust.grant(&project)?;
    ctx.emit(&TrustChanged);
    Ok(true)
}
