//! `buildidfs serve`: a store over HTTP, for other buildidfs clients and for those of debuginfod.

mod access;
mod body;
mod debuginfod;
mod files;
mod hot;
mod listen;
mod log;
mod paced;
mod problem;
mod range;
mod upload;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::routing::get;
use axum::{Router, middleware};
use buildidfs_store::Store;
use buildidfs_store::remote::Remote;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

pub(crate) use access::Access;
pub(crate) use listen::tls;
use problem::Problem;

/// The most listings of a whole store, and the most checks of uploads, that are under way at once.
const LISTINGS: usize = 16;
const CHECKS: usize = 8;

/// What keeps clients from exhausting the server.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    /// The most open connections.
    pub(crate) connections: usize,
    /// The most bytes of one upload.
    pub(crate) upload: u64,
    /// How long a client may take for a request's head, or for the next few kilobytes of a body.
    pub(crate) patience: Duration,
}

/// A server that is yet to run. It keeps nothing that another one on the same files would lack.
pub(crate) struct Server {
    /// The files that are served and added to.
    pub(crate) files: Arc<dyn Remote>,
    /// A store that has those files, or reads them from there.
    pub(crate) store: Store,
    pub(crate) access: Access,
    pub(crate) limits: Limits,
    /// Whether requests that succeed are logged too.
    pub(crate) log_all: bool,
}

/// What all requests share.
struct App {
    server: Server,
    hot: hot::Hot,
    recent: debuginfod::Recent,
    listings: Arc<Semaphore>,
    checks: Arc<Semaphore>,
    spool: upload::Spool,
}

impl App {
    /// Runs work that may wait for a disk or a bucket, away from the threads that serve connections.
    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let app = self.clone();
        tokio::task::spawn_blocking(move || work(&app)).await.map_err(Problem::internal)?
    }
}

impl Server {
    /// Serves until SIGINT or SIGTERM, and then finishes the requests under way.
    pub(crate) fn run(
        self,
        listener: std::net::TcpListener,
        tls: Option<TlsAcceptor>,
        ready: impl FnOnce(),
    ) -> Result<()> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().max_blocking_threads(128).enable_all().build()?;
        let served = runtime.block_on(async {
            let (mut interrupt, mut terminate) =
                (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
            listener.set_nonblocking(true)?;
            let (listener, limits) = (tokio::net::TcpListener::from_std(listener)?, self.limits);
            ready();
            let stop = async || {
                tokio::select! {
                    _ = interrupt.recv() => {}
                    _ = terminate.recv() => {}
                }
            };
            listen::accept(listener, tls, self.routes(), limits, stop).await;
            Ok(())
        });
        // Files are published whole, so work that is cut off here leaves a valid store.
        runtime.shutdown_background();
        served
    }

    fn routes(self) -> Router {
        let (listings, checks) = (Arc::new(Semaphore::new(LISTINGS)), Arc::new(Semaphore::new(CHECKS)));
        let recent = debuginfod::Recent::new(&self.store);
        let app = Arc::new(App {
            server: self,
            hot: hot::Hot::default(),
            recent,
            listings,
            checks,
            spool: upload::Spool::new(),
        });
        let kept = app.clone();
        tokio::spawn(async move { kept.hot.keep_unmapping().await });
        Router::new()
            .route("/buildid/{*request}", get(debuginfod::get))
            .route("/v1/list/{*prefix}", get(files::list))
            .route("/v1/records/{*prefix}", get(files::records))
            .route("/v1/files/{*key}", get(files::get).put(upload::put))
            .layer(middleware::from_fn_with_state(app.clone(), access::guard))
            .route("/health", get("ok\n"))
            .layer(middleware::from_fn_with_state(app.clone(), log::request))
            .with_state(app)
    }
}
