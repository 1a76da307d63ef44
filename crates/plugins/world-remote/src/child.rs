//! A long-lived child at the far end, behind ordinary streams.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use bytes::BytesMut;
use dsh_world::{Child, Control, DenialSigns, Exit, ProcessError, Signal, Stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::task::JoinSet;

use crate::link::{Link, mismatch};
use crate::protocol::{CHUNK, ChildOp, Id, Reply, Request};

pub fn attach(
    link: Arc<Link>,
    id: Id,
    pid: u32,
    denial_signs: DenialSigns,
    stirred: Arc<AtomicBool>,
) -> Child {
    let far = Far { link, id };
    let [(stdin, input), (stdout, output), (stderr, errors)] = [(); 3].map(|()| duplex(CHUNK));
    let mut pumps = JoinSet::new();
    pumps.spawn(far.clone().feed(input, stirred));
    pumps.spawn(far.clone().drain(Stream::Stdout, output));
    pumps.spawn(far.clone().drain(Stream::Stderr, errors));
    let control = Arc::new(Handle {
        far,
        pid,
        _pumps: pumps,
    });
    Child {
        stdin: Box::new(stdin),
        stdout: Box::new(stdout),
        stderr: Box::new(stderr),
        control,
        denial_signs,
    }
}

#[derive(Clone)]
struct Far {
    link: Arc<Link>,
    id: Id,
}

impl Far {
    async fn ask(&self, op: ChildOp) -> Result<Reply, ProcessError> {
        self.link
            .ask(Request::Child(self.id, op))
            .await
            .map_err(|error| match error {
                // The question was not sent, but the child had started long before.
                ProcessError::NotStarted(cause) => ProcessError::OutcomeUnknown(cause),
                other => other,
            })
    }

    async fn group(&self, op: ChildOp) -> Result<u32, ProcessError> {
        if let Reply::Group(group) = self.ask(op).await? {
            Ok(group)
        } else {
            Err(mismatch())
        }
    }

    async fn feed(self, mut input: DuplexStream, stirred: Arc<AtomicBool>) {
        loop {
            let mut bytes = BytesMut::with_capacity(CHUNK);
            let Ok(1..) = input.read_buf(&mut bytes).await else {
                break;
            };
            stirred.store(true, Relaxed);
            if self.ask(ChildOp::Write(bytes.freeze())).await.is_err() {
                break;
            }
        }
        let _ = self.ask(ChildOp::CloseInput).await;
    }

    async fn drain(self, stream: Stream, mut output: DuplexStream) {
        while let Ok(Reply::Data(bytes)) = self.ask(ChildOp::Read(stream)).await
            && !bytes.is_empty()
        {
            if output.write_all(&bytes).await.is_err() {
                let _ = self.ask(ChildOp::CloseOutput(stream)).await;
                break;
            }
        }
    }
}

struct Handle {
    far: Far,
    pid: u32,
    _pumps: JoinSet<()>,
}

#[async_trait]
impl Control for Handle {
    fn pid(&self) -> u32 {
        self.pid
    }

    async fn wait(&self) -> Result<Exit, ProcessError> {
        if let Reply::Exited(exit) = self.far.ask(ChildOp::Wait).await? {
            Ok(exit)
        } else {
            Err(mismatch())
        }
    }

    async fn foreground(&self) -> Result<u32, ProcessError> {
        self.far.group(ChildOp::Foreground).await
    }

    async fn signal(&self, signal: Signal) -> Result<u32, ProcessError> {
        self.far.group(ChildOp::Signal(signal)).await
    }

    async fn stop(&self) {
        let _ = self.far.ask(ChildOp::Stop).await;
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.far.link.cancel(self.far.id);
    }
}
