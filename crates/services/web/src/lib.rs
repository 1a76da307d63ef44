//! The seam for web search: `web_search` works with any provider of [`WebSearch`].

use async_trait::async_trait;
use dsh_runtime::{Result, Service};

/// A search engine.
#[async_trait]
pub trait WebSearch: Send + Sync {
    /// Whether it has what it needs, such as a key. If not, the tool is not offered.
    fn is_ready(&self) -> bool;

    /// At most `count` pages, the best first.
    async fn search(&self, query: &str, count: usize) -> Result<Vec<Hit>>;
}

impl Service for dyn WebSearch {
    const NAME: &'static str = "webSearch";
}

/// One page that a search found. All of it is untrusted text.
#[derive(Clone, Debug)]
pub struct Hit {
    pub title: String,
    pub url: String,
    pub snippet: String,
}
