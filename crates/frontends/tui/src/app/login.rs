//! The first run and `/login`: a key is checked, then stored.

use std::sync::Arc;

use dsh_credentials::{Credentials, SecretString};
use dsh_llm::{Llm, code, short_name};
use dsh_runtime::{Result, describe};

use super::App;
use crate::state::{Action, Dialog, Event};
use crate::widgets::item::Tone;
use crate::widgets::list::{Item, List};
use crate::widgets::picker::Picker;
use crate::widgets::secret::{KeyPrompt, KeyTarget, Stage};

const NO_SERVER: &str =
    "No local model server answered. Start Ollama, llama.cpp or LM Studio to see its models here.";

impl App {
    /// Whether the next request would fail for want of a key.
    pub(super) async fn lacks_key(&mut self) -> bool {
        let provider = self.agent.route().await.unwrap_or_default().provider;
        let lacks = || {
            let (llm, credentials) = self.services().ok()?;
            let name = llm
                .adapter(Some(self.agent.scope()), &provider)
                .ok()?
                .account()
                .filter(|account| account.needs_key)?
                .key_name?;
            Some(credentials.resolve(&name).ok()?.is_none())
        };
        lacks().unwrap_or(false)
    }

    pub(super) async fn login(&mut self, provider: Option<String>) -> Result {
        let (llm, credentials) = self.services()?;
        let provider = provider.unwrap_or(self.agent.route().await?.provider);
        let account = llm.adapter(Some(self.agent.scope()), &provider)?.account();
        let keyed = account.and_then(|account| Some((account.key_name.clone()?, account)));
        let (name, account) = keyed.ok_or_else(|| {
            format!(
                "{} takes no key; `dsh login PROVIDER` stores another provider's",
                short_name(&provider)
            )
        })?;
        credentials.may_store(&name)?;
        if self.terminal.is_dumb() {
            return Err(
                format!("this terminal cannot hide a key; set {name}, or run `dsh login`").into(),
            );
        }
        self.state.dialog = Some(Dialog::Key(KeyPrompt::new(KeyTarget {
            provider,
            name,
            endpoint: account.endpoint,
            key_url: account.key_url,
        })));
        Ok(())
    }

    pub(super) fn check_key(&mut self, target: KeyTarget, key: SecretString) -> Result {
        let adapter = self
            .services()?
            .0
            .adapter(Some(self.agent.scope()), &target.provider)?;
        let sender = self.sender.clone();
        self.tasks.spawn(async move {
            let stage = match adapter.check_key(key.clone()).await {
                Ok(()) => {
                    sender.send(Action::StoreKey(target, key));
                    return Ok(());
                }
                Err(failure) if failure.code == code::AUTH => {
                    Stage::Refused(format!("{} rejected that key.", target.endpoint))
                }
                Err(failure) if failure.code == code::QUOTA => {
                    Stage::Doubtful("The key is valid, but its account has no balance.".into())
                }
                Err(failure) => {
                    Stage::Doubtful(format!("The key could not be checked: {}", failure.message))
                }
            };
            sender.send(Event::KeyChecked(stage));
            Ok(())
        });
        Ok(())
    }

    pub(super) async fn store_key(&mut self, target: &KeyTarget, key: SecretString) -> Result {
        // The user may have left the prompt while the key was being checked.
        if !matches!(self.state.dialog, Some(Dialog::Key(_))) {
            return Ok(());
        }
        match self.services()?.1.store(&target.name, Some(key)).await {
            Ok(path) => {
                self.state.dialog = None;
                self.note(
                    Tone::Good,
                    format!(
                        "Stored as {} in {}, which only you can read.",
                        target.name,
                        self.short(&path)
                    ),
                );
            }
            Err(error) => self
                .sender
                .send(Event::KeyChecked(Stage::Doubtful(describe(&error)))),
        }
        Ok(())
    }

    /// Lists what works without a key: the demo, and the models of local servers that are running.
    pub(super) fn offer_other_ways(&mut self) -> Result {
        let (llm, agent, sender) = (self.services()?.0, self.agent.clone(), self.sender.clone());
        self.tasks.spawn(async move {
            let scope = Some(agent.scope());
            let demo = "a scripted goal in a scratch folder";
            let mut ways = vec![Item::new("Watch the demo", demo, Action::Demo)];
            for model in llm.models(scope).await {
                let adapter = llm.adapter(scope, &model.provider).ok();
                let account = adapter.and_then(|adapter| adapter.account());
                if account.is_some_and(|account| !account.needs_key) {
                    let switch = Action::Command(format!("/model {}", model.name()));
                    ways.push(Item::new(&model.name(), "needs no key", switch));
                }
            }
            let advice = if ways.len() == 1 { NO_SERVER } else { "" };
            ways.push(Item::new("Enter a key", "", Action::Login(None)));
            let picker = Picker::new(&format!("Without a key\n{advice}"), List::new(ways));
            sender.send(Event::Pick(Box::new(picker)));
            Ok(())
        });
        Ok(())
    }

    /// The demo has a folder, a model and a session of its own, so it is another run of dsh.
    pub(super) async fn play_demo(&mut self) -> Result {
        self.hand_over(tokio::process::Command::new(std::env::current_exe()?).arg("demo"))
            .await?;
        self.login(None).await
    }

    fn services(&self) -> Result<(Arc<Llm>, Arc<Credentials>)> {
        Ok(self
            .ctx
            .get()
            .zip(self.ctx.get())
            .ok_or("the `llm` or `credentials` row is disabled")?)
    }
}
