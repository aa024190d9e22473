//! The cluster's certificates and kubeconfigs.

use std::path::PathBuf;

use anyhow::Result;
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use serde_json::json;

use super::network::{API_PORT, API_SERVICE, DOMAIN, HUB, node_address};
use super::site::Site;
use crate::kubernetes::NODES;

pub const ADMIN: &str = "admin";
pub const PROXY: &str = "proxy";
/// The one context of each kubeconfig.
pub const CONTEXT: &str = "lab";

pub fn kubeconfig(site: &Site, identity: &str) -> PathBuf {
    site.path(format!("pki/{identity}.kubeconfig"))
}

pub fn kubeconfig_flag(site: &Site, identity: &str) -> String {
    format!("--kubeconfig={}", kubeconfig(site, identity).display())
}

/// The path of a file such as `ca.crt` or `node1.key`.
pub fn file(site: &Site, name: &str) -> String {
    site.path("pki").join(name).display().to_string()
}

/// Makes an authority, the key that signs service accounts' tokens, and every identity.
pub fn issue(site: &Site) -> Result<()> {
    let tokens = KeyPair::generate()?;
    site.write("pki/tokens.key", tokens.serialize_pem())?;
    site.write("pki/tokens.pub", tokens.public_key_pem())?;

    let (mut params, key) = (CertificateParams::default(), KeyPair::generate()?);
    params.distinguished_name.push(DnType::CommonName, "Quorate lab");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    site.write("pki/ca.crt", params.self_signed(&key)?.pem())?;
    let authority = Authority { site, issuer: Issuer::new(params, key) };

    let service = "kubernetes.default.svc";
    let api_names = [HUB, API_SERVICE, service, &format!("{service}.{DOMAIN}")].map(String::from);
    authority.certify("api", "kube-apiserver", "lab", &api_names)?;
    authority.certify(ADMIN, "admin", "system:masters", &[])?;
    authority.certify(PROXY, "system:kube-proxy", "lab", &[])?;
    NODES.iter().enumerate().try_for_each(|(index, node)| {
        let user = format!("system:node:{node}");
        authority.certify(node, &user, "system:nodes", &[node_address(index)])
    })
}

struct Authority<'a> {
    site: &'a Site,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority<'_> {
    fn certify(&self, identity: &str, user: &str, group: &str, names: &[String]) -> Result<()> {
        let (site, key) = (self.site, KeyPair::generate()?);
        let mut params = CertificateParams::new(names)?;
        params.distinguished_name.push(DnType::CommonName, user);
        params.distinguished_name.push(DnType::OrganizationName, group);
        params.extended_key_usages = vec![ServerAuth, ClientAuth];
        let certificate = params.signed_by(&key, &self.issuer)?.pem();
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": CONTEXT,
            "contexts": [{ "name": CONTEXT, "context": { "cluster": CONTEXT, "user": identity } }],
            "clusters": [{ "name": CONTEXT, "cluster": {
                "server": format!("https://{HUB}:{API_PORT}"),
                "certificate-authority": file(site, "ca.crt"),
            }}],
            "users": [{ "name": identity, "user": {
                "client-certificate": site.write(&format!("pki/{identity}.crt"), certificate)?,
                "client-key": site.write(&format!("pki/{identity}.key"), key.serialize_pem())?,
            }}],
        });
        Ok(std::fs::write(kubeconfig(site, identity), config.to_string())?)
    }
}
