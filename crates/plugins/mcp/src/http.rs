//! Streamable HTTP. The SDK's own client builds each message before anyone could count its values.

use std::{collections::HashMap, io, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use reqwest::{
    Response, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
};
use rmcp::{
    model::{ClientJsonRpcMessage, JsonRpcMessage, ServerJsonRpcMessage},
    transport::streamable_http_client::{
        AuthRequiredError, SseError, StreamableHttpClient, StreamableHttpError,
        StreamableHttpPostResponse as Posted,
    },
};
use sse_stream::{Sse, SseStream};

use crate::message::{self, MAX_BYTES};

const SESSION_ID: &str = "mcp-session-id";

type Error = StreamableHttpError<reqwest::Error>;
type Events = BoxStream<'static, Result<Sse, SseError>>;
type Headers = HashMap<HeaderName, HeaderValue>;

#[derive(Clone)]
pub struct Http(pub reqwest::Client);

/// A key is always one of the `Headers`, so the SDK's separate token is never set.
impl StreamableHttpClient for Http {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _token: Option<String>,
        headers: Headers,
    ) -> Result<Posted, Error> {
        let mut request = self.0.post(&*uri).headers(HeaderMap::from_iter(headers));
        if let Some(session) = &session {
            request = request.header(SESSION_ID, &**session);
        }
        let request = request.header(ACCEPT, "application/json, text/event-stream");
        let response = request.json(&message).send().await?;
        let is_request = matches!(message, JsonRpcMessage::Request(_));
        match response.status() {
            StatusCode::UNAUTHORIZED => {
                Err(Error::AuthRequired(AuthRequiredError::new(String::new())))
            }
            StatusCode::NOT_FOUND if session.is_some() => Err(Error::SessionExpired),
            StatusCode::ACCEPTED | StatusCode::NO_CONTENT => Ok(Posted::Accepted),
            status if status.is_success() && !is_request => Ok(Posted::Accepted),
            _ => answer(response).await,
        }
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<Events, Error> {
        let events = self.0.get_stream(uri, session, last_event, token, headers);
        Ok(events.await?.map_ok(counted).boxed())
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<(), Error> {
        self.0.delete_session(uri, session, token, headers).await
    }
}

/// What a request was answered with: a stream of messages, or one, which may be an error.
async fn answer(mut response: Response) -> Result<Posted, Error> {
    let header = |name: &str| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
    let (session, kind) = (header(SESSION_ID), header(CONTENT_TYPE.as_str()));
    let status = response.status();
    let is_stream = kind.is_some_and(|kind| kind.to_lowercase().starts_with("text/event-stream"));
    if is_stream && status.is_success() {
        return Ok(Posted::Sse(events(response), session));
    }
    let body = dsh_http::read_past(&mut response, MAX_BYTES).await?;
    if body.len() > MAX_BYTES {
        return Err(Error::ResponseBodyTooLarge {
            max_size: MAX_BYTES,
        });
    }
    let body = message::stand_in(&body).map_or(body, String::into_bytes);
    match serde_json::from_slice::<ServerJsonRpcMessage>(&body) {
        Ok(message) if status.is_success() => Ok(Posted::Json(message, session)),
        Ok(error @ JsonRpcMessage::Error(_)) => Ok(Posted::Json(error, session)),
        _ => {
            // A proxy's error page says no more than its status.
            let said = match String::from_utf8_lossy(&body[..body.len().min(4096)]).trim() {
                text if text.is_empty() || text.starts_with('<') => format!("HTTP {status}"),
                text => format!("HTTP {status}: {text}"),
            };
            Err(Error::UnexpectedServerResponse(said.into()))
        }
    }
}

fn events(response: Response) -> Events {
    let mut received = 0;
    let bytes = response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(|error| io::Error::other(dsh_http::cause(&error)))?;
        received += chunk.len();
        if received > MAX_BYTES {
            return Err(io::Error::other("its answer is larger than 16 MiB"));
        }
        Ok(chunk)
    });
    SseStream::from_bytes_stream(bytes).map_ok(counted).boxed()
}

fn counted(mut event: Sse) -> Sse {
    event.data = event
        .data
        .map(|data| message::stand_in(data.as_bytes()).unwrap_or(data));
    event
}
