//! All that applications keep in a database.
