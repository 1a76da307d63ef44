//! What the model is told of its goal.

use dsh_agent::Agent;
use dsh_goal::{Check, Projection};
use serde_json::Value;

const RULES: &str = "\
Keep working on the objective in this session. Trust the workspace, tool results and get_goal over \
anything said earlier. Make real progress and verify it.
Once you have evidence for the whole objective, call get_goal, then update_goal with \"complete\". \
Otherwise leave the goal active: another round follows your reply, or the end of a background job \
that you wait for. Use \"blocked\" only as the goal policy allows.";

/// The message that starts the goal's next round.
pub fn round(agent: &Agent, goal: &Projection) -> String {
    let (round, cap) = (goal.next_round().round, goal.goal.max_goal_rounds);
    format!(
        "<goal_round>\n{}\nRound: {round}/{cap}\n{}\n</goal_round>",
        objective(goal),
        terms(agent)
    )
}

/// The same words, for the middle of a turn.
pub fn reminder(agent: &Agent, goal: &Projection) -> String {
    format!(
        "<goal_reminder>\n{}\n{}\n</goal_reminder>",
        objective(goal),
        terms(agent)
    )
}

/// Whether a round's message or a reminder still says all that applies.
pub fn is_current(text: &str, agent: &Agent, goal: &Projection) -> bool {
    text.contains(&objective(goal)) && text.contains(&terms(agent))
}

/// As a JSON string, so that it stays one line and one value whatever it holds.
fn objective(goal: &Projection) -> String {
    format!("Objective: {}", Value::from(&*goal.goal.objective))
}

fn terms(agent: &Agent) -> String {
    match agent.session.read(|check: &Check| check.command.clone()) {
        Some(command) => format!(
            "Check: {command}\n\n{RULES}\nThe user's check runs when you mark the goal complete, and must pass. Do not weaken it or the tests."
        ),
        None => format!("\n{RULES}"),
    }
}
