//! One provider: its endpoint, its key, and what has been learned of its models.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use dsh_credentials::{Credentials, ExposeSecret, SecretString};
use dsh_interaction::Notice;
use dsh_llm::{Account, Failure, Header, ModelInfo, code, tokens};
use dsh_runtime::Ctx;
use parking_lot::Mutex;
use reqwest::header::HeaderValue;
use reqwest::{Client, Method, RequestBuilder};
use tokio::sync::OnceCell;
use url::Url;

use crate::config::{Config, Server, WireName};
use crate::discover::{self, Found};
use crate::wire::Preamble;

/// A local server may be restarted with another window in the middle of a session.
const LOCAL_FACTS_LAST: Duration = Duration::from_secs(30);

pub struct Provider {
    pub config: Config,
    pub ctx: Ctx,
    credentials: Arc<Credentials>,
    /// A bad URL fails this provider's requests only: it often comes from another tool's variable.
    base: Result<Url, Failure>,
    client: OnceCell<Client>,
    prepared: Mutex<Vec<(Weak<Header>, Arc<Prepared>)>>,
    /// What the server said, and when it was asked.
    found: tokio::sync::Mutex<HashMap<String, (Instant, ModelInfo)>>,
    /// Windows that the server named in refusing a request.
    windows: Mutex<HashMap<String, u64>>,
    warned: Mutex<HashSet<(&'static str, String)>>,
}

/// The work that depends on a header alone.
pub struct Prepared {
    pub preamble: Preamble,
    pub tokens: u64,
}

impl Provider {
    pub fn new(ctx: Ctx, config: Config, credentials: Arc<Credentials>) -> Self {
        Self {
            base: base_url(&config),
            config,
            ctx,
            credentials,
            client: OnceCell::new(),
            prepared: Mutex::default(),
            found: Default::default(),
            windows: Mutex::default(),
            warned: Mutex::default(),
        }
    }

    pub fn base(&self) -> Result<&Url, Failure> {
        self.base.as_ref().map_err(Failure::clone)
    }

    /// The base URL without the parts that may hold a secret.
    pub fn endpoint(&self) -> String {
        let shown =
            |url: &Url| url.origin().ascii_serialization() + url.path().trim_end_matches('/');
        self.base
            .as_ref()
            .map_or_else(|failure| failure.message.clone(), shown)
    }

    pub fn account(&self) -> Account {
        let Config {
            api_key_env,
            key_optional,
            key_url,
            ..
        } = &self.config;
        Account {
            endpoint: self.endpoint(),
            key_name: api_key_env.clone(),
            needs_key: api_key_env.is_some() && !key_optional,
            key_url: key_url.clone(),
            efforts: self.config.efforts.clone(),
        }
    }

    /// The key as it is now, so that a new one takes effect at once.
    pub fn key(&self) -> Result<Option<SecretString>, Failure> {
        let Some(name) = &self.config.api_key_env else {
            return Ok(None);
        };
        match self.credentials.resolve(name) {
            Ok(None) if !self.config.key_optional => {
                let place = self
                    .config
                    .key_url
                    .as_ref()
                    .map_or(String::new(), |url| format!(" (get one at {url})"));
                let login = self.login_command();
                let mut message =
                    format!("there is no API key: set {name} or run `{login}`{place}");
                for unread in self.credentials.unread() {
                    message += &format!("; passed over {unread}");
                }
                Err(Failure::new(code::MISSING_CREDENTIAL, message))
            }
            Ok(found) => Ok(found.map(|credential| credential.key)),
            Err(error) => Err(Failure::new(code::INVALID_CREDENTIAL, error.to_string())),
        }
    }

    pub fn login_command(&self) -> String {
        format!("dsh login {}", dsh_llm::short_name(&self.config.provider))
    }

    /// A request for a path on this provider's server, with its key.
    pub async fn request(
        &self,
        method: Method,
        path: &str,
        key: Option<&SecretString>,
    ) -> Result<RequestBuilder, Failure> {
        let mut url = self.base()?.clone();
        let client = self
            .client
            .get_or_try_init(|| dsh_http::client(&url))
            .await
            .map_err(|error| self.transport(&error))?;
        url.set_path(path);
        let request = client.request(method, url);
        let key = key.map(ExposeSecret::expose_secret);
        Ok(match (self.config.wire, key) {
            (WireName::Messages, key) => {
                let request = request.header("anthropic-version", "2023-06-01");
                let Some(key) = key else { return Ok(request) };
                let mut value = HeaderValue::from_str(key).expect("keys are printable ASCII");
                value.set_sensitive(true);
                request.header("x-api-key", value)
            }
            (WireName::Chat | WireName::Responses, Some(key)) => request.bearer_auth(key),
            (WireName::Chat | WireName::Responses, None) => request,
        })
    }

    pub fn transport(&self, error: &reqwest::Error) -> Failure {
        let (endpoint, cause) = (self.endpoint(), dsh_http::cause(error));
        if cause.starts_with("invalid peer certificate") {
            let message = format!(
                "cannot trust {endpoint}: {cause}; for a private CA, set SSL_CERT_FILE to its certificate"
            );
            return Failure::new("CERTIFICATE", message);
        }
        let what = if error.is_connect() || error.is_builder() {
            "cannot reach"
        } else {
            "lost the connection to"
        };
        Failure::new(code::TRANSPORT, format!("{what} {endpoint}: {cause}"))
    }

    pub fn prepare(&self, header: &Arc<Header>) -> Arc<Prepared> {
        let mut prepared = self.prepared.lock();
        prepared.retain(|(header, _)| header.strong_count() > 0);
        if let Some((_, known)) = prepared
            .iter()
            .find(|(known, _)| known.as_ptr() == Arc::as_ptr(header))
        {
            return known.clone();
        }
        let preamble = Preamble::new(self.config.wire.wire(), header);
        let new = Arc::new(Prepared {
            preamble,
            tokens: tokens::system(header) + tokens::tools(header),
        });
        prepared.push((Arc::downgrade(header), new.clone()));
        new
    }

    pub async fn model(&self, id: &str) -> ModelInfo {
        let Some(server) = self.config.discover else {
            return self.merge(id, None);
        };
        let mut found = self.found.lock().await;
        if let Some((asked, known)) = found.get(id)
            && (server == Server::Models || asked.elapsed() < LOCAL_FACTS_LAST)
        {
            return self.merge(id, Some(known));
        }
        let Found {
            info,
            lacks_tools,
            is_final,
        } = discover::model(self, server, id).await;
        if lacks_tools {
            let advice = match server {
                Server::LlamaCpp => {
                    "start llama-server with --jinja and a chat template that has tools"
                }
                Server::Models | Server::Ollama | Server::Lmstudio => {
                    "choose a model that supports tool calls"
                }
            };
            let text = format!(
                "The server says that {id} takes no tools, \
                 so it cannot read, edit or run anything: {advice}."
            );
            self.warn_once("tools", id, text);
        }
        if is_final {
            self.windows.lock().remove(id);
            found.insert(id.into(), (Instant::now(), info.clone()));
        }
        self.merge(id, Some(found.get(id).map_or(&info, |(_, known)| known)))
    }

    /// The configured models, and those that the server lists if it is there to ask.
    pub async fn models(&self) -> Vec<(String, ModelInfo)> {
        let mut models = Vec::from_iter(
            self.config
                .models
                .keys()
                .map(|id| (id.clone(), self.merge(id, None))),
        );
        if let Some(server) = self.config.discover {
            let listed = discover::list(self, server).await.into_iter().flatten();
            let others = listed.filter(|(id, _)| !self.config.models.contains_key(id));
            models
                .extend(others.map(|(id, found)| (id.clone(), self.merge(&id, Some(&found.info)))));
        }
        models
    }

    /// Config for the model wins over the server's word, and that over the provider's defaults.
    fn merge(&self, id: &str, found: Option<&ModelInfo>) -> ModelInfo {
        let configured = self
            .config
            .models
            .get(self.config.aliases.get(id).map_or(id, String::as_str));
        let layers = || {
            [configured, found, Some(&self.config.defaults)]
                .into_iter()
                .flatten()
        };
        let windows = [
            layers().find_map(|info| info.context_window),
            self.windows.lock().get(id).copied(),
        ];
        ModelInfo {
            context_window: windows.into_iter().flatten().min(),
            max_tokens: layers().find_map(|info| info.max_tokens),
            takes_images: layers().any(|info| info.takes_images),
            price: layers().find_map(|info| info.price.clone()),
        }
    }

    pub fn learn_window(&self, model: &str, window: u64) {
        self.windows.lock().insert(model.into(), window);
    }

    /// What a user changes to get a larger window.
    pub fn window_setting(&self) -> &'static str {
        match self.config.discover {
            Some(Server::Ollama) => "OLLAMA_CONTEXT_LENGTH (or num_ctx)",
            Some(Server::LlamaCpp) => "llama-server's --ctx-size",
            Some(Server::Lmstudio) => "the model's Context Length in LM Studio",
            Some(Server::Models) | None => {
                "the server's context length (OLLAMA_CONTEXT_LENGTH or num_ctx, --ctx-size, --max-model-len)"
            }
        }
    }

    pub fn warn(&self, text: String) {
        Notice::warn(&self.ctx, text);
    }

    pub fn warn_once(&self, subject: &'static str, model: &str, text: String) {
        let is_new = self.warned.lock().insert((subject, model.into()));
        if is_new {
            self.warn(text);
        }
    }
}

fn base_url(config: &Config) -> Result<Url, Failure> {
    let is_local = matches!(
        config.discover,
        Some(Server::LlamaCpp | Server::Ollama | Server::Lmstudio)
    );
    let given = config
        .base_url
        .trim()
        .trim_end_matches('/')
        .trim_end_matches("/chat/completions");
    // `OLLAMA_HOST` is often a bare host.
    let spelled_out = if !is_local || given.contains("://") {
        given.into()
    } else if config.discover == Some(Server::Ollama) && !given.contains(':') {
        format!("http://{given}:11434")
    } else {
        format!("http://{given}")
    };
    let mut url = Url::parse(&spelled_out)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| {
            Failure::new(
                "INVALID_ENDPOINT",
                format!(
                    "the base URL of `{}` must be an http:// or https:// address",
                    config.provider
                ),
            )
        })?;
    if is_local && url.path() == "/" {
        url.set_path("/v1");
    }
    Ok(url)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_base_url_is_taken_as_users_write_it() {
        let cases = [
            ("ollama", "box", Some("http://box:11434/v1")),
            ("llama-cpp", "box:81/", Some("http://box:81/v1")),
            (
                "models",
                "https://box/v1/chat/completions",
                Some("https://box/v1"),
            ),
            ("models", "box:81", None),
        ];
        for (server, given, expected) in cases {
            let config = json!({"provider": "p", "baseURL": given, "discover": server});
            let url = base_url(&serde_json::from_value(config).unwrap()).ok();
            assert_eq!(url.as_ref().map(Url::as_str), expected);
        }
    }
}
