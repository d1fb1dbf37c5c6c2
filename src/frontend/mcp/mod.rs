//! An MCP server on standard input and output, through which another agent delegates to ZCode.

mod calls;
mod hub;
mod live;
mod replies;
mod tools;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rmcp::ServiceExt;

use hub::Hub;
use tools::Tools;

use super::{Endings, Exit, SHUTDOWN_LIMIT};
use crate::mask::Mask;
use crate::session::Settings;
use crate::store::Store;

/// What the server's own flags allow its caller.
pub struct Options {
    /// Sessions work in or below these. The first is the default.
    pub roots: Vec<PathBuf>,
    /// The settings of a session in a directory. Their mode is the highest that a caller may choose.
    pub settings: Box<dyn Fn(PathBuf) -> anyhow::Result<Settings> + Send + Sync>,
    /// An engine is stopped after this long without a turn.
    pub idle: Duration,
    pub mask: Mask,
}

/// Serves until the client leaves. Turns that still run then end as after a signal.
pub async fn serve(options: Options, store: Store) -> anyhow::Result<Exit> {
    let mut endings = Endings::listen()?;
    endings.watch_parent();
    let hub = Arc::new(Hub::new(options, store));
    let served = async { anyhow::Ok(Tools::new(hub.clone()).serve(rmcp::transport::stdio()).await?.waiting().await?) };
    let exit = tokio::select! {
        served = served => served.map(|_| Exit::Success),
        exit = endings.next() => Ok(exit),
    };
    let _ = tokio::time::timeout(SHUTDOWN_LIMIT, hub.close()).await;
    exit
}
