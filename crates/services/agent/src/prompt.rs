use std::sync::Arc;

use dsh_llm::{CallConfig, Header, ToolSpec};
use dsh_runtime::{Registry, Result, Service};

use crate::{Agent, event::Assembling};

/// What agents are told, apart from their conversation.
#[derive(Default)]
pub struct Prompt {
    /// The system prompt. A change here costs the provider's whole cache.
    pub sections: Registry<Section>,
    /// Facts that change during a session. They are appended as a message whenever they do.
    pub contexts: Registry<Section>,
}

impl Service for Prompt {
    const NAME: &'static str = "systemPrompt";
}

/// A source of text. Sections are sorted by `order`, and empty ones are dropped.
pub struct Section {
    order: i32,
    complete: bool,
    render: Box<Render>,
}

type Render = dyn Fn(&Agent, &CallConfig) -> String + Send + Sync;

impl Section {
    /// Text that is the same for every agent.
    pub fn fixed(order: i32, text: impl Into<String>) -> Arc<Self> {
        let text = text.into();
        Self::new(order, move |_, _| text.clone())
    }

    /// Text that is made for each step.
    pub fn new(
        order: i32,
        render: impl Fn(&Agent, &CallConfig) -> String + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            order,
            complete: false,
            render: Box::new(render),
        })
    }

    /// The whole system prompt, whatever other plugins add or change.
    pub fn complete(
        render: impl Fn(&Agent, &CallConfig) -> String + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            order: 0,
            complete: true,
            render: Box::new(render),
        })
    }
}

/// The system prompt and tools of a step, while listeners can still change them.
#[derive(Debug, Default)]
pub struct Assembly {
    pub sections: Vec<SectionText>,
    pub tools: Vec<Arc<ToolSpec>>,
}

/// A section as it was rendered.
#[derive(Debug)]
pub struct SectionText {
    pub name: Arc<str>,
    pub order: i32,
    pub text: String,
}

impl Prompt {
    /// The header of an agent's next request.
    pub async fn assemble(&self, agent: &Arc<Agent>) -> Result<Header> {
        let config = agent.route().await?;
        let registered = self.sections.list(Some(agent.scope()));
        let complete: Vec<_> = registered
            .iter()
            .filter(|(_, section)| section.complete)
            .collect();
        let assembly = Assembly {
            sections: render(&self.sections, agent, &config),
            tools: Vec::new(),
        };
        let event = Assembling {
            agent: agent.clone(),
            assembly,
        };
        let Assembly {
            sections,
            mut tools,
        } = agent
            .host
            .waterfall(event, |event| async { Ok(event.assembly) })
            .await?;
        let system = match complete[..] {
            [] => join(sections),
            [(_, only)] => (only.render)(agent, &config),
            [(first, _), (second, _), ..] => {
                return Err(
                    format!("prompt sections `{first}` and `{second}` are both complete").into(),
                );
            }
        };
        tools.sort_by(|a, b| a.name.cmp(&b.name));
        if let Some([twin, _]) = tools.array_windows().find(|[a, b]| a.name == b.name) {
            return Err(format!("two tools are named `{}`", twin.name).into());
        }
        Ok(Header {
            config,
            system,
            tools,
        })
    }

    /// An agent's runtime context as it stands.
    pub fn context(&self, agent: &Agent, config: &CallConfig) -> String {
        join(render(&self.contexts, agent, config))
    }
}

fn render(registry: &Registry<Section>, agent: &Agent, config: &CallConfig) -> Vec<SectionText> {
    let sections = registry.list(Some(agent.scope())).into_iter();
    sections
        .map(|(name, it)| SectionText {
            name,
            order: it.order,
            text: (it.render)(agent, config),
        })
        .collect()
}

fn join(mut sections: Vec<SectionText>) -> String {
    sections.sort_by(|a, b| (a.order, &a.name).cmp(&(b.order, &b.name)));
    let texts = sections
        .iter()
        .map(|section| section.text.trim())
        .filter(|text| !text.is_empty());
    texts.collect::<Vec<_>>().join("\n\n")
}
