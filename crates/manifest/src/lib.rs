//! Reads manifests, and says where in them a fault is.

mod dump;
mod faults;
mod fields;
mod foreign;
mod kinds;
mod kubeblocks;
mod printing;
mod refusal;
mod solr;
#[cfg(test)]
mod tests;
mod text;
mod yaml;

use std::collections::BTreeMap;
use std::path::PathBuf;

use quorate_api::{DatabaseCluster, Invalid, Resource, Secret};

pub use self::dump::read_dump;
use self::foreign::Trail;
use self::kinds::Content;
pub use self::refusal::Refusal;
pub use self::text::read_text;
use self::yaml::Node;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// A valid resource, and where it was read.
pub struct Document {
    /// Locally its namespace is empty, which leaves it to the store, unless it or `-n` names one.
    pub resource: Resource,
    file: String,
    /// As it was written, which may be as another operator's resource.
    node: Node,
    trail: Trail,
}

impl Document {
    /// Its name as kubectl prints it, such as `databasecluster/shop`.
    pub fn title(&self) -> String {
        let (kind, metadata) = kinds::identify(&self.resource);
        format!("{}/{}", kind.to_lowercase(), metadata.name)
    }

    /// Points at the field that is at fault.
    pub fn refuse(&self, invalid: Invalid) -> Refusal {
        Refusal::of_field(&self.file, &self.node, self.trail.trace(invalid))
    }

    /// What its conversion did not carry.
    fn notes(&self) -> Vec<String> {
        notes(&self.file, &self.node, &self.trail)
    }

    /// Refuses the values of a Secret, at whichever field holds them.
    pub fn refuse_values(&self, problem: String) -> Refusal {
        let field = if self.node.get("stringData").is_some() { "stringData" } else { "data" };
        self.refuse(Invalid::new(field, problem))
    }
}

/// What a conversion did not carry, in the order of the file.
fn notes(file: &str, node: &Node, trail: &Trail) -> Vec<String> {
    let place = |note: &Invalid| Refusal::of_field(file, node, note.clone());
    let mut notes: Vec<_> = trail.notes.iter().map(place).collect();
    notes.sort_by_key(Refusal::line);
    notes.iter().map(|note| format!("note: {note}")).collect()
}

/// How resources get their namespace.
#[derive(Clone, Copy, Default)]
pub struct Namespaces<'a> {
    /// The one that `-n` gave. No resource may name another.
    pub flag: Option<&'a str>,
    /// On Kubernetes, that of a resource which names none. Names are then per namespace.
    pub usual: Option<&'a str>,
}

impl Namespaces<'_> {
    /// Whether a name stands for the same resource in both.
    fn are_alike(self, one: &str, other: &str) -> bool {
        self.usual.is_none() || one == other
    }
}

/// Our resources for one file's, as `convert` prints them, or why the file is refused.
pub fn convert(bytes: &[u8]) -> Result<Vec<String>, Box<dyn std::error::Error>> {
    let manifest = Manifest::parse("the file", bytes, Namespaces { flag: None, usual: Some("") })?;
    Ok(manifest.documents.iter().map(Document::yaml).collect::<Result<_, _>>()?)
}

/// The resources of some files, in the order to apply them: Secrets, clusters, the rest.
#[derive(Default)]
pub struct Manifest {
    /// No two of one kind have the same name, or on Kubernetes the same name and namespace.
    pub documents: Vec<Document>,
    /// On Kubernetes, the namespace of them all, once it is split.
    pub namespace: Option<String>,
    /// Each SolrBackup with its file, until every file has been read.
    deferred: Vec<(String, Node)>,
}

impl Manifest {
    /// Reads and validates every file; `-` is standard input. Tells the user what a conversion
    /// did not carry, so that no command can keep quiet about it.
    pub fn read(
        files: &[PathBuf],
        namespace: Namespaces<'_>,
        note: impl FnMut(String),
    ) -> Result<Self, Refusal> {
        let mut manifest = Self::default();
        Refusal::all(files.iter().map(|path| {
            let (file, bytes) = text::head(path, MAX_FILE_BYTES)?;
            manifest.add_file(&file, &bytes, namespace)
        }))?;
        manifest.finish(namespace)?.into_iter().for_each(note);
        Ok(manifest)
    }

    /// Reads and validates the contents of one file, and drops the notes of its conversions.
    pub fn parse(file: &str, bytes: &[u8], namespaces: Namespaces<'_>) -> Result<Self, Refusal> {
        let mut manifest = Self::default();
        manifest.add_file(file, bytes, namespaces)?;
        manifest.finish(namespaces)?;
        Ok(manifest)
    }

    /// Parts in which a name stands for one resource: on Kubernetes, one for each namespace.
    pub fn split(self, namespaces: Namespaces<'_>) -> Vec<Self> {
        let mut parts = BTreeMap::<_, Vec<_>>::new();
        for document in self.documents {
            let (_, metadata) = kinds::identify(&document.resource);
            let namespace = namespaces.usual.map(|_| metadata.namespace.clone());
            parts.entry(namespace).or_default().push(document);
        }
        let part = |(namespace, documents)| Self { documents, namespace, ..Self::default() };
        parts.into_iter().map(part).collect()
    }

    /// Its clusters.
    pub fn clusters(&self) -> impl Iterator<Item = (&Document, &DatabaseCluster)> {
        self.documents.iter().filter_map(|document| match &document.resource {
            Resource::Cluster(cluster) => Some((document, cluster)),
            _ => None,
        })
    }

    /// Its Secret of that name.
    pub fn secret(&self, name: &str) -> Option<(&Document, &Secret)> {
        self.documents.iter().find_map(|document| match &document.resource {
            Resource::Secret(secret) if secret.metadata.name == name => Some((document, secret)),
            _ => None,
        })
    }

    fn add_file(
        &mut self,
        file: &str,
        bytes: &[u8],
        namespace: Namespaces<'_>,
    ) -> Result<(), Refusal> {
        let text = text::decode(file, bytes, MAX_FILE_BYTES)?;
        let before = self.documents.len() + self.deferred.len();
        let broken = |yaml::Broken { line, problem }| Refusal::of_file(file, line, problem);
        let nodes = yaml::parse(&text).map_err(broken)?;
        self.add_documents(file, nodes, namespace)?;
        if self.documents.len() + self.deferred.len() == before {
            return Err(Refusal::of_file(file, None, "holds no resource; is it the right file?"));
        }
        self.documents.sort_by_key(|document| match document.resource {
            Resource::Secret(_) => 0,
            Resource::Cluster(_) => 1,
            Resource::Operation(_) | Resource::Backup(_) | Resource::Database(_) => 2,
        });
        Ok(())
    }

    /// Stops reading once there are more faults than would be shown.
    fn add_documents(
        &mut self,
        file: &str,
        nodes: Vec<Node>,
        namespace: Namespaces<'_>,
    ) -> Result<(), Refusal> {
        let mut outcome = Ok(());
        for node in nodes {
            outcome = Refusal::all([outcome, self.add_document(file, node, namespace)]);
            if outcome.as_ref().is_err_and(Refusal::is_full) {
                break;
            }
        }
        outcome
    }

    fn add_document(
        &mut self,
        file: &str,
        node: Node,
        namespace: Namespaces<'_>,
    ) -> Result<(), Refusal> {
        let content = faults::read_past_faults(&node, |node| kinds::decode(node, namespace));
        match content.map_err(|invalid| Refusal::of_field(file, &node, invalid))? {
            Content::Resource(resource, trail) => {
                self.push(Document { resource, file: file.into(), node, trail }, namespace)
            }
            Content::List(items) => self.add_documents(file, items, namespace),
            Content::SolrBackup => {
                self.deferred.push((file.into(), node));
                Ok(())
            }
        }
    }

    /// Converts what had to wait for the whole input. Gives the notes of every conversion.
    fn finish(&mut self, namespace: Namespaces<'_>) -> Result<Vec<String>, Refusal> {
        let mut all: Vec<_> = self.documents.iter().flat_map(Document::notes).collect();
        for (file, node) in std::mem::take(&mut self.deferred) {
            // A cluster that the user wrote as ours is never added to.
            let clouds = self.documents.iter_mut().filter_map(|it| match &mut it.resource {
                Resource::Cluster(cluster) if solr::is_cloud(&it.node) => Some(cluster),
                _ => None,
            });
            let converted = solr::convert_backup(&node, namespace, clouds);
            let (backup, trail) = converted.map_err(|it| Refusal::of_field(&file, &node, it))?;
            all.extend(notes(&file, &node, &trail));
            if let Some(resource) = backup.map(Resource::Backup) {
                self.push(Document { resource, file, node, trail }, namespace)?;
            }
        }
        Ok(all)
    }

    fn push(&mut self, document: Document, namespace: Namespaces<'_>) -> Result<(), Refusal> {
        let (kind, metadata) = kinds::identify(&document.resource);
        let is_twin = |other: &&Document| {
            let (other_kind, other) = kinds::identify(&other.resource);
            other_kind == kind
                && other.name == metadata.name
                && namespace.are_alike(&other.namespace, &metadata.namespace)
        };
        if let Some(Document { file, node, .. }) = self.documents.iter().find(is_twin) {
            let title = document.title();
            let problem = format!("{title} is also defined at {file}:{}; keep one", node.line);
            return Err(document.refuse(Invalid::new("metadata.name", problem)));
        }
        self.documents.push(document);
        Ok(())
    }
}
