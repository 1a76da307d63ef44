//! Serves an editor over the Agent Client Protocol, version 1, on standard input and output.
//!
//! Each protocol session is one agent, and has the same id as its log. Updates are drawn from the
//! log's events, so a loaded session looks like a live one. Files and commands go through dsh's own
//! sandbox, never through the editor.

mod ask;
mod prompt;
mod server;
mod update;

use std::{
    io::{self, Write},
    sync::Arc,
    time::Duration,
};

use agent_client_protocol::{
    self as acp, Lines,
    v1::{
        ConnectionTo, Responder,
        schema::{CancelNotification, ClientRequest},
    },
};
use async_trait::async_trait;
use dsh_agent::Agents;
use dsh_frontend::{CancellationToken, Exit, Frontend, Launch};
use dsh_interaction::{Commands, Notice};
use dsh_runtime::{Catalog, Ctx, NoConfig, Plugin, Result, Service};
use dsh_tools::Tools;
use dsh_trust::Trust;
use futures::{SinkExt, Stream, TryStreamExt, channel::mpsc, executor::block_on_stream};
use tokio_util::codec::{FramedRead, LinesCodec, LinesCodecError};

use crate::server::Server;

const MAX_MESSAGE_BYTES: usize = 128 << 20;
const QUEUED_MESSAGES: usize = 64;
/// How long they may take to leave once the connection has ended.
const LAST_WORDS: Duration = Duration::from_secs(1);

type Client = ConnectionTo<acp::Client>;

/// Lists this crate's plugin.
pub fn register(catalog: &mut Catalog) {
    catalog.add::<Acp>();
}

struct Acp(Arc<Server>);

impl Plugin for Acp {
    const NAME: &'static str = "acp";
    const INJECT: &'static [&'static str] = &[
        Launch::NAME,
        Trust::NAME,
        <Agents as Service>::NAME,
        <Commands as Service>::NAME,
        <Tools as Service>::NAME,
    ];
    type Config = NoConfig;

    async fn apply(ctx: Ctx, _: NoConfig) -> Result {
        let server = Arc::new(Server::new(&ctx)?);
        let notices = server.clone();
        ctx.on(move |notice: &Notice| notices.notice(notice))?;
        ctx.provide::<dyn Frontend>(Arc::new(Self(server)))?;
        Ok(())
    }
}

#[async_trait(?Send)]
impl Frontend for Acp {
    async fn run(&self, stop: CancellationToken) -> Result<Exit> {
        let (requests, cancels) = (self.0.clone(), self.0.clone());
        let (outgoing, lines) = mpsc::channel(QUEUED_MESSAGES);
        let writing = tokio::task::spawn_blocking(|| write_out(lines));
        let serving = acp::Agent
            .v1()
            .on_receive_request(
                async move |request: ClientRequest, responder: Responder, client: Client| {
                    requests.accept(request, responder, client)
                },
                acp::on_receive_request!(),
            )
            .on_receive_notification(
                async move |cancel: CancelNotification, _: Client| {
                    cancels.cancel(&cancel.session_id);
                    Ok(())
                },
                acp::on_receive_notification!(),
            )
            .connect_to(Lines::new(
                outgoing.sink_map_err(io::Error::other),
                incoming(),
            ));
        let served = stop.run_until_cancelled(serving).await;
        // An editor that has stopped reading must neither keep the agents at work nor dsh alive.
        self.0.cancel_all();
        if let Ok(written) = tokio::time::timeout(LAST_WORDS, writing).await {
            written??;
        }
        served.transpose()?;
        Ok(Exit::DONE)
    }
}

/// One message a line. The SDK's own transport would hold a line of any length.
fn incoming() -> impl Stream<Item = io::Result<String>> {
    let codec = LinesCodec::new_with_max_length(MAX_MESSAGE_BYTES);
    FramedRead::new(tokio::io::stdin(), codec).map_err(|error| match error {
        LinesCodecError::Io(error) => error,
        LinesCodecError::MaxLineLengthExceeded => {
            io::Error::other("a message from the editor is over 128 MiB; attach less")
        }
    })
}

/// On a thread of its own: tokio's stdout would make two trips to one for each message.
fn write_out(lines: mpsc::Receiver<String>) -> io::Result<()> {
    block_on_stream(lines).try_for_each(|line| io::stdout().write_all((line + "\n").as_bytes()))
}
