//! The HTTP client that every plugin builds on.
//!
//! It follows no redirect, so a key never leaves the endpoint that it was meant for. It uses the
//! usual proxy variables except for loopback, and the system's certificates (or `SSL_CERT_FILE`
//! and `SSL_CERT_DIR`), which it reads only for `https`.

use std::error::Error;
use std::time::Duration;

use reqwest::{Client, ClientBuilder, Response, redirect};
use url::{Host, Url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// A client for the server at `url`. Keep it: it holds the certificates and open connections.
pub async fn client(url: &Url) -> reqwest::Result<Client> {
    client_with(url, |builder| builder).await
}

/// Like [`client`], with further settings.
pub async fn client_with(
    url: &Url,
    configure: impl FnOnce(ClientBuilder) -> ClientBuilder,
) -> reqwest::Result<Client> {
    // This fails only if the provider is already installed.
    #[allow(deprecated, reason = "the post-quantum provider needs a large C build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut builder = Client::builder()
        .user_agent(concat!("dsh/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT);
    if is_loopback(url) {
        builder = builder.no_proxy();
    }
    let builder = configure(builder);
    if url.scheme() != "https" {
        return builder.tls_certs_only([]).build();
    }
    tokio::task::spawn_blocking(|| builder.build())
        .await
        .expect("building a client does not panic")
}

/// Whether `url` names this machine.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(Host::Ipv6(address)) => address.is_loopback() || address.is_unspecified(),
        None => false,
    }
}

/// Reads a body, and stops as soon as it holds more than `limit` bytes.
pub async fn read_past(response: &mut Response, limit: usize) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() <= limit
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// The innermost cause of a failed request, which is the one that says what happened.
pub fn cause(error: &reqwest::Error) -> String {
    let mut cause: &dyn Error = error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    cause.to_string()
}
