//! Turns what servers say when they refuse a request into stable codes.

use dsh_llm::{Failure, code};
use jiff::Timestamp;
use reqwest::header::HeaderMap;
use serde_json::Value;

/// How much of a body is read to learn what went wrong.
pub const MAX_ERROR_BYTES: usize = 64 << 10;

/// How servers say that the prompt does not fit.
const OVERFLOW_WORDS: &[&str] = &[
    "context length",
    "context window",
    "context size",
    "context limit",
    "maximum model length",
    "prompt is too long",
    "input is too long",
    "input too long",
    "too long for",
    "maximum prompt length",
    "model token limit",
    "input token count",
];

/// A refusal with an HTTP status.
pub fn from_response(status: u16, headers: &HeaderMap, body: &[u8]) -> Failure {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let body = String::from_utf8_lossy(body);
    let said = dsh_json::parse(&body).unwrap_or_else(|_| gist(&body).into());
    let mut failure = classify(Some(status), &said);
    failure.message = match (status, header("location")) {
        (300..400, Some(to)) => format!(
            "the server redirects to {to}; a key follows no redirect, so change the base URL"
        ),
        _ => format!("{} (HTTP {status})", failure.message)
            .trim_start()
            .into(),
    };
    failure.status = Some(status);
    failure.provider_retry_after_ms =
        header("retry-after").and_then(|value| retry_after(value, Timestamp::now()));
    let ids = ["x-request-id", "request-id", "x-deepseek-request-id"];
    failure.request_id = ids.into_iter().find_map(header).map(String::from);
    failure
}

/// An error object inside a stream that began well.
pub fn from_event(event: &Value) -> Failure {
    classify(None, event)
}

/// What is wrong with a successful response that held no event, if it held something else.
pub fn from_plain_body(body: &[u8]) -> Option<Failure> {
    let text = String::from_utf8_lossy(body);
    match dsh_json::parse::<Value>(&text) {
        Ok(json) if json.get("error").is_some() => Some(from_event(&json)),
        _ if text.trim_start().starts_with(['<', '{', '[']) => Some(Failure::new(
            code::MALFORMED_RESPONSE,
            format!(
                "the reply is not an event stream; check the base URL ({})",
                gist(&text)
            ),
        )),
        _ => None,
    }
}

/// The title of an HTML page, or else the text itself.
fn gist(body: &str) -> String {
    if !body.trim_start().starts_with('<') {
        return body.trim().into();
    }
    let title = body
        .split_once("<title>")
        .and_then(|(_, rest)| rest.split_once('<'));
    format!(
        "the server sent a web page{}",
        title.map_or(String::new(), |(title, _)| format!(": {}", title.trim()))
    )
}

fn classify(status: Option<u16>, body: &Value) -> Failure {
    let body = body.get(0).unwrap_or(body);
    let error = body
        .get("error")
        .filter(|error| !error.is_null())
        .unwrap_or(body);
    let said = [error, &error["message"], &error["detail"]]
        .into_iter()
        .find_map(Value::as_str);
    let mut message = said.map_or_else(|| error.to_string(), String::from);
    // OpenRouter keeps the upstream server's words here.
    if let Some(upstream) = error["metadata"]["raw"].as_str() {
        message = format!("{message}: {upstream}");
    }
    message.truncate(message.floor_char_boundary(MAX_ERROR_BYTES));
    let [kind, name] = ["type", "code"].map(|key| error[key].as_str().unwrap_or_default());
    let detail = format!("{message} {kind:.100} {name:.100}")
        .to_lowercase()
        .replace('_', " ");
    let has = |words: &[&str]| words.iter().any(|word| detail.contains(word));
    let spent = has(&["quota", "balance", "credit"])
        && has(&["insufficient", "exceed", "exhaust", "used up", "too low"]);
    let status = status.or(error["code"]
        .as_u64()
        .and_then(|code| u16::try_from(code).ok())
        .filter(|code| (400..600).contains(code)));
    let code = match status {
        Some(401 | 403) => code::AUTH,
        Some(402) => code::QUOTA,
        _ if spent => code::QUOTA,
        Some(429) => code::RATE_LIMIT,
        _ if has(OVERFLOW_WORDS) => code::CONTEXT_WINDOW_EXCEEDED,
        Some(400 | 413 | 422) => code::INVALID_REQUEST,
        Some(408) => code::TIMEOUT,
        None if has(&["rate limit"]) => code::RATE_LIMIT,
        None if has(&["authentication"]) => code::AUTH,
        None if has(&["invalid request", "invalid prompt"]) => code::INVALID_REQUEST,
        None | Some(500..) => code::SERVER,
        Some(other) => return Failure::new(format!("HTTP_{other}"), message),
    };
    Failure::new(code, message)
}

fn retry_after(value: &str, now: Timestamp) -> Option<u64> {
    let from_date = || {
        let at = jiff::fmt::rfc2822::DateTimeParser::new()
            .parse_timestamp(value)
            .ok()?;
        Some(at.duration_since(now).as_secs_f64())
    };
    let seconds = value.trim().parse::<f64>().ok().or_else(from_date)?;
    (seconds > 0.0).then_some((seconds * 1000.0) as u64)
}

/// What the wording of an overflow error gives away.
#[derive(Debug, PartialEq)]
pub struct Overflow {
    pub window: Option<u64>,
    pub prompt: Option<u64>,
    /// Whether the output that was asked for counted against the window.
    pub counts_output: bool,
}

impl Overflow {
    pub fn read(message: &str) -> Self {
        let text = message.to_lowercase().replace(',', "");
        let number = |word: &str| {
            word.trim_matches(|c: char| !c.is_ascii_digit())
                .parse()
                .ok()
        };
        let after = |phrase: &str| number(text.split_once(phrase)?.1.split_whitespace().next()?);
        let before =
            |phrase: &str| number(text.split_once(phrase)?.0.split_whitespace().next_back()?);
        let window = [
            "context length is",
            "context length of only",
            "context length of",
            "context size (",
            " > ",
        ];
        let prompt = [" in the messages", " of text input", " input tokens"];
        Self {
            window: window
                .into_iter()
                .find_map(after)
                .filter(|&window| window >= 1024),
            prompt: prompt
                .into_iter()
                .find_map(before)
                .or_else(|| after("context limit:")),
            counts_output: ["completion", "output", "max_tokens"]
                .iter()
                .any(|word| text.contains(word)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn refusals_get_stable_codes() {
        let said = |message: &str| json!({"error": {"message": message}}).to_string();
        let cases = [
            (401, said("quota exceeded"), "AUTH"),
            (402, said("Insufficient Balance"), "QUOTA"),
            (
                429,
                json!({"error": {"message": "no", "code": "insufficient_quota"}}).to_string(),
                "QUOTA",
            ),
            (400, said("Your credit balance is too low"), "QUOTA"),
            (429, said("slow down"), "RATE_LIMIT"),
            (400, said("unknown field"), "INVALID_REQUEST"),
            (
                400,
                json!({"error": {"message": "no", "code": "context_length_exceeded"}}).to_string(),
                "CONTEXT_WINDOW_EXCEEDED",
            ),
            (
                500,
                json!({"error": "the input length exceeds the context length"}).to_string(),
                "CONTEXT_WINDOW_EXCEEDED",
            ),
            (502, "<html><title>Bad Gateway</title>".into(), "SERVER"),
            (404, String::new(), "HTTP_404"),
        ];
        for (status, body, code) in cases {
            assert_eq!(
                from_response(status, &HeaderMap::new(), body.as_bytes()).code,
                code,
                "{body}"
            );
        }
    }

    #[test]
    fn each_servers_overflow_is_recognised_and_read() {
        let check = |message: &str, window, prompt, counts_output| {
            assert_eq!(
                from_event(&message.into()).code,
                code::CONTEXT_WINDOW_EXCEEDED,
                "{message}"
            );
            assert_eq!(
                Overflow::read(message),
                Overflow {
                    window,
                    prompt,
                    counts_output
                }
            );
        };
        let chat = "This model's maximum context length is 65,536 tokens. However, you requested 70000 tokens \
            (6000 in the messages, 64000 in the completion).";
        check(chat, Some(65_536), Some(6000), true);
        check(
            "input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000",
            Some(200_000),
            Some(190_000),
            true,
        );
        check(
            "prompt is too long: 210000 tokens > 200000 maximum",
            Some(200_000),
            None,
            false,
        );
        check(
            "request (9000 tokens) exceeds the available context size (8192 tokens)",
            Some(8192),
            None,
            false,
        );
        check(
            "the model is loaded with context length of only 4096 tokens",
            Some(4096),
            None,
            false,
        );
        check(
            "Your input exceeds the context window of this model.",
            None,
            None,
            false,
        );
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = "2027-01-03T10:00:00Z".parse().unwrap();
        let values = [
            "60",
            "0",
            "-1",
            "soon",
            "Sun, 03 Jan 2027 10:00:07 GMT",
            "Sun, 03 Jan 2027 09:00:00 GMT",
        ];
        assert_eq!(
            values.map(|value| retry_after(value, now)),
            [Some(60_000), None, None, None, Some(7000), None]
        );
    }
}
