//! The logs and the Prometheus metrics of the operator and the agents.

pub mod logs;
pub mod metrics;
mod page;

pub use page::{METRICS_PATH, Metric, Page, route};
