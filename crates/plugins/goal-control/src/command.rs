//! `/goal`.

use std::sync::Arc;

use dsh_agent::Agent;
use dsh_goal::{Check, GoalError, GoalView, Goals, Limits, Phase};
use dsh_interaction::{Answer, Command, Commands, Invocation};
use dsh_runtime::{Ctx, NoConfig, Plugin, Result, Service, describe};

const GRAMMAR: &str = "[<objective>|clear|edit <objective>|pause|resume]";

pub struct GoalCommand;

impl Plugin for GoalCommand {
    const NAME: &'static str = "command-goal";
    const INJECT: &'static [&'static str] =
        &[<Goals as Service>::NAME, <Commands as Service>::NAME];
    type Config = NoConfig;

    async fn apply(ctx: Ctx, _: NoConfig) -> Result {
        let goals = ctx.require::<Goals>()?;
        let command = Command::new(
            GRAMMAR,
            "Work on an objective in rounds until it is done",
            move |call| run(goals.clone(), call),
        );
        ctx.require::<Commands>()?
            .register(&ctx, "goal", command.during_turn())?;
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Request<'a> {
    Show,
    Create(&'a str),
    Edit(&'a str),
    Pause,
    Resume,
    Clear,
}

impl<'a> Request<'a> {
    fn parse(input: &'a str) -> Self {
        let (word, rest) = input.split_once(char::is_whitespace).unwrap_or((input, ""));
        match (&*word.to_ascii_lowercase(), rest.trim()) {
            ("", _) => Self::Show,
            ("edit", objective) => Self::Edit(objective),
            ("pause", "") => Self::Pause,
            ("resume", "") => Self::Resume,
            ("clear", "") => Self::Clear,
            _ => Self::Create(input),
        }
    }
}

async fn run(goals: Arc<Goals>, Invocation { agent, args, .. }: Invocation) -> Result<Answer> {
    let request = Request::parse(&args);
    let message = match request {
        Request::Create(objective) | Request::Edit(objective) => {
            Some(dsh_images::human_message(&agent, objective, &[]).await?)
        }
        _ => None,
    };
    let answer = carry_out(&goals, &agent, request)?;
    // A round's message is only text, so pictures go ahead of it in a turn of their own.
    if let Some(message) = message.filter(|message| message.content.len() > 1) {
        agent.followup(message)?;
    }
    Ok(answer.into())
}

fn carry_out(goals: &Goals, agent: &Arc<Agent>, request: Request) -> Result<String, String> {
    let create = |objective| {
        let cap = agent.session.read(Limits::rounds);
        ("Goal created", goals.create(agent, objective, cap))
    };
    let with_usage = |text| format!("{text}\nUsage: /goal {GRAMMAR}");
    let (title, outcome) = match (request, goals.get(agent).map_err(refusal)?) {
        (Request::Edit(""), _) => return Err(with_usage("/goal edit needs the new objective.")),
        (Request::Create(objective), _) => create(objective),
        (Request::Show, None) => return Ok(with_usage("No goal is set.")),
        (Request::Clear, None) => return Ok("No goal to clear.".into()),
        (Request::Edit(_) | Request::Pause | Request::Resume, None) => {
            return Err(with_usage("No goal is set."));
        }
        (Request::Show, Some(view)) => ("Goal", Ok(view)),
        (Request::Edit(objective), Some(view)) if view.goal.phase == Phase::Complete => {
            create(objective)
        }
        (Request::Edit(objective), Some(view)) => (
            "Goal updated",
            goals.edit(agent, &view.goal.reference(), Some(objective), None),
        ),
        (Request::Pause, Some(view)) => ("Goal paused", goals.pause(agent, &view.goal.reference())),
        (Request::Resume, Some(view)) => {
            ("Goal resumed", goals.resume(agent, &view.goal.reference()))
        }
        (Request::Clear, Some(view)) => {
            goals
                .clear(agent, &view.goal.reference())
                .map_err(refusal)?;
            return Ok("Goal cleared.".into());
        }
    };
    let view = outcome.map_err(refusal)?;
    Ok(agent
        .session
        .read(|check: &Check| render(title, &view, check)))
}

fn refusal(error: GoalError) -> String {
    let way_out = match error {
        GoalError::AlreadyExists(_) => {
            "Change it with /goal edit <objective>, or drop it with /goal clear."
        }
        GoalError::OutOfRounds(_) => {
            "Use /budget rounds N or --max-rounds N, and /goal to see where it stands."
        }
        _ => "Run /goal to see where it stands.",
    };
    format!("{}. {way_out}", describe(&error))
}

fn render(title: &str, view: &GoalView, check: &Check) -> String {
    let goal = &view.goal;
    let blocker = goal
        .blocked_reason
        .as_ref()
        .map(|reason| format!("Blocker: {reason}\n"));
    let check = check
        .command
        .as_ref()
        .map(|command| format!("Check: {command}\n"));
    let hints = match goal.phase {
        Phase::Complete => "/goal <objective>, /goal clear",
        _ if view.is_armed() => "/goal edit <objective>, /goal pause, /goal clear",
        _ => "/goal edit <objective>, /goal resume, /goal clear",
    };
    format!(
        "{title}\nStatus: {}\n{}Objective: {}\nRounds: {}/{}\nActivation: {}\n{}\n\
         Commands: {hints}",
        goal.phase,
        blocker.unwrap_or_default(),
        goal.objective,
        view.rounds_started,
        goal.max_goal_rounds,
        view.activation,
        check.unwrap_or_default(),
    )
}

#[cfg(test)]
mod tests {
    use super::Request::{self, *};

    #[test]
    fn a_control_word_must_be_the_whole_input() {
        let cases = [
            ("", Show),
            ("PAUSE", Pause),
            ("Resume", Resume),
            ("clear", Clear),
            ("edit", Edit("")),
            ("Edit\n  two words", Edit("two words")),
            ("pause the build", Create("pause the build")),
            ("editorial pass", Create("editorial pass")),
        ];
        for (input, expected) in cases {
            assert_eq!(Request::parse(input), expected);
        }
    }
}
