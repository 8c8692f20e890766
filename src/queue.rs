//! A queue between threads that is bounded in bytes, and counts what it drops.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use tokio::sync::mpsc;

/// What an item costs besides its payload, so that tiny items are bounded in number too.
const ITEM_OVERHEAD: usize = 256;

/// A queue that holds about `capacity` bytes. An empty one takes an item of any size.
pub fn bounded<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    let (items, receiver) = mpsc::unbounded_channel();
    let shared = Arc::new(Shared { capacity, load: Mutex::default(), room: Condvar::new() });
    (Sender { items, shared: shared.clone() }, Receiver { items: receiver, shared })
}

/// What to do when the queue is full.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WhenFull {
    /// Drop the new item, and count it. For anything fed by a live rig, which cannot wait.
    Drop,
    /// Wait for room.
    Wait,
    /// Go up to a tenth over the capacity, and only then wait. For small, rare items that must not be lost.
    Exceed,
}

struct Shared {
    capacity: usize,
    load: Mutex<Load>,
    room: Condvar,
}

#[derive(Default)]
struct Load {
    bytes: usize,
    dropped: u64,
    closed: bool,
}

impl Shared {
    fn load(&self) -> MutexGuard<'_, Load> {
        self.load.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The filling end.
pub struct Sender<T> {
    items: mpsc::UnboundedSender<(T, usize)>,
    shared: Arc<Shared>,
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self { items: self.items.clone(), shared: self.shared.clone() }
    }
}

impl<T> Sender<T> {
    /// Adds an item with a payload of `bytes`. One that nobody is left to receive is dropped too.
    pub fn send(&self, item: T, bytes: usize, when_full: WhenFull) {
        let bytes = bytes + ITEM_OVERHEAD;
        let capacity = self.shared.capacity + if when_full == WhenFull::Exceed { self.shared.capacity / 10 } else { 0 };
        let is_full = |load: &mut Load| !load.closed && load.bytes > 0 && load.bytes + bytes > capacity;
        let mut load = self.shared.load();
        if when_full != WhenFull::Drop {
            load = self.shared.room.wait_while(load, is_full).unwrap_or_else(PoisonError::into_inner);
        }
        if is_full(&mut load) || self.items.send((item, bytes)).is_err() {
            load.dropped += 1;
        } else {
            load.bytes += bytes;
        }
    }

    /// How many items have been dropped.
    pub fn dropped(&self) -> u64 {
        self.shared.load().dropped
    }
}

/// The emptying end. It yields `None` once the queue is empty and every sender is gone.
pub struct Receiver<T> {
    items: mpsc::UnboundedReceiver<(T, usize)>,
    shared: Arc<Shared>,
}

impl<T> Receiver<T> {
    /// Waits for an item, in a task.
    pub async fn next(&mut self) -> Option<T> {
        let item = self.items.recv().await;
        item.map(|item| self.release(item))
    }

    /// Waits for an item, on a thread of its own.
    pub fn wait(&mut self) -> Option<T> {
        self.items.blocking_recv().map(|item| self.release(item))
    }

    /// An item, if one is there now.
    pub fn poll(&mut self) -> Option<T> {
        self.items.try_recv().ok().map(|item| self.release(item))
    }

    fn release(&self, (item, bytes): (T, usize)) -> T {
        self.shared.load().bytes -= bytes;
        self.shared.room.notify_all();
        item
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.items.close();
        self.shared.load().closed = true;
        self.shared.room.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_drops_and_counts_until_there_is_room() {
        let (sender, mut receiver) = bounded(2 * (1000 + ITEM_OVERHEAD));
        (0..5).for_each(|item| sender.send(item, 1000, WhenFull::Drop));
        assert_eq!((receiver.poll(), sender.dropped()), (Some(0), 3));
        sender.send(5, 1000, WhenFull::Drop);
        assert_eq!([receiver.poll(), receiver.poll(), receiver.poll()], [Some(1), Some(5), None]);
    }

    #[test]
    fn a_waiting_sender_loses_nothing_and_is_freed_when_the_receiver_goes() {
        let (sender, mut receiver) = bounded(1);
        let filler = std::thread::spawn(move || (0..200).for_each(|item| sender.send(item, 1000, WhenFull::Wait)));
        assert!((0..100).all(|item| receiver.wait() == Some(item)));
        drop(receiver);
        filler.join().unwrap();
    }
}
