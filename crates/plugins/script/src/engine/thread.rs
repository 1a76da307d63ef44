//! The engine's side of the channel.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    rc::Rc,
    sync::{
        atomic::Ordering::Relaxed,
        mpsc::{self, Receiver, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use rquickjs::{
    Context, Ctx, Exception, FromJs, Function, Module, Object, Runtime, Value,
    context::EvalOptions, qjs,
};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::oneshot;

use super::{
    Answer, Engine, Input, Kind, Limits, MAX_MESSAGE_BYTES, MAX_SOURCE_BYTES, Reply, ScriptError,
    value_of,
};

const PRELUDE: &str = include_str!("prelude.js");
/// The name of our own code in stack traces, which leave it out.
const GLUE: &str = "<dsh>";
/// The script's share of the thread's stack; the rest is for the native code that it calls.
const SCRIPT_STACK: usize = 4 << 20;
const THREAD_STACK: usize = 2 * SCRIPT_STACK;

type Submit = Box<dyn Fn(&str, Reply) + Send>;

struct Worker {
    engine: Engine,
    limits: Limits,
    submit: Submit,
    deadline: Cell<Instant>,
    /// Calls into the script that it has not settled.
    open: RefCell<HashMap<u32, oneshot::Sender<Answer>>>,
    /// Requests of the script that dsh has not answered.
    unanswered: Cell<usize>,
}

pub fn spawn(
    engine: Engine,
    glue: &'static str,
    limits: Limits,
    inbox: Receiver<Input>,
    submit: Submit,
) {
    let broke = |why: String| ScriptError::new("worker-exit", why);
    let handle = engine.clone();
    let work = move || {
        let worker = Rc::new(Worker {
            engine,
            limits,
            submit,
            deadline: Cell::new(Instant::now() + limits.busy),
            open: RefCell::default(),
            unanswered: Cell::new(0),
        });
        worker.engine.halt(
            match catch_unwind(AssertUnwindSafe(|| worker.run(glue, &inbox))) {
                Ok(Ok(())) => return,
                Ok(Err(error)) => broke(error.to_string()),
                Err(_) => broke("the script engine crashed".into()),
            },
        );
    };
    if let Err(error) = thread::Builder::new()
        .name("script".into())
        .stack_size(THREAD_STACK)
        .spawn(work)
    {
        handle.halt(broke(format!("could not start the script engine: {error}")));
    }
}

/// Reads a message from the script.
pub fn parse<T: DeserializeOwned>(json: &str) -> Answer<T> {
    if json.len() > MAX_MESSAGE_BYTES {
        let why = format!("the value is larger than {} MiB", MAX_MESSAGE_BYTES >> 20);
        return Err(ScriptError::new(ScriptError::OUTPUT_LIMIT, why));
    }
    // In two steps, so that a fault is named by its path and not by a column of our own text.
    serde_path_to_error::deserialize(value_of(json)?)
        .map_err(|error| ScriptError::new(ScriptError::INVALID_OUTPUT, error))
}

impl Worker {
    /// Serves the script until it is halted.
    fn run(self: &Rc<Self>, glue: &str, inbox: &Receiver<Input>) -> rquickjs::Result<()> {
        let runtime = Runtime::new()?;
        runtime.set_memory_limit(self.limits.memory_mb.saturating_mul(1 << 20));
        runtime.set_max_stack_size(SCRIPT_STACK);
        let context = Context::full(&runtime)?;
        let (worker, raw) = (self.clone(), context.get_runtime_ptr());
        runtime.set_interrupt_handler(Some(Box::new(move || {
            let over = worker.is_over();
            if over {
                // A promise's executor can swallow the interrupt. With no stack left, none starts.
                // SAFETY: the runtime calls this handler, so it is alive and on this thread.
                unsafe { qjs::JS_SetMaxStackSize(raw, 1) };
            }
            over
        })));
        context.with(|ctx| match self.serve(&ctx, glue, inbox) {
            // The prelude catches what a script throws, so this broke the prelude itself.
            Err(rquickjs::Error::Exception) => {
                let thrown = Exception::from_value(ctx.catch())
                    .ok()
                    .and_then(|it| it.message());
                self.engine.halt(ScriptError::exception(format!(
                    "InternalError: {}",
                    thrown.as_deref().unwrap_or("out of memory")
                )));
                Ok(())
            }
            other => other,
        })
    }

    fn serve(
        self: &Rc<Self>,
        ctx: &Ctx<'_>,
        glue: &str,
        inbox: &Receiver<Input>,
    ) -> rquickjs::Result<()> {
        let prelude: Function = evaluate(ctx, GLUE, PRELUDE)?;
        let port: Object =
            prelude.call((self.natives(ctx)?, evaluate::<Function>(ctx, GLUE, glue)?))?;
        let (call, answer): (Function, Function) = (port.get("call")?, port.get("answer")?);
        let (mut left, mut id) = (self.limits.busy, 0u32);
        for input in inbox {
            self.deadline.set(Instant::now() + left);
            match input {
                _ if self.engine.reason().is_some() => break,
                Input::Halt => break,
                Input::Call {
                    method,
                    params,
                    done,
                } => {
                    self.engine.0.backlog.fetch_sub(1, Relaxed);
                    id = id.wrapping_add(1);
                    self.open.borrow_mut().extend(done.map(|done| (id, done)));
                    call.call::<_, ()>((id, method, params))?;
                }
                Input::Answer { id, answer: json } => {
                    self.unanswered.update(|count| count - 1);
                    answer.call::<_, ()>((id, json))?;
                }
            }
            ctx.drain_jobs()
                .or_else(|error| Err(ctx.throw(error.into_value(ctx)?)))?;
            if self.limits.kind == Kind::Program {
                left = self
                    .deadline
                    .get()
                    .saturating_duration_since(Instant::now());
                if self.unanswered.get() == 0 && !self.open.borrow().is_empty() {
                    self.engine.halt(ScriptError::exception(
                        "it awaits a promise that nothing will settle",
                    ));
                }
            }
        }
        Ok(())
    }

    fn is_over(&self) -> bool {
        if Instant::now() > self.deadline.get() {
            let why = format!(
                "it computed for more than {} ms without finishing",
                self.limits.busy.as_millis()
            );
            self.engine
                .halt(ScriptError::new(ScriptError::TIMEOUT, why));
        }
        self.engine.reason().is_some()
    }

    /// The functions that `prelude.js` is built on.
    fn natives<'js>(self: &Rc<Self>, ctx: &Ctx<'js>) -> rquickjs::Result<Object<'js>> {
        let native = Object::new(ctx.clone())?;
        let [asker, starter, settler] = [(); 3].map(|()| self.clone());
        macro_rules! define {
            ($($name:literal => $function:expr),+ $(,)?) => {
                $(native.set($name, Function::new(ctx.clone(), $function)?)?;)+
            };
        }
        define! {
            "ask" => move |request: String| json!(asker.ask(&request)).to_string(),
            "start" => move |id: u32, request: String| starter.start(id, &request),
            "settle" => move |id: u32, answer: String| settler.settle(id, &answer),
            "script" => |ctx: Ctx<'js>, name: String, source: String| evaluate::<Value>(&ctx, &name, &source),
            "module" => module,
            "encode" => String::into_bytes,
            "decode" => |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned(),
        }
        Ok(native)
    }

    /// Blocks the script until dsh answers, or its time is up.
    fn ask(&self, request: &str) -> Answer {
        let (sender, answer) = mpsc::channel();
        (self.submit)(
            request,
            Reply(Box::new(move |answer| _ = sender.send(answer))),
        );
        loop {
            match answer.recv_timeout(Duration::from_millis(50)) {
                Ok(answer) => return answer,
                Err(RecvTimeoutError::Timeout) if !self.is_over() => {}
                Err(_) => return Err(ScriptError::interrupted()),
            }
        }
    }

    fn start(&self, id: u32, request: &str) {
        self.unanswered.update(|count| count + 1);
        let inputs = self.engine.0.inputs.clone();
        (self.submit)(
            request,
            Reply(Box::new(move |answer| {
                let answer = json!(answer).to_string();
                _ = inputs.send(Input::Answer { id, answer })
            })),
        );
    }

    fn settle(&self, id: u32, answer: &str) {
        // A halted script may still unwind into an answer; the reason for the halt is the true one.
        if let Some(done) = self
            .open
            .borrow_mut()
            .remove(&id)
            .filter(|_| self.engine.reason().is_none())
        {
            _ = done.send(parse::<Answer>(answer).flatten());
        }
    }
}

fn evaluate<'js, T: FromJs<'js>>(ctx: &Ctx<'js>, name: &str, source: &str) -> rquickjs::Result<T> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(Exception::throw_range(
            ctx,
            "the source is larger than 1 MiB",
        ));
    }
    let mut options = EvalOptions::default();
    options.filename = Some(name.into());
    ctx.eval_with_options(source, options)
}

/// A module's exports, and a promise for the end of its evaluation.
fn module<'js>(ctx: Ctx<'js>, name: String, source: String) -> rquickjs::Result<Vec<Value<'js>>> {
    let (module, evaluated) = Module::declare(ctx, name, source)?.eval()?;
    Ok(vec![
        module.namespace()?.into_value(),
        evaluated.into_value(),
    ])
}
