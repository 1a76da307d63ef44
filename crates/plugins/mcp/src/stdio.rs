//! A server that is a child process.

use std::{sync::Arc, time::Duration};

use dsh_world::{Child, Control};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream},
    task::JoinSet,
};

use crate::{
    connection::Transport,
    message::{self, MAX_BYTES},
};

/// How many lines that are not messages may come in a row.
const MAX_NOISE_LINES: u32 = 100_000;
const KEPT_STDERR_BYTES: usize = 400;

/// A server's process. Dropping this ends its whole tree.
pub struct Process {
    control: Arc<dyn Control>,
    /// They read its outputs, and each ends with a complaint or with none.
    readers: JoinSet<Option<&'static str>>,
    stderr: Arc<Mutex<Vec<u8>>>,
}

impl Process {
    pub fn adopt(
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
            .take(MAX_BYTES as u64)
            .read_until(b'\n', &mut line)
            .await
            .ok()
            .filter(|&read| read > 0)?;
        if line.len() == MAX_BYTES {
            return Some("it sent a message larger than 16 MiB");
        } else if memchr::memmem::find(&line, b"\"jsonrpc\"").is_some() {
            noise = 0;
            let line = message::stand_in(&line).map_or(line, |json| (json + "\n").into_bytes());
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
