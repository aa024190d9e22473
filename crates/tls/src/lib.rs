//! The one place that chooses the cryptography of TLS connections.
//!
//! rustls is built with this provider alone, so libraries that make their own TLS configuration,
//! such as the Kubernetes and MySQL clients, use the same one.

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};

/// The provider to give every rustls builder.
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}
