//! What a session's turns leave to its later ones.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::PacketDraft;
use crate::store::{SessionKey, Store, StoreError};
use crate::workspace::{BlobId, Change};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Carried {
    pub(super) rejected: Vec<Change>,
    /// What a turn left in the packet's file, and the packet that stays in force while that is there.
    pub(super) tampered: Option<(Option<BlobId>, PacketDraft)>,
    /// In a worktree, each file's last unbroken run of changes that only validation made.
    pub by_products: Vec<Change>,
}

impl Carried {
    pub fn of(store: &Store, session: SessionKey) -> Result<Self, StoreError> {
        store
            .carried(session)?
            .map_or(Ok(Self::default()), |json| serde_json::from_str(&json).map_err(|_| store.damaged()))
    }

    /// `made` is in the order in which it happened.
    pub(super) fn add_by_products(&mut self, made: Vec<Change>) {
        let mut runs: BTreeMap<PathBuf, Change> = BTreeMap::new();
        for mut change in self.by_products.drain(..).chain(made) {
            if let Some(run) = runs.get(change.path()).filter(|run| run.after == change.before) {
                change.before = run.before;
            }
            runs.insert(change.path().into(), change);
        }
        self.by_products = runs.into_values().collect();
    }
}
