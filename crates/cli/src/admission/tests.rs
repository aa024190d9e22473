use quorate_manifest::Namespaces;
use quorate_protocol::Keyring;
use serde_json::json;

use super::*;
use crate::render::tests::running;

const OWN: &str = "adminSecretName: own";

/// A cluster whose spec continues with these lines.
fn shop(spec: &str) -> String {
    let head = "apiVersion: quorate.dev/v1beta1\nkind: DatabaseCluster\nmetadata: {name: shop}";
    format!("{head}\nspec:\n  engine: mysql\n  {}\n", spec.replace('\n', "\n  "))
}

fn read(text: impl AsRef<[u8]>) -> Result<Manifest, Refusal> {
    Manifest::parse("m.yaml", text.as_ref(), Namespaces::default())
}

fn cluster(text: String) -> DatabaseCluster {
    read(text).unwrap().clusters().next().unwrap().1.clone()
}

fn secret(name: &str, values: &str) -> String {
    format!(
        "---\napiVersion: v1\nkind: Secret\nmetadata: {{name: {name}}}\nstringData: {{{values}}}\n"
    )
}

/// A cluster with the password "hunter2" in its own Secret.
fn stored(is_initialised: bool) -> Stored {
    let status = running().status.filter(|_| is_initialised);
    let own = read(secret("own", "password: hunter2")).unwrap().secret("own").unwrap().1.clone();
    let clusters = vec![DatabaseCluster { status, ..cluster(shop(OWN)) }];
    Stored { clusters, secrets: vec![own], ..Stored::default() }
}

fn refusal(stored: &Stored, text: &str) -> Option<String> {
    stored.admit(&read(text).unwrap()).err().map(|refusal| refusal.to_string())
}

#[test]
fn the_password_and_its_secret_may_change_but_not_the_administrators_name() {
    let administrator = quorate_protocol::Login { username: "root".into(), ..Default::default() };
    let mut agents = stored(true).secrets.remove(0);
    agents.metadata.name = "shop-agent".into();
    let keys = json!(Keyring { administrator, ..Keyring::default() }).to_string();
    agents.data.insert(quorate_api::secret_keys::KEYRING.into(), keys.into());
    // The name is fixed for the retained data of a deleted cluster too.
    for mut stored in [stored(true), Stored { clusters: Vec::new(), ..stored(true) }] {
        let renamed = shop(OWN) + &secret("own", "password: hunter2, username: boss");
        assert_eq!(refusal(&stored, &renamed), None);
        stored.secrets.push(agents.clone());
        let words = refusal(&stored, &renamed).unwrap();
        assert!(words.contains("named root") && !words.contains("hunter"), "{words}");
        for text in [
            shop(OWN) + &secret("own", "password: hunter3"),
            shop("adminSecretName: other"),
            shop(""),
        ] {
            assert_eq!(refusal(&stored, &text), None);
        }
    }
}

#[test]
fn an_unusable_password_is_refused_before_the_cluster_exists() {
    for values in ["password: ''", "pasword: hunter2"] {
        let refusal = refusal(&Stored::default(), &(shop(OWN) + &secret("own", values))).unwrap();
        assert!(refusal.contains("cannot be the administrator's Secret of shop"), "{refusal}");
    }
}

#[test]
fn the_operators_own_secrets_cannot_be_replaced_even_after_their_cluster_is_deleted() {
    for name in ["shop-admin", "shop-agent", "shop-ca"] {
        let text = shop("") + &secret(name, "password: x");
        assert!(refusal(&Stored::default(), &text).unwrap().contains("the operator makes"));
    }
    let mut kept = Stored { clusters: Vec::new(), ..stored(true) };
    kept.secrets[0].metadata.labels.insert(Metadata::CLUSTER_LABEL.into(), "shop".into());
    assert!(refusal(&kept, &secret("own", "password: x")).unwrap().contains("the operator makes"));
}

#[test]
fn a_name_that_another_namespace_has_is_refused() {
    let placed = |namespace| shop(OWN).replace("shop}", &format!("shop, namespace: {namespace}}}"));
    assert_eq!(refusal(&stored(true), &placed("default")), None);
    assert!(refusal(&stored(true), &placed("team")).unwrap().contains("in namespace default"));
}

#[test]
fn an_operation_needs_its_member_and_a_cluster_that_is_not_paused() {
    let switchover = |to: &str| {
        let head = "apiVersion: quorate.dev/v1beta1\nkind: DatabaseOperation\nmetadata: {name: go}";
        format!("{head}\nspec: {{cluster: shop, switchover: {{to: {to}}}}}")
    };
    assert_eq!(refusal(&stored(true), &switchover("shop-2")), None);
    assert!(refusal(&stored(true), &switchover("shop-3")).unwrap().ends_with("shop-1, shop-2"));
    assert!(refusal(&Stored::default(), &switchover("shop-2")).unwrap().contains("no cluster"));
    let mut paused = stored(true);
    let annotations = &mut paused.clusters[0].metadata.annotations;
    annotations.insert(DatabaseCluster::RECONCILE_ANNOTATION.into(), "false".into());
    assert!(refusal(&paused, &switchover("shop-2")).unwrap().contains("is paused"));
}

#[test]
fn a_preview_names_each_changed_field_and_no_password() {
    let previews = |text: String| {
        let documents = read(text).unwrap().documents;
        documents.iter().map(|document| stored(false).preview(document)).collect::<Vec<_>>()
    };
    assert_eq!(previews(shop(OWN)), ["databasecluster/shop is unchanged"]);
    let changed = shop("members: 5\nparameters: {a: 1}") + &secret("own", "password: hunter3");
    let expected = [
        "secret/own would be changed\n  ~ data.password: (hidden) -> (new, hidden)",
        "databasecluster/shop would be changed\n  - spec.adminSecretName: \"own\"\n  \
         ~ spec.members: 3 -> 5\n  + spec.parameters.a: 1",
    ];
    assert_eq!(previews(changed), expected);
}

#[test]
fn a_spec_that_another_change_replaced_is_not_reported_as_applied() {
    assert!(stored(true).confirm(&read(shop(OWN)).unwrap()).is_ok());
    let replaced = stored(true).confirm(&read(shop("members: 5")).unwrap()).unwrap_err();
    assert!(replaced.to_string().contains("spec.members: 3 -> 5"), "{replaced}");
}

#[test]
fn a_spec_that_the_operator_refused_can_be_reverted() {
    let mut stored = stored(true);
    let accepted = std::mem::replace(
        &mut stored.clusters[0].spec,
        quorate_api::ClusterSpec::of_engine("postgres"),
    );
    stored.clusters[0].status.as_mut().unwrap().accepted_spec = Some(accepted);
    assert_eq!(refusal(&stored, &shop(OWN)), None);
}
