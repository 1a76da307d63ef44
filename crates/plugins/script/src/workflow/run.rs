//! One run of a workflow: its script and its agents.

use std::{pin::pin, time::Duration};

use dsh_agent::CancellationToken;
use dsh_delegation::{Outcome, Route, Stop, Task};
use dsh_llm::SessionId;
use dsh_runtime::describe;
use dsh_tools::{Call, Shape, ToolError};
use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Semaphore;

use super::{
    Workflow,
    record::{AgentEnd, AgentStart, End, RunId},
};
use crate::{
    abridge,
    engine::{Engine, Kind, Limits, Reply, ScriptError, value_of},
};

const LIMITS: Limits = Limits {
    memory_mb: 128,
    busy: Duration::from_secs(5),
    kind: Kind::Program,
};
const MAX_LISTED_FAILURES: usize = 10;
/// How long a cancelled agent is waited for.
const GRACE: Duration = Duration::from_secs(5);

pub struct Run<'a> {
    pub id: RunId,
    pub tally: Mutex<Tally>,
    workflow: &'a Workflow,
    call: &'a Call,
    seats: Semaphore,
    cancel: CancellationToken,
}

#[derive(Default)]
pub struct Tally {
    pub started: usize,
    /// How many nulls the script was given, and the causes of the first.
    failed: usize,
    causes: Vec<String>,
}

impl Tally {
    /// Says why there are nulls.
    pub fn failures(&self) -> String {
        match self.failed {
            0 => String::new(),
            failed => format!(
                "\n{failed} failed and gave null:\n- {}",
                self.causes.join("\n- ")
            ),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Request {
    Log(String),
    Agent {
        prompt: String,
        /// As JSON, which is read only when the agent starts.
        options: String,
    },
    /// A function given to `parallel` or `pipeline` threw this.
    Threw(String),
    Fail(ScriptError),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    label: Option<String>,
    phase: Option<String>,
    schema: Option<Value>,
    provider: Option<String>,
    model: Option<String>,
}

impl<'a> Run<'a> {
    pub fn new(workflow: &'a Workflow, call: &'a Call) -> Self {
        Self {
            id: RunId::from(&*SessionId::fresh()),
            tally: Mutex::default(),
            workflow,
            call,
            seats: Semaphore::new(workflow.config.max_parallel_agents.get().into()),
            cancel: call.cancel.child_token(),
        }
    }

    /// Gives the script's return value as JSON, once none of its agents is left.
    pub async fn execute(&self, params: Value) -> Result<String, ToolError> {
        let (engine, mut requests) = Engine::start(include_str!("workflow.js"), LIMITS);
        let mut script = pin!(engine.call("run", params));
        let (mut agents, mut asked) = (FuturesUnordered::new(), 0);
        let outcome = loop {
            let (request, reply) = tokio::select! {
                biased;
                () = self.cancel.cancelled() => break Err(ToolError::new("CANCELLED", "interrupted")),
                Some(ended) = agents.next() => match ended {
                    Ok(()) => continue,
                    Err(error) => break Err(error),
                },
                answer = &mut script => break answer.map_err(fatal),
                request = requests.next() => request,
            };
            match request {
                Request::Log(line) => self.call.progress(line + "\n"),
                Request::Threw(why) => self.note_failure(&why),
                Request::Fail(error) => break Err(ToolError::new(error.code, error.message)),
                Request::Agent { .. } if asked == self.workflow.config.max_agents => {
                    break Err(ToolError::new(
                        "AGENT_CAP",
                        format!("the limit on agents in one run is {asked}"),
                    ));
                }
                Request::Agent { prompt, options } => {
                    // Read again at its turn: as text, a long queue of them takes little memory.
                    if let Err(error) = read_options(&options) {
                        break Err(error);
                    }
                    asked += 1;
                    agents.push(self.agent(prompt, options, reply));
                    continue;
                }
            }
            reply.send(Ok(Value::Null));
        };
        drop(requests);
        self.cancel.cancel();
        agents.count().await;
        outcome
    }

    /// An error ends the run. An agent that merely fails gives the script null.
    async fn agent(&self, prompt: String, options: String, reply: Reply) -> Result<(), ToolError> {
        let Some(_seat) = self
            .seats
            .acquire()
            .await
            .ok()
            .filter(|_| !self.cancel.is_cancelled())
        else {
            return Ok(());
        };
        let Options {
            label,
            phase,
            schema,
            provider,
            model,
        } = read_options(&options)?;
        let label = abridge(label.as_ref().unwrap_or(&prompt), 48);
        let task = Task {
            call_id: Some(self.call.id.clone()),
            schema,
            route: Route {
                provider,
                model,
                max_tokens: None,
            },
            ..Task::new(&self.call.agent, &label, prompt, &self.cancel)
        };
        let seq = {
            let mut tally = self.tally.lock();
            tally.started += 1;
            tally.started
        };
        let session = &self.call.agent.session;
        session.append(AgentStart {
            run_id: self.id.clone(),
            seq,
            label: label.clone(),
            phase: phase.map(|title| abridge(&title, 200)),
            child_id: task.id.clone(),
        })?;
        let overdue = async {
            self.cancel.cancelled().await;
            tokio::time::sleep(GRACE).await;
        };
        let outcome = tokio::select! {
            outcome = self.workflow.subagents.run("spawn", task) => outcome,
            () = overdue => Ok(Outcome::stopped(Stop::Aborted, "")),
        };
        let completed = outcome.as_ref().is_ok_and(|it| it.stop == Stop::Completed);
        session.append(AgentEnd {
            run_id: self.id.clone(),
            seq,
            outcome: End::of(completed, &self.cancel),
        })?;
        let outcome = outcome.map_err(|fault| ToolError::new("AGENT_START", describe(&*fault)))?;
        reply.send(Ok(match outcome.failure() {
            None => outcome.structured.unwrap_or(outcome.text.into()),
            Some(why) => {
                self.note_failure(&format!("{label}: {why}"));
                Value::Null
            }
        }));
        Ok(())
    }

    fn note_failure(&self, why: &str) {
        if self.cancel.is_cancelled() {
            return;
        }
        let mut tally = self.tally.lock();
        tally.failed += 1;
        if tally.causes.len() < MAX_LISTED_FAILURES {
            tally.causes.push(abridge(why, 300));
        }
    }
}

fn read_options(json: &str) -> Result<Options, ToolError> {
    let unsupported = |why: String| ToolError::new("UNSUPPORTED_OPTION", format!("agent(): {why}"));
    let value = value_of(json).map_err(|error| unsupported(error.message))?;
    let options: Options =
        serde_path_to_error::deserialize(value).map_err(|why| unsupported(why.to_string()))?;
    if let Some(Err(why)) = options.schema.as_ref().map(Shape::parse_object) {
        return Err(ToolError::new(
            "UNSUPPORTED_SCHEMA",
            format!("agent() schema: {why}"),
        ));
    }
    Ok(options)
}

fn fatal(error: ScriptError) -> ToolError {
    let code = match &*error.code {
        ScriptError::SYNTAX => "SCRIPT_PARSE",
        ScriptError::INVALID_OUTPUT | ScriptError::OUTPUT_LIMIT => "RESULT_UNSERIALIZABLE",
        _ => "SCRIPT_FAILED",
    };
    ToolError::new(code, error.message)
}
