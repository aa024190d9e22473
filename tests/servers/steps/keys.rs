//! A user's own Secrets, and what servers make of them.

use std::io::Write;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use quorate_harness::{Cluster, Engine, Platform};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};

pub fn secret(name: &str, values: Value) -> String {
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values});
    format!("{secret}\n---\n")
}

/// Somebody else's certificate authority, which signs through an intermediate one.
pub struct Issuer {
    pub root: String,
    intermediate: CertifiedIssuer<'static, KeyPair>,
}

impl Issuer {
    pub fn new() -> Result<Self> {
        let named = |name| {
            let mut params = CertificateParams::default();
            params.distinguished_name.push(DnType::CommonName, name);
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params
        };
        let root = CertifiedIssuer::self_signed(named("root"), KeyPair::generate()?)?;
        let intermediate = CertifiedIssuer::signed_by(named("below"), KeyPair::generate()?, &root)?;
        Ok(Self { root: root.pem(), intermediate })
    }

    /// The Secret named tls, with a new certificate for these hosts.
    pub fn secret(&self, hosts: &[&str]) -> Result<String> {
        self.lasting(Duration::from_hours(90 * 24), hosts)
    }

    pub fn lasting(&self, life: Duration, hosts: &[&str]) -> Result<String> {
        let key = KeyPair::generate()?;
        let mut params =
            CertificateParams::new(Vec::from_iter(hosts.iter().map(|host| host.to_string())))?;
        params.distinguished_name.push(DnType::CommonName, hosts[0]);
        params.not_after = (SystemTime::now() + life).into();
        let chain = params.signed_by(&key, &self.intermediate)?.pem() + &self.intermediate.pem();
        Ok(secret(
            "tls",
            json!({"tls.crt": chain, "tls.key": key.serialize_pem(), "ca.crt": self.root}),
        ))
    }
}

/// Logs in with the engine's own client, which verifies the server by this authority and its host.
pub fn verify_as_client(shop: &Cluster<impl Platform>, authority: &str) -> Result<()> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(authority.as_bytes())?;
    let (engine, path) = (shop.platform().engine(), file.path().display());
    let [mode, trusted] = match engine {
        Engine::Postgres => {
            ["-d".into(), format!("dbname=postgres sslmode=verify-full sslrootcert={path}")]
        }
        Engine::MariaDb => ["--ssl-verify-server-cert".into(), format!("--ssl-ca={path}")],
        _ => ["--ssl-mode=VERIFY_IDENTITY".to_owned(), format!("--ssl-ca={path}")],
    };
    let answer =
        shop.run("connect", &["--", &mode, &trusted, engine.execute_option(), "SELECT 6 * 7"])?;
    ensure!(answer.contains("42"), "{answer}");
    Ok(())
}

/// Checks that every member takes the administrator's present password, and none that earlier one.
pub fn expect_new_password(shop: &Cluster<impl Platform>, earlier: &str) -> Result<()> {
    for member in shop.status()?.members {
        let mut login = shop.direct(&member.name)?;
        login.connect()?;
        login.password = earlier.to_owned();
        assert!(login.connect().is_err(), "{} takes the earlier password", member.name);
    }
    Ok(())
}
