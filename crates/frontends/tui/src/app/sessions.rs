//! Entering, picking and leaving sessions.

use std::sync::Arc;

use dsh_agent::{Agents, Blueprint, Seed};
use dsh_frontend::Opening;
use dsh_interaction::{
    CommandDone, CommandRun, DocumentShown, QuestionsAnswered, Response, Verdict,
};
use dsh_llm::SessionId;
use dsh_meter::{Meter, dollars};
use dsh_runtime::{Ctx, Result};
use dsh_session::{Durability, Entry, History, SessionStore, Summary, Turns, now};
use ratatui::style::Stylize;

use super::{App, Message, Scrollback, facts, trust};
use crate::state::{Action, Dialog, Transcript};
use crate::text::{units, wrap};
use crate::widgets::item::{Item, Tone};
use crate::widgets::list::{self, List};
use crate::widgets::picker::Picker;
use crate::widgets::status::fields;

/// How many turns of a resumed session are printed.
const PRINTED_TURNS: usize = 20;

pub fn store(ctx: &Ctx) -> Result<Arc<dyn SessionStore>> {
    Ok(ctx
        .get()
        .ok_or("sessions are not stored; enable the `session-store` row")?)
}

impl App {
    /// Does what the command line asked for.
    pub(super) async fn begin(&mut self) -> Result {
        let mut task = self.launch.task.clone();
        let (picks, lacks_key) = (self.launch.opening == Opening::Pick, self.lacks_key().await);
        if picks || lacks_key {
            if let Some(task) = task.take() {
                self.state.composer.set(&dsh_text::clean(&task));
            }
            self.sender.send(if picks {
                Action::PickSession { everywhere: false }
            } else {
                Action::Login(None)
            });
        }
        self.enter(task).await
    }

    /// Goes on in a stored session, or a new one. If that cannot be opened, this one stays.
    pub(super) async fn switch(&mut self, id: Option<SessionId>) -> Result {
        if id.as_ref() == Some(self.agent.id()) {
            return Err("that is this session".into());
        }
        let blueprint = match id {
            Some(id) => Seed::Resume(id).into(),
            None => Blueprint {
                preset: self.launch.preset.clone(),
                ..Seed::New(self.agent.cwd().to_owned()).into()
            },
        };
        let agent = self.ctx.require::<Agents>()?.create(blueprint).await?;
        self.stop_errands();
        self.agent.dispose().await;
        self.leave().await?;
        self.agent = agent;
        self.enter(None).await
    }

    pub(super) async fn pick_session(&mut self, everywhere: bool) -> Result {
        let sessions = store(&self.ctx)?
            .list((!everywhere).then_some(self.agent.cwd()))
            .await?;
        let item = |session: Summary| {
            let Summary { id, cwd, gist, .. } = session;
            let facts = fields([
                Some(units::age(now() - session.updated_at)),
                gist.cost.map(dollars),
                gist.status,
                everywhere.then(|| self.short(&cwd)),
            ]);
            let title = gist.title.unwrap_or_else(|| id.to_string());
            list::Item::new(&title, &wrap::text_of(&facts), Action::Resume(id))
                .preview(&gist.reply.unwrap_or_default())
        };
        let list = List::new(
            sessions
                .into_iter()
                .filter(|session| session.id != *self.agent.id())
                .map(item)
                .collect(),
        );
        let (title, other) = if everywhere {
            ("Sessions of all folders", "this folder")
        } else {
            ("Sessions of this folder", "all folders")
        };
        self.state.dialog = Some(Dialog::Picker(Picker::new(title, list).with_tab(
            other,
            Action::PickSession {
                everywhere: !everywhere,
            },
        )));
        Ok(())
    }

    /// Prints the rest of this session, and takes the live region away.
    pub(super) async fn leave(&mut self) -> Result {
        self.say_farewell();
        self.state.viewer = None;
        let (transcript, width) = (&self.state.transcript, self.state.width);
        let rest = self.scrollback.drain(transcript, width).await;
        Ok(self.terminal.draw(&rest, Default::default())?)
    }

    /// The cost, and the way back.
    fn say_farewell(&mut self) {
        let session = &self.agent.session;
        if session.read(|turns: &Turns| turns.count) > 0 {
            let way_back = store(&self.ctx).ok().map(|_| {
                format!(
                    "Go on with: dsh --resume {}",
                    session.id().rsplit('-').next().unwrap_or_default()
                )
            });
            let cost = facts::spent(&Meter::spend(session))
                .map(|cost| format!("This session used {cost}"));
            self.note(
                Tone::Plain,
                Vec::from_iter(cost.into_iter().chain(way_back)).join("\n"),
            );
        }
    }

    /// Shows the agent's session from the start, and sends `task` once the project's trust is settled.
    async fn enter(&mut self, task: Option<String>) -> Result {
        let mut transcript = Transcript::default();
        let place = format!(
            " {} · {}",
            env!("CARGO_PKG_VERSION"),
            dsh_text::one_line(&self.short(&self.workspace()))
        );
        let heading = Item::Rule(wrap::join("dsh".bold(), place.dim()));
        self.next_seq = self.agent.session.history(History::next_seq);
        if self.agent.session.read(|turns: &Turns| turns.count) > 0 {
            self.replay(&mut transcript).await?;
        }
        let first = transcript.rewind_to_last(PRINTED_TURNS);
        let left_out = (first > 0).then(|| {
            Item::note(
                Tone::Quiet,
                format!("these are the last {PRINTED_TURNS} turns; ctrl+t shows more"),
            )
        });
        transcript
            .items
            .splice(first..first, [heading].into_iter().chain(left_out));
        self.scrollback = Scrollback::starting_at(transcript.forgotten + first);
        self.state.transcript = transcript;
        self.route = (self.agent.route().await?, Default::default());
        self.follow_route();
        self.load_history();

        let (ctx, agent, sender) = (self.ctx.clone(), self.agent.clone(), self.sender.clone());
        self.tasks.spawn(async move {
            let granted = trust::ask(&ctx, &agent, &sender).await;
            match (task, &granted) {
                (Some(task), Ok(false)) => sender.send(Message::Submit(task)),
                // The project's config is only now being loaded, and the task must not run ahead of it.
                (Some(task), _) => sender.send(Action::Restore(dsh_text::clean(&task))),
                (None, _) => {}
            }
            granted.map(drop)
        });
        Ok(())
    }

    /// Commands, plans and answers are shown as they happen, so only a replay takes them from the log.
    async fn replay(&mut self, transcript: &mut Transcript) -> Result {
        let (agent, tools, end) = (&self.agent, &self.tools, self.next_seq);
        let mut command = String::new();
        let mut visit = |entry: Entry| {
            if entry.seq >= end {
                return;
            }
            if let Some(CommandRun { name, args, .. }) = entry.get() {
                command = format!("/{name} {args}");
            } else if let Some(CommandDone { kind, text, .. }) = entry.get() {
                // A picker or a diff is not in the log, and its command alone would say nothing.
                if !text.is_empty() {
                    let tone = if *kind == Verdict::Error {
                        Tone::Error
                    } else {
                        Tone::Plain
                    };
                    transcript.push(Item::Said(std::mem::take(&mut command)));
                    transcript.push(Item::note(tone, text));
                }
            } else if let Some(DocumentShown { markdown }) = entry.get() {
                transcript.push(Item::Document(markdown.clone()));
            } else if let Some(QuestionsAnswered { answers }) = entry.get() {
                transcript.push(Item::Said(Response::in_words(answers)));
            } else {
                transcript.apply(&entry, |name, arguments| {
                    tools.preview(agent, name, arguments)
                });
            }
        };
        agent.session.flush(Durability::Written).await?;
        store(&self.ctx)?.read(agent.id(), &mut visit).await?;
        Ok(())
    }
}
