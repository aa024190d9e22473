//! How clients reach a SolrCloud, and how they log in.

use quorate_api::{EngineProfile, Invalid, Metadata, ServiceSpec, Services, Tls};
use serde::Deserialize;

use super::OPERATOR;
use crate::foreign::{Field, Section};

const OWN_CERTIFICATE: &str = "members get certificates from the cluster's own CA";
const NO_INGRESS: &str = "Quorate makes no Ingress or DNS name; point your own at the -rw Service";

#[derive(Deserialize)]
enum Authentication {
    Basic,
}

#[derive(Deserialize)]
enum ClientAuth {
    None,
    Want,
    Need,
}

/// The Secret with the administrator's password, if the user brings one.
pub fn admin_secret(field: &Field<'_>, cloud: &Metadata) -> Result<Option<String>, Invalid> {
    let security = field.section()?;
    security.get("authenticationType").read::<Authentication>()?;
    security.drop_with_note(&[
        ("bootstrapSecurityJson", "Quorate writes security.json; add users and rules through Solr"),
        ("probesRequireAuth", "probes go to the member's agent, not to Solr"),
    ]);
    let secret = security.get("basicAuthSecret");
    let name = secret.becomes("spec.adminSecretName").text()?;
    let generated = format!("the administrator, in the Secret {}-admin", cloud.name);
    match &name {
        Some(_) => secret.note("becomes the administrator, who may do everything"),
        None if field.is_given() => field.note(format!("the only account is {generated}")),
        None => field.note(format!("basic authentication is always on; log in as {generated}")),
    }
    Ok(name)
}

/// Converts the TLS settings. HTTPS stays required, but with a certificate from the cluster's own
/// CA.
pub fn tls(spec: &Section<'_>) -> Result<Option<Tls>, Invalid> {
    spec.get("solrClientTLS").drop_with_note(OWN_CERTIFICATE);
    let field = spec.get("solrTLS");
    let tls = field.section()?;
    let clients = tls.get("clientAuth");
    match clients.read()? {
        Some(ClientAuth::Need) => {
            let problem = "Quorate asks clients for a password, not a certificate; remove this if \
                           that is enough";
            return Err(clients.refusal(problem));
        }
        Some(ClientAuth::Want) => clients.drop_with_note("clients are not asked for a certificate"),
        Some(ClientAuth::None) | None => {}
    }
    let stores = ["pkcs12Secret", "mountedTLSDir", "trustStoreSecret"];
    let passwords = ["keyStorePasswordSecret", "trustStorePasswordSecret"];
    let switches = ["checkPeerName", "verifyClientHostname", "restartOnTLSSecretUpdate"];
    for key in stores.into_iter().chain(passwords).chain(switches) {
        tls.get(key).drop_with_note(OWN_CERTIFICATE);
    }
    if field.is_given() {
        field.note("becomes tls.required; clients have to trust the cluster's own CA");
    }
    Ok(field
        .becomes("spec.tls.required")
        .is_given()
        .then_some(Tls { secret_name: None, required: true }))
}

/// Converts the Service options. The Solr operator's common Service becomes the read-write Service.
pub fn services(
    spec: &Section<'_>,
    objects: &Section<'_>,
    profile: &EngineProfile,
) -> Result<Option<Services>, Invalid> {
    let addresses = spec.get("solrAddressability").section()?;
    addresses
        .drop_with_note(&[("external", NO_INGRESS), ("kubeDomain", "Quorate needs no domain")]);
    for port in [addresses.get("podPort"), addresses.get("commonServicePort")] {
        if port.read::<u16>()?.is_some_and(|port| port != profile.port) {
            port.drop_with_note(&format!("members and Services listen on {}", profile.port));
        }
    }
    objects.drop_with_note(&[
        ("ingressOptions", NO_INGRESS),
        ("headlessServiceOptions", "the members' Service takes no options"),
        ("nodeServiceOptions", "a member has no Service of its own"),
    ]);
    const PLAIN: &str = "a Service takes only a name, a type and annotations";
    let common = objects.get("commonServiceOptions").section()?;
    common.drop_with_note(&[("labels", PLAIN), ("sessionAffinityConfig", PLAIN)]);
    if common.get("sessionAffinity").text()?.is_some_and(|affinity| affinity != "None") {
        common.get("sessionAffinity").drop_with_note(PLAIN);
    }
    let annotations = common.get("annotations");
    let annotations = OPERATOR
        .without_operator_keys(annotations.becomes("spec.services.readWrite.annotations"))?;
    Ok((!annotations.is_empty()).then(|| Services {
        read_write: Some(ServiceSpec { annotations, ..ServiceSpec::default() }),
        read_only: None,
    }))
}
