//! How plugins and people reach each other, whichever front end is between them.
//!
//! People send [`Commands`]. Plugins [`approve`] an action, [`ask`] a question or post a
//! [`Notice`], and front ends answer by listening. With no listener, the answer is no.

mod approval;
mod command;
mod notice;
mod question;

pub use approval::{
    Approval, ApprovalAsked, ApprovalDecided, ApprovalPolicy, ApprovalRequest, Approvals,
    PolicyChanged, approve,
};
pub use command::{
    Answer, Choice, Command, CommandDone, CommandRun, Commands, Invocation, Verdict, parse_command,
};
pub use notice::{Level, Notice, Warnings};
pub use question::{
    AskError, Asking, DocumentShown, Question, QuestionOption, QuestionsAnswered, Response, ask,
};

/// Lists this crate's plugin.
pub fn register(catalog: &mut dsh_runtime::Catalog) {
    catalog.add::<Commands>();
}

/// Lists this crate's records and folds.
pub fn vocabulary(vocabulary: &mut dsh_session::Vocabulary) {
    vocabulary
        .record::<ApprovalAsked>()
        .record::<ApprovalDecided>()
        .record::<PolicyChanged>()
        .fold::<Approvals>();
    vocabulary
        .record::<CommandRun>()
        .record::<CommandDone>()
        .fold::<command::Running>();
    vocabulary
        .record::<DocumentShown>()
        .record::<QuestionsAnswered>();
}
