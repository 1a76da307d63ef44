//! Each wire on a long stream and on a long run.

use dsh_support::Reply;

use crate::{desk, median_ms, row};

const STEPS: usize = 400;

pub fn run() {
    for (wire, model) in [
        ("chat", "deepseek-flash"),
        ("messages", "anthropic/claude-opus-5-5"),
        ("responses", "openai/any"),
    ] {
        let mut desk = desk();
        desk.set_env("ANTHROPIC_API_KEY", dsh_support::KEY);
        desk.set_env("OPENAI_API_KEY", dsh_support::KEY);
        desk.config("- id: llm-openai\n  config: { defaults: { contextWindow: 1000000 } }");
        let run = || desk.run(&["--model", model, "-p", "Go."]).ok();

        let streams = (0..5).map(|_| {
            desk.model.reply([Reply {
                piece: 4,
                ..Reply::text("word".repeat(50_000))
            }]);
            run();
            desk.model
                .last()
                .answered
                .get()
                .expect("the request was answered")
                .elapsed()
        });
        row(
            &format!("{wire}: 50,000 deltas, first byte to exit"),
            median_ms(streams),
            "ms",
        );

        desk.put(
            "log.txt",
            "let total = rows.iter().sum::<usize>(); // 合计\n".repeat(120),
        );
        desk.model
            .reply((0..STEPS).map(|step| Reply::bash(format!("cat log.txt; echo {step}"))));
        run();
        let requests = desk.model.requests();
        let gaps = requests
            .windows(2)
            .rev()
            .take(20)
            .map(|pair| pair[1].arrived - *pair[0].answered.get().expect("it was answered"));
        row(
            &format!("{wire}: a shell step at step {STEPS}"),
            median_ms(gaps),
            "ms",
        );
    }
}
