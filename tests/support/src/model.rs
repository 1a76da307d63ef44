//! The scripted model server.

use std::{
    collections::HashMap,
    io::{self, BufReader, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Weak},
    thread,
    time::Instant,
};

use parking_lot::Mutex;

use crate::{Delivery, Reply, Request, until, wire};

type Script = Box<dyn FnMut(&Request) -> Reply + Send>;

/// An HTTP server on loopback. Each `POST` goes to the script, which at first always answers
/// `DONE`. A request for a session title gets a stock answer and is not recorded.
pub struct Model {
    address: SocketAddr,
    state: Option<Arc<State>>,
}

struct State {
    script: Mutex<Script>,
    pages: Mutex<HashMap<String, Reply>>,
    requests: Mutex<Vec<Arc<Request>>>,
}

impl Model {
    /// Listens on a free port until dropped.
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("loopback has a free port");
        let address = listener.local_addr().expect("the listener is bound");
        let script: Script = Box::new(|_| Reply::done());
        let state = Arc::new(State {
            script: script.into(),
            pages: Mutex::default(),
            requests: Mutex::default(),
        });
        let weak = Arc::downgrade(&state);
        thread::spawn(move || {
            for stream in listener
                .incoming()
                .flatten()
                .take_while(|_| weak.strong_count() > 0)
            {
                let weak = weak.clone();
                // A killed client resets its connection, so an error here means nothing.
                thread::spawn(move || serve(&stream, &weak).ok());
            }
        });
        Self {
            address,
            state: Some(state),
        }
    }

    /// The base URL, with no trailing slash.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Answers from now on with `script`. Requests reach it one at a time.
    pub fn script(&self, script: impl FnMut(&Request) -> Reply + Send + 'static) {
        *self.state().script.lock() = Box::new(script);
    }

    /// Gives these replies in turn, and then `DONE`.
    pub fn reply(&self, replies: impl IntoIterator<Item = Reply>) {
        let mut replies = Vec::from_iter(replies).into_iter();
        self.script(move |_| replies.next().unwrap_or_else(Reply::done));
    }

    /// Answers `GET path`. Other pages are not found.
    pub fn page(&self, path: &str, reply: Reply) {
        self.state().pages.lock().insert(path.to_owned(), reply);
    }

    /// Every request that went to the script, oldest first.
    pub fn requests(&self) -> Vec<Arc<Request>> {
        self.state().requests.lock().clone()
    }

    /// Takes the requests recorded so far, so that a very long run need not keep every body.
    pub fn take_requests(&self) -> Vec<Arc<Request>> {
        std::mem::take(&mut self.state().requests.lock())
    }

    /// The newest request.
    #[track_caller]
    pub fn last(&self) -> Arc<Request> {
        self.requests().pop().expect("dsh sent no request")
    }

    /// Waits for request number `count`, counted from 1.
    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Arc<Request> {
        until(&format!("request {count}"), || {
            self.state().requests.lock().len() >= count
        });
        self.requests().swap_remove(count - 1)
    }

    fn state(&self) -> &State {
        self.state
            .as_ref()
            .expect("the state is there until the drop")
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.state = None;
        // Wakes the listener, which then sees that the state is gone.
        TcpStream::connect(self.address).ok();
    }
}

impl State {
    fn answer(&self, request: &Arc<Request>) -> Reply {
        if request.method == "GET" {
            return self
                .pages
                .lock()
                .get(&request.path)
                .cloned()
                .unwrap_or_else(|| Reply::error(404, "not found"));
        }
        if asks_for_a_title(request) {
            return Reply::text("Title");
        }
        let mut script = self.script.lock();
        self.requests.lock().push(request.clone());
        script(request)
    }
}

/// No tools and a small output limit, though not the tiny one of a key check.
/// The size comes first to spare long requests the parsing.
fn asks_for_a_title(request: &Request) -> bool {
    let tiny = |key| {
        request.body()[key]
            .as_u64()
            .is_some_and(|tokens| (32..=256).contains(&tokens))
    };
    request.bytes.len() < 8192
        && request.tools().is_empty()
        && ["max_tokens", "max_output_tokens"].into_iter().any(tiny)
}

fn serve(mut stream: &TcpStream, state: &Weak<State>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut reader = BufReader::new(stream);
    while let Some(request) = Request::read(&mut reader)?.map(Arc::new) {
        let Some(mut reply) = state.upgrade().map(|state| state.answer(&request)) else {
            break;
        };
        let body = reply
            .raw
            .take()
            .unwrap_or_else(|| wire::stream(&request, &reply).into_bytes());
        let mut head = format!(
            "HTTP/1.1 {} Scripted\r\ncontent-length: {}\r\n",
            reply.status,
            body.len()
        );
        if !reply.headers.iter().any(|(name, _)| name == "content-type") {
            head += "content-type: text/event-stream\r\n";
        }
        head.extend(
            reply
                .headers
                .iter()
                .map(|(name, value)| format!("{name}: {value}\r\n")),
        );

        if let Delivery::After(gate) = &reply.delivery {
            gate.wait();
        }
        request.answered.get_or_init(Instant::now);
        let (first, second) = body.split_at(body.len() / 2);
        stream.write_all(&[head.as_bytes(), b"\r\n", first].concat())?;
        match &reply.delivery {
            Delivery::Cut => break,
            Delivery::PauseMidway(gate) => gate.wait(),
            Delivery::Whole | Delivery::After(_) => {}
        }
        stream.write_all(second)?;
    }
    Ok(())
}
