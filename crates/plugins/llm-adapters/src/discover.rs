//! Asks a server what it really serves. A local model's window depends on how it was loaded.

use std::time::Duration;

use dsh_llm::{ModelInfo, Price};
use reqwest::Method;
use serde_json::{Value, json};

use crate::config::Server;
use crate::provider::Provider;

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BYTES: usize = 16 << 20;

/// What a server says of one model.
#[derive(Default)]
pub struct Found {
    pub info: ModelInfo,
    pub lacks_tools: bool,
    /// False if asking again may tell more, as when the model is not loaded yet.
    pub is_final: bool,
}

/// Every model that the server lists; nothing if the server is not there.
pub async fn list(provider: &Provider, server: Server) -> Option<Vec<(String, Found)>> {
    let path = if server == Server::Lmstudio {
        "/api/v0/models"
    } else {
        "models"
    };
    let mut list = ask(provider, path, None).await?;
    let entries = match list.get_mut("data").map(Value::take) {
        Some(Value::Array(entries)) => entries,
        _ => Vec::new(),
    };
    let chat_models = entries.iter().filter(|entry| entry["type"] != "embeddings");
    Some(
        chat_models
            .filter_map(|entry| Some((entry["id"].as_str()?.into(), listed(entry))))
            .collect(),
    )
}

/// All that the server can tell of one model.
pub async fn model(provider: &Provider, server: Server, id: &str) -> Found {
    if server == Server::Ollama {
        return ollama(provider, id).await.unwrap_or_default();
    }
    let Some(mut models) = list(provider, server).await else {
        // A local server may yet be started; a remote one must not hold up every step.
        return Found {
            is_final: server == Server::Models,
            ..Found::default()
        };
    };
    // A server with one model answers to any name.
    let at = models
        .iter()
        .position(|(listed, _)| listed == id)
        .or((models.len() == 1).then_some(0));
    let mut found = at.map(|at| models.swap_remove(at).1).unwrap_or_default();
    if server == Server::LlamaCpp
        && let Some(props) = ask(provider, "/props", None).await
    {
        let window = props["default_generation_settings"]["n_ctx"]
            .as_u64()
            .filter(|&window| window > 0);
        found.info.context_window = window.or(found.info.context_window);
        found.info.takes_images |= props["modalities"]["vision"] == true;
        found.lacks_tools = props["chat_template_caps"]["supports_tools"] == false;
    }
    found.is_final = server == Server::Models || found.info.context_window.is_some();
    found
}

/// One entry of a model list, in the spellings of llama.cpp, vLLM, LM Studio and OpenRouter.
fn listed(entry: &Value) -> Found {
    let windows = [
        "/meta/n_ctx",
        "/max_model_len",
        "/loaded_context_length",
        "/context_length",
        "/context_window",
    ];
    // Dollars for one token, as text. A negative rate stands for one that varies.
    let rate = |key: &str| {
        let rate: f64 = entry["pricing"][key].as_str()?.parse().ok()?;
        (rate >= 0.0).then(|| (rate * 1e12).round() / 1e6)
    };
    let price = rate("prompt")
        .zip(rate("completion"))
        .map(|(input, output)| Price {
            input,
            output,
            cache_read: rate("input_cache_read"),
            cache_write: rate("input_cache_write"),
            peak: None,
        });
    let info = ModelInfo {
        context_window: windows
            .into_iter()
            .find_map(|pointer| entry.pointer(pointer)?.as_u64())
            .filter(|&window| window > 0),
        max_tokens: entry["top_provider"]["max_completion_tokens"].as_u64(),
        takes_images: entry["type"] == "vlm"
            || lists(&entry["architecture"]["input_modalities"], "image") == Some(true),
        price,
    };
    Found {
        info,
        lacks_tools: lists(&entry["supported_parameters"], "tools") == Some(false),
        is_final: true,
    }
}

async fn ollama(provider: &Provider, id: &str) -> Option<Found> {
    let (shown, running) = futures::join!(
        ask(provider, "/api/show", Some(json!({"model": id}))),
        ask(provider, "/api/ps", None)
    );
    let (shown, running) = (shown?, running?);
    let is_ours = |model: &&Value| {
        model["name"]
            .as_str()
            .is_some_and(|name| name == id || name.strip_suffix(":latest") == Some(id))
    };
    let loaded = running["models"]
        .as_array()
        .into_iter()
        .flatten()
        .find(is_ours);
    let parameters = shown["parameters"].as_str().unwrap_or_default();
    let asked_for = parameters
        .lines()
        .find_map(|line| line.strip_prefix("num_ctx")?.trim().parse().ok());
    let info = ModelInfo {
        context_window: loaded
            .and_then(|model| model["context_length"].as_u64())
            .or(asked_for),
        takes_images: lists(&shown["capabilities"], "vision") == Some(true),
        ..ModelInfo::default()
    };
    Some(Found {
        info,
        lacks_tools: lists(&shown["capabilities"], "tools") == Some(false),
        is_final: loaded.is_some(),
    })
}

fn lists(list: &Value, word: &str) -> Option<bool> {
    Some(list.as_array()?.iter().any(|item| item == word))
}

/// The JSON at a path below the base URL or, if it starts with a slash, beside its `/v1`. That is
/// null if the server has no such page, and absent if it could not be asked.
async fn ask(provider: &Provider, path: &str, body: Option<Value>) -> Option<Value> {
    let base = provider.base().ok()?.path().trim_end_matches('/');
    let path = if path.starts_with('/') {
        format!("{}{path}", base.trim_end_matches("/v1"))
    } else {
        format!("{base}/{path}")
    };
    let method = if body.is_some() {
        Method::POST
    } else {
        Method::GET
    };
    let mut request = provider
        .request(method, &path, provider.key().ok()?.as_ref())
        .await
        .ok()?
        .timeout(TIMEOUT);
    if let Some(body) = body {
        request = request.json(&body);
    }
    let body = dsh_http::read_past(&mut request.send().await.ok()?, MAX_BYTES)
        .await
        .ok()?;
    Some(dsh_json::parse(&String::from_utf8_lossy(&body)).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listed_price_is_for_a_million_tokens_unless_it_varies() {
        let price = |prompt| {
            let pricing = json!({"prompt": prompt, "completion": "0.0000006"});
            let price = listed(&json!({"pricing": pricing})).info.price;
            price.map(|price| (price.input, price.output, price.cache_read))
        };
        assert_eq!(price("0.00000015"), Some((0.15, 0.6, None)));
        assert_eq!(price("-1"), None);
    }
}
