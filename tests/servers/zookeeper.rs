//! ZooKeeper by itself.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use anyhow::{Context, Result, ensure};
use quorate_api::Phase;
use quorate_harness::{Cluster, Engine, Fault, Folder, Login, eventually};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tokio::runtime::Runtime;
use zookeeper_client::{Acls, Client, CreateMode};

use crate::steps::keys::Issuer;
use crate::steps::{expect_metrics_of_ready_cluster, in_folder};

fn with_client<T>(cluster: &Cluster, work: impl AsyncFnOnce(Client) -> Result<T>) -> Result<T> {
    as_login(cluster.read_write()?, work)
}

fn as_login<T>(login: Login, work: impl AsyncFnOnce(Client) -> Result<T>) -> Result<T> {
    let (digest, address) =
        (format!("{}:{}", login.username, login.password), login.address.to_string());
    Runtime::new()?.block_on(async {
        work(Client::connector().with_auth("digest", digest.as_bytes()).connect(&address).await?)
            .await
    })
}

/// Reads a node as that login.
pub fn read_node(login: &Login, path: &str) -> Result<Vec<u8>> {
    as_login(login.clone(), async |client| Ok(client.get_data(path).await?.0))
}

/// Replaces a node's data as that login.
pub fn write_node(login: &Login, path: &str, data: &[u8]) -> Result<()> {
    as_login(login.clone(), async |client| Ok(client.set_data(path, data, None).await.map(drop)?))
}

/// Makes a node as soon as the ensemble takes one, and checks that it has all earlier ones.
fn write_and_check(cluster: &Cluster, written: &mut BTreeSet<String>) -> Result<()> {
    let (name, all) = eventually("a write", || {
        with_client(cluster, async |client| {
            let options = CreateMode::PersistentSequential.with_acls(Acls::creator_all());
            let (_, number) = client.create("/n", b"", &options).await?;
            Ok((format!("n{number}"), BTreeSet::from_iter(client.list_children("/").await?)))
        })
    })?;
    written.insert(name);
    assert_eq!(&*written - &all, BTreeSet::new());
    Ok(())
}

fn voters(cluster: &Cluster) -> Result<usize> {
    let list = with_client(cluster, async |client| Ok(client.get_config().await?.0))?;
    Ok(String::from_utf8(list)?.matches(":participant").count())
}

fn wipe(cluster: &Cluster, members: &[&str]) -> Result<()> {
    let lost = cluster.events("DiskLost")?.len() + members.len();
    let outages: Result<Vec<_>> = members.iter().map(|member| cluster.stop(member)).collect();
    for (outage, member) in outages?.into_iter().zip(members) {
        outage.end_with_wiped_disk(&cluster.volume(member))?;
    }
    cluster
        .wait_until("it to notice", |_| {
            cluster.events("DiskLost").is_ok_and(|events| events.len() == lost)
        })
        .map(drop)
}

fn the_earlier_password_loses_its_nodes(zk: &Cluster, written: &BTreeSet<String>) -> Result<()> {
    let (earlier, path) = (zk.read_write()?, format!("/{}", written.first().context("no node")?));
    zk.run("rotate-passwords", &[])?;
    let read = |login| as_login(login, async |client| Ok(client.get_data(&path).await.err()));
    assert_eq!(
        [read(earlier)?, read(zk.read_write()?)?],
        [Some(zookeeper_client::Error::NoAuth), None]
    );
    Ok(())
}

/// What a server says of itself.
fn state(mut stream: impl Read + Write) -> Result<String> {
    stream.write_all(b"srvr")?;
    let mut answer = Vec::new();
    // ZooKeeper closes the connection without TLS's closing message.
    stream.read_to_end(&mut answer).ok();
    Ok(String::from_utf8_lossy(&answer).into_owned())
}

fn state_over_tls(address: &str, authority: &str) -> Result<String> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(authority.as_bytes())?)?;
    #[expect(deprecated, reason = "there is only one provider")]
    let config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let client = ClientConnection::new(config.into(), "127.0.0.1".try_into()?)?;
    state(StreamOwned::new(client, TcpStream::connect(address)?))
}

/// The leader's quorum and election ports each turn away a caller without TLS, for that reason.
fn members_speak_only_tls(folder: &Folder, zk: &Cluster) -> Result<()> {
    let refusals = || {
        let count = |(_, log): (_, String)| log.matches("Blocked insecure connection").count();
        folder.logs().into_iter().map(count).sum::<usize>()
    };
    let [high, low] = zk.direct(&zk.primary()?)?.address.port.to_be_bytes();
    for port in [7462, 7463] {
        let before = refusals();
        let mut stream = TcpStream::connect((Ipv4Addr::new(127, 46, high, low), port))?;
        stream.write_all(&[0, 0, 0, 11, 0, 0, 0, 0])?;
        eventually("the refusal", || {
            ensure!(refusals() > before, "port {port} has not refused it");
            Ok(())
        })?;
    }
    Ok(())
}

#[tier(Full)]
fn an_ensemble_that_requires_tls_elects_over_it_and_takes_a_new_certificate_as_it_runs()
-> Result<()> {
    in_folder(Engine::ZooKeeper, |folder| {
        let zk = &Cluster::new(&*folder, "zk");
        folder.up(&zk.manifest(&["members: 2", "tls: {required: true}"]))?;
        let (issuer, servers) = (Issuer::new()?, zk.servers()?);
        let spec = zk.manifest(&["members: 2", "tls: {required: true, secretName: tls}"]);
        folder.apply(&(issuer.secret(&["127.0.0.1"])? + &spec))?;
        assert_eq!(zk.servers()?, servers);

        let address = zk.direct(&zk.primary()?)?.address.to_string();
        assert!(state_over_tls(&address, &issuer.root)?.contains("Mode: leader"));
        let mut plain = TcpStream::connect(&address)?;
        plain.write_all(b"srvr")?;
        assert!(!state(plain)?.contains("Mode"));
        Ok(())
    })
}

#[tier(Local)]
fn an_ensemble_keeps_its_writes_through_faults_and_changes() -> Result<()> {
    in_folder(Engine::ZooKeeper, |folder| {
        folder.up(include_str!("../../examples/zookeeper.yaml"))?;
        let (zk, written) = (&Cluster::new(&*folder, "zk"), &mut BTreeSet::new());
        let ready = || zk.wait_until("it to be Ready", |status| status.phase == Phase::Ready);
        write_and_check(zk, written)?;
        let stranger = Runtime::new()?.block_on(async {
            let client = Client::connect(&zk.read_write()?.address.to_string()).await?;
            anyhow::Ok(
                client
                    .create("/x", b"", &CreateMode::Persistent.with_acls(Acls::anyone_all()))
                    .await
                    .err(),
            )
        })?;
        assert_eq!(stranger, Some(zookeeper_client::Error::NoAuth));
        expect_metrics_of_ready_cluster(zk)?;
        members_speak_only_tls(folder, zk)?;
        let (address, authority) = (zk.read_write()?.address, zk.run("credentials", &["--ca"])?);
        assert!(state_over_tls(&address.to_string(), &authority)?.contains("Mode: "));

        zk.inject(&zk.primary()?, Fault::ServerKilled)?;
        write_and_check(zk, written)?;
        zk.run("scale", &["5"])?;
        assert_eq!(voters(zk)?, 5);
        write_and_check(zk, written)?;
        zk.run("scale", &["3", "--yes"])?;
        assert_eq!(voters(zk)?, 3);

        let leader = zk.primary()?;
        zk.run("set", &["maxSessionTimeout=45000"])?;
        assert_eq!(zk.restarted()?.last(), Some(&leader));
        the_earlier_password_loses_its_nodes(zk, written)?;
        wipe(zk, &["zk-0"])?;
        ready()?;
        write_and_check(zk, written)?;

        // The two empty disks must not elect one of themselves.
        wipe(zk, &["zk-0", "zk-2"])?;
        zk.wait_until("it to ask for a decision", |status| {
            status.message.contains("quorate recover zk --from zk-1")
        })?;
        eventually("the empty servers to have written their epochs", || {
            let epoch = |member| zk.volume(member).join("data/version-2/acceptedEpoch");
            Ok(["zk-0", "zk-2"]
                .into_iter()
                .try_for_each(|member| epoch(member).metadata().map(drop))?)
        })?;
        zk.run("recover", &["--from", "zk-1", "--accept-data-loss", "--yes"])?;
        ready()?;
        write_and_check(zk, written)
    })
}
