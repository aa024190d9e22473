//! Reads the files of a manifest into validated resources.

use std::collections::BTreeMap;
use std::path::PathBuf;

use quorate_api::{DatabaseCluster, Invalid, Resource, Secret};

use crate::document::{Document, conversion_notes};
use crate::kinds::{self, Content};
use crate::metadata::Namespaces;
use crate::refusal::Refusal;
use crate::yaml::{self, Node};
use crate::{all_errors, solr, text};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Converts one file to Quorate's resources, as the YAML documents that `quorate convert` prints.
pub fn convert(bytes: &[u8]) -> Result<Vec<String>, Box<dyn std::error::Error>> {
    let manifest =
        Manifest::parse("the file", bytes, Namespaces { flag: None, fallback: Some("") })?;
    Ok(manifest.documents.iter().map(Document::yaml).collect::<Result<_, _>>()?)
}

/// The resources of some files, in the order to apply them: Secrets, clusters, the rest.
#[derive(Default)]
pub struct Manifest {
    /// The resources. No two of one kind have the same name, or on Kubernetes the same name and
    /// namespace.
    pub documents: Vec<Document>,
    /// On Kubernetes, the namespace of all the documents. [`Manifest::split`] sets it.
    pub namespace: Option<String>,
    /// Each SolrBackup with its file's name. They are converted once every file has been read.
    deferred: Vec<(String, Node)>,
}

impl Manifest {
    /// Reads and validates every file; `-` is standard input. `note` is called for each field that
    /// a conversion dropped or changed, and must show it to the user.
    pub fn read(
        files: &[PathBuf],
        namespaces: Namespaces<'_>,
        note: impl FnMut(String),
    ) -> Result<Self, Refusal> {
        let mut manifest = Self::default();
        Refusal::all(files.iter().map(|path| {
            let (file, bytes) = text::read_limited(path, MAX_FILE_BYTES)?;
            manifest.add_file(&file, &bytes, namespaces)
        }))?;
        manifest.finish(namespaces)?.into_iter().for_each(note);
        Ok(manifest)
    }

    /// Reads and validates the contents of one file, and drops the notes of its conversions.
    pub fn parse(file: &str, bytes: &[u8], namespaces: Namespaces<'_>) -> Result<Self, Refusal> {
        let mut manifest = Self::default();
        manifest.add_file(file, bytes, namespaces)?;
        manifest.finish(namespaces)?;
        Ok(manifest)
    }

    /// Splits the manifest into parts in which a name identifies one resource. On Kubernetes that
    /// is one part for each namespace.
    pub fn split(self, namespaces: Namespaces<'_>) -> Vec<Self> {
        let mut parts = BTreeMap::<_, Vec<_>>::new();
        for document in self.documents {
            let (_, metadata) = kinds::identify(&document.resource);
            let namespace = namespaces.fallback.map(|_| metadata.namespace.clone());
            parts.entry(namespace).or_default().push(document);
        }
        let part = |(namespace, documents)| Self { documents, namespace, ..Self::default() };
        parts.into_iter().map(part).collect()
    }

    /// The manifest's clusters, each with its document.
    pub fn clusters(&self) -> impl Iterator<Item = (&Document, &DatabaseCluster)> {
        self.documents.iter().filter_map(|document| match &document.resource {
            Resource::Cluster(cluster) => Some((document, cluster)),
            _ => None,
        })
    }

    /// The manifest's Secret of that name, with its document.
    pub fn secret(&self, name: &str) -> Option<(&Document, &Secret)> {
        self.documents.iter().find_map(|document| match &document.resource {
            Resource::Secret(secret) if secret.metadata.name == name => Some((document, secret)),
            _ => None,
        })
    }

    pub(crate) fn add_file(
        &mut self,
        file: &str,
        bytes: &[u8],
        namespaces: Namespaces<'_>,
    ) -> Result<(), Refusal> {
        let text = text::decode(file, bytes, MAX_FILE_BYTES)?;
        let before = self.documents.len() + self.deferred.len();
        let refuse = |yaml::ParseError { line, problem }| Refusal::of_file(file, line, problem);
        let nodes = yaml::parse(&text).map_err(refuse)?;
        self.add_documents(file, nodes, namespaces)?;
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

    /// Adds documents until there are more errors than would be shown.
    fn add_documents(
        &mut self,
        file: &str,
        nodes: Vec<Node>,
        namespaces: Namespaces<'_>,
    ) -> Result<(), Refusal> {
        let mut outcome = Ok(());
        for node in nodes {
            outcome = Refusal::all([outcome, self.add_document(file, node, namespaces)]);
            if outcome.as_ref().is_err_and(Refusal::has_hidden_errors) {
                break;
            }
        }
        outcome
    }

    fn add_document(
        &mut self,
        file: &str,
        node: Node,
        namespaces: Namespaces<'_>,
    ) -> Result<(), Refusal> {
        let content = all_errors::read_reporting_all(&node, |node| kinds::decode(node, namespaces));
        match content.map_err(|invalid| Refusal::of_field(file, &node, invalid))? {
            Content::Resource(resource, provenance) => {
                self.push(Document { resource, file: file.into(), node, provenance }, namespaces)
            }
            Content::List(items) => self.add_documents(file, items, namespaces),
            Content::SolrBackup => {
                self.deferred.push((file.into(), node));
                Ok(())
            }
        }
    }

    /// Converts the deferred documents, and returns the notes of every conversion.
    pub(crate) fn finish(&mut self, namespaces: Namespaces<'_>) -> Result<Vec<String>, Refusal> {
        let mut all: Vec<_> = self.documents.iter().flat_map(Document::notes).collect();
        for (file, node) in std::mem::take(&mut self.deferred) {
            // A SolrBackup may change a converted SolrCloud, but never a DatabaseCluster that the
            // user wrote.
            let clouds =
                self.documents.iter_mut().filter_map(|document| match &mut document.resource {
                    Resource::Cluster(cluster) if solr::is_cloud(&document.node) => Some(cluster),
                    _ => None,
                });
            let converted = solr::convert_backup(&node, namespaces, clouds);
            let (backup, provenance) =
                converted.map_err(|invalid| Refusal::of_field(&file, &node, invalid))?;
            all.extend(conversion_notes(&file, &node, &provenance));
            if let Some(resource) = backup.map(Resource::Backup) {
                self.push(Document { resource, file, node, provenance }, namespaces)?;
            }
        }
        Ok(all)
    }

    fn push(&mut self, document: Document, namespaces: Namespaces<'_>) -> Result<(), Refusal> {
        let (kind, metadata) = kinds::identify(&document.resource);
        let is_duplicate = |other: &&Document| {
            let (other_kind, other) = kinds::identify(&other.resource);
            other_kind == kind
                && other.name == metadata.name
                && namespaces.share_names(&other.namespace, &metadata.namespace)
        };
        if let Some(Document { file, node, .. }) = self.documents.iter().find(is_duplicate) {
            let title = document.title();
            let problem = format!("{title} is also defined at {file}:{}; keep one", node.line);
            return Err(document.refuse(Invalid::new("metadata.name", problem)));
        }
        self.documents.push(document);
        Ok(())
    }
}
