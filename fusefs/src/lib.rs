//! Shows a buildidfs store as a filesystem.
//!
//! A [`View`] says what is at each path, and needs no mount. A [`Mount`] serves one to the kernel.

#![forbid(unsafe_code)]

mod adapter;
mod error;
mod fs;
mod mount;
mod mount_point;
mod view;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use error::{Fault, Log, MountError};
pub use mount::{Mount, MountOptions};
pub use mount_point::MountPoint;
pub use view::{Node, Nodes, View, paths};

/// A request that panics gets EIO. It must not take every later request with it.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
