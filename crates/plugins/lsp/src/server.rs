//! One running language server.
//!
//! Only the file in use is open, and it is sent again at each use. The server reads all others
//! from disk, so no copy goes stale when a command changes them. Every method may be dropped half
//! way: the next call goes on from there.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use dsh_runtime::Ctx;
use dsh_world::{Child, Policy};
use futures::{FutureExt, future::BoxFuture};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tokio::sync::watch;
use url::Url;

use crate::{
    LspError, ServerConfig,
    connection::{Connection, Json},
    diagnostics::Diagnostic,
    parse,
};

/// Some servers publish syntax errors first, and the rest a moment later.
const SETTLE: Duration = Duration::from_millis(100);

pub struct Server {
    pub policy: Policy,
    pub connection: Connection,
    handshake: Handshake,
    /// The open file, as the server was last told it.
    open: Arc<watch::Sender<Option<Document>>>,
}

enum Handshake {
    Begun(BoxFuture<'static, Result<Json, LspError>>),
    Done(Greeting),
    Failed(LspError),
}

struct Document {
    uri: Url,
    version: i64,
    text: String,
    /// `None` until the server has spoken about this version.
    diagnostics: Option<Vec<Diagnostic>>,
}

/// A file to ask about.
pub struct Source<'a> {
    pub uri: Url,
    pub language: &'a str,
    pub text: String,
}

#[derive(Deserialize)]
struct Greeting {
    #[serde(default)]
    capabilities: HashMap<String, Json>,
}

#[derive(Deserialize)]
struct Items<T> {
    items: Vec<T>,
}

#[derive(Deserialize)]
struct Section {
    section: Option<String>,
}

#[derive(Deserialize)]
struct Published {
    uri: String,
    version: Option<i64>,
    diagnostics: Vec<Diagnostic>,
}

impl Server {
    /// Begins the handshake with a server that has just started.
    pub fn greet(
        ctx: &Ctx,
        child: Child,
        config: &ServerConfig,
        policy: Policy,
    ) -> Result<Self, LspError> {
        let root = uri(&policy.workspace)?;
        let folders = json!([{"uri": root.as_str(), "name": "workspace"}]);
        let open = Arc::new(watch::Sender::new(None));
        let (document, settings, known_folders) =
            (open.clone(), config.configuration.clone(), folders.clone());
        let handler = move |method: &str, params: &RawValue| match method {
            "textDocument/publishDiagnostics" => parse(params)
                .ok()
                .map(|published| record(&document, published).into()),
            "workspace/configuration" => {
                let wanted = parse::<Items<Section>>(params).ok()?.items;
                Some(
                    wanted
                        .into_iter()
                        .map(|it| setting(&settings, it))
                        .collect(),
                )
            }
            "workspace/workspaceFolders" => Some(known_folders.clone()),
            "client/registerCapability"
            | "window/workDoneProgress/create"
            | "window/showMessageRequest" => Some(Value::Null),
            _ => None,
        };
        let connection = Connection::open(ctx, child, Box::new(handler))?;
        let greeting = json!({
            // Our process id means nothing inside the sandbox.
            "processId": null,
            "clientInfo": {"name": "dsh"},
            "rootUri": root.as_str(),
            "workspaceFolders": folders,
            "initializationOptions": config.initialization_options,
            "capabilities": {
                "workspace": {"configuration": true, "workspaceFolders": true},
                "textDocument": {
                    "hover": {"contentFormat": ["markdown", "plaintext"]},
                    "publishDiagnostics": {"versionSupport": true},
                    "diagnostic": {},
                },
            },
        });
        let handshake = Handshake::Begun(connection.request("initialize", greeting).boxed());
        Ok(Self {
            policy,
            connection,
            handshake,
            open,
        })
    }

    /// Whether it offers something, such as `hoverProvider`.
    pub async fn offers(&mut self, capability: &str) -> Result<bool, LspError> {
        loop {
            self.handshake = match &mut self.handshake {
                Handshake::Done(Greeting { capabilities }) => {
                    let offer = capabilities.get(capability);
                    return Ok(offer.is_some_and(|it| !matches!(it.get(), "null" | "false")));
                }
                Handshake::Failed(error) => return Err(error.clone()),
                Handshake::Begun(answer) => match answer.await.and_then(|json| parse(&json)) {
                    Ok(greeting) => {
                        self.connection.notify("initialized", json!({}));
                        Handshake::Done(greeting)
                    }
                    Err(error) => Handshake::Failed(error),
                },
            }
        }
    }

    /// Makes `text` the open file. The handshake must be done.
    pub fn show(&mut self, source: &Source, text: &str) {
        let (uri, earlier) = (source.uri.as_str(), self.open.send_replace(None));
        let version = earlier.as_ref().map_or(1, |earlier| earlier.version + 1);
        let mut diagnostics = None;
        match earlier {
            Some(earlier) if earlier.uri == source.uri => {
                let change = json!({
                    "textDocument": {"uri": uri, "version": version},
                    "contentChanges": [{"text": text}],
                });
                self.connection.notify("textDocument/didChange", change);
                // A server need not speak again about the same text.
                diagnostics = earlier.diagnostics.filter(|_| earlier.text == text);
            }
            other => {
                if let Some(other) = other {
                    self.connection.notify(
                        "textDocument/didClose",
                        json!({"textDocument": {"uri": other.uri.as_str()}}),
                    );
                }
                let document = json!({
                    "uri": uri,
                    "languageId": source.language,
                    "version": version,
                    "text": text,
                });
                self.connection
                    .notify("textDocument/didOpen", json!({"textDocument": document}));
            }
        }
        self.open.send_replace(Some(Document {
            uri: source.uri.clone(),
            version,
            text: text.into(),
            diagnostics,
        }));
    }

    /// What is wrong with the file if it holds `text`.
    pub async fn diagnose(
        &mut self,
        source: &Source<'_>,
        text: &str,
    ) -> Result<Vec<Diagnostic>, LspError> {
        let answers_requests = self.offers("diagnosticProvider").await?;
        let mut open = self.open.subscribe();
        if !open
            .borrow()
            .as_ref()
            .is_some_and(|open| open.uri == source.uri && open.text == text)
        {
            self.show(source, text);
        }
        if answers_requests {
            let report = self.connection.request(
                "textDocument/diagnostic",
                json!({"textDocument": {"uri": source.uri.as_str()}}),
            );
            return Ok(parse::<Items<_>>(&report.await?)?.items);
        }
        let known = |open: &Option<Document>| open.as_ref()?.diagnostics.clone();
        if known(&open.borrow()).is_none() {
            let published = open.wait_for(|open| known(open).is_some()).map(drop);
            tokio::select! {
                () = published => tokio::time::sleep(SETTLE).await,
                error = self.connection.ended() => return Err(error),
            }
        }
        Ok(known(&open.borrow()).unwrap_or_default())
    }
}

pub fn uri(path: &Path) -> Result<Url, LspError> {
    Url::from_file_path(path).map_err(|()| LspError::Outside)
}

/// The file that a URI names, if it names one.
pub fn path(uri: &str) -> Option<PathBuf> {
    Url::parse(uri).ok()?.to_file_path().ok()
}

/// Keeps diagnostics if they are about the open file as it is now.
fn record(open: &watch::Sender<Option<Document>>, published: Published) -> bool {
    open.send_if_modified(|open| {
        // Servers differ in which characters of a URI they escape.
        let current = open.as_mut().filter(|open| {
            path(open.uri.as_str()) == path(&published.uri)
                && published
                    .version
                    .is_none_or(|version| version == open.version)
        });
        current
            .map(|open| open.diagnostics = Some(published.diagnostics))
            .is_some()
    })
}

/// The part of the settings that a server asks for, such as `python.analysis`.
fn setting(settings: &Value, Section { section }: Section) -> Value {
    let section = section.as_deref().unwrap_or_default();
    let nested = || {
        section
            .split_terminator('.')
            .fold(settings, |settings, key| &settings[key])
    };
    settings.get(section).unwrap_or_else(nested).clone()
}
