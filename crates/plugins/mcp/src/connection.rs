//! One connection to a server, from its start to its end.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use dsh_runtime::{Fault, Result};
use dsh_world::{Command, Io, Policy, Processes};
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::{
    ClientHandler, RoleClient, ServiceExt,
    model::{ClientCapabilities, ClientConfig, Implementation, ProtocolVersion},
    service::{ClientInitializeError, NotificationContext, RunningService},
    transport::{
        StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use tokio::{
    io::{AsyncWrite, DuplexStream},
    sync::Notify,
};
use url::Url;

use crate::{entry::Entry, http::Http, stdio::Process};

const NO_SSE: &str =
    "the old SSE transport is not supported; use its streamable HTTP address, often /mcp";

pub type Client = RunningService<RoleClient, Listener>;

/// Passes on the one notification that dsh acts on.
pub struct Listener {
    pub tools_changed: Arc<Notify>,
}

impl ClientHandler for Listener {
    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.tools_changed.notify_one();
    }

    fn get_info(&self) -> ClientConfig {
        let dsh = Implementation::new("dsh", env!("CARGO_PKG_VERSION"));
        ClientConfig::new(ClientCapabilities::default(), dsh)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }
}

/// A way to a server, before the handshake.
pub enum Transport {
    Stdio(DuplexStream, Box<dyn AsyncWrite + Send + Sync + Unpin>),
    Http(StreamableHttpClientTransport<Http>),
}

impl Transport {
    /// Starts a server's process, if it has one. Trying again would not help with an error here.
    pub async fn open(
        entry: Entry,
        folder: &Path,
        processes: &dyn Processes,
    ) -> Result<(Self, Option<Process>)> {
        if entry.kind.as_deref() == Some("sse") {
            return Err(NO_SSE.into());
        }
        match (entry.command, entry.url) {
            (Some(program), None) => {
                let argv = [program].into_iter().chain(entry.args);
                let mut command = Command::new(argv, Policy::trusted(folder));
                command.cwd = entry.cwd.unwrap_or_default().into();
                let given = entry.env.into_iter();
                command
                    .env
                    .extend(given.map(|(name, value)| (name, Some(value))));
                let (transport, process) =
                    Process::adopt(processes.spawn(command, Io::Pipes).await?);
                Ok((transport, Some(process)))
            }
            (None, Some(url)) => Ok((Self::http(&url, entry.headers).await?, None)),
            _ => Err("it needs either a `command` or a `url`".into()),
        }
    }

    async fn http(url: &str, headers: BTreeMap<String, String>) -> Result<Self> {
        let url = Url::parse(url)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or("its `url` is not an http or https address")?;
        let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
        for (name, value) in headers {
            let bad = || format!("its header {name:?} has characters that HTTP does not allow");
            let mut value = HeaderValue::try_from(value).map_err(|_| bad())?;
            value.set_sensitive(true);
            let name = HeaderName::try_from(&name).map_err(|_| bad())?;
            config.custom_headers.insert(name, value);
        }
        let client = Http(dsh_http::client(&url).await?);
        Ok(Self::Http(StreamableHttpClientTransport::with_client(
            client, config,
        )))
    }

    pub async fn handshake(self, listener: Listener) -> Result<Client> {
        let client = match self {
            Self::Stdio(messages, stdin) => listener.serve((messages, stdin)).await,
            Self::Http(transport) => listener.serve(transport).await,
        };
        client.map_err(|error| match error {
            error if error.is_authorization_required() => {
                "it wants a key; give it a header such as \"Authorization\": \"Bearer ${TOKEN}\""
                    .into()
            }
            ClientInitializeError::TransportError { error, .. } => cause(&*error.error).into(),
            other => Fault::from(other.to_string()),
        })
    }
}

/// What went wrong on the wire, without the address, which may hold a key.
pub fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    use rmcp::transport::streamable_http_client::StreamableHttpError;
    match error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
        Some(StreamableHttpError::Client(error)) => error
            .status()
            .map_or_else(|| dsh_http::cause(error), |status| format!("HTTP {status}")),
        _ => error.to_string(),
    }
}
