//! The parameters of a `Reconfiguring` request: a flat list, or nested under files.

use std::collections::BTreeSet;

use quorate_api::{Invalid, OperationSpec, Reconfigure, parameter_key};

use super::actions::Entry;
use super::engine::ADDONS;
use crate::fields::scalar;
use crate::foreign::Field;

pub fn convert(entry: &Entry<'_>, spec: &mut OperationSpec) -> Result<(), Invalid> {
    entry.place.becomes("spec.reconfigure").becomes("spec.parameters");
    let mut pairs = entry.fields.get("parameters").items()?;
    for configuration in entry.fields.get("configurations").items()? {
        pairs.extend(nested(&configuration)?);
    }
    if pairs.is_empty() {
        return Err(entry.fields.get("parameters").missing());
    }
    let mut action = Reconfigure::default();
    let mut seen = BTreeSet::new();
    for pair in pairs {
        let fields = pair.section()?;
        let name = fields.get("key").required()?;
        if !seen.insert(parameter_key(&name)) {
            return Err(pair.refusal(format!("{name:?} is given twice; keep one")));
        }
        pair.becomes(format!("spec.reconfigure.parameters.{name}"));
        pair.becomes(format!("spec.parameters.{name}"));
        // KubeBlocks' values are text, so an unquoted ON is that word and not a boolean.
        match fields.get("value").read::<String>()? {
            Some(value) => drop(action.parameters.insert(name, scalar(value))),
            None => action.remove.push(name),
        }
    }
    spec.reconfigure = Some(action);
    Ok(())
}

fn nested<'a>(configuration: &Field<'a>) -> Result<Vec<Field<'a>>, Invalid> {
    let configuration = configuration.section()?;
    configuration.ignore(&["name"]);
    configuration
        .get("policy")
        .drop_with_note("the server says whether a parameter needs a restart");
    let mut pairs = Vec::new();
    for file in configuration.get("keys").items()? {
        let file = file.section()?;
        let name = file.get("key").required()?;
        let known: BTreeSet<_> = ADDONS.iter().map(|addon| addon.file).collect();
        if !known.contains(name.as_str()) {
            let known = Vec::from_iter(known).join(" or ");
            let problem = format!("Quorate sets the parameters of {known}, and has no {name:?}");
            return Err(file.get("key").refusal(problem));
        }
        file.get("fileContent").forbid("Quorate takes no whole file; list it as parameters")?;
        pairs.extend(file.get("parameters").items()?);
    }
    Ok(pairs)
}
