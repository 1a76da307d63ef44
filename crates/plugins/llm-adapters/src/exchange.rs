//! Sends one request, with an output cap that fits the window.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use dsh_credentials::SecretString;
use dsh_images::Images;
use dsh_llm::{
    Attachment, CallConfig, ChunkStream, Failure, Header, Message, ModelInfo, Purpose, Request,
    code,
};
use futures::{StreamExt, stream};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Method, Response};
use tokio::time::timeout;

use crate::config::{Dialect, WireName};
use crate::failure::{self, MAX_ERROR_BYTES, Overflow};
use crate::provider::Provider;
use crate::reader::Reader;
use crate::redact::Redactor;
use crate::wire::{Body, Call, ImageLoader};

/// The user hears of a silence this long, even if the provider may take longer.
const FLAG_SILENCE: Duration = Duration::from_secs(30);
/// The output cap where one must be named and none is configured.
const USUAL_MAX_TOKENS: u64 = 32_000;

/// Sends `request` when first polled. Every failure is the last chunk.
pub fn stream(provider: Arc<Provider>, request: Request) -> ChunkStream {
    let key = match provider.key() {
        Ok(key) => key,
        Err(failure) => return stream::iter([failure.into()]).boxed(),
    };
    let mut redactor = Redactor::new(key.clone(), request.messages.clone());
    let opened = stream::once(async move {
        Exchange {
            provider,
            request,
            key,
        }
        .open()
        .await
    });
    let batches = opened.flat_map(|opened| match opened {
        Ok(reader) => {
            stream::unfold(Some(reader), async |reader| Some(reader?.next().await)).left_stream()
        }
        Err(failure) => stream::iter([vec![failure.into()]]).right_stream(),
    });
    batches
        .flat_map(move |batch| stream::iter(redactor.filter(batch)))
        .boxed()
}

/// The body that [`stream`] would send first.
pub async fn encode(provider: Arc<Provider>, request: Request) -> Result<Vec<u8>, Failure> {
    let info = provider.model(&request.header.config.model).await;
    let exchange = Exchange {
        provider,
        request,
        key: None,
    };
    let cap = exchange.output_cap(&info, exchange.prompt_size().1);
    Ok(exchange.body(cap, info.takes_images).await?.into_bytes())
}

/// Tries a key on the smallest request that needs both a valid key and a balance.
pub async fn check_key(provider: Arc<Provider>, key: SecretString) -> Result<(), Failure> {
    let known = provider.config.models.keys().next().cloned();
    let model = known.clone().unwrap_or("none".into());
    let config = CallConfig {
        provider: provider.config.provider.clone(),
        model,
        max_tokens: Some(16),
        ..CallConfig::default()
    };
    let header = Arc::new(Header {
        config,
        system: String::new(),
        tools: Vec::new(),
    });
    let request = Request {
        header,
        messages: vec![Message::human("Hi")],
        session: None,
        purpose: Purpose::SessionTitle,
    };
    let exchange = Exchange {
        provider,
        request,
        key: Some(key.clone()),
    };
    match exchange.post(Some(16), false).await {
        // Servers look at the key before the model's name.
        Err(Failure {
            status: Some(400 | 404),
            ..
        }) if known.is_none() => Ok(()),
        Err(mut failure) => {
            Redactor::new(Some(key), Vec::new()).failure(&mut failure);
            Err(failure)
        }
        Ok(_) => Ok(()),
    }
}

/// A request, its provider, and the key that it goes with.
pub struct Exchange {
    pub provider: Arc<Provider>,
    pub request: Request,
    key: Option<SecretString>,
}

impl Exchange {
    async fn open(self) -> Result<Box<Reader>, Failure> {
        let (provider, model) = (&self.provider, &self.request.header.config.model);
        let info = provider.model(model).await;
        let fixed = provider.prepare(&self.request.header).tokens;
        if let Some(window) = info.context_window.filter(|&window| fixed > window / 2) {
            let text = format!(
                "The prompt and tools take about {fixed} of {model}'s {window} tokens. \
                 Raise {}, or try --preset minimal.",
                provider.window_setting()
            );
            provider.warn_once("window", model, text);
        }
        let (estimate, with_margin) = self.prompt_size();
        let cap = self.output_cap(&info, with_margin);
        let response = match self.post(cap, info.takes_images).await {
            Err(failure) if failure.code == code::CONTEXT_WINDOW_EXCEEDED => {
                let smaller = self.cap_after(&failure, cap, estimate).await;
                let smaller = Some(smaller.ok_or(failure)?);
                self.post(smaller, info.takes_images).await?
            }
            Err(mut failure) if failure.code == code::AUTH => {
                if let Some(name) = &provider.config.api_key_env {
                    failure.message +=
                        &format!("; check {name}, or run `{}`", provider.login_command());
                }
                return Err(failure);
            }
            response => response?,
        };
        Ok(Reader::new(self, response, estimate))
    }

    /// Learns the window from an overflow, and gives an output cap with which the prompt would fit.
    async fn cap_after(&self, failure: &Failure, cap: Option<u64>, estimate: u64) -> Option<u64> {
        let (overflow, model) = (
            Overflow::read(&failure.message),
            &self.request.header.config.model,
        );
        let window = overflow.window?;
        self.provider.learn_window(model, window);
        let prompt = overflow.prompt.unwrap_or(estimate + estimate / 2);
        let smaller = self.output_cap(&self.provider.model(model).await, prompt)?;
        let helps = overflow.counts_output && smaller < cap?;
        (helps && prompt.saturating_add(smaller) <= window).then_some(smaller)
    }

    /// The prompt's estimated tokens, without and with a margin.
    fn prompt_size(&self) -> (u64, u64) {
        let history: u64 = self
            .request
            .messages
            .iter()
            .map(|message| message.tokens())
            .sum();
        let estimate = self.provider.prepare(&self.request.header).tokens + history;
        (estimate, estimate + estimate / 8)
    }

    /// The output to ask for: what is configured, or less if the window has no room for it.
    fn output_cap(&self, info: &ModelInfo, prompt: u64) -> Option<u64> {
        let wanted = [self.request.header.config.max_tokens, info.max_tokens]
            .into_iter()
            .flatten()
            .min();
        let Some(window) = info.context_window else {
            return wanted
                .or(matches!(self.provider.config.wire, WireName::Messages)
                    .then_some(USUAL_MAX_TOKENS));
        };
        // With less room than this a reply is of no use, and an overflow that compacts is better.
        let least = (window / 32).clamp(256, 4096);
        Some(
            wanted
                .unwrap_or(USUAL_MAX_TOKENS)
                .min(window.saturating_sub(prompt).max(least)),
        )
    }

    fn effort(&self) -> Result<Option<String>, Failure> {
        let config = &self.provider.config;
        let asked = self
            .request
            .header
            .config
            .reasoning_effort
            .as_ref()
            .or(config.reasoning_effort.as_ref());
        match asked {
            // Only DeepSeek is known to take `off` for every model.
            _ if self.request.purpose == Purpose::SessionTitle => {
                Ok((config.dialect == Dialect::Deepseek).then(|| "off".into()))
            }
            Some(effort) if !config.efforts.is_empty() && !config.efforts.contains(effort) => {
                let message = format!(
                    "`{effort}` is not an effort of {}; use one of: {}",
                    config.provider,
                    config.efforts.join(", ")
                );
                Err(Failure::new("UNSUPPORTED_REASONING_EFFORT", message))
            }
            effort => Ok(effort.cloned()),
        }
    }

    async fn body(&self, max_tokens: Option<u64>, takes_images: bool) -> Result<Body, Failure> {
        let (provider, request, effort) =
            (self.provider.clone(), self.request.clone(), self.effort()?);
        let reads_files = takes_images
            && request
                .messages
                .iter()
                .any(|message| message.images().next().is_some());
        let encode = move || {
            let (store, session) = (provider.ctx.get::<dyn Images>(), request.session.clone());
            let load = move |image: &Attachment| store.as_ref()?.load(session.as_ref()?, image);
            let images = takes_images.then_some(&load as &ImageLoader);
            let call = Call {
                request: &request,
                config: &provider.config,
                effort: effort.as_deref(),
                max_tokens,
                images,
            };
            call.body(&provider.prepare(&request.header).preamble)
        };
        Ok(if reads_files {
            tokio::task::spawn_blocking(encode)
                .await
                .expect("encoding does not panic")
        } else {
            encode()
        })
    }

    /// Sends the request, and returns the response if it may be an event stream.
    async fn post(&self, max_tokens: Option<u64>, takes_images: bool) -> Result<Response, Failure> {
        let body = self.body(max_tokens, takes_images).await?;
        let base = self.provider.base()?.path().trim_end_matches('/');
        let path = format!("{base}{}", self.provider.config.wire.wire().path(base));
        let request = self
            .provider
            .request(Method::POST, &path, self.key.as_ref())
            .await?;
        let request = request
            .header(CONTENT_TYPE, "application/json")
            .header(ACCEPT, "text/event-stream");
        let mut response = self
            .patiently(request.body(reqwest::Body::wrap(body)).send())
            .await?;
        if response.status().is_success() {
            return Ok(response);
        }
        let body = self
            .patiently(dsh_http::read_past(&mut response, MAX_ERROR_BYTES))
            .await
            .unwrap_or_default();
        Err(failure::from_response(
            response.status().as_u16(),
            response.headers(),
            &body,
        ))
    }

    /// Waits for the server, for as long as it may stay silent.
    pub async fn patiently<T>(
        &self,
        work: impl Future<Output = reqwest::Result<T>>,
    ) -> Result<T, Failure> {
        let (provider, mut work) = (&self.provider, pin!(work));
        let limit = Duration::from_millis(provider.config.stream_idle_timeout_ms.get());
        let silent =
            |time: Duration| format!("{} has sent nothing for {time:?}", provider.endpoint());
        let mut outcome = timeout(limit.min(FLAG_SILENCE), &mut work).await;
        if outcome.is_err() && limit > FLAG_SILENCE {
            provider.warn(format!(
                "{}; waiting up to {limit:?}.",
                silent(FLAG_SILENCE)
            ));
            outcome = timeout(limit - FLAG_SILENCE, work).await;
        }
        outcome
            .map_err(|_| Failure::new(code::TIMEOUT, silent(limit)))?
            .map_err(|error| provider.transport(&error))
    }
}
