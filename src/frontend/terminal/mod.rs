//! Front ends for people.

mod changes;
mod chat;
mod console;
mod feed;
mod print;
mod question;
pub mod text;
mod verdict;

pub use changes::{accepted, changes, undone};
pub use chat::chat;
pub use feed::Feed;
pub use print::{Volume, print, show_turn};
pub use verdict::state_style;
