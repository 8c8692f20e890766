//! The live page and the HTTP interface.
//!
//! The run keeps a [`Board`] up to date, at a cost that does not depend on the viewers. They ask for what they
//! want when they are ready for it, so a slow one holds up nobody, and nothing queues for it.

mod board;
mod document;
mod guard;
mod prometheus;
mod routes;
mod traces;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, oneshot};

use crate::control::{Command, Control};
use crate::error::{Error, Result};
use crate::threads;
pub use board::{About, Board};
pub(crate) use document::report_document;
use routes::Site;

const MAX_CONNECTIONS: usize = 128;
const MAX_HEADER_BYTES: usize = 32 << 10;
/// A connection is closed after this long, so that one which has stopped reading does not keep its place.
const CONNECTION_LIFE: Duration = Duration::from_secs(60);
/// For a request's header, and for the last answer.
const PATIENCE: Duration = Duration::from_secs(10);

/// Carries out a command. It may block.
pub type Commander = Box<dyn Fn(Command) -> Result<Control> + Send + Sync>;

/// The address of a page that listens at `address`, as seen from this machine.
pub fn url_of(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("http://{address}")
}

/// Serves on a thread of its own, until it is stopped or dropped.
pub struct Server {
    /// The page's address.
    pub url: String,
    refused: Arc<AtomicU64>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Server {
    /// With a `token`, every request has to carry it. Without one, only loopback names are answered.
    pub fn start(
        listener: std::net::TcpListener,
        token: Option<String>,
        board: Arc<Board>,
        commander: Commander,
    ) -> Result<Self> {
        let unavailable = |cause| Error::Unavailable(format!("the page cannot be served: {cause}"));
        let url = url_of(listener.local_addr().map_err(unavailable)?);
        let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).enable_all().build();
        let (site, refused) = (Arc::new(Site { token, board, commander }), Arc::new(AtomicU64::new(0)));
        let ((stop, stopped), count) = (oneshot::channel(), refused.clone());
        listener.set_nonblocking(true).map_err(unavailable)?;
        let runtime = runtime.map_err(unavailable)?;
        let listener = { (runtime.enter(), TcpListener::from_std(listener)).1 }.map_err(unavailable)?;
        let thread = threads::spawn("web", move || {
            runtime.spawn(accept(listener, site, count));
            let _ = runtime.block_on(stopped);
            // A command may be waiting for the very loop that stops this.
            runtime.shutdown_timeout(Duration::from_millis(200));
        })?;
        Ok(Self { url, refused, running: Some((stop, thread)) })
    }

    /// Connections that there was no room for.
    pub fn refused(&self) -> u64 {
        self.refused.load(Ordering::Relaxed)
    }

    /// Closes the port and every connection.
    pub fn stop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            // A panic has been printed by its own thread, and the recording still has to be closed.
            let _ = thread.join();
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}

async fn accept(listener: TcpListener, site: Arc<Site>, refused: Arc<AtomicU64>) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        match listener.accept().await.map(|(stream, _)| (stream, places.clone().try_acquire_owned())) {
            Ok((stream, Ok(place))) => {
                let site = site.clone();
                tokio::spawn(async move { (serve(stream, &site).await, place) });
            }
            Ok(_) => _ = refused.fetch_add(1, Ordering::Relaxed),
            // As when the process is out of file handles.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn serve(stream: TcpStream, site: &Arc<Site>) {
    let _ = stream.set_nodelay(true);
    let service = service_fn(|request| async { Ok::<_, std::convert::Infallible>(site.answer(request).await) });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(MAX_HEADER_BYTES);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    if tokio::time::timeout(CONNECTION_LIFE, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = tokio::time::timeout(PATIENCE, connection).await;
    }
}
