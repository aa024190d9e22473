//! What an installation promises.
