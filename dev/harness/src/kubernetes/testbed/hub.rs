//! The control plane and DNS, as plain processes on the hub.

use crate::{Process, eventually};
use anyhow::Result;

use super::network::{API_PORT, DOMAIN, HUB, SERVICES};
use super::pki::{ADMIN, CONTEXT};
use super::site::Site;
use super::{audit, network, node, pki};
use crate::kubernetes::NODES;

const API_SERVER: &str = "kube-apiserver";
const ETCD: &str = "http://127.0.0.1:2379";

/// Starts etcd and the API server.
pub fn start_api(site: &Site) -> Result<()> {
    let hub = site.hub();
    network::build_bridge(&hub)?;
    // A lone member has nobody to hear from, so a short election only makes it start sooner.
    let settings = format!(
        "--logger=zap --listen-client-urls={ETCD} --advertise-client-urls={ETCD}
         --heartbeat-interval=50 --election-timeout=500"
    );
    hub.start("etcd", &settings, &[format!("--data-dir={}", hub.path("etcd").display())])?;
    start_api_server(site)
}

pub fn start_controllers(site: &Site) -> Result<()> {
    let hub = site.hub();
    let (alone, admin) =
        ("--leader-elect=false --secure-port=0", pki::kubeconfig_flag(site, ADMIN));
    let flags = [
        admin.clone(),
        format!("--root-ca-file={}", pki::file(site, "ca.crt")),
        format!("--service-account-private-key-file={}", pki::file(site, "tokens.key")),
        // It would make the default one, on the host's disk.
        "--flex-volume-plugin-dir=/run/flex".to_owned(),
        // Or all controllers would share one client's rate limit and the administrator's rights.
        "--use-service-account-credentials".to_owned(),
    ];
    hub.start("kube-controller-manager", alone, &flags)?;
    hub.start("kube-scheduler", alone, &[admin])?;
    hub.start("coredns", "-conf", &[hub.write("Corefile", corefile(site))?])
}

/// Lets commands and tests reach Services. It acts as a node's proxy, but only reads that Node.
pub fn start_proxy(site: &Site) -> Result<()> {
    node::start_proxy(&site.hub(), NODES[0])
}

pub fn start_api_server(site: &Site) -> Result<()> {
    let hub = site.hub();
    if hub.process(API_SERVER).is_err() {
        let settings = format!(
            "--etcd-servers={ETCD} --bind-address={HUB} --advertise-address={HUB}
             --secure-port={API_PORT} --service-cluster-ip-range={SERVICES}
             --authorization-mode=Node,RBAC --kubelet-preferred-address-types=InternalIP
             --enable-admission-plugins=NodeRestriction,PodSecurity,OwnerReferencesPermissionEnforcement
             --service-account-issuer=https://kubernetes.default.svc.{DOMAIN}"
        );
        let files = [
            ("client-ca-file", "ca.crt"),
            ("kubelet-certificate-authority", "ca.crt"),
            ("kubelet-client-certificate", "admin.crt"),
            ("kubelet-client-key", "admin.key"),
            ("service-account-key-file", "tokens.pub"),
            ("service-account-signing-key-file", "tokens.key"),
            ("tls-cert-file", "api.crt"),
            ("tls-private-key-file", "api.key"),
        ];
        let files = files.map(|(flag, name)| format!("--{flag}={}", pki::file(site, name)));
        hub.start(API_SERVER, &settings, &[&files[..], &audit::flags(site)?].concat())?;
    }
    eventually("the API server", || site.kubectl(&["get", "--raw=/readyz"])).map(drop)
}

pub fn api_server(site: &Site) -> Result<Process> {
    site.hub().process(API_SERVER)
}

/// Names outside the cluster do not exist, and resolvers are told so at once.
fn corefile(site: &Site) -> String {
    let kubeconfig = pki::kubeconfig(site, ADMIN);
    format!(
        r#"{DOMAIN} in-addr.arpa {{
            errors
            kubernetes {DOMAIN} in-addr.arpa {{
                kubeconfig "{}" {CONTEXT}
                pods insecure
            }}
        }}
        . {{
            template ANY ANY {{
                rcode NXDOMAIN
            }}
        }}
        "#,
        kubeconfig.display()
    )
}
