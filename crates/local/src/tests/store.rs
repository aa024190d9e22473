use std::os::unix::fs::PermissionsExt;

use quorate_api::{
    ClusterStatus, DatabaseBackup, DatabaseOperation, Event, EventType, LogicalDatabase, Phase,
};
use quorate_operator::{Applied, StoreError, Watched};

use super::*;
use crate::FolderError;

fn operation(name: &str, spec: serde_json::Value) -> Resource {
    let operation = json!({"metadata": {"name": name}, "spec": spec});
    Resource::Operation(serde_json::from_value::<DatabaseOperation>(operation).unwrap())
}

fn with_message(mut cluster: DatabaseCluster, message: &str) -> DatabaseCluster {
    cluster.status = Some(ClusterStatus { message: message.to_owned(), ..Default::default() });
    cluster
}

fn event(message: String) -> Event {
    Event { time: jiff::Timestamp::now(), kind: EventType::Normal, reason: "Test".into(), message }
}

#[tokio::test]
async fn only_a_change_of_spec_raises_the_generation_and_no_apply_touches_the_status() {
    let TempFolder { folder, .. } = &TempFolder::new();
    let store = folder.store();
    let created = applied(folder, with_message(cluster("shop"), "from the manifest")).await;
    assert_eq!((created.metadata.namespace.as_str(), &created.status), ("default", &None));
    let reported = store.swap_status(&with_message(created, "kept")).await.unwrap();

    let mut wanted = cluster("shop");
    assert_eq!(store.apply(&Resource::Cluster(wanted.clone())).await.unwrap(), Applied::Unchanged);
    assert_eq!(store.list::<DatabaseCluster>().await.unwrap(), std::slice::from_ref(&reported));
    wanted.metadata.labels.insert("team".into(), "a".into());
    assert_eq!(applied(folder, wanted.clone()).await.metadata.generation, Some(1));
    wanted.spec.members = 5;
    let scaled = applied(folder, wanted).await;
    assert_eq!(scaled.metadata.generation, Some(2));
    assert_eq!((scaled.metadata.uid, scaled.status), (reported.metadata.uid, reported.status));
}

#[tokio::test]
async fn of_many_handles_that_swap_one_version_exactly_one_wins() {
    let TempFolder { folder, .. } = &TempFolder::new();
    let shop = applied(folder, cluster("shop")).await;
    let swaps = (0..8).map(|writer| {
        let store = Folder::open(folder.path()).unwrap().store();
        let claim = with_message(shop.clone(), &writer.to_string());
        async move { store.swap_status(&claim).await }
    });
    let (won, lost): (Vec<_>, Vec<_>) =
        futures::future::join_all(swaps).await.into_iter().partition(Result::is_ok);
    assert!(lost.iter().all(|lost| matches!(lost, Err(StoreError::Conflict(_)))), "{lost:?}");
    let won: Vec<_> = won.into_iter().flatten().collect();
    assert_eq!(won, folder.store().list::<DatabaseCluster>().await.unwrap());
}

#[tokio::test]
async fn a_deleted_cluster_stays_until_released_and_its_successor_is_another() {
    let TempFolder { folder, .. } = &TempFolder::new();
    let store = folder.store();
    let old = applied(folder, cluster("shop")).await;
    store.apply(&operation("move", json!({"cluster": "shop", "switchover": {}}))).await.unwrap();
    store.add_event(&old, &event("old".into())).await.unwrap();
    store.release(&old).await.unwrap();
    store.delete(&old).await.unwrap();
    assert!(
        store.list::<DatabaseCluster>().await.unwrap()[0].metadata.deletion_timestamp.is_some()
    );
    let refusal = store.apply(&Resource::Cluster(cluster("shop"))).await.unwrap_err();
    assert!(refusal.to_string().contains("being deleted"), "{refusal}");

    store.release(&old).await.unwrap();
    assert_eq!(store.get::<DatabaseOperation>(&key("move")).await.unwrap(), None);
    assert_eq!(store.events(&old).await.unwrap(), []);
    let new = applied(folder, cluster("shop")).await;
    store.delete(&old).await.unwrap();
    assert!(matches!(store.swap_status(&old).await, Err(StoreError::Conflict(_))));
    assert_eq!(store.list::<DatabaseCluster>().await.unwrap(), [new]);
}

#[tokio::test]
async fn a_name_belongs_to_one_namespace_and_operations_join_their_cluster_there() {
    let TempFolder { folder, .. } = &TempFolder::new();
    let (store, mut shop) = (folder.store(), cluster("shop"));
    shop.metadata.namespace = "prod".into();
    let shop = applied(folder, shop).await;
    assert_eq!(store.get::<DatabaseCluster>(&key("shop")).await.unwrap().as_ref(), Some(&shop));
    let refusal = store.apply(&Resource::Cluster(cluster("shop"))).await.unwrap_err();
    assert!(matches!(&refusal, StoreError::Refused(why) if why.contains("namespace prod")));

    store.apply(&operation("move", json!({"cluster": "shop", "switchover": {}}))).await.unwrap();
    assert_eq!(
        store.get::<DatabaseOperation>(&key("move")).await.unwrap().unwrap().cluster(),
        shop.metadata.key()
    );
}

#[tokio::test]
async fn operations_keep_their_order_and_only_cancel_may_change() {
    let temp = TempFolder::new();
    let store = temp.folder.store();
    let spec = json!({"cluster": "shop", "switchover": {}});
    for name in ["z", "a", "m"] {
        store.apply(&operation(name, spec.clone())).await.unwrap();
    }
    let cancel = operation("z", json!({"cluster": "shop", "switchover": {}, "cancel": true}));
    assert_eq!(store.apply(&cancel).await.unwrap(), Applied::Configured);
    let retarget = operation("a", json!({"cluster": "shop", "switchover": {"to": "shop-1"}}));
    assert!(matches!(store.apply(&retarget).await, Err(StoreError::Refused(_))));

    let listed = store.watch().take(3).map(|event| match event.of::<DatabaseOperation>() {
        Some(Watched::Exists(operation)) => operation.metadata,
        other => panic!("{other:?}"),
    });
    let listed: Vec<_> = soon(listed.collect()).await;
    assert_eq!(listed.iter().map(|each| &each.name).collect::<Vec<_>>(), ["z", "a", "m"]);
    assert!(listed.is_sorted_by(|a, b| a.creation_timestamp < b.creation_timestamp));
}

#[tokio::test]
async fn a_watch_lists_what_exists_and_then_follows_another_handle() {
    let TempFolder { folder, .. } = &TempFolder::new();
    let other = Folder::open(folder.path()).unwrap();
    let shop = applied(folder, cluster("shop")).await;
    let mut updates = folder.store().watch();
    let mut next = async || soon(updates.next()).await.unwrap().of::<DatabaseCluster>().unwrap();
    assert!(matches!(next().await, Watched::Exists(seen) if seen == shop));
    other.store().delete(&shop).await.unwrap();
    assert!(
        matches!(next().await, Watched::Exists(seen) if seen.metadata.deletion_timestamp.is_some())
    );
    other.store().release(&shop).await.unwrap();
    let again = applied(&other, cluster("shop")).await;
    assert!(matches!(next().await, Watched::Gone(uid) if uid == shop.metadata.uid));
    assert!(matches!(next().await, Watched::Exists(seen) if seen == again));
}

#[tokio::test]
async fn a_secret_is_created_once_and_deleted_by_its_uid() {
    let temp = TempFolder::new();
    let store = temp.folder.store();
    let first = secret(key("s"), "password", "one");
    store.create_secret(&first).await.unwrap();
    let second = store.create_secret(&secret(key("s"), "password", "two")).await;
    assert!(matches!(second, Err(StoreError::Conflict(_))));
    store.delete_secret(&first).await.unwrap();
    let stored = store.secret(&key("s")).await.unwrap().unwrap();
    assert_eq!(stored.expose("password"), Some("one"));
    store.delete_secret(&stored).await.unwrap();
    assert!(store.secret(&key("s")).await.unwrap().is_none());
}

#[tokio::test]
async fn each_cluster_keeps_its_newest_events() {
    let TempFolder { folder, .. } = &TempFolder::new();
    let (shop, blog) =
        (applied(folder, cluster("shop")).await, applied(folder, cluster("blog")).await);
    folder.store().add_event(&blog, &event("only".into())).await.unwrap();
    for number in 0..1002 {
        folder.store().add_event(&shop, &event(number.to_string())).await.unwrap();
    }
    let kept = folder.store().events(&shop).await.unwrap();
    assert_eq!((kept.len(), &*kept[0].message, &*kept[999].message), (1000, "2", "1001"));
    assert_eq!(folder.store().events(&blog).await.unwrap().len(), 1);
}

#[tokio::test]
async fn the_folder_and_its_store_are_private() {
    let TempFolder { folder, .. } = &TempFolder::new();
    applied(folder, cluster("shop")).await;
    let mode = |name| folder.path().join(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!([".", "state.db", "state.db-wal"].map(mode), [0o700, 0o600, 0o600]);
}

#[tokio::test]
async fn what_is_no_state_folder_of_ours_is_refused_by_name() {
    let TempFolder { folder, .. } = &TempFolder::new();
    assert!(matches!(Folder::open(folder.path().join("..")), Err(FolderError::Missing(_))));
    let too_long = folder.path().join("x".repeat(250));
    assert!(matches!(Folder::create(&too_long), Err(FolderError::Path(_))) && !too_long.exists());

    let newer = folder.store.database.write(|db| Ok(db.pragma_update(None, "user_version", 7)?));
    newer.await.unwrap();
    for refusal in [Folder::open(folder.path()), Folder::create(folder.path())] {
        let refusal = refusal.err().unwrap().to_string();
        assert!(refusal.contains("has format 7") && refusal.contains("newer quorate"), "{refusal}");
    }
}

#[tokio::test]
async fn a_claim_excludes_others_and_leaves_only_the_record_of_the_last_run() {
    let temp = TempFolder::new();
    let (folder, mut shop) = (&temp.folder, temp.cluster("shop").await);
    let status = json!({
        "phase": "Ready", "primary": "shop-0", "readyMembers": 1, "version": "8.4",
        "members": [{"name": "shop-0", "role": "primary", "ready": true, "quarantined": false,
                     "pendingRestart": false, "pids": {"agent": 7}}],
        "conditions": [{"type": "Ready", "status": "True", "reason": "", "message": "",
                        "lastTransitionTime": "2026-01-01T00:00:00Z"}],
        "record": {"format": 1, "epoch": 4, "revision": 9, "stage": {"serving": {}}, "seats": {},
                   "quorum": {"acks": 1, "synchronous": true}, "reigns": [], "formed": true},
    });
    shop.status = serde_json::from_value(status).unwrap();
    folder.store().swap_status(&shop).await.unwrap();
    let status =
        async || folder.store().list::<DatabaseCluster>().await.unwrap().remove(0).status.unwrap();

    assert_eq!(folder.operator_pid(), None);
    let platform = temp.claim().await;
    assert_eq!(folder.operator_pid(), Some(std::process::id()));
    let options = Options { bin_dir: None, agent_program: fixture("agent"), profiles: &[] };
    let second = LocalPlatform::claim(folder.clone(), options).await;
    assert!(matches!(second, Err(FolderError::Claimed { pid, .. }) if pid == std::process::id()));
    let reset = status().await;
    assert_eq!((reset.phase, reset.ready_members, &reset.primary), (Phase::Unavailable, 0, &None));
    assert!(!reset.is("Ready") && !reset.members[0].ready && reset.members[0].pids.is_none());

    platform.stop_all().await.unwrap();
    drop(platform);
    let stopped = status().await;
    assert_eq!((stopped.phase, stopped.record.as_ref()), (Phase::Stopped, shop.record()));
    assert_eq!(stopped.version.as_deref(), Some("8.4"));
    assert_eq!((folder.operator_pid(), folder.bin_dir()), (None, Some(fixture("8.4.2"))));
}

#[tokio::test]
async fn a_state_folder_of_format_1_opens_whole() {
    let root = TempDir::new().unwrap();
    let dump = std::fs::read_to_string(fixture("1/state.sql")).unwrap();
    rusqlite::Connection::open(root.path().join("state.db")).unwrap().execute_batch(&dump).unwrap();
    let folder = Folder::open(root.path()).unwrap();
    let store = folder.store();
    let shop = store.get::<DatabaseCluster>(&key("shop")).await.unwrap().unwrap();
    assert_eq!(shop.record().unwrap().primary(), Some(Ordinal(1)));
    assert!(shop.spec.parameters.contains_key("max_connections") && shop.spec.backup.is_some());
    let admin = store.secret(&shop.admin_secret()).await.unwrap().unwrap();
    assert_eq!(admin.expose("password"), Some("the password"));
    assert_eq!(store.events(&shop).await.unwrap().len(), 4);
    assert_eq!(store.list_of::<DatabaseOperation>(&shop.metadata.key()).await.unwrap().len(), 1);
    assert_eq!(store.list_of::<LogicalDatabase>(&shop.metadata.key()).await.unwrap().len(), 1);
    assert!(store.get::<DatabaseBackup>(&key("shop-20261229-221543-257")).await.unwrap().is_some());
    let ports = crate::ports::Ports::load(folder.store.database.clone()).await.unwrap();
    assert_eq!(ports.get("shop", crate::ports::Purpose::ReadWrite), Some(22722));
}

#[tokio::test]
async fn an_emptied_store_gets_its_secrets_back_but_none_that_was_deleted() {
    let root = tempfile::tempdir().unwrap();
    let key = |name: &str| quorate_api::Key { namespace: "default".into(), name: name.into() };
    let folder = Folder::create(root.path()).unwrap();
    for name in ["kept", "deleted"] {
        let metadata = quorate_api::Metadata::named(key(name));
        let data = [("password".to_owned(), name.into())].into();
        folder.store().create_secret(&quorate_api::Secret { metadata, data }).await.unwrap();
    }
    let deleted = folder.store().secret(&key("deleted")).await.unwrap().unwrap();
    folder.store().delete_secret(&deleted).await.unwrap();
    drop(folder);
    let copy = root.path().join("recovery.json").metadata().unwrap();
    assert_eq!(copy.permissions().mode() & 0o777, 0o600);

    std::fs::write(root.path().join("state.db"), "").unwrap();
    let store = Folder::open(root.path()).unwrap().store();
    assert_eq!(store.secret(&key("kept")).await.unwrap().unwrap().expose("password"), Some("kept"));
    assert!(store.secret(&key("deleted")).await.unwrap().is_none());
}
