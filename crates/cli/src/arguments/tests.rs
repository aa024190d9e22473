use super::*;

fn parse(line: &str) -> Result<Invocation, clap::Error> {
    Invocation::try_parse_from(["quorate"].into_iter().chain(line.split(' ')))
}

#[test]
fn every_command_accepts_the_folder_the_namespace_and_yes() {
    for command in [
        "up a.yaml --detach --no-wait",
        "down --timeout 5s",
        "apply -f a.yaml - -f b.yaml --timeout 1m30s",
        "delete shop",
        "status -o json --watch",
        "events shop",
        "logs shop-0 -f --tail 5",
        "credentials shop",
        "connect shop --read-only",
        "switchover shop --to shop-1",
        "recover shop --dry-run",
        "restart shop --dry-run",
        "scale shop 2 --remove shop-1",
        "set shop a=1 b-",
        "set-resources shop --limits cpu=1,memory=1Gi",
        "expand shop 20Gi --no-wait",
        "upgrade shop 8.4.3",
        "rebuild shop shop-1",
        "resolve shop shop-1 --policy inject-empty",
        "errant shop shop-1 --export out -o json",
        "stop shop",
        "start shop",
        "operations shop -o json",
        "cancel shop-restart-1",
        "backup shop --to s3://b/shop --secret s3",
        "backups --from s3://b/shop -o json",
        "restore new --from s3://b/shop --time 2026-12-24T10:00:00Z",
        "restore --from old --verify",
        "databases shop -o json",
        "doctor -f a.yaml b.yaml -o json",
        "init --postgres none --dry-run",
        "provision shop --engine mysql -o env",
    ] {
        let globals = parse(&format!("{command} --dir d -n team --yes")).unwrap().globals;
        assert_eq!((globals.dir, globals.yes), (Some("d".into()), true), "{command}");
    }
}

#[test]
fn incomplete_commands_are_refused_with_exit_code_2() {
    for command in [
        "apply",
        "recover shop --accept-data-loss",
        "delete shop --timeout soon",
        "set shop",
        "set shop a",
        "scale shop",
        "expand shop 20GB",
        "set-resources shop",
        "backups",
        "backup shop --secret s3",
        "restore --from old",
        "restore new --from old --time 2026-12-24T10:00:00",
    ] {
        assert_eq!(parse(command).err().map(|error| error.exit_code()), Some(2), "{command}");
    }
}
