//! Reads fields of another vendor's object. A field that is absent or of another type is `None`.

use serde_json::Value;

use crate::Readiness;

#[derive(Clone, Copy)]
pub(crate) struct Object<'a>(pub &'a Value);

impl<'a> Object<'a> {
    /// The value at a path such as `spec.replica.enabled`.
    pub fn at(self, path: &str) -> Self {
        Self(path.split('.').fold(self.0, |value, key| &value[key]))
    }

    pub fn has(self, path: &str) -> bool {
        !self.at(path).0.is_null()
    }

    pub fn text(self, path: &str) -> Option<&'a str> {
        self.at(path).0.as_str().filter(|text| !text.is_empty())
    }

    /// A whole number. A file that was never applied may have it in quotes.
    pub fn count(self, path: &str) -> Option<u64> {
        self.at(path).0.as_u64().or_else(|| self.text(path)?.parse().ok())
    }

    pub fn flag(self, path: &str) -> Option<bool> {
        self.at(path).0.as_bool().or_else(|| self.text(path)?.parse().ok())
    }

    pub fn is(self, path: &str) -> bool {
        self.flag(path) == Some(true)
    }

    pub fn each(self, path: &str) -> impl Iterator<Item = Self> + Clone + use<'a> {
        self.at(path).0.as_array().into_iter().flatten().map(Self)
    }

    pub fn name(self) -> &'a str {
        self.text("metadata.name").unwrap_or_default()
    }

    pub fn namespace(self) -> &'a str {
        self.text("metadata.namespace").unwrap_or_default()
    }

    pub fn label(self, key: &str) -> Option<&'a str> {
        self.0["metadata"]["labels"][key].as_str()
    }

    pub fn annotation(self, key: &str) -> Option<&'a str> {
        self.0["metadata"]["annotations"][key].as_str()
    }

    /// Ready if the field at `path` has the value `wanted`, and unknown if there is no such field.
    pub fn ready_if(self, path: &str, wanted: &str) -> Readiness {
        self.text(path).map(|value| value == wanted).into()
    }

    /// Whether a condition is true.
    pub fn condition(self, kind: &str) -> Readiness {
        let found =
            self.each("status.conditions").find(|condition| condition.text("type") == Some(kind));
        found.map_or(Readiness::Unknown, |condition| condition.ready_if("status", "True"))
    }

    /// The address of a Service in this object's namespace.
    pub fn address(self, service: &str, port: u64, domain: &str) -> String {
        format!("{service}.{}.svc.{domain}:{port}", self.namespace())
    }
}
