//! The files: what they were, what they are, and how to put them back. Knows nothing of ZCode.

mod contents;
mod difference;
mod encoding;
mod git;
mod git_state;
mod ignored;
mod index;
mod landing;
mod paths;
mod restore;
mod scan;
mod tree;
pub mod worktree;

pub use contents::{Contents, MAX_SAVED_FILE_BYTES, Saver};
pub use difference::{Change, Difference, Gaps};
pub use git::{GIT_LOCATION_VARIABLES, git};
pub use git_state::GitState;
pub use ignored::{is_cache, is_secret_file};
pub use landing::{Landing, LandingError};
pub use paths::{EntryError, PathSet, display, resolve};
pub use restore::{Restored, Skip, restore};
pub use scan::{Look, ScanError, Watch, current_version};
pub use tree::{BlobId, Kind, Tree, Version};
