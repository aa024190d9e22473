//! The local platform: a temporary state folder, whose servers are processes on this machine.

mod disk;
mod folder;
mod members;

pub use self::disk::Disk;
pub use self::folder::Folder;
pub use self::members::{Fault, occupy};
