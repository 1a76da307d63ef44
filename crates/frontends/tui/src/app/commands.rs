//! Slash commands: running any of them, and the few that are about the screen.

use dsh_interaction::{Answer, Choice, Command, Commands, Invocation, parse_command};
use dsh_runtime::{Ctx, Result};

use super::{App, Sender};
use crate::state::{Action, Dialog, Event};
use crate::theme;
use crate::widgets::composer::Source;
use crate::widgets::help;
use crate::widgets::item::{Item, Tone};
use crate::widgets::list::{self, List};
use crate::widgets::picker::Picker;

const THEMES: [(&str, &str, theme::Choice); 3] = [
    ("auto", "ask the terminal", theme::Choice::Auto),
    (
        "dark",
        "tint diffs for a dark background",
        theme::Choice::Dark,
    ),
    (
        "light",
        "tint diffs for a light background",
        theme::Choice::Light,
    ),
];

pub fn register(ctx: &Ctx, sender: &Sender) -> Result {
    let commands = ctx.require::<Commands>()?;
    let plain = |about, action: Action| {
        let sender = sender.clone();
        Command::new("", about, move |_| {
            sender.send(action.clone());
            async { Ok("".into()) }
        })
    };
    for (name, command) in [
        (
            "help",
            plain("List the commands and keys", Action::Help).during_turn(),
        ),
        (
            "status",
            plain("Show the session, its model and its totals", Action::Status).during_turn(),
        ),
        (
            "copy",
            plain("Copy the last reply", Action::Copy).during_turn(),
        ),
        (
            "login",
            plain("Enter an API key", Action::Login(None)).during_turn(),
        ),
        ("quit", plain("Leave dsh", Action::Quit).during_turn()),
        ("new", plain("Start a new session", Action::New)),
        (
            "resume",
            Command::new("[ID]", "Go on with an earlier session", {
                let sender = sender.clone();
                move |call| resume(call, sender.clone())
            }),
        ),
        (
            "theme",
            Command::new("[auto|dark|light]", "Say what the background is", {
                let sender = sender.clone();
                move |call| choose_theme(call, sender.clone())
            })
            .during_turn(),
        ),
    ] {
        commands.register(ctx, name, command)?;
    }
    Ok(())
}

async fn resume(call: Invocation, sender: Sender) -> Result<Answer> {
    if call.args.is_empty() {
        sender.send(Action::PickSession { everywhere: false });
        return Ok("".into());
    }
    Ok(Answer::Switch {
        session: super::sessions::store(&call.agent.ctx)?
            .find(&call.args)
            .await?,
        text: String::new(),
    })
}

async fn choose_theme(call: Invocation, sender: Sender) -> Result<Answer> {
    if call.args.is_empty() {
        let choices = THEMES.map(|(name, about, _)| Choice {
            label: name.into(),
            detail: about.into(),
            line: format!("/theme {name}"),
            current: false,
        });
        return Ok(Answer::Choose {
            title: "Theme".into(),
            choices: choices.into(),
        });
    }
    let (name, _, choice) = THEMES
        .into_iter()
        .find(|(name, ..)| call.args.eq_ignore_ascii_case(name))
        .ok_or("the themes are auto, dark and light")?;
    sender.send(Action::Theme(choice));
    Ok(format!(
        "The theme is {name} for this run. To keep it, set `theme` on the `tui` row of your config."
    )
    .into())
}

impl App {
    pub(super) fn command(&mut self, line: &str) -> Result {
        let (name, args) = parse_command(line).ok_or("that is not a command")?;
        let name = name.to_ascii_lowercase();
        // Whatever follows `/login` may be a key, so it is neither shown nor logged.
        let args = if name == "login" { "" } else { args }.to_owned();
        let (commands, agent) = (self.ctx.require::<Commands>()?, self.agent.clone());
        self.state
            .transcript
            .push(Item::Said(format!("/{name} {args}")));
        let (sender, cancel, route) = (
            self.sender.clone(),
            self.cancel.clone(),
            self.route_lookup(),
        );
        self.errand(&format!("/{name}"), async move {
            show(commands.run(&agent, &name, &args, cancel).await?, &sender);
            route.await
        });
        Ok(())
    }

    pub(super) fn list_commands(&mut self) -> Result {
        let commands = self.ctx.require::<Commands>()?.list(&self.agent);
        let item = |(name, command): (&str, &Command)| {
            let item = list::Item::new(&format!("/{name}"), &command.about, format!("/{name}"));
            if command.usage.is_empty() {
                item
            } else {
                item.preview(&format!("/{name} {}", command.usage))
            }
        };
        self.state.composer.offer(
            Source::Commands,
            commands
                .iter()
                .map(|(name, command)| item((name, command)))
                .collect(),
        );
        Ok(())
    }

    pub(super) fn help(&mut self) -> Result {
        let commands = self.ctx.require::<Commands>()?.list(&self.agent);
        let rows = commands
            .iter()
            .map(|(name, command)| (format!("/{name} {}", command.usage), command.about.clone()));
        self.state.transcript.push(Item::Table(rows.collect()));
        self.state.transcript.push(help::keys());
        Ok(())
    }
}

fn show(answer: Answer, sender: &Sender) {
    match answer {
        Answer::Text(text) => sender.note(Tone::Plain, text),
        Answer::Diff(diffs) if diffs.is_empty() => sender.note(Tone::Plain, "Nothing has changed."),
        Answer::Diff(diffs) => sender.send(Event::Show(Item::Diffs(diffs))),
        Answer::Switch { session, text } => {
            sender.send(Action::Resume(session));
            sender.note(Tone::Plain, text);
        }
        Answer::Choose { title, choices } => {
            let item = |Choice {
                            label,
                            detail,
                            line,
                            current,
                        }: &Choice| {
                list::Item::new(
                    &format!("{label}{}", if *current { " (current)" } else { "" }),
                    detail,
                    Action::Command(line.clone()),
                )
            };
            let mut list = List::new(choices.iter().map(item).collect());
            list.select(|action| {
                choices.iter().any(|choice| {
                    choice.current
                        && matches!(action, Action::Command(line) if *line == choice.line)
                })
            });
            sender.send(Event::Dialog(Some(Box::new(Dialog::Picker(Picker::new(
                &title, list,
            ))))));
        }
    }
}
