//! The commands that create an operation, and the spec that each of them creates.

use clap::{Args, Subcommand};
use quorate_api::{
    Empty, ErrantPolicy, ExpandVolume, OfMember, OperationSpec, Quantity, Reconfigure, Resolve,
    Resources, Scalar, Scale, Switchover, Upgrade, parameter_key,
};

use super::WaitOptions;
use crate::error::Error;

#[derive(Subcommand)]
pub enum Operate {
    /// Move the primary role to a replica, losing nothing
    Switchover {
        #[command(flatten)]
        options: OperationOptions,
        /// The new primary [default: the cluster's successor]
        #[arg(long, value_name = "MEMBER")]
        to: Option<String>,
    },
    /// Restart every server, with one pause in writes
    Restart(OperationOptions),
    /// Change the number of members
    Scale {
        #[command(flatten)]
        options: OperationOptions,
        /// The new number of members [default: one fewer for each --remove]
        #[arg(value_name = "N", required_unless_present = "remove")]
        members: Option<u16>,
        /// A member to remove [default: those with the highest numbers]
        #[arg(long, value_name = "MEMBER", value_delimiter = ',')]
        remove: Vec<String>,
    },
    /// Change server settings
    Set {
        #[command(flatten)]
        options: OperationOptions,
        /// The parameters; KEY- returns one to its default
        #[arg(value_name = "KEY=VALUE", required = true, value_parser = parameter)]
        parameters: Vec<(String, Option<Scalar>)>,
    },
    /// Change each member's CPU and memory
    SetResources {
        #[command(flatten)]
        options: OperationOptions,
        /// The most that a member may use, such as cpu=2,memory=4Gi
        #[arg(long, value_name = "NAME=AMOUNT", value_delimiter = ',', value_parser = amount)]
        #[arg(required_unless_present = "requests")]
        limits: Vec<(String, Quantity)>,
        /// What is reserved for each member
        #[arg(long, value_name = "NAME=AMOUNT", value_delimiter = ',', value_parser = amount)]
        requests: Vec<(String, Quantity)>,
    },
    /// Grow every member's volume
    Expand {
        #[command(flatten)]
        options: OperationOptions,
        /// The new size, such as 20Gi
        #[arg(value_parser = quantity)]
        size: Quantity,
    },
    /// Move to a later release of the same series
    Upgrade {
        #[command(flatten)]
        options: OperationOptions,
        /// The new version, such as 8.4.3
        #[arg(id = "release", value_name = "VERSION")]
        version: String,
        /// The new image, for a cluster that names its own
        #[arg(long)]
        image: Option<String>,
    },
    /// Stop a cluster's servers, and keep the data
    Stop(OperationOptions),
    /// Start a stopped cluster
    Start(OperationOptions),
    /// Replace the generated passwords, while the cluster serves
    RotatePasswords(OperationOptions),
    /// Replace a member's data with a fresh copy
    Rebuild {
        #[command(flatten)]
        options: OperationOptions,
        /// The member, such as shop-1
        member: String,
    },
    /// End a member's quarantine
    Resolve {
        #[command(flatten)]
        options: OperationOptions,
        /// The member, such as shop-1
        member: String,
        /// rebuild discards its transactions; inject-empty leaves them on that member alone
        #[arg(long, value_parser = policy)]
        policy: ErrantPolicy,
    },
}

#[derive(Args)]
pub struct OperationOptions {
    /// The cluster
    pub name: String,
    /// Show who would restart and whether writes would pause; change nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub waiting: WaitOptions,
}

impl Operate {
    /// Splits the command into its common options and the operation's spec.
    pub fn into_parts(self) -> Result<(OperationOptions, OperationSpec), Error> {
        let none = OperationSpec::default();
        let empty = Some(Empty {});
        Ok(match self {
            Self::Switchover { options, to } => {
                (options, OperationSpec { switchover: Some(Switchover { to }), ..none })
            }
            Self::Restart(options) => (options, OperationSpec { restart: empty, ..none }),
            Self::Scale { options, members, remove } => (
                options,
                OperationSpec { scale: Some(Scale { members, by: None, remove }), ..none },
            ),
            Self::Set { options, parameters } => {
                (options, OperationSpec { reconfigure: Some(reconfigure(parameters)?), ..none })
            }
            Self::SetResources { options, limits, requests } => {
                let limits = limits.into_iter().collect();
                let requests = requests.into_iter().collect();
                (
                    options,
                    OperationSpec { set_resources: Some(Resources { limits, requests }), ..none },
                )
            }
            Self::Expand { options, size } => {
                (options, OperationSpec { expand_volume: Some(ExpandVolume { size }), ..none })
            }
            Self::Upgrade { options, version, image } => {
                (options, OperationSpec { upgrade: Some(Upgrade { version, image }), ..none })
            }
            Self::RotatePasswords(options) => {
                (options, OperationSpec { rotate_passwords: empty, ..none })
            }
            Self::Stop(options) => (options, OperationSpec { stop: empty, ..none }),
            Self::Start(options) => (options, OperationSpec { start: empty, ..none }),
            Self::Resolve { options, member, policy } => {
                (options, OperationSpec { resolve: Some(Resolve { member, policy }), ..none })
            }
            Self::Rebuild { options, member } => {
                (options, OperationSpec { rebuild: Some(OfMember { member }), ..none })
            }
        })
    }
}

fn reconfigure(parameters: Vec<(String, Option<Scalar>)>) -> Result<Reconfigure, Error> {
    let mut action = Reconfigure::default();
    let mut named = std::collections::BTreeSet::new();
    for (name, value) in parameters {
        if !named.insert(parameter_key(&name)) {
            return Err(Error::Refused(format!("{name} is given twice; keep one")));
        }
        match value {
            Some(value) => drop(action.parameters.insert(name, value)),
            None => action.remove.push(name),
        }
    }
    Ok(action)
}

fn parameter(text: &str) -> Result<(String, Option<Scalar>), String> {
    let Some((name, value)) = text.split_once('=') else {
        let name =
            text.strip_suffix('-').ok_or("write KEY=VALUE, or KEY- to remove a parameter")?;
        return Ok((name.to_owned(), None));
    };
    // Only a small integer in its plain spelling becomes a number, as in a manifest. Anything else
    // stays text, so that no JSON tool can round or respell it.
    let number = value.parse::<i32>().ok().filter(|number| number.to_string() == value);
    let value = number
        .map_or_else(|| Scalar::Text(value.to_owned()), |number| Scalar::Number(number.into()));
    Ok((name.to_owned(), Some(value)))
}

fn policy(text: &str) -> Result<ErrantPolicy, String> {
    serde_json::from_value(text.into())
        .map_err(|_| quorate_api::suggest(text, &["rebuild", "inject-empty"]))
}

fn amount(text: &str) -> Result<(String, Quantity), String> {
    let (name, amount) = text.split_once('=').ok_or("write it like memory=2Gi")?;
    Ok((name.to_owned(), quantity(amount)?))
}

pub(super) fn quantity(text: &str) -> Result<Quantity, String> {
    Scalar::Text(text.to_owned()).try_into()
}
