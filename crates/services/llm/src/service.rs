use std::sync::Arc;

use async_trait::async_trait;
use dsh_credentials::{KeyName, SecretString};
use dsh_runtime::{
    Catalog, Ctx, Event, NoConfig, Plugin, Registry, Result, Scope, Service, Waterfall,
};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};

use crate::{CallConfig, Chunk, Failure, Finish, ModelInfo, Reply, Request, code, short_name};

/// A reply as it arrives. Dropping it cancels the request.
pub type ChunkStream = BoxStream<'static, Chunk>;

/// Speaks to one provider.
#[async_trait]
pub trait Adapter: Send + Sync {
    /// What is known of a model. Any id is allowed.
    async fn model(&self, id: &str) -> ModelInfo;

    /// Sends a request once. It does not retry, and every failure is a `finish` chunk.
    fn stream(&self, request: Request) -> ChunkStream;

    /// The body that [`stream`](Self::stream) would send, if it sends one.
    async fn encode(&self, _request: Request) -> Result<Option<Vec<u8>>, Failure> {
        Ok(None)
    }

    /// The models that it knows of, by id. It may ask its server.
    async fn models(&self) -> Vec<(String, ModelInfo)> {
        Vec::new()
    }

    /// Where it sends requests, if anywhere.
    fn account(&self) -> Option<Account> {
        None
    }

    /// Tries a key with one cheap request. `AUTH` means that it was rejected, `QUOTA` that it has
    /// no balance, and anything else that the check could not be made.
    async fn check_key(&self, _key: SecretString) -> Result<(), Failure> {
        Ok(())
    }
}

/// Where a provider is, and which key it takes.
#[derive(Clone, Debug)]
pub struct Account {
    /// The base URL, safe to show.
    pub endpoint: String,
    pub key_name: Option<KeyName>,
    /// Whether requests fail without that key.
    pub needs_key: bool,
    /// Where a user gets one.
    pub key_url: Option<String>,
    /// The efforts that it takes; empty if it does not say.
    pub efforts: Vec<String>,
}

/// A model that is ready to be chosen.
#[derive(Clone, Debug)]
pub struct Listed {
    pub provider: Arc<str>,
    pub id: String,
    pub info: ModelInfo,
}

impl Listed {
    /// What `--model` and `/model` take.
    pub fn name(&self) -> String {
        format!("{}/{}", short_name(&self.provider), self.id)
    }
}

/// The model that an agent calls unless an `agent/request` listener picks another.
pub struct DefaultModel(pub CallConfig);

impl Service for DefaultModel {
    const NAME: &'static str = "defaultModel";
}

/// Wraps every model request, whatever its purpose.
pub struct Streaming {
    pub request: Request,
    pub scope: Option<Scope>,
}

impl Event for Streaming {
    const NAME: &'static str = "llm/stream";

    fn scope(&self) -> Option<&Scope> {
        self.scope.as_ref()
    }
}

impl Waterfall for Streaming {
    type Output = ChunkStream;
}

/// A check on a request that is about to be sent.
pub type Guard = dyn Fn(&Request) -> Result<(), Failure> + Send + Sync;

/// Routes requests to adapters.
pub struct Llm {
    ctx: Ctx,
    /// By provider name.
    pub adapters: Registry<dyn Adapter>,
    /// These see each request last, after every listener, and can only refuse it.
    pub guards: Registry<Guard>,
}

impl Llm {
    /// The adapter for a provider.
    pub fn adapter(
        &self,
        scope: Option<&Scope>,
        provider: &str,
    ) -> Result<Arc<dyn Adapter>, Failure> {
        self.adapters.get(scope, provider).ok_or_else(|| {
            let known = Vec::from_iter(self.adapters.list(scope).into_keys()).join(", ");
            Failure::new(
                code::NO_ADAPTER,
                format!("no provider is named `{provider}`; there are: {known}"),
            )
        })
    }

    /// What is known of the model that `config` names.
    pub async fn model(&self, scope: Option<&Scope>, config: &CallConfig) -> ModelInfo {
        match self.adapters.get(scope, &config.provider) {
            Some(adapter) => adapter.model(&config.model).await,
            None => ModelInfo::default(),
        }
    }

    /// The models of every provider, those of running local servers included.
    pub async fn models(&self, scope: Option<&Scope>) -> Vec<Listed> {
        let lists = self
            .adapters
            .list(scope)
            .into_iter()
            .map(|(provider, adapter)| async move {
                let models = adapter.models().await.into_iter();
                models.map(move |(id, info)| Listed {
                    provider: provider.clone(),
                    id,
                    info,
                })
            });
        futures::future::join_all(lists)
            .await
            .into_iter()
            .flatten()
            .collect()
    }

    /// Sends a request that nobody watches, and waits for all of its reply.
    pub async fn complete(
        self: &Arc<Self>,
        scope: Option<&Scope>,
        request: Request,
    ) -> Result<Reply, Failure> {
        let (mut chunks, mut reply) = (self.stream(scope, request).await, Reply::default());
        while let Some(chunk) = chunks.next().await {
            reply.push(&chunk)?;
        }
        match reply.finish {
            Some(Finish::Error { failure } | Finish::Aborted { failure }) => Err(failure),
            _ => Ok(reply),
        }
    }

    /// Sends a request through `llm/stream` to its adapter.
    pub async fn stream(self: &Arc<Self>, scope: Option<&Scope>, request: Request) -> ChunkStream {
        let llm = self.clone();
        let send = |Streaming { request, scope }| async move {
            llm.guards
                .list(scope.as_ref())
                .values()
                .try_for_each(|guard| guard(&request))?;
            Ok(llm
                .adapter(scope.as_ref(), &request.header.config.provider)?
                .stream(request))
        };
        let sent = self
            .ctx
            .waterfall(
                Streaming {
                    request,
                    scope: scope.cloned(),
                },
                send,
            )
            .await;
        sent.unwrap_or_else(|fault| stream::iter([Failure::from(fault).into()]).boxed())
    }
}

impl Service for Llm {
    const NAME: &'static str = "llm";
}

impl Plugin for Llm {
    const NAME: &'static str = "llm";
    type Config = NoConfig;

    async fn apply(ctx: Ctx, _: NoConfig) -> Result {
        ctx.provide(Arc::new(Self {
            ctx: ctx.clone(),
            adapters: Registry::default(),
            guards: Registry::default(),
        }))?;
        Ok(())
    }
}

/// Lists this crate's plugin.
pub fn register(catalog: &mut Catalog) {
    catalog.add::<Llm>();
}
