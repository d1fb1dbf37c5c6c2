//! Takes baselines, building each on the last, and saves them for a process that may have to judge in our place.

use std::path::{Path, PathBuf};

use tokio_util::sync::CancellationToken;

use super::BeginError;
use crate::mask::Mask;
use crate::store::{Store, StoreError, TreeKey, TurnKey};
use crate::workspace::{GitState, Look, Saver, ScanError, Tree, Watch};

/// A look that saves more than this may have pushed the store past its cap.
const WORTH_PRUNING_BYTES: u64 = 64 << 20;
/// What differs from the saved whole is written for every turn, so past this the whole is saved anew.
const MOST_DIFFERING_BYTES: usize = 64 * 1024;

/// The workspace as it was before a turn.
#[derive(Debug, Clone)]
pub struct Baseline {
    pub tree: Tree,
    pub git: GitState,
    pub watch: Watch,
}

impl Baseline {
    /// Against `base`, only what differs from it is written.
    pub fn encode(&self, base: Option<&Tree>) -> Vec<u8> {
        let rest = postcard::to_stdvec(&(&self.git, &self.watch));
        // Neither can fail: the sizes are known, and the paths of a watch come from JSON.
        [rest.unwrap_or_default(), self.tree.encode(base).unwrap_or_default()].concat()
    }

    pub fn decode(bytes: &[u8], base: Option<&Tree>) -> Option<Self> {
        let ((git, watch), tree) = postcard::take_from_bytes(bytes).ok()?;
        Some(Self { tree: Tree::decode(tree, base)?, git, watch })
    }
}

/// Looks at one workspace again and again.
pub struct Surveyor {
    pub store: Store,
    pub root: PathBuf,
    pub mask: Mask,
    /// The latest look, and what it watched; `None` for a look from the store, where that is not known.
    last: Option<(Tree, Option<Watch>)>,
    /// The whole look in the store that our baselines are saved against.
    whole: Option<(TreeKey, Tree)>,
}

impl Surveyor {
    pub fn new(store: Store, root: &Path, mask: Mask) -> Self {
        Self { store, root: root.to_owned(), mask, last: None, whole: None }
    }

    pub fn baseline(&mut self, mut watch: Watch, cancel: &CancellationToken) -> Result<Baseline, BeginError> {
        watch.exempt.extend(self.store.dir().strip_prefix(&self.root).map(Path::to_owned));
        if self.whole.as_ref().is_some_and(|(key, _)| !key.is_fresh()) {
            (self.whole, self.last) = (None, None);
        }
        if self.last.is_none() {
            let saved = self.store.latest_tree(&self.root)?;
            self.whole = saved.and_then(|(key, bytes)| Some((key, Tree::decode(&bytes, None)?)));
            self.last = self.whole.as_ref().map(|(_, tree)| (tree.clone(), None));
        }
        let last = self.last.as_ref();
        let rules_changed = last.is_some_and(|(_, watched)| watched.as_ref() != Some(&watch));
        let tree = self.look(&watch, cancel, |look| look.baseline(last.map(|(tree, _)| tree), rules_changed))?;
        self.last = Some((tree.clone(), Some(watch.clone())));
        Ok(Baseline { git: GitState::read(&self.root, &tree), tree, watch })
    }

    pub fn look_again(&mut self, baseline: &Baseline, last: &Tree) -> Result<Tree, BeginError> {
        // The audit of a cancelled turn must still be whole.
        let tree =
            self.look(&baseline.watch, &CancellationToken::new(), |look| look.within_turn(&baseline.tree, last))?;
        if let Some((last, _)) = &mut self.last {
            *last = tree.clone();
        }
        Ok(tree)
    }

    fn look(
        &self,
        watch: &Watch,
        cancel: &CancellationToken,
        take: impl FnOnce(Look<'_>) -> Result<Tree, ScanError>,
    ) -> Result<Tree, BeginError> {
        let saver = Saver::new(self.store.clone(), self.mask.clone());
        let tree = take(Look { root: &self.root, watch, saver: &saver, cancel })
            .map_err(|cause| BeginError::Workspace(self.root.clone(), cause))?;
        self.store.prune(saver.finish()? > WORTH_PRUNING_BYTES)?;
        Ok(tree)
    }

    /// Puts a turn's baseline on disk, after `head`.
    pub fn save(&mut self, turn: TurnKey, head: &[u8], baseline: &Baseline) -> Result<(), StoreError> {
        if let Some((key, whole)) = &self.whole {
            let differing = baseline.encode(Some(whole));
            if differing.len() <= MOST_DIFFERING_BYTES
                && self.store.save_baseline(turn, Some(*key), &[head, &differing].concat())?
            {
                return Ok(());
            }
        }
        // Another bridge in this workspace may replace our whole look before we have referred to it.
        loop {
            let key = self.save_whole(&baseline.tree)?;
            if self.store.save_baseline(turn, Some(key), &[head, &baseline.encode(Some(&baseline.tree))].concat())? {
                return Ok(());
            }
        }
    }

    /// Saves a first look, so that neither the first turn nor the next process has to.
    pub fn keep(&mut self, tree: &Tree) -> Result<(), StoreError> {
        if self.whole.is_none() { self.save_whole(tree).map(drop) } else { Ok(()) }
    }

    fn save_whole(&mut self, tree: &Tree) -> Result<TreeKey, StoreError> {
        let built_on = self.whole.as_ref().map(|(key, _)| *key);
        let key = self.store.save_tree(&self.root, &tree.encode(None).unwrap_or_default(), built_on)?;
        self.whole = Some((key, tree.clone()));
        Ok(key)
    }
}
