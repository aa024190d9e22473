//! Converts a SolrCloud's image and server settings.

use quorate_api::{EngineProfile, Invalid, Settings};

use crate::fields::scalar;
use crate::foreign::{Field, Section};

const THEIR_TAG: &str = "9.10.0";
const THEIR_HEAP_MIB: u64 = 2048;

/// The cluster's `version`, and its `image` unless that is the stock image of the version.
pub fn release(
    image: &Section<'_>,
    profile: &EngineProfile,
) -> Result<(Option<String>, Option<String>), Invalid> {
    let repository = image.get("repository");
    let tag = image.get("tag");
    let given = tag.becomes("spec.version").text()?;
    let is_stock = |name: &str| {
        name.trim_start_matches("docker.io/").trim_start_matches("library/") == profile.image
    };
    let own = repository.text()?.filter(|name| !is_stock(name));
    let usual = if own.is_some() { THEIR_TAG } else { profile.series[0] };
    let written = given.unwrap_or_else(|| usual.into());
    let source = if own.is_some() { &repository } else { &tag };
    source.becomes("spec.image");
    let mut version = written.split(['-', '_', '@']).next().map(str::to_owned);
    if own.is_some() && !written.starts_with(|first: char| first.is_ascii_digit()) {
        tag.note(format!("names no version, so the image has to hold Solr {}", profile.series[0]));
        version = None;
    }
    if version.as_deref() == Some("") {
        return Err(tag.refusal(format!("names no version; write it like {THEIR_TAG}")));
    }
    let is_usual = own.is_none() && version.as_ref() == Some(&written);
    let name = format!("{}:{written}", own.as_deref().unwrap_or(profile.image));
    Ok((version, (!is_usual).then_some(name)))
}

/// The server's system properties. As in Java, the last of two with one name counts.
pub fn parameters(spec: &Section<'_>, profile: &EngineProfile) -> Result<Settings, Invalid> {
    let mut parameters = Settings::new();
    let libraries = spec.get("additionalLibs").read::<Vec<String>>()?.map(|paths| paths.join(","));
    let level = spec.get("solrLogLevel").text()?;
    for (name, value) in [("solr.sharedLib", libraries), ("solr.log.level", level)] {
        parameters
            .extend(value.filter(|text| !text.is_empty()).map(|text| (name.into(), scalar(text))));
    }
    for field in [spec.get("solrZkOpts"), spec.get("solrOpts")] {
        field.becomes("spec.parameters");
        for option in field.text()?.unwrap_or_default().split_whitespace() {
            // No message shows a value: it may be a password.
            let (flag, value) = option.split_once('=').unwrap_or((option, ""));
            let refuse = |why: &str| field.refusal(format!("{}: {why}", flag.escape_debug()));
            if option.contains(['"', '\'']) {
                return Err(refuse(
                    "quotes may or may not be part of the value; remove the option, convert, and \
                     add it to spec.parameters",
                ));
            }
            let Some(name) = flag.strip_prefix("-D") else {
                if !flag.starts_with('-') {
                    return Err(field.refusal("has a word that is no option; write -Dname=value"));
                }
                let flag = flag.escape_debug();
                field.note(format!("{flag} is not carried: only -Dname=value is"));
                continue;
            };
            if option.contains("$(") {
                return Err(refuse("Quorate puts no variable into a parameter; write the value"));
            }
            let value = scalar(value.to_owned());
            if let Some(why) = (profile.refuse_parameter)(name, &value) {
                return Err(refuse(&why));
            }
            field.becomes(format!("spec.parameters.{name}"));
            parameters.insert(name.to_owned(), value);
        }
    }
    Ok(parameters)
}

/// The variables of Solr's start script that Quorate leaves to the pod, with their values.
pub fn variables(spec: &Section<'_>) -> Result<[(&'static str, String); 2], Invalid> {
    let modules: Vec<String> = spec.get("solrModules").read()?.unwrap_or_default();
    let tuning = spec.get("solrGCTune").text()?.unwrap_or_default();
    Ok([("SOLR_MODULES", modules.join(",")), ("GC_TUNE", tuning)])
}

/// Notes how the heap's size changes. The Solr operator has a default size, so this matters even
/// when the field is absent.
pub fn compare_heap(java: &Field<'_>, memory_bytes: Option<u64>) -> Result<(), Invalid> {
    let heap = memory_bytes.map(|bytes| (bytes >> 20) / 2);
    let ours = match heap {
        Some(heap) => format!("the heap is half of a member's memory, so {heap} MiB"),
        None => "the heap is half of a member's memory limit, and 512 MiB without one".to_owned(),
    };
    match java.text()? {
        Some(_) => java.note(format!("not carried: {ours}")),
        None if heap == Some(THEIR_HEAP_MIB) => {}
        None => java.note(format!("its default of -Xmx2g is not carried: {ours}")),
    }
    Ok(())
}
