use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::*;

#[derive(Clone, Default)]
struct Trace(Arc<Mutex<Vec<String>>>);

impl Trace {
    fn add(&self, line: impl ToString) {
        self.0.lock().push(line.to_string());
    }

    fn take(&self) -> String {
        std::mem::take(&mut *self.0.lock()).join(" ")
    }
}

struct Number(u64);

impl Service for Number {
    const NAME: &'static str = "number";
}

struct Ping(Option<Scope>);

impl Event for Ping {
    const NAME: &'static str = "ping";

    fn scope(&self) -> Option<&Scope> {
        self.0.as_ref()
    }
}
impl Emit for Ping {}
impl Parallel for Ping {}
impl Serial for Ping {
    type Output = u8;
}
impl Waterfall for Ping {
    type Output = String;
}

fn provider(ctx: &Ctx, number: u64) -> Fiber {
    let plugin = Definition::from_fn("provider", vec![], |ctx, config| async move {
        ctx.provide(Arc::new(Number(config.as_u64().ok_or("not a number")?)))?;
        Ok(())
    });
    ctx.mount(format!("p{number}"), plugin, json!(number))
        .unwrap()
}

/// Takes a second to load, and traces the number that it runs on.
fn consumer(ctx: &Ctx, trace: &Trace) -> Fiber {
    let trace = trace.clone();
    let apply = move |ctx: Ctx| {
        let trace = trace.clone();
        async move {
            sleep(Duration::from_secs(1)).await;
            let number = ctx.require::<Number>()?.0;
            trace.add(format!("+{number}"));
            ctx.effect(async move { trace.add(format!("-{number}")) })?;
            Ok(())
        }
    };
    ctx.inject(&[Number::NAME], apply).unwrap()
}

#[tokio::test(start_paused = true)]
async fn cleanups_run_last_to_first_even_if_one_fails() {
    let (root, trace) = (Root::default(), Trace::default());
    let ctx = root.ctx().fork().unwrap();
    for (name, seconds) in [("A", 1), ("B", 2), ("C", 3)] {
        let trace = trace.clone();
        let undo = async move {
            sleep(Duration::from_secs(seconds)).await;
            trace.add(name);
            assert_ne!(name, "B");
        };
        ctx.effect(undo).unwrap();
    }
    tokio::join!(ctx.dispose(), ctx.dispose());
    assert_eq!(trace.take(), "C B A");
    assert_eq!(ctx.effect(async {}).err(), Some(RuntimeError::Inactive));
}

#[tokio::test(start_paused = true)]
async fn a_consumer_follows_its_provider() {
    let (root, trace) = (Root::default(), Trace::default());
    let ctx = root.ctx();
    let user = consumer(ctx, &trace);
    ctx.settled().await;
    assert_eq!(user.state(), State::Pending(vec!["number".into()]));

    let first = provider(ctx, 1);
    sleep(Duration::from_millis(500)).await;
    assert_eq!(user.state(), State::Loading);
    first.dispose().await;
    assert_eq!(trace.take(), "+1 -1");

    let second = provider(ctx, 2);
    ctx.settled().await;
    second.update(json!(3)).unwrap();
    ctx.settled().await;
    second.update(json!("x")).unwrap();
    ctx.settled().await;
    assert_eq!(trace.take(), "+2 -2 +3 -3");
    assert_eq!(second.state(), State::Failed("not a number".into()));
}

#[tokio::test(start_paused = true)]
async fn realms_keep_providers_apart_and_never_fall_back() {
    let (root, trace) = (Root::default(), Trace::default());
    let ctx = root.ctx();
    let labelled = || ctx.isolate("number", Realm::Labelled("pair".into()));
    provider(ctx, 1);
    let twin = provider(ctx, 2);
    provider(&labelled(), 3);
    let leak = provider(&ctx.scoped(&Scope::default()), 4);
    consumer(&labelled(), &trace);
    consumer(&ctx.isolate("number", Realm::private()), &trace);
    ctx.settled().await;
    assert_eq!(trace.take(), "+3");
    assert_eq!(
        twin.state().to_string(),
        "failed: service `number` is already provided by `p1`"
    );
    assert_eq!(
        leak.state(),
        State::Failed(RuntimeError::Leaked("number".into()).to_string())
    );
    assert!(matches!(
        ctx.require::<Number>(),
        Err(RuntimeError::Undeclared { .. })
    ));
}

#[tokio::test]
async fn an_inject_cycle_settles_as_pending() {
    let root = Root::default();
    for (gives, needs) in [("a", "b"), ("b", "a")] {
        let plugin = Definition::from_fn(gives, vec![needs.into()], move |ctx, _| async move {
            ctx.provide_named(gives.into(), Box::new(Arc::new(())))?;
            Ok(())
        });
        root.ctx().mount(gives, plugin, Value::Null).unwrap();
    }
    root.ctx().settled().await;
    let states: Vec<_> = root
        .ctx()
        .fibers()
        .iter()
        .map(|fiber| fiber.state().to_string())
        .collect();
    assert_eq!(states, ["waiting for b", "waiting for a"]);
}

#[tokio::test(start_paused = true)]
async fn a_task_can_end_its_own_context_and_shutdown_has_a_deadline() {
    let (root, trace) = (Root::default(), Trace::default());
    let ctx = root.ctx().fork().unwrap();
    let (own, seen) = (ctx.clone(), trace.clone());
    ctx.effect(async move { seen.add("undone") }).unwrap();
    ctx.spawn(async move { own.dispose().await }).unwrap();
    sleep(Duration::from_secs(1)).await;
    assert_eq!(trace.take(), "undone");
    root.ctx().effect(std::future::pending()).unwrap();
    assert!(!root.shutdown(Duration::from_secs(5)).await);
}

#[tokio::test]
async fn events_travel_up_and_survive_a_panicking_listener() {
    let (root, trace) = (Root::default(), Trace::default());
    let ctx = root.ctx();
    let [preset, agent, sibling] = [(); 3].map(|()| Scope::default());
    agent.bind(&preset).unwrap();
    sibling.bind(&preset).unwrap();
    assert_eq!(preset.bind(&agent), Err(RuntimeError::ScopeCycle));
    ctx.on(|_: &Ping| panic!("isolated")).unwrap();
    let listeners = [
        ("global", ctx.clone()),
        ("preset", ctx.scoped(&preset)),
        ("agent", ctx.scoped(&agent).first()),
        ("sibling", ctx.scoped(&sibling)),
        ("nosy", ctx.scoped(&sibling).everywhere()),
    ];
    for (name, ctx) in listeners {
        let trace = trace.clone();
        ctx.on(move |_: &Ping| trace.add(name)).unwrap();
    }
    ctx.emit(&Ping(Some(agent)));
    assert_eq!(trace.take(), "agent global preset nosy");
    ctx.emit(&Ping(Some(preset)));
    assert_eq!(trace.take(), "global preset nosy");
}

#[tokio::test]
async fn awaited_modes_keep_their_contracts() {
    let root = Root::default();
    let ctx = root.ctx();
    for name in ["a", "b"] {
        ctx.on_parallel(move |_: Arc<Ping>| async move { Err(name.into()) })
            .unwrap();
        ctx.around(move |ping: Ping, next| async move {
            Ok(format!("{name}({})", next.run(ping).await?))
        })
        .unwrap();
    }
    for answer in [None, Some(1), Some(2)] {
        ctx.on_serial(move |_: Arc<Ping>| async move { Ok(answer) })
            .unwrap();
    }
    let fall = || ctx.waterfall(Ping(None), |_| async { Ok("core".into()) });
    assert_eq!(
        ctx.parallel(Ping(None)).await.unwrap_err().to_string(),
        "a; b"
    );
    assert_eq!(ctx.serial(Ping(None)).await.unwrap(), Some(1));
    assert_eq!(fall().await.unwrap(), "a(b(core))");
    ctx.around(|_: Ping, _| async { Ok("cut".into()) }).unwrap();
    assert_eq!(fall().await.unwrap(), "a(b(cut))");
}

#[tokio::test]
async fn the_nearest_entry_wins_and_restrictions_intersect() {
    let (root, registry) = (Root::default(), Registry::<str>::default());
    let [preset, agent] = [(); 2].map(|()| Scope::default());
    agent.bind(&preset).unwrap();
    let (global, outer, inner) = (
        root.ctx(),
        &root.ctx().scoped(&preset),
        &root.ctx().scoped(&agent),
    );
    for (ctx, name, value) in [
        (global, "a", "ga"),
        (global, "b", "gb"),
        (global, "c", "gc"),
        (outer, "a", "pa"),
        (inner, "d", "own"),
    ] {
        registry.insert(ctx, name, value.into()).unwrap();
    }
    let names = |list: &[&str]| Some(list.iter().map(ToString::to_string).collect());
    registry
        .restrict(
            outer,
            Filter {
                allow: None,
                deny: names(&["b"]),
            },
        )
        .unwrap();
    registry
        .restrict(
            inner,
            Filter {
                allow: names(&["a", "b"]),
                deny: None,
            },
        )
        .unwrap();
    let seen = |scope| {
        let listed: Vec<_> = registry.list(scope).into_values().collect();
        assert_eq!(
            listed,
            Vec::from_iter(
                ["a", "b", "c", "d"]
                    .iter()
                    .filter_map(|name| registry.get(scope, name))
            )
        );
        listed.join(" ")
    };
    assert_eq!(
        [seen(None), seen(Some(&preset)), seen(Some(&agent))],
        ["ga gb gc", "pa gc", "pa own"]
    );
    assert_eq!(
        registry.insert(inner, "d", "again".into()).err(),
        Some(RuntimeError::Duplicate("d".into()))
    );
    let unknown = registry.restrict(
        inner,
        Filter {
            allow: names(&["z"]),
            deny: None,
        },
    );
    assert_eq!(unknown.err(), Some(RuntimeError::UnknownName("z".into())));
}

/// Registers one of everything, as its steps say; step 5 fails.
async fn busy_plugin(ctx: Ctx, steps: Vec<u8>, registry: Arc<Registry<u8>>) -> Result {
    for (at, step) in steps.iter().enumerate() {
        let held = registry.clone();
        match step {
            0 => drop(ctx.provide(Arc::new(Number(0)))?),
            1 => drop(ctx.on(move |_: &Ping| _ = &held)?),
            2 => drop(registry.insert(&ctx.scoped(&Scope::default()), "entry", Arc::new(0))?),
            3 => drop(ctx.fork()?.spawn(async move {
                std::future::pending::<()>().await;
                drop(held)
            })?),
            4 => {
                let rest = steps[at + 1..].to_vec();
                ctx.inject(&[Number::NAME], move |ctx| {
                    boxed_busy_plugin(ctx, rest.clone(), held.clone())
                })?;
            }
            _ => return Err("failed on purpose".into()),
        }
        tokio::task::yield_now().await;
    }
    Ok(())
}

fn boxed_busy_plugin(
    ctx: Ctx,
    steps: Vec<u8>,
    registry: Arc<Registry<u8>>,
) -> futures::future::BoxFuture<'static, Result> {
    Box::pin(busy_plugin(ctx, steps, registry))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn mount_then_unmount_leaves_nothing(
        plugins in prop::collection::vec(prop::collection::vec(0..6u8, 0..6), 1..5),
        pauses in 0..12,
    ) {
        mount_then_unmount(plugins, pauses);
    }
}

#[tokio::main(flavor = "current_thread")]
async fn mount_then_unmount(plugins: Vec<Vec<u8>>, pauses: i32) {
    let (root, registry) = (Root::default(), Arc::new(Registry::default()));
    let ctx = root.ctx().fork().unwrap();
    for steps in plugins {
        let registry = registry.clone();
        let apply = move |ctx| busy_plugin(ctx, steps.clone(), registry.clone());
        ctx.inject(&[], apply).unwrap();
    }
    for _ in 0..pauses {
        tokio::task::yield_now().await;
    }
    ctx.dispose().await;
    assert!(registry.is_empty());
    assert!(root.ctx().fibers().is_empty() && root.ctx().services().is_empty());
    let holders = Arc::strong_count(&registry);
    assert_eq!(holders, 1, "a listener or a task is still alive");
}
