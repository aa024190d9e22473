//! A cloud's `backupRepositories` become `spec.solr.repositories`.

use quorate_api::{Credentials, Destination, Invalid, Metadata, Repository, Scheme};

use super::pods::Pod;
use crate::foreign::{Field, Section};

/// Volumes are mounted below this, each by its repository's name.
const MOUNTS: &str = "/mnt/repositories";
/// The Solr operator's default location in a volume.
const IN_VOLUME: &str = "/backups";

const S3_KEYS: [(&str, &str); 3] = [
    ("accessKeyIdSecret", "AWS_ACCESS_KEY_ID"),
    ("secretAccessKeySecret", "AWS_SECRET_ACCESS_KEY"),
    ("sessionTokenSecret", "AWS_SESSION_TOKEN"),
];
const GCS_KEYS: [(&str, &str); 1] = [("gcsCredentialSecret", "GOOGLE_SERVICE_ACCOUNT_KEY")];

/// Converts the repositories, and mounts those that are volumes in `pod`.
pub fn convert(
    list: &Field<'_>,
    cloud: &Metadata,
    pod: &mut Pod,
) -> Result<Vec<Repository>, Invalid> {
    let mut repositories = Vec::new();
    for (index, item) in list.becomes("spec.solr.repositories").items()?.iter().enumerate() {
        let fields = item.section()?;
        let ours = format!("spec.solr.repositories[{index}]");
        let name = fields.get("name").becomes(format!("{ours}.name")).required()?;
        let ours = format!("{ours}.destination");
        let [s3, gcs, volume] = ["s3", "gcs", "volume"].map(|kind| fields.get(kind));
        let destination = match [&s3, &gcs, &volume].map(Field::is_given) {
            [true, false, false] => of_s3(&s3.becomes(&ours).section()?, &ours)?,
            [false, true, false] => of_gcs(&gcs.section()?, &ours)?,
            [false, false, true] => {
                let fields = volume.section()?;
                let path = format!("{MOUNTS}/{name}");
                let folder = match path_segments(&fields.get("directory"))? {
                    given if given.is_empty() => format!("cloud/{}", cloud.name),
                    given => format!("cloud{given}"),
                };
                pod.mount_repository(index, &fields.get("source"), &folder, &path)?;
                volume.note("carried, but no owner is changed: Solr's user needs to write there");
                Destination { url: format!("file://{path}{IN_VOLUME}"), ..Destination::default() }
            }
            _ => return Err(item.refusal("needs exactly one of s3, gcs and volume")),
        };
        repositories.push(Repository { name, destination });
    }
    Ok(repositories)
}

/// A backup's `location` takes the place of its repository's own.
pub fn relocate(usual: &Destination, location: &Field<'_>) -> Result<Destination, Invalid> {
    if location.text()?.is_none() {
        return Ok(usual.clone());
    }
    let root = match usual.url.strip_suffix(IN_VOLUME).filter(|_| usual.is_folder()) {
        Some(mount) => mount.to_owned(),
        None => usual.url.split('/').take(3).collect::<Vec<_>>().join("/"),
    };
    Ok(Destination { url: root + &path_segments(location)?, ..usual.clone() })
}

fn of_s3(s3: &Section<'_>, ours: &str) -> Result<Destination, Invalid> {
    s3.get("proxyUrl")
        .forbid("Quorate reaches a store directly; remove this, or give an endpoint")?;
    let credentials = s3.get("credentials").section()?;
    let secret_name = secret(&credentials, Scheme::S3, &S3_KEYS, ours)?;
    let file = credentials.get("credentialsFileSecret");
    if secret_name.is_some() {
        let needed = S3_KEYS[..2].iter().map(|(key, _)| credentials.get(key));
        needed.filter(|field| !field.is_given()).try_for_each(|field| Err(field.missing()))?;
        file.drop_with_note("the keys beside it are used");
    } else {
        file.forbid(
            "Quorate reads no credentials file; give accessKeyIdSecret and secretAccessKeySecret",
        )?;
    }
    Ok(Destination {
        url: url("s3", s3, ours)?,
        secret_name,
        endpoint: s3.get("endpoint").text()?,
        region: s3.get("region").text()?,
    })
}

fn of_gcs(gcs: &Section<'_>, ours: &str) -> Result<Destination, Invalid> {
    let secret_name = secret(gcs, Scheme::Gs, &GCS_KEYS, ours)?;
    Ok(Destination { url: url("gs", gcs, ours)?, secret_name, ..Destination::default() })
}

fn url(scheme: &str, store: &Section<'_>, ours: &str) -> Result<String, Invalid> {
    let bucket = store.get("bucket");
    let name = bucket.becomes(format!("{ours}.url")).required()?;
    if name.contains('/') {
        return Err(bucket.refusal("give only the bucket's name, and a path in baseLocation"));
    }
    Ok(format!("{scheme}://{name}{}", path_segments(&store.get("baseLocation"))?))
}

/// Normalises a path to have a slash before each segment. Refuses characters that have another
/// meaning in a URL.
fn path_segments(path: &Field<'_>) -> Result<String, Invalid> {
    let text = path.text()?.unwrap_or_default();
    if text.contains(['%', '?', '#', '\\', ':']) || text.split('/').any(|segment| segment == "..") {
        return Err(path.refusal("write a plain path, with no \"..\" and none of % ? # \\ :"));
    }
    let segments = text.split('/').filter(|segment| !["", "."].contains(segment));
    Ok(segments.flat_map(|segment| ["/", segment]).collect())
}

/// The one Secret that the references in `section` name. Quorate finds credentials by the names of
/// their keys, so a key with an unknown name is refused.
fn secret(
    section: &Section<'_>,
    scheme: Scheme,
    keys: &[(&'static str, &str)],
    ours: &str,
) -> Result<Option<String>, Invalid> {
    let mut found = None;
    for (field, usual) in keys.iter().filter(|(field, _)| section.get(field).is_given()) {
        let reference = section.get(field).section()?;
        reference.get("optional").drop_with_note("a backup needs the Secret");
        let name = reference.get("name");
        let key = reference.get("key");
        let written = name.becomes(format!("{ours}.secretName")).required()?;
        if *found.get_or_insert_with(|| written.clone()) != written {
            return Err(
                name.refusal("a store has one Secret; put all of its keys into the same one")
            );
        }
        let written = key.required()?;
        let probe = keys.iter().map(|(_, usual)| (*usual, "other")).chain([(&*written, "this")]);
        let picked = Credentials::pick(scheme, probe);
        if !picked
            .is_ok_and(|credentials| credentials.0.get(*usual).is_some_and(|value| value == "this"))
        {
            let problem = format!("Quorate would not find it; call it {usual}, in the Secret too");
            return Err(key.refusal(problem));
        }
    }
    Ok(found)
}
