//! An `OpsRequest` becomes a `DatabaseOperation`.

use quorate_api::{DatabaseOperation, Empty, Invalid, OperationSpec, Period, suggest};

use super::actions::{self, Entry};
use super::{Component, NO_EXPOSE, NO_RESTORE, engine, metadata, reconfigure};
use crate::foreign::{Field, Section};
use crate::metadata::Namespaces;

type Convert = fn(&Entry<'_>, &mut OperationSpec) -> Result<(), Invalid>;

/// Each `type`, with the field that holds its details, and its conversion or why it has none.
const TYPES: &[(&str, &str, Result<Convert, &str>)] = &[
    ("HorizontalScaling", "horizontalScaling", Ok(actions::scale)),
    ("RebuildInstance", "rebuildFrom", Ok(actions::rebuild)),
    ("Reconfiguring", "reconfigures", Ok(reconfigure::convert)),
    ("Restart", "restart", Ok(actions::restart)),
    ("Start", "start", Ok(actions::start)),
    ("Stop", "stop", Ok(actions::stop)),
    ("Switchover", "switchover", Ok(actions::switchover)),
    ("Upgrade", "upgrade", Ok(actions::upgrade)),
    ("VerticalScaling", "verticalScaling", Ok(actions::set_resources)),
    ("VolumeExpansion", "volumeExpansion", Ok(actions::expand_volume)),
    ("Backup", "backup", Err("take the backup with a DatabaseBackup")),
    ("Custom", "custom", Err("Quorate runs no OpsDefinition")),
    ("Expose", "expose", Err(NO_EXPOSE)),
    ("Restore", "restore", Err(NO_RESTORE)),
];

const KEPT: &str = "a finished operation is not deleted after a time";

const DROPPED: &[(&str, &str)] = &[
    ("force", "operations run one at a time, and no safety check is skipped"),
    ("preConditionDeadlineSeconds", "an operation waits for its turn, then up to its timeout"),
    ("ttlSecondsAfterSucceed", KEPT),
    ("ttlSecondsAfterUnsuccessfulCompletion", KEPT),
];

pub fn convert(
    root: &Section<'_>,
    namespaces: Namespaces<'_>,
) -> Result<DatabaseOperation, Invalid> {
    let written_metadata = root.get("metadata").section()?;
    let request = root.get("spec").section()?;
    let metadata = metadata::KUBEBLOCKS.metadata(
        &written_metadata,
        metadata::operation_name(&written_metadata)?,
        namespaces,
    )?;
    let (details, convert) = kind(&request)?;
    request.drop_with_note(DROPPED);
    // Operations always queue.
    request.ignore(&["enqueueOnForce"]);
    let mut spec = OperationSpec {
        cluster: request.get("clusterName").becomes("spec.cluster").required()?,
        cancel: request.get("cancel").is_on()?,
        timeout: timeout(request.get("timeoutSeconds").becomes("spec.timeout"))?,
        ..OperationSpec::default()
    };
    match details {
        // These two need not name a component.
        "start" if request.get(details).items()?.is_empty() => spec.start = Some(Empty {}),
        "stop" if request.get(details).items()?.is_empty() => spec.stop = Some(Empty {}),
        _ => convert(&entry(&request, details, &spec.cluster)?, &mut spec)?,
    }
    Ok(DatabaseOperation { metadata, spec, status: None, unreadable: None })
}

/// The name of the field that holds the details for the request's `type`, and their conversion.
fn kind(request: &Section<'_>) -> Result<(&'static str, Convert), Invalid> {
    let field = request.get("type");
    let written = field.required()?;
    let Some(&(_, details, convert)) = TYPES.iter().find(|(name, ..)| *name == written) else {
        let known = TYPES.iter().filter(|(.., convert)| convert.is_ok());
        let fix = suggest(&written, &known.map(|(name, ..)| *name).collect::<Vec<_>>());
        return Err(field.refusal(format!("unknown value {written:?}; {fix}")));
    };
    let convert = convert.map_err(|why| field.refusal(why))?;
    for (name, other, _) in TYPES.iter().filter(|(name, ..)| *name != written) {
        let why = format!("belongs to the type {name}, not {written}; give it its own request");
        request.get(other).forbid(&why)?;
    }
    Ok((details, convert))
}

/// The details for the one component.
fn entry<'a>(
    request: &Section<'a>,
    details: &'static str,
    cluster: &str,
) -> Result<Entry<'a>, Invalid> {
    let mut list = request.get(details);
    if details == "upgrade" {
        list = list.section()?.get("components");
    }
    // Without this check, a request for another component would act on the database.
    for item in list.items()? {
        engine::refuse_unsupported(&item.section()?.get("componentName"))?;
    }
    let place = list.only_item("a Quorate cluster is one component; give one entry")?;
    let fields = place.section()?;
    let name = fields.get("componentName").required()?;
    Ok(Entry { place, fields, component: Component { cluster: cluster.to_owned(), name } })
}

fn timeout(seconds: &Field<'_>) -> Result<Option<Period>, Invalid> {
    let period = |count| Period::try_from(format!("{count}s")).map_err(|why| seconds.refusal(why));
    seconds.read::<u32>()?.filter(|count| *count > 0).map(period).transpose()
}
