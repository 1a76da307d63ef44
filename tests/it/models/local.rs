//! Servers on this machine, which need no key and know their own windows.

use dsh_support::{Reply, json};

use super::{ask, desk};

#[test]
fn each_server_is_asked_for_its_real_window() {
    let desk = desk();
    let page = |path, body| desk.model.page(path, Reply::json(&body));
    page(
        "/v1/models",
        json!({"data": [{"id": "m", "max_model_len": 20_000}]}),
    );
    page(
        "/props",
        json!({"default_generation_settings": {"n_ctx": 21_000}, "chat_template_caps": {"supports_tools": false}}),
    );
    page(
        "/api/v0/models",
        json!({"data": [{"id": "m", "max_context_length": 99_000, "loaded_context_length": 22_000}]}),
    );
    page(
        "/api/ps",
        json!({"models": [{"name": "m:latest", "context_length": 23_000}]}),
    );
    desk.model.script(|request| match &*request.path {
        "/api/show" => {
            Reply::json(&json!({"capabilities": ["completion"], "parameters": "num_ctx 99000"}))
        }
        _ => Reply::done(),
    });
    let url = format!("{}/v1", desk.model.url());
    for (model, window, lacks_tools) in [
        ("m", 20_000, false),
        ("llama-cpp/m", 21_000, true),
        ("lmstudio/m", 22_000, false),
        ("ollama/m", 23_000, true),
    ] {
        let outcome = desk
            .run(&["--base-url", &url, "--model", model, "-p", "Go."])
            .ok();
        assert_eq!(
            outcome.err.contains("takes no tools"),
            lacks_tools,
            "{model}"
        );
        assert!(
            desk.read(desk.log_paths().pop().unwrap())
                .contains(&format!("\"contextWindow\":{window}")),
            "{model}"
        );
        let last = desk.model.last();
        assert!(
            last.body()["max_tokens"].as_u64().unwrap() < window
                && !last.headers.contains_key("authorization")
        );
    }
}

#[test]
fn a_window_that_the_prompt_alone_fills_is_pointed_out() {
    let desk = desk();
    desk.model.page(
        "/props",
        Reply::json(&json!({"default_generation_settings": {"n_ctx": 2048}})),
    );
    ask(&desk, "llama-cpp/m", [])
        .ok()
        .warns("of m's 2048 tokens. Raise llama-server's --ctx-size");
}

#[test]
fn f7_a_server_that_drops_context_is_noticed_once() {
    super::on_each_wire(|desk, model| {
        desk.put("long.txt", "some ordinary words on a line\n".repeat(1500));
        let counted = |prompt_tokens, reply| Reply {
            prompt_tokens,
            ..reply
        };
        let read = || counted(4000, Reply::bash("cat long.txt"));
        assert!(
            !ask(desk, model, [read(), counted(14_000, Reply::done())])
                .ok()
                .err
                .contains("dropping")
        );
        let outcome = ask(desk, model, [read(), read(), counted(4000, Reply::done())])
            .ok()
            .warns("OLLAMA_CONTEXT_LENGTH");
        assert_eq!(outcome.err.matches("dropping context").count(), 1);
    });
}

#[test]
fn roles_alternate_for_templates_that_demand_it() {
    let desk = desk();
    desk.put("AGENTS.md", "Say \"é\".");
    ask(&desk, "llama-cpp/m", [Reply::error(400, "no")]).exits(1);
    for _ in 0..2 {
        desk.play_with(&["-c", "--model", "llama-cpp/m"], []);
    }
    let last = desk.model.last();
    let roles = Vec::from_iter(last.messages().iter().map(|message| &message["role"]));
    assert_eq!(roles, ["system", "user", "assistant", "user"]);
    let first = last.messages()[1]["content"].as_str().unwrap();
    assert!(
        first.starts_with("Go.\n\n") && first.contains("Say \"é\"."),
        "{first}"
    );
    assert_eq!(first.matches("Go.").count(), 2);
}

/// `DSH_TEST_LLAMA_URL=http://127.0.0.1:8080 cargo test -p dsh-cli --test it -- --ignored llama`
#[test]
#[ignore = "needs a running llama-server"]
fn a_real_llama_server_calls_a_tool_on_each_wire() {
    let url = std::env::var("DSH_TEST_LLAMA_URL").expect("DSH_TEST_LLAMA_URL names the server");
    for wire in ["chat", "messages", "responses"] {
        let desk = desk();
        desk.put(
            desk.dsh_home.join("presets/tiny.yml"),
            "description: One tool\nrows:\n  - id: tool-read-image\n",
        );
        desk.config(&format!(
            "- id: llm-llama-cpp\n  config: {{ wire: {wire}, baseURL: '{url}' }}\n- id: agent-default-model\n  config: {{ temperature: 0, maxTokens: 64 }}"
        ));
        let running = desk.start(&[
            "--preset",
            "tiny",
            "--model",
            "llama-cpp/any",
            "-p",
            "Look at the picture cat.png.",
        ]);
        // A small model may never stop, so two requests are enough; each can take minutes.
        let is_over = || {
            desk.log_paths()
                .first()
                .map(|log| desk.read(log))
                .is_some_and(|log| log.matches("llm/spend").count() > 1 || log.contains("turn/end"))
        };
        while !is_over() {
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
        drop(running);
        let (calls, spent) = (desk.logged("tool/call"), desk.logged("llm/spend"));
        eprintln!("{wire}: {calls:?}\n{spent:?}");
        assert_eq!(calls[0]["name"], "read_image");
        assert!(
            spent[1]["usage"]["outputTokens"].as_u64() > Some(0),
            "the server took the result and went on"
        );
        assert!(desk.logged("request/context")[0]["contextWindow"].is_u64());
    }
}
