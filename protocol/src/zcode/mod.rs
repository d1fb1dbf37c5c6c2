//! The ZCode Protocol, as `zcode app-server --stdio` speaks it.

pub mod events;
pub mod frame;
pub mod methods;
pub mod providers;
pub mod requests;
pub mod snapshot;

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! ids {
    ($( $(#[$about:meta])* $name:ident; )*) => {$(
        $(#[$about])*
        #[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub String);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    )*};
}

ids! {
    /// A conversation: `sess_` and a UUID.
    SessionId;
    /// One run of the engine's turn loop.
    TurnId;
    /// The host's name for a prompt, which the engine repeats when its turn starts and ends.
    InputId;
    ToolCallId;
    /// A question from the engine. It stays the same when the question is repeated.
    RequestId;
    /// A command, subagent or workflow that runs in the background.
    TaskId;
}
