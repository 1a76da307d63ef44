//! Programs that the user starts: `!` commands and the editor.

use std::process::ExitStatus;
use std::sync::Arc;

use dsh_llm::{CallId, Message, MessageId};
use dsh_runtime::Result;
use dsh_session::{View, now};
use dsh_tools::event::Progress;
use dsh_tools::{Action, Preview};
use dsh_world::{Command, Ending, Exit, Limits, LiveOutput, Policy, Processes};

use super::App;
use crate::state::Event;
use crate::widgets::card::{Card, Finish};

const OUTPUT: Limits = Limits {
    timeout: None,
    head: 8 << 10,
    tail: 24 << 10,
    spill: false,
};

impl App {
    /// The user typed this command, so it is not confined. The model sees it at its next step.
    pub(super) fn shell(&mut self, script: String) -> Result {
        let processes = self
            .ctx
            .get::<dyn Processes>()
            .ok_or("no row provides processes, so commands cannot run")?;
        let command = Command::shell(
            &format!("exec 2>&1; {script}"),
            Policy::trusted(self.workspace()),
        );
        let (agent, sender, cancel) =
            (self.agent.clone(), self.sender.clone(), self.cancel.clone());
        let id = CallId::from(&*MessageId::fresh());
        self.state.transcript.running.push(Card::new(
            id.clone(),
            None,
            Preview::new(Action::Execute, &script),
            now(),
        ));
        let live: LiveOutput = {
            let (agent, id) = (agent.clone(), id.clone());
            Arc::new(move |_, bytes| {
                agent.ctx.emit(&Progress {
                    agent: agent.clone(),
                    call_id: id.clone(),
                    text: String::from_utf8_lossy(bytes).into(),
                })
            })
        };
        self.errand("running", async move {
            let finish = |text, view: Option<View>| {
                let is_error = view.is_none();
                let result = Finish {
                    at: now(),
                    text,
                    view,
                    is_error,
                };
                sender.send(Event::Finished(id, result));
            };
            let outcome = match processes.run(command, OUTPUT, Some(live), cancel).await {
                Ok(outcome) => outcome,
                Err(error) => {
                    finish(error.to_string(), None);
                    return Ok(());
                }
            };
            let (exit_code, trouble) = match (&outcome.exit, outcome.ending) {
                (Exit::Code(code), Ending::Finished) => (Some(*code), None),
                (exit, Ending::Finished) => (None, Some(exit.to_string())),
                _ => (None, Some("stopped".into())),
            };
            let text = outcome.stdout.text() + &outcome.stderr.text();
            let exit = outcome.exit;
            let report = format!("The user ran this command ({exit}).\n$ {script}\n{text}");
            let summary = format!(
                "the model sees the output of: {}",
                dsh_text::one_line(&script)
            );
            finish(
                text,
                Some(View::Command {
                    exit_code,
                    trouble,
                    notes: Vec::new(),
                }),
            );
            Ok(agent.inject(Message::notice("tui", summary, report))?)
        });
        Ok(())
    }

    pub(super) async fn edit_draft(&mut self) -> Result {
        let editor = self
            .host
            .var("VISUAL")
            .or(self.host.var("EDITOR"))
            .ok_or("set VISUAL or EDITOR to use an editor")?
            .to_owned();
        let file = tempfile::Builder::new()
            .prefix("dsh-draft-")
            .suffix(".md")
            .tempfile()?;
        std::fs::write(&file, self.state.composer.editor.text())?;
        // As for git, the variable is a shell command, so it may have arguments.
        let mut command = tokio::process::Command::new("sh");
        let status = self
            .hand_over(
                command
                    .arg("-c")
                    .arg(format!("{editor} \"$1\""))
                    .arg("sh")
                    .arg(file.path()),
            )
            .await?;
        if !status.success() {
            return Err(format!("the editor failed ({status}), so the draft is unchanged").into());
        }
        let text = dsh_text::clean(&String::from_utf8_lossy(&std::fs::read(&file)?));
        self.state
            .composer
            .set(text.trim_start_matches('\u{feff}').trim_end());
        Ok(())
    }

    /// Gives a program the terminal until it ends. The agent works on meanwhile.
    pub(super) async fn hand_over(
        &mut self,
        command: &mut tokio::process::Command,
    ) -> Result<ExitStatus> {
        let run = self
            .quit
            .run_until_cancelled(async { command.kill_on_drop(true).status().await });
        Ok(self
            .terminal
            .lend(run)
            .await?
            .ok_or("dsh was told to stop")??)
    }
}
