//! Ending long work in good order.

use crate::error::{Error, Result};

/// Completes when the user asks to stop.
pub(super) type Stop = std::pin::Pin<Box<dyn Future<Output = ()> + Send>>;

/// Runs `work` with a future that completes at the first Ctrl-C, SIGTERM or hang-up. A later one
/// ends the process at once.
pub(super) fn until_stopped<T>(work: impl AsyncFnOnce(Stop) -> Result<T>) -> Result<T> {
    let unavailable = |cause| Error::Unavailable(format!("cannot listen for signals: {cause}"));
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().map_err(unavailable)?;
    runtime.block_on(async {
        let (signal, (asked, stop)) = (next_signal().map_err(unavailable)?, tokio::sync::oneshot::channel());
        tokio::spawn(async move {
            signal.await;
            let _ = asked.send(());
            // `timeout` and `cargo run` deliver one Ctrl-C twice in quick succession.
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            if let Ok(signal) = next_signal() {
                signal.await;
                std::process::exit(130);
            }
        });
        work(Box::pin(async { _ = stop.await })).await
    })
}

/// The same for work that looks for itself, through the function that it is given.
pub(super) fn polling_for_stop<T>(work: impl FnOnce(&(dyn Fn() -> bool + Sync)) -> Result<T>) -> Result<T> {
    until_stopped(async |stop| {
        let waiting = tokio::spawn(stop);
        work(&|| waiting.is_finished())
    })
}

/// The handlers are in place when this returns.
#[cfg(unix)]
fn next_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // `nohup` takes standard error off the terminal, and wants hang-ups ignored.
    let mut hang_up =
        std::io::IsTerminal::is_terminal(&std::io::stderr()).then(|| signal(SignalKind::hangup())).transpose()?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            Some(()) = async { hang_up.as_mut()?.recv().await } => {}
        }
    })
}

#[cfg(windows)]
fn next_signal() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { _ = interrupt.recv().await })
}
