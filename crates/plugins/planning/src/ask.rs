use dsh_interaction::{Question, ask};
use dsh_runtime::{Ctx, NoConfig, Plugin, Result, Service};
use dsh_tools::{Action, Call, Conduct, Output, Preview, Tool, ToolError, Tools};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

/// The `ask_user_question` tool.
pub(crate) struct AskUser;

impl Plugin for AskUser {
    const NAME: &'static str = "tool-ask-user";
    const INJECT: &'static [&'static str] = &[<Tools as Service>::NAME];
    type Config = NoConfig;

    async fn apply(ctx: Ctx, _: NoConfig) -> Result {
        ctx.require::<Tools>()?.register(&ctx, Self)?;
        Ok(())
    }
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Args {
    questions: Vec<Question>,
}

impl Tool for AskUser {
    type Args = Args;

    fn name(&self) -> &str {
        "ask_user_question"
    }

    fn description(&self) -> String {
        "Ask the user what only they can decide, and wait. Put a favoured option first \
         and end its label with \"(Recommended)\". They can always type their own answer."
            .into()
    }

    fn returns(&self) -> &str {
        "{answers: {id: string, selected: string[], custom?: string}[]}"
    }

    fn conduct(&self) -> Conduct {
        Conduct::Notes
    }

    fn preview(&self, args: &Args) -> Preview {
        Preview::new(
            Action::Other,
            Vec::from_iter(args.questions.iter().map(|it| it.question.as_str())).join(" "),
        )
    }

    async fn run(&self, args: Args, call: &Call) -> Result<Output, ToolError> {
        Ok(Output::json(
            json!({ "answers": ask(&call.agent, args.questions, &call.cancel).await? }),
        ))
    }
}
