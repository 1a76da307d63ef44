//! Plugins written in JavaScript, by the model or by the user. Each has an engine of its own.
//!
//! All that a plugin registers is an effect of an ordinary fiber, so stopping it leaves nothing
//! behind. It can reach only what [`bridge`] and [`events`] spell out.

mod bridge;
pub mod events;
mod guard;
mod tool;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use dsh_agent::CancellationToken;
use dsh_interaction::Notice;
use dsh_runtime::{Ctx, Definition, Fiber, Realm, Result, State};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    abridge,
    engine::{Answer, Engine, Kind, Limits, ScriptError},
};
use bridge::Bridge;

const GLUE: &str = include_str!("plugin.js");
const LIMITS: Limits = Limits {
    memory_mb: 128,
    busy: Duration::from_secs(5),
    kind: Kind::Resident,
};
/// How long dsh waits for a plugin to load, start or answer an event.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long a plugin's own cleanup may take.
const CLEANUP: Duration = Duration::from_secs(1);

/// What these tools give is the user's own word, so no script may change it or take their names.
const HUMAN_ANSWERS: [&str; 2] = ["ask_user_question", "exit_plan_mode"];

/// A plugin's code.
#[derive(Serialize)]
pub struct Source {
    /// What messages and stack traces call it.
    pub name: String,
    pub code: String,
}

impl Source {
    /// Checks the syntax, and runs nothing.
    pub async fn check(&self) -> Answer<()> {
        let (engine, _requests) = Engine::start::<Value>(GLUE, LIMITS);
        patiently(engine.call("check", json!(self))).await
    }
}

/// A plugin that has started. It ends with the context that it was started on, or on `stop`.
#[derive(Clone)]
pub struct Running {
    bridge: Arc<Bridge>,
    /// Holds the fiber. It can end before the plugin's life does, which leaves a guard shut.
    body: Ctx,
    fiber: Fiber,
}

impl Running {
    /// Evaluates and mounts a plugin. With a `realm`, it shares services only with the plugins there.
    pub async fn start(
        ctx: &Ctx,
        source: &Source,
        config: Value,
        realm: Option<Realm>,
        cancel: &CancellationToken,
    ) -> Result<Self> {
        let life = ctx.fork()?;
        let (engine, requests) = Engine::start(GLUE, LIMITS);
        let bridge = Bridge::new(&source.name, engine, life.clone(), realm);
        life.spawn(bridge.clone().serve(requests))?;
        let why = match cancel
            .run_until_cancelled(Self::mount(bridge.clone(), source, config))
            .await
        {
            Some(Ok(running)) => return Ok(running),
            Some(Err(fault)) => fault.to_string(),
            None => ScriptError::interrupted().message,
        };
        bridge.engine.halt(ScriptError::interrupted());
        life.dispose().await;
        Err(match &bridge.console.lines()[..] {
            [] => why.into(),
            lines => format!("{why}\nCaptured output:\n{}", lines.join("\n")).into(),
        })
    }

    async fn mount(bridge: Arc<Bridge>, source: &Source, config: Value) -> Result<Self> {
        let wanted: Vec<String> = patiently(bridge.engine.call("load", json!(source))).await?;
        guard::stand_in(&bridge)?;
        let body = bridge.life.fork()?;
        let (mut ctx, mut inject) = (body.clone(), Vec::new());
        for name in wanted {
            let key;
            (ctx, key) = bridge.service_key(&ctx, &name)?;
            inject.push(key);
        }
        let activated = bridge.clone();
        let plugin = Definition::from_fn("script", inject, move |ctx, config| {
            activate(activated.clone(), ctx, config)
        });
        let fiber = ctx.mount(source.name.clone(), plugin, config)?;
        ctx.settled().await;
        if let State::Failed(why) = fiber.state() {
            return Err(why.into());
        }
        let running = Self {
            bridge,
            body,
            fiber,
        };
        running.bridge.life.spawn(running.clone().watch())?;
        Ok(running)
    }

    /// Clears up after a plugin that breaks a limit.
    async fn watch(self) {
        let why = self.bridge.engine.halted().await;
        let stopped = || format!("plugin {} was stopped: {why}", self.bridge.name);
        Notice::warn(
            &self.bridge.life,
            self.bridge.lapse().unwrap_or_else(stopped),
        );
        self.suspend().await;
    }

    /// Where it stands. A plugin that broke a limit has failed.
    pub fn state(&self) -> State {
        match self.bridge.engine.reason() {
            Some(why) => State::Failed(why.to_string()),
            None => self.fiber.state(),
        }
    }

    /// Its latest log lines and uncaught errors.
    pub fn console(&self) -> Vec<String> {
        self.bridge.console.lines()
    }

    /// Undoes all that it registered. If it is a guard, no call passes until it is stopped.
    pub async fn suspend(&self) {
        self.body.dispose().await;
    }

    /// Stops the version before it. If that was a guard, calls wait until this one runs.
    pub async fn succeed(&self, earlier: Self) {
        if matches!(self.state(), State::Pending(_)) {
            self.bridge.follow(&earlier.bridge);
        }
        earlier.stop().await;
    }

    /// Undoes all that it registered, and ends its engine.
    pub async fn stop(&self) {
        self.bridge.life.dispose().await;
    }
}

/// Runs the plugin's `apply`. This happens again whenever a service that it injects comes back.
async fn activate(bridge: Arc<Bridge>, ctx: Ctx, config: Value) -> Result {
    let engine = bridge.engine.clone();
    // Registered first, so that it runs last, when no event can reach the plugin any more.
    ctx.effect(async move {
        _ = tokio::time::timeout(CLEANUP, engine.call::<()>("dispose", Value::Null)).await
    })?;
    bridge.activate(ctx);
    patiently(bridge.engine.call::<()>("apply", config)).await?;
    bridge.applied();
    Ok(())
}

async fn patiently<T>(work: impl Future<Output = Answer<T>>) -> Answer<T> {
    let late = |_| {
        ScriptError::new(
            ScriptError::TIMEOUT,
            format!("it did not answer within {} s", PATIENCE.as_secs()),
        )
    };
    tokio::time::timeout(PATIENCE, work).await.map_err(late)?
}

/// One of a plugin's functions.
#[derive(Clone)]
pub struct Callback {
    bridge: Arc<Bridge>,
    id: u32,
}

impl Callback {
    async fn invoke<T: DeserializeOwned>(&self, payload: impl Serialize) -> Answer<T> {
        self.bridge
            .engine
            .call("invoke", json!({ "id": self.id, "payload": payload }))
            .await
    }

    fn observe(&self, payload: impl Serialize) {
        self.bridge
            .engine
            .notify("observe", json!({ "id": self.id, "payload": payload }));
    }
}

/// The end of what a plugin has logged.
#[derive(Default)]
struct Console(Mutex<VecDeque<String>>);

impl Console {
    fn push(&self, line: &str) {
        const KEPT: usize = 50;
        let mut lines = self.0.lock();
        if lines.len() == KEPT {
            lines.pop_front();
        }
        lines.push_back(abridge(line, 1000));
    }

    fn lines(&self) -> Vec<String> {
        self.0.lock().iter().cloned().collect()
    }
}
