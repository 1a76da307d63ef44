/// Defines a string id that cannot be mistaken for another kind.
#[macro_export]
macro_rules! string_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub struct $name(std::sync::Arc<str>);

        impl<T: Into<std::sync::Arc<str>> + AsRef<str>> From<T> for $name {
            fn from(text: T) -> Self {
                Self(text.into())
            }
        }

        impl std::ops::Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

string_id! {
    /// Pairs a tool call with its result. The provider picks it.
    CallId
}

string_id! {
    /// Names a message for as long as it exists.
    MessageId
}

string_id! {
    /// Names a session, and its folder.
    SessionId
}

impl MessageId {
    /// A new id.
    pub fn fresh() -> Self {
        uuid::Uuid::new_v4().to_string().into()
    }
}

impl SessionId {
    /// A new id, which sorts by time. Shorten it from the tail.
    pub fn fresh() -> Self {
        uuid::Uuid::now_v7().to_string().into()
    }
}
