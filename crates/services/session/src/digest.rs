use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::{Requests, Surface};

/// Stands for one request, in no provider's terms.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Digest {
    pub(crate) header: Hash,
    /// A chain over the surface, so a later one can go on from it.
    pub(crate) messages: Hash,
}

impl Digest {
    /// The digest of the request that these folds make. A surface takes each `request/sent` that it
    /// sees on trust, so one that is to check them must not see them.
    pub fn of(requests: &Requests, surface: &Surface) -> Self {
        Self {
            header: requests.digest(),
            messages: surface.digest(),
        }
    }
}

/// The first half of a SHA-256.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Hash([u8; 16]);

impl Hash {
    /// Chains a value's JSON onto this hash.
    pub fn chain(self, value: &impl Serialize) -> Self {
        let json = serde_json::to_vec(value).expect("messages and headers are plain data");
        let whole = Sha256::new_with_prefix(self.0)
            .chain_update(json)
            .finalize();
        Self(*whole.first_chunk().expect("a SHA-256 has 32 bytes"))
    }
}

impl From<Hash> for String {
    fn from(hash: Hash) -> Self {
        hex::encode(hash.0)
    }
}

impl TryFrom<String> for Hash {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        hex::FromHex::from_hex(text).map(Self)
    }
}
