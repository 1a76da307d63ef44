//! Carries out what the state asks for.

use dsh_agent::Queue;
use dsh_runtime::Result;
use dsh_session::record::Cause;
use dsh_world::Fs;

use super::App;
use crate::state::{Action, Event};
use crate::text::units;
use crate::widgets::composer::Source;
use crate::widgets::item::Tone;
use crate::widgets::list::Item;

/// The `@` menu knows this many of the newest files.
const MAX_FILES: usize = 50_000;

impl App {
    pub(super) async fn act(&mut self, action: Action) -> Result {
        match action {
            Action::Send(text, queue) => self.send(text, queue).await?,
            Action::Command(line) => self.command(&line)?,
            Action::Shell(script) => self.shell(script)?,
            Action::Remember(text) => self.remember(&text),
            Action::Reply(id, reply) => {
                _ = self.replies.remove(&id).map(|waiting| waiting.send(reply))
            }
            Action::Stop => {
                self.stop_errands();
                self.agent.cancel(Cause::User);
                self.take_back()?;
            }
            Action::TakeBack => self.take_back()?,
            Action::List(Source::Commands) => self.list_commands()?,
            Action::List(Source::Files) => self.list_files(),
            Action::Recall(text) => self.state.composer.set(&text),
            Action::Restore(text) => self.state.composer.restore(&text),
            Action::Notify(text) if self.config.notify => self.terminal.notify(&text)?,
            Action::Notify(_) => {}
            Action::Edit => self.edit_draft().await?,
            Action::Clear => self.terminal.clear()?,
            Action::Suspend => self.terminal.suspend().await?,
            Action::Quit => self.quit.cancel(),
            Action::Help => self.help()?,
            Action::Status => self.status(),
            Action::Copy => self.copy()?,
            Action::Theme(choice) => self.terminal.theme.choice = choice,
            Action::New => self.switch(None).await?,
            Action::PickSession { everywhere } => self.pick_session(everywhere).await?,
            Action::Resume(id) => self.switch(Some(id)).await?,
            Action::Login(provider) => self.login(provider).await?,
            Action::CheckKey(target, key) => self.check_key(target, key)?,
            Action::StoreKey(target, key) => self.store_key(&target, key).await?,
            Action::OtherWays => self.offer_other_ways()?,
            Action::Demo => self.play_demo().await?,
        }
        Ok(())
    }

    /// Whatever keeps a message from being sent, its text goes back to the draft.
    async fn send(&mut self, text: String, queue: Queue) -> Result {
        if self.lacks_key().await {
            self.state.composer.restore(&text);
            return self.login(None).await;
        }
        let pictures = std::mem::take(&mut self.pictures);
        let message = dsh_images::human_message(&self.agent, &text, &pictures).await;
        let sent = message.and_then(|message| match queue {
            Queue::NextStep => Ok(self.agent.steer(message)?),
            Queue::NextTurn => Ok(self.agent.followup(message)?),
        });
        sent.inspect_err(|_| self.state.composer.restore(&text))
    }

    fn take_back(&mut self) -> Result {
        for message in self.agent.discard(dsh_llm::Message::is_human)?.iter().rev() {
            self.state.composer.restore(&message.text());
        }
        Ok(())
    }

    fn list_files(&mut self) {
        let Some(files) = self.ctx.get::<dyn Fs>() else {
            return;
        };
        let (policy, sender) = (self.policy(), self.sender.clone());
        self.tasks.spawn(async move {
            let found = files
                .glob(&policy, ".".as_ref(), "**/*".into(), MAX_FILES)
                .await?;
            let items = found.items.iter().map(|path| mention(path)).collect();
            sender.send(Event::Offer(Source::Files, items));
            Ok(())
        });
    }

    fn copy(&mut self) -> Result {
        let reply = self.state.transcript.last_reply();
        let text = dsh_text::clean(reply.ok_or("there is no reply to copy")?);
        self.terminal.copy(&text)?;
        self.note(
            Tone::Plain,
            format!(
                "Sent the last reply ({}) to the terminal's clipboard.",
                units::count(text.lines().count(), "line")
            ),
        );
        Ok(())
    }
}

/// A file in the `@` menu.
fn mention(path: &str) -> Item<String> {
    let path = dsh_text::clean(path.trim_start_matches("./"));
    let quote = if path.contains(char::is_whitespace) {
        "\""
    } else {
        ""
    };
    Item::new(&path, "", format!("@{quote}{path}{quote}"))
}
