use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
use http_body::{Frame, SizeHint};

/// Shorter slices are cheaper to copy than to send one by one.
const MIN_SHARED_BYTES: usize = 512;

/// A request body made of slices that it shares with earlier requests.
pub struct Body {
    slices: VecDeque<Bytes>,
    /// The short slices that follow them.
    tail: BytesMut,
    /// Whether the innermost open list has an item.
    in_list: bool,
}

impl Body {
    pub(super) fn new(start: Bytes, in_list: bool) -> Self {
        Self {
            slices: [start].into(),
            tail: BytesMut::new(),
            in_list,
        }
    }

    /// All of it in one piece.
    pub fn into_bytes(mut self) -> Vec<u8> {
        self.slices.push_back(self.tail.freeze());
        self.slices.make_contiguous().concat()
    }

    /// Adds bytes as they are.
    pub(super) fn push(&mut self, bytes: impl Into<Bytes>) {
        let bytes = bytes.into();
        if bytes.len() < MIN_SHARED_BYTES {
            return self.tail.extend_from_slice(&bytes);
        }
        let tail = self.take_tail();
        self.slices.extend(tail.into_iter().chain([bytes]));
    }

    /// Adds items that come with a leading comma.
    pub(super) fn items(&mut self, items: Bytes) {
        if !items.is_empty() {
            let is_first = !std::mem::replace(&mut self.in_list, true);
            self.push(items.slice(usize::from(is_first)..));
        }
    }

    /// Adds an item, with its leading comma, that ends by opening a list.
    pub(super) fn open(&mut self, start: &'static str) {
        self.items(start.into());
        self.in_list = false;
    }

    /// Ends the item that [`Body::open`] began.
    pub(super) fn close(&mut self, end: &'static str) {
        self.push(end);
        self.in_list = true;
    }

    fn take_tail(&mut self) -> Option<Bytes> {
        (!self.tail.is_empty()).then(|| self.tail.split().freeze())
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let next = self.slices.pop_front().or_else(|| self.take_tail());
        Poll::Ready(next.map(|slice| Ok(Frame::data(slice))))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(
            (self.slices.iter().map(Bytes::len).sum::<usize>() + self.tail.len()) as u64,
        )
    }
}
