//! The answer to one scrape. Each scrape builds a new page, so a deleted cluster leaves no sample.

use std::collections::BTreeMap;
use std::fmt;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeCounterValue, EncodeGaugeValue, EncodeMetric, MetricEncoder,
    prometheus_text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

/// Where metrics are served.
pub const METRICS_PATH: &str = "/metrics";

/// The description of a metric.
#[derive(Clone, Copy, Debug)]
pub struct Metric {
    /// The name that queries use. A counter's ends in `_total`.
    pub name: &'static str,
    /// The help text, which is also the metric's entry in the manual.
    pub help: &'static str,
    pub(crate) kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Counter,
    Gauge,
}

impl Kind {
    fn encode(
        self,
        value: impl EncodeCounterValue + EncodeGaugeValue,
        encoder: MetricEncoder,
    ) -> fmt::Result {
        match self {
            Self::Counter => ConstCounter::new(value).encode(encoder),
            Self::Gauge => ConstGauge::new(value).encode(encoder),
        }
    }
}

#[derive(Debug)]
struct Sample {
    labels: Vec<(String, String)>,
    value: f64,
}

/// Samples, by the name of their metric.
#[derive(Debug, Default)]
pub struct Page(BTreeMap<&'static str, (Metric, Vec<Sample>)>);

impl Page {
    /// Adds a sample.
    pub fn add(&mut self, metric: Metric, labels: &[(&str, &str)], value: impl Into<f64>) {
        let labels = labels.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let (_, samples) = self.0.entry(metric.name).or_insert((metric, Vec::new()));
        samples.push(Sample { labels, value: value.into() });
    }

    /// The page in Prometheus' text format.
    pub fn text(self) -> Result<String, fmt::Error> {
        let mut registry = Registry::default();
        registry.register_collector(Box::new(self));
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry)?;
        Ok(text)
    }
}

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (metric, samples) in self.0.values() {
            let (name, kind) = match metric.kind {
                // The encoder adds the suffix back.
                Kind::Counter => (metric.name.trim_end_matches("_total"), MetricType::Counter),
                Kind::Gauge => (metric.name, MetricType::Gauge),
            };
            let mut family = encoder.encode_descriptor(name, metric.help, None, kind)?;
            for Sample { labels, value } in samples {
                let sample = family.encode_family(labels)?;
                // A whole number is written as `1`, not `1.0`, for scripts that match the text.
                let whole = (*value as u64).min(1 << f64::MANTISSA_DIGITS);
                if whole as f64 == *value {
                    metric.kind.encode(whole, sample)?;
                } else {
                    metric.kind.encode(*value, sample)?;
                }
            }
        }
        Ok(())
    }
}

/// Serves at [`METRICS_PATH`] what `fill` adds.
pub fn route(fill: impl Fn(&mut Page) + Clone + Send + Sync + 'static) -> Router {
    let answer = move || {
        let mut page = Page::default();
        fill(&mut page);
        std::future::ready(match page.text() {
            Ok(text) => Ok(([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text)),
            Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
        })
    };
    Router::new().route(METRICS_PATH, get(answer))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_is_escaped_and_a_counter_keeps_its_name() {
        let mut page = Page::default();
        let counter = Metric { name: "a_total", help: "A.", kind: Kind::Counter };
        page.add(counter, &[("version", "8\"} 1\nb")], 2);
        let expected = "# HELP a_total A.\n# TYPE a_total counter\n\
                        a_total{version=\"8\\\"} 1\\nb\"} 2\n";
        assert_eq!(page.text().unwrap(), expected);
    }

    #[test]
    fn a_gauge_keeps_its_name_and_the_order_of_its_labels() {
        let mut page = Page::default();
        let gauge = Metric { name: "a_info", help: "A.", kind: Kind::Gauge };
        page.add(gauge, &[], true);
        page.add(gauge, &[("z", "1"), ("b", "2")], 0.25);
        let expected =
            "# HELP a_info A.\n# TYPE a_info gauge\na_info 1\na_info{z=\"1\",b=\"2\"} 0.25\n";
        assert_eq!(page.text().unwrap(), expected);
    }
}
