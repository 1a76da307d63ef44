//! One connection to a server, from its start to its end.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use dsh_runtime::{Fault, Result};
use dsh_world::{Child, Command, Control, Io, Policy, Processes};
use parking_lot::Mutex;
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
    io::{
        AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader,
        DuplexStream,
    },
    sync::Notify,
    task::JoinSet,
};
use url::Url;

use crate::entry::Entry;

const MAX_MESSAGE_BYTES: u64 = 16 << 20;
/// How many lines that are not messages may come in a row.
const MAX_NOISE_LINES: u32 = 100_000;
const KEPT_STDERR_BYTES: usize = 400;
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
    Http(StreamableHttpClientTransport<reqwest::Client>),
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
        let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
            .max_json_response_size(MAX_MESSAGE_BYTES as usize);
        for (name, value) in headers {
            let bad = || format!("its header {name:?} has characters that HTTP does not allow");
            let mut value = HeaderValue::try_from(value).map_err(|_| bad())?;
            value.set_sensitive(true);
            let name = HeaderName::try_from(&name).map_err(|_| bad())?;
            config.custom_headers.insert(name, value);
        }
        let client = dsh_http::client(&url).await?;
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

/// A server's process. Dropping this ends its whole tree.
pub struct Process {
    control: Arc<dyn Control>,
    /// They read its outputs, and each ends with a complaint or with none.
    readers: JoinSet<Option<&'static str>>,
    stderr: Arc<Mutex<Vec<u8>>>,
}

impl Process {
    fn adopt(
        Child {
            stdin,
            stdout,
            stderr,
            control,
            ..
        }: Child,
    ) -> (Transport, Self) {
        let (sink, messages) = tokio::io::duplex(64 << 10);
        let mut process = Self {
            control,
            readers: JoinSet::new(),
            stderr: Arc::default(),
        };
        process.readers.spawn(sift(stdout, sink));
        process
            .readers
            .spawn(keep_tail(stderr, process.stderr.clone()));
        (Transport::Stdio(messages, stdin), process)
    }

    /// Waits until it exits or misbehaves, and says which.
    pub async fn ended(&mut self) -> String {
        let complaint = async {
            while let Some(ended) = self.readers.join_next().await {
                if let Ok(Some(complaint)) = ended {
                    return Some(complaint);
                }
            }
            None
        };
        let exit = tokio::select! {
            biased;
            Some(complaint) = complaint => return complaint.into(),
            exit = self.control.wait() => exit,
        };
        // Its last words may still be in the pipe, or a grandchild may hold that open for ever.
        _ = tokio::time::timeout(Duration::from_millis(100), async {
            while self.readers.join_next().await.is_some() {}
        })
        .await;
        let how = exit.map_or_else(|error| error.to_string(), |exit| exit.to_string());
        match String::from_utf8_lossy(&self.stderr.lock()).trim() {
            "" => format!("it ended ({how})"),
            words => format!("it ended ({how}): {words}"),
        }
    }

    pub async fn stop(self) {
        self.control.stop().await;
    }
}

/// Passes messages on and drops other lines, such as banners and logs.
async fn sift(stdout: impl AsyncRead + Unpin, mut sink: DuplexStream) -> Option<&'static str> {
    let (mut stdout, mut noise) = (BufReader::new(stdout), 0);
    loop {
        let mut line = Vec::new();
        (&mut stdout)
            .take(MAX_MESSAGE_BYTES)
            .read_until(b'\n', &mut line)
            .await
            .ok()
            .filter(|&read| read > 0)?;
        if line.len() as u64 == MAX_MESSAGE_BYTES {
            return Some("it sent a message larger than 16 MiB");
        } else if memchr::memmem::find(&line, b"\"jsonrpc\"").is_some() {
            noise = 0;
            sink.write_all(&line).await.ok()?;
        } else if noise == MAX_NOISE_LINES {
            return Some("it floods its output with text that is not MCP");
        } else {
            noise += 1;
        }
        // Buffered lines never wait, so without this a talkative server would hold the thread.
        tokio::task::coop::consume_budget().await;
    }
}

async fn keep_tail(
    mut stderr: impl AsyncRead + Unpin,
    tail: Arc<Mutex<Vec<u8>>>,
) -> Option<&'static str> {
    let mut chunk = vec![0; 64 << 10];
    loop {
        let read = stderr
            .read(&mut chunk)
            .await
            .ok()
            .filter(|&read| read > 0)?;
        tracing::debug!(
            "{}",
            dsh_text::clean(&String::from_utf8_lossy(&chunk[..read]))
        );
        {
            let mut tail = tail.lock();
            tail.extend(&chunk[..read]);
            let excess = tail.len().saturating_sub(KEPT_STDERR_BYTES);
            tail.drain(..excess);
        }
        // A flood is slowed down, not read as fast as it can come.
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
