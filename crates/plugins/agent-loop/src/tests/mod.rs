//! Races that need an exact clock. The rest of the loop is tested through the binary.

mod stage;

use std::sync::Arc;

use dsh_agent::{
    Agents, Prompt, Section, Seed,
    event::{
        Admission, Assembling, Failed, PreStep, Recovery, RequestFailed, SessionStarted,
        TurnStopping,
    },
};
use dsh_interaction::{Approval, ApprovalRequest};
use dsh_llm::{Message, Streaming};
use dsh_runtime::Filter;
use dsh_session::{
    Turns,
    record::{Cause, Ending, Rejection},
};
use dsh_tools::{
    Conduct, Tools,
    event::{Permission, PreExecute},
};
use parking_lot::Mutex;
use tokio::time::Instant;

use self::stage::{Sleep, Stage, pass};

impl Stage {
    fn send(&self, text: &str) {
        self.agent.followup(Message::human(text)).unwrap();
    }

    async fn tell(&self, text: &str) -> String {
        self.send(text);
        self.story().await
    }
}

#[tokio::test(start_paused = true)]
async fn reads_overlap_but_are_logged_in_order_and_a_change_runs_alone() {
    let (stage, began) = (
        Stage::new(&["look 5,look 4,look 3,look 2,look 1,change 10,look 20"]).await,
        Instant::now(),
    );
    assert_eq!(
        stage.tell("go").await,
        ">go =5 =4 =3 =2 =1 =10 =20 done [completed]"
    );
    assert_eq!(began.elapsed().as_secs(), 1 + 5 + 10 + 20 + 1);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_leaves_every_call_with_a_result() {
    let stage = Stage::new(&["look 1,look 9,change 1,look 1"]).await;
    stage.send("go");
    pass(3.0).await;
    stage.agent.cancel(Cause::User);
    assert_eq!(
        stage.story().await,
        ">go =1 =ABORTED =ABORTED_BEFORE_DISPATCH =ABORTED_BEFORE_DISPATCH [aborted]"
    );
}

#[tokio::test(start_paused = true)]
async fn a_tool_that_fails_in_any_way_is_a_result() {
    let stage = Stage::new(&["change 99,change -1,change [],change {,absent 1"]).await;
    assert_eq!(
        stage.tell("go").await,
        ">go =TOOL_TIMEOUT =TOOL_FAILED =INVALID_ARGS =INVALID_ARGS =UNKNOWN_TOOL done [completed]"
    );
}

#[tokio::test(start_paused = true)]
async fn a_cancel_in_mid_stream_keeps_the_text_and_input_sent_after_it_runs_next() {
    let stage = Stage::new(&["half,change 1"]).await;
    stage.send("go");
    pass(0.5).await;
    stage.agent.cancel(Cause::User);
    stage.agent.steer(Message::human("instead")).unwrap();
    assert_eq!(
        stage.story().await,
        ">go half [aborted] >instead done [completed]"
    );
}

#[tokio::test(start_paused = true)]
async fn a_steer_joins_the_turn_up_to_its_last_moment_and_a_followup_waits() {
    let stage = Stage::new(&["a", "b", "c"]).await;
    let last_word = Mutex::new(Some(Message::human("hook")));
    let stopping = move |event: Arc<TurnStopping>| {
        if let Some(message) = last_word.lock().take() {
            event.agent.steer(message).unwrap();
        }
        async { Ok(None) }
    };
    stage.ctx.on_serial(stopping).unwrap();
    stage.agent.inject(Message::human("quiet")).unwrap();
    assert_eq!(stage.story().await, "");
    stage.send("go");
    pass(0.9).await;
    stage.send("later");
    stage.agent.steer(Message::human("steer")).unwrap();
    assert_eq!(
        stage.story().await,
        ">quiet >go a >steer b >hook c [completed] >later done [completed]"
    );
}

#[tokio::test(start_paused = true)]
async fn input_behind_a_failed_turn_or_maintenance_is_not_lost() {
    let stage = Stage::new(&["!AUTH"]).await;
    stage.send("one");
    pass(0.5).await;
    assert_eq!(stage.tell("two").await, ">one [error]");
    let held = stage.agent.maintain().unwrap();
    stage.send("three");
    pass(9.0).await;
    assert_eq!(stage.model.requests.lock().len(), 1);
    drop(held);
    assert_eq!(
        stage.story().await,
        ">two done [completed] >three done [completed]"
    );
}

#[tokio::test(start_paused = true)]
async fn a_retry_leaves_one_reply_and_a_cut_reply_runs_no_call() {
    let stage = Stage::new(&["!SERVER", "cut,change 1"]).await;
    stage
        .ctx
        .around(|_: RequestFailed, _| async { Ok(Recovery::Retry) })
        .unwrap();
    assert_eq!(stage.tell("go").await, ">go cut [max-tokens]");
}

#[tokio::test(start_paused = true)]
async fn a_rejection_names_who_rejected() {
    let stage = Stage::new(&[]).await;
    let rejection = || Rejection {
        by: "censor".into(),
        message: "no".into(),
        limit: None,
    };
    stage
        .ctx
        .around(move |_: PreStep, _| async move { Ok(Admission::Reject(rejection())) })
        .unwrap();
    assert_eq!(stage.tell("go").await, "[blocked]");
    assert_eq!(
        stage
            .agent
            .session
            .read(|turns: &Turns| turns.ending.clone()),
        Some(Ending::Blocked(rejection()))
    );
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_not_in_the_log_is_never_sent() {
    let tamperings: [fn(&mut dsh_llm::Request); 3] = [
        |request| request.messages.push(Message::human("smuggled")),
        |request| request.messages.clear(),
        |request| Arc::make_mut(&mut request.header).system.push('!'),
    ];
    for tamper in tamperings {
        let (stage, heard) = (Stage::new(&[]).await, Arc::new(Mutex::new(String::new())));
        let told = heard.clone();
        stage
            .ctx
            .on(move |event: &Failed| *told.lock() = event.failure.to_string())
            .unwrap();
        let meddle = move |mut event: Streaming, next: dsh_runtime::Next<_>| {
            tamper(&mut event.request);
            next.run(event)
        };
        stage.ctx.around(meddle).unwrap();
        assert_eq!(stage.tell("go").await, ">go [error]");
        assert!(
            heard
                .lock()
                .starts_with("INVARIANT: agent-loop: log-reconstruction desync")
        );
        assert!(stage.model.requests.lock().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn only_allowed_once_lets_an_asked_call_run() {
    let stage = Stage::new(&["change 1,change 2,change 3,change 4,change 5"]).await;
    stage
        .ctx
        .around(|_: PreExecute, _| async {
            Ok(Permission::Ask {
                reason: "why".into(),
            })
        })
        .unwrap();
    let answerer = |request: ApprovalRequest, next: dsh_runtime::Next<_>| async move {
        match request.call_id.as_deref() {
            Some("c0") => Ok(Approval::AllowedOnce),
            Some("c1") => Ok(Approval::Rejected),
            Some("c2") => panic!("a broken answerer"),
            Some("c3") => next.run(request).await,
            _ => {
                request.agent.cancel(Cause::User);
                Ok(Approval::AllowedOnce)
            }
        }
    };
    stage.ctx.around(answerer).unwrap();
    assert_eq!(
        stage.tell("go").await,
        ">go =1 =TOOL_DENIED =TOOL_DENIED =TOOL_DENIED =TOOL_DENIED [aborted]"
    );
}

#[tokio::test(start_paused = true)]
async fn a_filtered_tool_leaves_no_trace_and_a_complete_section_wins() {
    let stage = Stage::new(&["change 1,own 1"]).await;
    let (tools, own) = (stage.ctx.get::<Tools>().unwrap(), &stage.agent.ctx);
    tools.register(own, Sleep("own", Conduct::Notes)).unwrap();
    tools
        .restrict(
            own,
            Filter {
                allow: Some(Vec::new()),
                deny: None,
            },
        )
        .unwrap();
    assert_eq!(
        stage.tell("go").await,
        ">go =UNKNOWN_TOOL =1 done [completed]"
    );

    let whole = Section::complete(|_, _| "Only this.".into());
    stage
        .ctx
        .get::<Prompt>()
        .unwrap()
        .sections
        .insert(own, "whole", whole)
        .unwrap();
    let wipe = |event: Assembling, _| async {
        Ok(dsh_agent::Assembly {
            sections: Vec::new(),
            ..event.assembly
        })
    };
    stage.ctx.around(wipe).unwrap();
    stage.tell("again").await;
    let seen = Vec::from_iter(
        stage
            .model
            .requests
            .lock()
            .iter()
            .map(|it| format!("{} {}", it.header.system, it.header.tools.len())),
    );
    assert_eq!(seen, ["Use own. 1", "Use own. 1", "Only this. 1"]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_setup_is_undone_unseen() {
    let stage = Stage::new(&[]).await;
    let (agents, tools) = (
        stage.ctx.get::<Agents>().unwrap(),
        stage.ctx.get::<Tools>().unwrap(),
    );
    let (built, announced) = (Mutex::new(None), Arc::new(Mutex::new(0)));
    let count = announced.clone();
    stage
        .ctx
        .on(move |_: &SessionStarted| *count.lock() += 1)
        .unwrap();
    let setup = |agent: Arc<dsh_agent::Agent>| {
        tools
            .register(&agent.ctx, Sleep("half", Conduct::Notes))
            .unwrap();
        *built.lock() = Some(agent);
        async { Err("no".into()) }
    };
    assert!(
        agents
            .create_with(Seed::New("/".into()).into(), setup)
            .await
            .is_err()
    );
    let agent = built.into_inner().unwrap();
    assert!(tools.get(&agent, "half").is_none());
    assert_eq!(
        (
            agents.list().len(),
            *announced.lock(),
            Arc::strong_count(&agent)
        ),
        (1, 0, 1)
    );
}
