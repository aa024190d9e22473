//! How the parts of the agent share their state: one part writes a value, and others read it.

use std::cell::{Ref, RefCell};
use std::rc::Rc;

use tokio::sync::Notify;

/// Signals that some part's state has changed.
#[derive(Default)]
pub(crate) struct Changes {
    waiters: Notify,
    observer: Notify,
}

impl Changes {
    /// Asks for a new observation, and wakes every part that waits for a condition.
    pub(crate) fn announce(&self) {
        self.observer.notify_one();
        self.wake_waiters();
    }

    /// Wakes every part that waits for a condition, without asking for a new observation.
    pub(crate) fn wake_waiters(&self) {
        self.waiters.notify_waiters();
    }

    /// Waits until a change has been announced since the last call. Only one task may call this.
    pub(crate) async fn announced(&self) {
        self.observer.notified().await;
    }

    /// Waits until `check` returns a value. It is called now, and again after each change.
    pub(crate) async fn wait_for<T>(&self, mut check: impl FnMut() -> Option<T>) -> T {
        loop {
            let changed = self.waiters.notified();
            match check() {
                Some(found) => return found,
                None => changed.await,
            }
        }
    }
}

/// A value that only its owner can change. Other parts get a [`Reader`].
///
/// An update does not make the observation. That is made later, while the owner is at an await. So
/// updates with no await between them are always observed together, even those of different values.
pub(crate) struct Published<T> {
    value: Rc<RefCell<T>>,
    changes: Rc<Changes>,
}

impl<T> Published<T> {
    pub(crate) fn new(changes: &Rc<Changes>, value: T) -> Self {
        Self { value: Rc::new(RefCell::new(value)), changes: changes.clone() }
    }

    pub(crate) fn get(&self) -> Ref<'_, T> {
        self.value.borrow()
    }

    /// Changes the value, and announces the change.
    pub(crate) fn update(&self, change: impl FnOnce(&mut T)) {
        self.update_silently(change);
        self.changes.announce();
    }

    /// Replaces the value, and announces the change.
    pub(crate) fn set(&self, new: T) {
        self.update(|value| *value = new);
    }

    /// Changes the value without an announcement. Others see it at the next change or tick.
    pub(crate) fn update_silently(&self, change: impl FnOnce(&mut T)) {
        change(&mut self.value.borrow_mut());
    }

    pub(crate) fn reader(&self) -> Reader<T> {
        Reader(self.value.clone())
    }
}

/// Read access to another part's [`Published`] value.
pub(crate) struct Reader<T>(Rc<RefCell<T>>);

impl<T> Reader<T> {
    pub(crate) fn get(&self) -> Ref<'_, T> {
        self.0.borrow()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn updates_between_two_awaits_are_observed_together() {
        let changes = Rc::default();
        let fenced = Published::new(&changes, false);
        let position = Published::new(&changes, 0);
        let observe = async {
            changes.announced().await;
            (*fenced.get(), *position.get())
        };
        let fence = async {
            fenced.set(true);
            position.set(7);
        };
        assert_eq!(tokio::join!(biased; observe, fence).0, (true, 7));
    }
}
