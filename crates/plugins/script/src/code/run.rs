//! The `run_code` tool.

use std::{sync::Arc, time::Duration};

use dsh_tools::{Action, Call, Conduct, Output, Preview, RUN_CODE, Tool, ToolError, Tools};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Config;
use crate::{
    engine::{Answer, Engine, Kind, Limits, MAX_MESSAGE_BYTES, ScriptError},
    subcalls::{self, Queue, SubCall},
};

pub struct RunCode {
    pub tools: Arc<Tools>,
    pub config: Config,
}

#[derive(Deserialize, JsonSchema)]
pub struct Args {
    /// The body of an async JavaScript function.
    code: String,
    /// What it does, in a few words, for the user.
    description: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Request {
    Log(String),
    Call(SubCall),
}

impl Tool for RunCode {
    type Args = Args;

    fn name(&self) -> &str {
        RUN_CODE
    }

    fn description(&self) -> String {
        "Run a JavaScript program that calls your tools: `await tools.name(args)`. You see only what it logs and returns, \
         so chain, loop and filter in one program. Promise.all overlaps reads and subagents. Await every call. \
         Nothing is kept between runs, and there are no imports, timers, files or network except through tools."
            .into()
    }

    /// Its sub-calls answer for their own effects.
    fn conduct(&self) -> Conduct {
        Conduct::Notes
    }

    fn preview(&self, args: &Args) -> Preview {
        Preview::new(Action::Other, &args.description).with_source(&args.code)
    }

    async fn run(&self, args: Args, call: &Call) -> Result<Output, ToolError> {
        if args.description.trim().is_empty() {
            return Err(ToolError::invalid("description must not be blank"));
        }
        let mut logged = String::new();
        let (answer, leftovers) = subcalls::serve(&self.tools, call, |queue| {
            self.program(&args.code, call, queue, &mut logged)
        })
        .await;
        Ok(leftovers.attach(match answer {
            Ok(None) if logged.is_empty() => Output::text("(run_code completed with no output)"),
            Ok(None) => Output::text(logged.trim_end_matches('\n')),
            Ok(Some(returned)) => Output::text(logged + &returned),
            Err(error) => failure(&error, &logged).into(),
        }))
    }
}

impl RunCode {
    /// Gives the program's return value as text, and leaves its log in `logged`.
    async fn program(
        &self,
        code: &str,
        call: &Call,
        queue: Queue,
        logged: &mut String,
    ) -> Answer<Option<String>> {
        let Config {
            max_busy_ms,
            max_wall_ms,
            max_memory_mb,
            ..
        } = self.config;
        let limits = Limits {
            memory_mb: max_memory_mb.get() as usize,
            busy: Duration::from_millis(max_busy_ms.get().into()),
            kind: Kind::Program,
        };
        let (engine, mut requests) = Engine::start(include_str!("code.js"), limits);
        let serve = async {
            loop {
                match requests.next().await {
                    (Request::Call(asked), reply) => _ = queue.send((asked, reply)),
                    (Request::Log(line), _) if logged.len() + line.len() > MAX_MESSAGE_BYTES => {
                        let why = format!("it logged more than {} MiB", MAX_MESSAGE_BYTES >> 20);
                        return ScriptError::new(ScriptError::OUTPUT_LIMIT, why);
                    }
                    (Request::Log(line), reply) => {
                        logged.extend([&line, "\n"]);
                        call.progress(line + "\n");
                        reply.send(Ok(Value::Null));
                    }
                }
            }
        };
        tokio::select! {
            biased;
            () = tokio::time::sleep(Duration::from_millis(max_wall_ms.get().into())) => {
                Err(ScriptError::new(ScriptError::TIMEOUT, format!("it took more than {max_wall_ms} ms in all")))
            }
            error = serve => Err(error),
            answer = engine.call("run", json!({ "code": code, "names": subcalls::names(&self.tools, call) })) => answer,
        }
    }
}

fn failure(error: &ScriptError, logged: &str) -> ToolError {
    let kind = if error.code == ScriptError::SYNTAX {
        ScriptError::EXCEPTION
    } else {
        &error.code
    };
    let mut message = format!("code run failed ({kind}): {error}");
    if !logged.is_empty() {
        message += &format!("\nCaptured output:\n{}", logged.trim_end_matches('\n'));
    }
    ToolError::new("CODE_RUN_FAILED", message)
}
