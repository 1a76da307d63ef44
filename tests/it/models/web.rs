use dsh_support::{KEY, Model, Reply, json};

use super::{MESSAGES, desk};

fn fetch(url: impl Into<String>) -> Reply {
    Reply::call("web_fetch", json!({"url": url.into()}))
}

#[test]
fn a_fetch_gives_markdown_within_its_limits_and_stays_off_private_addresses() {
    let (desk, site, private) = (desk(), Model::start(), Model::start());
    desk.config(&format!(
        "- id: tool-web\n  config: {{ allowHosts: ['{}'] }}",
        site.url().replace("http://", "")
    ));
    let page =
        |path, kind, body: String| site.page(path, Reply::raw(body).header("content-type", kind));
    let redirect = |path, to: &str| site.page(path, Reply::error(302, "").header("location", to));
    page(
        "/doc",
        "Text/HTML; charset=utf-8",
        "<style>p{}</style><h1>Título</h1><script>x()</script><a href='/b'>next</a>".into(),
    );
    page("/big", "text/plain", "x".repeat(5_000_001));
    page("/zip", "application/zip", String::new());
    redirect("/moved", "/doc");
    redirect("/loop", "/loop");
    redirect("/inward", &private.url());

    let on_site =
        ["/moved", "/absent", "/big", "/zip", "/loop", "/inward"].map(|path| site.url() + path);
    let others = [
        private.url().replace("127.0.0.1", "localhost"),
        site.url().replace("//", "//me:pw@"),
        "file:///nothing".into(),
    ];
    let results = desk
        .play(on_site.into_iter().chain(others).map(fetch))
        .join("\n---\n");
    let port = |server: &Model| server.url().replace("http://127.0.0.1", "");
    insta::assert_snapshot!(
        results
            .replace(&port(&site), ":SITE")
            .replace(&port(&private), ":PRIVATE")
    );
}

#[test]
fn a_search_merges_its_queries_and_sends_the_key_to_its_own_server() {
    let desk = desk();
    let mut first = Some(Reply::call(
        "web_search",
        json!({"queries": ["a", "b", "a"]}),
    ));
    desk.model.script(move |request| match request.body()["query"].as_str() {
        Some(query) => {
            let own = json!({"title": query, "url": format!("https://{query}.example"), "summary": "two\nlines"});
            Reply::json(&json!({"results": [own, {"title": "both", "url": "https://both.example"}]}))
        }
        None => first.take().unwrap_or_else(Reply::done),
    });
    desk.run(&["-p", "Go."]).ok();
    let searches = Vec::from_iter(
        desk.model
            .requests()
            .into_iter()
            .filter(|request| request.path == "/v1/tools/search"),
    );
    assert!(searches.len() == 2 && searches[0].headers["authorization"].ends_with(KEY));
    insta::assert_snapshot!(desk.model.last().results()[0]);
}

#[test]
fn the_tools_are_offered_only_when_they_can_work() {
    let mut desk = desk();
    let offered = |desk: &dsh_support::Desk, flags| {
        desk.play_with(flags, []);
        Vec::from_iter(
            desk.model
                .last()
                .tools()
                .into_iter()
                .filter(|tool| tool.starts_with("web_")),
        )
        .join(" ")
    };
    assert_eq!(offered(&desk, &[]), "web_fetch web_search");
    assert_eq!(offered(&desk, &["--no-network"]), "");
    desk.env.remove("DEEPSEEK_API_KEY");
    assert_eq!(offered(&desk, &["--model", MESSAGES]), "web_fetch");
}

#[test]
fn a_site_that_answers_nonsense_is_a_failed_fetch() {
    let (desk, site) = (desk(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let host = site.local_addr().unwrap();
    std::thread::spawn(move || std::io::Write::write_all(&mut site.accept()?.0, b"SSH-2.0\r\n"));
    desk.config(&format!(
        "- id: tool-web\n  config: {{ allowHosts: ['{host}'] }}"
    ));
    let results = desk.play([fetch(format!("http://{host}"))]);
    assert!(
        results[0].starts_with("Error: the fetch failed: "),
        "{results:?}"
    );
}
