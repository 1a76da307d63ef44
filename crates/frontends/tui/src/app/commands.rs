//! Slash commands: running any of them, and the few that are about the screen.

use dsh_interaction::{Answer, Choice, Command, Commands, Invocation, parse_command};
use dsh_runtime::{Ctx, Result};

use super::{App, Sender};
use crate::state::{Action, Event};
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

/// What other agents call our commands. A skill or a plugin may take these names.
const ALIASES: [(&str, &str); 2] = [("clear", "new"), ("exit", "quit")];

pub fn register(ctx: &Ctx, sender: &Sender) -> Result {
    let commands = ctx.require::<Commands>()?;
    let plain = |about, action: Action| {
        let sender = sender.clone();
        Command::new("", about, move |_| {
            sender.send(action.clone());
            async { Ok("".into()) }
        })
    };
    let (resumer, themer) = (sender.clone(), sender.clone());
    let resume = Command::new("[ID]", "Go on with an earlier session", move |call| {
        resume(call, resumer.clone())
    });
    let theme = Command::new(
        "[auto|dark|light]",
        "Say what the background is",
        move |call| choose_theme(call, themer.clone()),
    );
    let at_any_time = [
        ("help", plain("List the commands and keys", Action::Help)),
        (
            "status",
            plain("Show the session and its totals", Action::Status),
        ),
        ("copy", plain("Copy the last reply", Action::Copy)),
        ("login", plain("Enter an API key", Action::Login(None))),
        ("quit", plain("Leave dsh", Action::Quit)),
        ("theme", theme),
    ];
    let when_idle = [
        ("new", plain("Start a new session", Action::New)),
        ("resume", resume),
    ];
    let at_any_time = at_any_time.map(|(name, command)| (name, command.during_turn()));
    for (name, command) in at_any_time.into_iter().chain(when_idle) {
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
        let echo = format!("/{name} {args}").trim_end().to_owned();
        self.state.transcript.push(Item::Said(echo));
        let name = match ALIASES.iter().find(|(alias, _)| *alias == name) {
            Some((_, ours)) if !commands.list(&agent).contains_key(&*name) => ours.to_string(),
            _ => name,
        };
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
        let items = commands.iter().map(|(name, command)| {
            let name = format!("/{name}");
            list::Item::new(&name, &command.about, name.clone()).arguments(&command.usage)
        });
        self.state.composer.offer(Source::Commands, items.collect());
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
        Answer::Text(text) if text.is_empty() => {}
        Answer::Text(text) => sender.note(Tone::Plain, text),
        Answer::Diff(diffs) if diffs.is_empty() => sender.note(Tone::Plain, "Nothing has changed."),
        Answer::Diff(diffs) => sender.send(Event::Show(Item::Diffs(diffs))),
        Answer::Switch { session, text } => {
            sender.send(Action::Resume(session));
            sender.note(Tone::Plain, text);
        }
        Answer::Choose { title, choices } => sender.send(Event::Pick(picker(&title, &choices))),
    }
}

fn picker(title: &str, choices: &[Choice]) -> Box<Picker<Action>> {
    let item = |choice: &Choice| {
        let action = Action::Command(choice.line.clone());
        let remark = if choice.current { "(current)" } else { "" };
        list::Item::new(&choice.label, &choice.detail, action).arguments(remark)
    };
    let mut list = List::new(choices.iter().map(item).collect());
    if let Some(current) = choices.iter().find(|choice| choice.current) {
        list.select(|action| matches!(action, Action::Command(line) if *line == current.line));
    }
    Box::new(Picker::new(title, list))
}
