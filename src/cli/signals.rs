//! Ending long work in good order.

use crate::error::{Error, Result};

/// Completes when the user asks to stop.
pub(super) type Stop = std::pin::Pin<Box<dyn Future<Output = ()> + Send>>;

/// Runs `work` with a future that completes at the first Ctrl-C or SIGTERM. A later
/// Ctrl-C ends the process at once.
pub(super) fn until_stopped<T>(work: impl AsyncFnOnce(Stop) -> Result<T>) -> Result<T> {
    let unavailable = |cause| Error::Unavailable(format!("cannot listen for signals: {cause}"));
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().map_err(unavailable)?;
    runtime.block_on(async {
        let (signal, (asked, stop)) = (first_signal().map_err(unavailable)?, tokio::sync::oneshot::channel());
        tokio::spawn(async move {
            signal.await;
            let _ = asked.send(());
            // `timeout` and `cargo run` deliver one Ctrl-C twice in quick succession.
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            if tokio::signal::ctrl_c().await.is_ok() {
                std::process::exit(130);
            }
        });
        work(Box::pin(async { _ = stop.await })).await
    })
}

/// The handlers are in place when this returns.
#[cfg(unix)]
fn first_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(windows)]
fn first_signal() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { _ = interrupt.recv().await })
}
