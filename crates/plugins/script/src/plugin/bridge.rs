//! All that a plugin can ask of dsh.
//!
//! No service written in Rust is handed over. There is simply no request that touches the sandbox,
//! approvals, credentials or an agent's inbox.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use dsh_agent::{Prompt, Section};
use dsh_interaction::Notice;
use dsh_runtime::{Ctx, Effect, Name, Realm, Result, RuntimeError, describe};
use dsh_tools::Tools;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Callback, Console, events, guard,
    tool::{Declaration, OpenCalls, ScriptTool},
};
use crate::{
    abridge,
    engine::{Engine, Reply, Requests, ScriptError},
    subcalls::SubCall,
};

const MAX_REGISTRATIONS: usize = 256;
/// The most text in one prompt section, context or tool declaration.
pub const MAX_PROMPT_BYTES: usize = 64 << 10;
const MIN_INTERVAL: Duration = Duration::from_millis(10);
const MAX_NOTICES_A_SECOND: u32 = 10;

/// dsh's side of one plugin.
pub struct Bridge {
    pub name: String,
    pub engine: Engine,
    /// Lasts as long as the engine, across activations.
    pub life: Ctx,
    pub(super) console: Console,
    pub calls: OpenCalls,
    realm: Option<Realm>,
    activation: Mutex<Option<Activation>>,
    /// An earlier activation or version had guards, and this one has not finished starting.
    owes_guards: AtomicBool,
    /// When the present second of notices began, and how many it has had.
    notices: Mutex<(Instant, u32)>,
    has_warned: AtomicBool,
}

struct Activation {
    ctx: Ctx,
    effects: HashMap<u32, Effect>,
    /// Those of its effects that judge tool calls or their results.
    guards: HashSet<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    Log(String),
    Uncaught(String),
    Notify(String),
    Register {
        id: u32,
        entry: Entry,
    },
    Release(u32),
    CheckTool(Declaration),
    ListTools,
    CallTool {
        call: u64,
        asked: SubCall,
    },
    FindService(String),
    Invoke {
        service: String,
        method: String,
        /// As JSON.
        args: String,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Entry {
    Tool(Declaration),
    Listener(String),
    Section(Text),
    Context(Text),
    Service { name: String, face: String },
    Timer { ms: u32, repeat: bool },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "{name, text, order?}")]
pub struct Text {
    name: String,
    text: String,
    order: Option<i32>,
}

/// What one plugin provides to others.
struct ScriptService {
    /// Its methods' names and its plain values, as JSON for the glue on the other side.
    face: String,
    methods: Callback,
}

impl Bridge {
    pub fn new(name: &str, engine: Engine, life: Ctx, realm: Option<Realm>) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            engine,
            life,
            console: Console::default(),
            calls: OpenCalls::default(),
            realm,
            activation: Mutex::default(),
            owes_guards: false.into(),
            notices: Mutex::new((Instant::now(), 0)),
            has_warned: false.into(),
        })
    }

    /// Makes registrations go to `ctx` from now on.
    pub fn activate(&self, ctx: Ctx) {
        self.follow(self);
        *self.activation.lock() = Some(Activation {
            ctx,
            effects: HashMap::new(),
            guards: HashSet::new(),
        });
    }

    /// Keeps calls from passing until the next `apply` returns, if `earlier` does so now.
    pub fn follow(&self, earlier: &Self) {
        self.owes_guards.store(earlier.lapse().is_some(), Relaxed);
    }

    /// Notes that the plugin's `apply` has returned.
    pub fn applied(&self) {
        self.owes_guards.store(false, Relaxed);
    }

    /// Why no call may pass, if the plugin is a guard that cannot answer now.
    pub fn lapse(&self) -> Option<String> {
        let halted = self.engine.reason();
        let has_failed =
            |it: &Activation| !it.guards.is_empty() && (halted.is_some() || !it.ctx.is_active());
        if !self.owes_guards.load(Relaxed)
            && !self.activation.lock().as_ref().is_some_and(has_failed)
        {
            return None;
        }
        let why = halted.map_or(
            "it is reloading, or a service that it needs is missing",
            |it| &it.message,
        );
        let way_out = match self.realm {
            Some(_) => "Start it again, or end it with cordis_stop",
            None => "The user must save its file again, or remove its row",
        };
        Some(format!(
            "plugin {} guards tool calls and is not running: {why}. {way_out}",
            self.name
        ))
    }

    /// Where a script's service lives. The prefix keeps it from standing in for one of dsh's own.
    pub fn service_key(&self, ctx: &Ctx, name: &str) -> Result<(Ctx, Name)> {
        if ctx.services().iter().any(|known| known == name) {
            return Err(format!("the service `{name}` is not open to scripts; they have tools, systemPrompt and timer").into());
        }
        let key = Name::from(format!("script:{name}"));
        let ctx = self
            .realm
            .clone()
            .map_or_else(|| ctx.clone(), |realm| ctx.isolate(key.clone(), realm));
        Ok((ctx, key))
    }

    /// Records a failure that no caller will see. The user hears of the first.
    pub fn report(&self, error: &str) {
        self.log(error);
        if !self.has_warned.swap(true, Relaxed) {
            Notice::warn(
                &self.life,
                format!("plugin {}: {}", self.name, abridge(error, 300)),
            );
        }
    }

    pub async fn serve(self: Arc<Self>, mut requests: Requests<Request>) {
        loop {
            let (request, reply) = requests.next().await;
            self.handle(request, reply).await;
        }
    }

    async fn handle(self: &Arc<Self>, request: Request, reply: Reply) {
        let null = |()| Value::Null;
        let outcome = match request {
            Request::CallTool { call, asked } => return self.calls.forward(call, asked, reply),
            Request::Invoke {
                service,
                method,
                args,
            } => return self.invoke(&service, json!({ "method": method, "args": args }), reply),
            Request::Log(line) => {
                self.log(&line);
                Ok(Value::Null)
            }
            Request::Uncaught(error) => {
                self.report(&error);
                Ok(Value::Null)
            }
            Request::Release(id) => {
                self.release(id).await;
                Ok(Value::Null)
            }
            Request::Notify(text) => self.notify(&text).map(null),
            Request::Register { id, entry } => self.register(id, entry).map(null),
            Request::CheckTool(declaration) => declaration.check().map(|_| Value::Null),
            Request::ListTools => self.tools().map(|tools| {
                let visible = tools.list_in(self.life.scope());
                json!(Vec::from_iter(visible.values().map(|tool| tool.spec())))
            }),
            Request::FindService(name) => Ok(self.service(&name).map(|it| it.face.clone()).into()),
        };
        reply.send(outcome.map_err(|fault| ScriptError::exception(describe(&*fault))));
    }

    fn register(self: &Arc<Self>, id: u32, entry: Entry) -> Result {
        let mut activation = self.activation.lock();
        let Some(Activation {
            ctx,
            effects,
            guards,
            ..
        }) = activation.as_mut().filter(|it| it.ctx.is_active())
        else {
            return Err("the plugin is not active; register inside apply(ctx)".into());
        };
        if effects.len() >= MAX_REGISTRATIONS {
            return Err(
                format!("a plugin may hold at most {MAX_REGISTRATIONS} registrations").into(),
            );
        }
        let callback = Callback {
            bridge: self.clone(),
            id,
        };
        let prompt = || ctx.get::<Prompt>().ok_or(RuntimeError::Inactive);
        let effect = match entry {
            Entry::Tool(declaration) => {
                ScriptTool::register(ctx, self.tools()?, declaration, callback)?
            }
            Entry::Listener(event) => {
                guards.extend(guard::EVENTS.contains(&&*event).then_some(id));
                events::listen(ctx, &event, callback)?
            }
            Entry::Section(text) => {
                prompt()?
                    .sections
                    .insert(ctx, &text.key(self), text.section()?)?
            }
            Entry::Context(text) => {
                prompt()?
                    .contexts
                    .insert(ctx, &text.key(self), text.section()?)?
            }
            Entry::Service { name, face } => {
                let (ctx, key) = self.service_key(ctx, &name)?;
                ctx.provide_named(
                    key,
                    Box::new(Arc::new(ScriptService {
                        face,
                        methods: callback,
                    })),
                )?
            }
            Entry::Timer { ms, repeat } => {
                ctx.spawn(tick(callback, Duration::from_millis(ms.into()), repeat))?
            }
        };
        effects.insert(id, effect);
        Ok(())
    }

    async fn release(&self, id: u32) {
        let effect = self.activation.lock().as_mut().and_then(|it| {
            it.guards.remove(&id);
            it.effects.remove(&id)
        });
        if let Some(effect) = effect {
            effect.dispose().await;
        }
    }

    fn service(&self, name: &str) -> Option<Arc<ScriptService>> {
        let (ctx, key) = self.service_key(&self.life, name).ok()?;
        ctx.get_named(&key)
    }

    fn invoke(&self, name: &str, call: Value, reply: Reply) {
        match self.service(name) {
            Some(service) => {
                _ = self
                    .life
                    .spawn(async move { reply.send(service.methods.invoke(call).await) })
            }
            None => reply.send(Err(ScriptError::exception(format!(
                "the service `{name}` has stopped"
            )))),
        }
    }

    fn tools(&self) -> Result<Arc<Tools>> {
        Ok(self.life.get().ok_or(RuntimeError::Inactive)?)
    }

    fn log(&self, line: &str) {
        tracing::debug!(plugin = self.name, "{line}");
        self.console.push(line);
    }

    fn notify(&self, text: &str) -> Result {
        let mut notices = self.notices.lock();
        if notices.0.elapsed() >= Duration::from_secs(1) {
            *notices = (Instant::now(), 0);
        } else if notices.1 == MAX_NOTICES_A_SECOND {
            return Err(format!(
                "a plugin may send at most {MAX_NOTICES_A_SECOND} notices a second"
            )
            .into());
        }
        notices.1 += 1;
        drop(notices);
        Notice::info(
            &self.life,
            format!("plugin {}: {}", self.name, abridge(text, 500)),
        );
        Ok(())
    }
}

impl Text {
    /// It names the plugin, so that a script cannot shadow one of dsh's own sections.
    fn key(&self, plugin: &Bridge) -> String {
        format!("script:{}:{}", plugin.name, self.name)
    }

    fn section(&self) -> Result<Arc<Section>> {
        if self.text.len() > MAX_PROMPT_BYTES {
            return Err(format!(
                "the text of `{}` is larger than {} KiB",
                self.name,
                MAX_PROMPT_BYTES >> 10
            )
            .into());
        }
        Ok(Section::fixed(self.order.unwrap_or(200), &self.text))
    }
}

/// The next wait begins when the callback has finished, so ticks never pile up.
async fn tick(callback: Callback, delay: Duration, repeat: bool) {
    loop {
        tokio::time::sleep(if repeat {
            delay.max(MIN_INTERVAL)
        } else {
            delay
        })
        .await;
        if callback.invoke::<()>(()).await.is_err() || !repeat {
            return;
        }
    }
}
