//! The arguments of this crate's commands.

use dsh_runtime::Result;

use crate::{
    files::Consent,
    timeline::{Timeline, Turn},
};

/// What the user asks for.
#[derive(Default)]
pub struct Wish {
    pub point: Option<Point>,
    pub part: Part,
    pub consent: Consent,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Point {
    /// A turn, unless the command lists something else.
    Number(u32),
    Round(u64),
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Part {
    #[default]
    Both,
    Files,
    Conversation,
}

impl Wish {
    pub fn parse(args: &str) -> Result<Self> {
        let (args, mut wish) = (args.to_lowercase(), Self::default());
        let mut words = args.split_whitespace();
        while let Some(word) = words.next() {
            match (word, word.parse(), wish.point, wish.part) {
                (_, Ok(number), None, _) => wish.point = Some(Point::Number(number)),
                ("round", _, None, _) => {
                    let round = words.next().and_then(|number| number.parse().ok());
                    wish.point = Some(Point::Round(round.ok_or("`round` needs a number")?));
                }
                ("turn" | "both", ..) => {}
                ("files", _, _, Part::Both) => wish.part = Part::Files,
                ("conversation", _, _, Part::Both) => wish.part = Part::Conversation,
                ("force" | "--force", ..) => wish.consent = Consent::Replace,
                ("keep", ..) => wish.consent = Consent::Keep,
                _ => {
                    let hint = "give a turn's number or `round N`, \
                        then `files` or `conversation` for only one of them";
                    return Err(format!("did not expect `{word}`; {hint}").into());
                }
            }
        }
        Ok(wish)
    }

    pub fn hides(&self, turn: &Turn) -> bool {
        self.part != Part::Files && turn.is_shown()
    }

    pub fn reverts(&self, turn: &Turn) -> bool {
        self.part != Part::Conversation && turn.has_changes()
    }

    pub fn touches(&self, turn: &Turn) -> bool {
        self.hides(turn) || self.reverts(turn)
    }
}

impl Point {
    /// Of several goals' rounds with one number, the last.
    pub fn find(self, timeline: &Timeline) -> Result<&Turn> {
        let (found, name) = match self {
            Self::Number(number) => (timeline.turn(number), format!("turn {number}")),
            Self::Round(round) => {
                let found = timeline
                    .turns
                    .iter()
                    .rfind(|turn| turn.round == Some(round));
                (found, format!("goal round {round}"))
            }
        };
        Ok(found.ok_or_else(|| format!("there is no {name}; /rewind lists them"))?)
    }
}
