use std::sync::Arc;

use dsh_agent::{Agent, CancellationToken, agent_events};
use dsh_runtime::Waterfall;
use dsh_session::{Record, Turns};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

// The fields' docs are left out on purpose: they would be sent to the model with every request.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct Question {
    pub id: String,
    pub question: String,
    pub header: Option<String>,
    #[serde(default)]
    pub options: Vec<QuestionOption>,
    #[serde(default)]
    pub multi_select: bool,
    // Markdown to show in full above the question, such as a plan.
    #[serde(skip)]
    pub detail: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct QuestionOption {
    pub label: String,
    pub description: Option<String>,
}

impl From<&str> for QuestionOption {
    fn from(label: &str) -> Self {
        Self {
            label: label.into(),
            description: None,
        }
    }
}

/// A person's answer to one question.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Response {
    pub id: String,
    /// The labels that were chosen.
    pub selected: Vec<String>,
    /// Free text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub custom: Option<String>,
}

impl Response {
    /// All that these answers say, on one line.
    pub fn in_words(answers: &[Self]) -> String {
        let words = answers
            .iter()
            .flat_map(|it| it.selected.iter().chain(&it.custom));
        Vec::from_iter(words.map(String::as_str)).join("; ")
    }
}

/// A document, such as a plan, was put before the user with a question.
#[derive(Debug, Serialize, Deserialize)]
pub struct DocumentShown {
    pub markdown: String,
}

/// The user answered questions that were asked in a turn.
#[derive(Debug, Serialize, Deserialize)]
pub struct QuestionsAnswered {
    pub answers: Vec<Response>,
}

impl Record for DocumentShown {
    const TYPE: &'static str = "question/document";
    const IGNORABLE: bool = true;
}

impl Record for QuestionsAnswered {
    const TYPE: &'static str = "question/answered";
    const IGNORABLE: bool = true;
}

/// Puts questions to a person. A front end answers each in order, or `None` if they were dismissed.
pub struct Asking {
    pub agent: Arc<Agent>,
    pub questions: Vec<Question>,
    pub cancel: CancellationToken,
}

agent_events!(Asking = "question/ask");

impl Waterfall for Asking {
    type Output = Option<Vec<Response>>;
}

/// Why there is no answer.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum AskError {
    #[error("ask at least one question")]
    Empty,
    #[error("nobody is here to answer; decide for yourself and state your assumption")]
    NoProvider,
    #[error("the user dismissed the question; stop and wait for their next message")]
    Aborted,
    #[error("a subagent cannot ask the user; put the question in your report")]
    Delegated,
}

impl AskError {
    /// Its stable code.
    pub fn code(self) -> &'static str {
        match self {
            Self::Empty => "EMPTY_QUESTIONS",
            Self::NoProvider => "NO_PROVIDER",
            Self::Aborted => "ASK_ABORTED",
            Self::Delegated => "DELEGATED_CALLER",
        }
    }
}

/// Asks the user and waits, with no time limit.
pub async fn ask(
    agent: &Arc<Agent>,
    questions: Vec<Question>,
    cancel: &CancellationToken,
) -> Result<Vec<Response>, AskError> {
    if questions.is_empty() {
        return Err(AskError::Empty);
    }
    if !agent.is_root() {
        return Err(AskError::Delegated);
    }
    for markdown in questions.iter().filter_map(|it| it.detail.clone()) {
        keep(agent, DocumentShown { markdown });
    }
    let asking = Asking {
        agent: agent.clone(),
        questions,
        cancel: cancel.clone(),
    };
    let answers = agent
        .ctx
        .waterfall(asking, |_| async { Err(AskError::NoProvider.into()) });
    match cancel.run_until_cancelled(answers).await {
        Some(Ok(Some(answers))) => {
            let record = QuestionsAnswered {
                answers: answers.clone(),
            };
            keep(agent, record);
            Ok(answers)
        }
        Some(Ok(None)) | None => Err(AskError::Aborted),
        Some(Err(_)) => Err(AskError::NoProvider),
    }
}

/// Logs a turn's exchange for whoever resumes it. A log that fails here fails the turn's next record.
fn keep(agent: &Agent, record: impl Record) {
    if agent.session.read(|turns: &Turns| turns.open) {
        _ = agent.session.append(record);
    }
}
