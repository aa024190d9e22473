//! The arguments of `doctor`, `init` and `provision`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use quorate_api::check_namespace;

use super::{Output, namespace};

#[derive(Args)]
pub struct Doctor {
    /// Manifests or dumps to read in place of a cluster; - is standard input
    #[arg(short, long = "filename", value_name = "FILE", num_args = 1..)]
    pub files: Vec<PathBuf>,
    /// The Kubernetes cluster's DNS domain
    #[arg(long, value_name = "DOMAIN", value_parser = dotted, default_value = quorate_discovery::CLUSTER_DOMAIN)]
    pub cluster_domain: String,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Init {
    /// The PostgreSQL cluster, as [[OPERATOR/]NAMESPACE/]NAME, or none
    #[arg(long, value_name = "CLUSTER")]
    pub postgres: Option<String>,
    /// The MySQL or MariaDB cluster, as [[OPERATOR/]NAMESPACE/]NAME, or none
    #[arg(long, value_name = "CLUSTER")]
    pub mysql: Option<String>,
    /// The storage class, or none
    #[arg(long, value_name = "NAME")]
    pub storage_class: Option<String>,
    /// The ingress class, or none
    #[arg(long, value_name = "NAME")]
    pub ingress_class: Option<String>,
    /// The gateway, as [NAMESPACE/]NAME, or none
    #[arg(long, value_name = "NAME")]
    pub gateway: Option<String>,
    /// The Redis, as [[OPERATOR/]NAMESPACE/]NAME, or none
    #[arg(long, value_name = "NAME")]
    pub redis: Option<String>,
    /// The Kubernetes cluster's DNS domain [default: the recorded one, else cluster.local]
    #[arg(long, value_name = "DOMAIN", value_parser = dotted)]
    pub cluster_domain: Option<String>,
    /// Show the differences, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub home: PlatformOptions,
}

#[derive(Args)]
pub struct Provision {
    /// The application
    #[arg(value_name = "APP", value_parser = namespace)]
    pub application: String,
    /// The kind of database; mysql takes MariaDB too
    #[arg(long)]
    pub engine: EngineFamily,
    /// The database's name [default: the application's, with _ for -]
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    pub database: Option<String>,
    /// The owner's name [default: the earlier one, else the application's]
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    pub user: Option<String>,
    /// A file with the owner's password; - is standard input [default: the earlier one, else a new one]
    #[arg(long, value_name = "FILE")]
    pub password_file: Option<PathBuf>,
    /// The Secret to write [default: APP-ENGINE]
    #[arg(long, value_name = "NAME", value_parser = dotted)]
    pub secret: Option<String>,
    /// Take over a database or a user that exists, and set the user's password
    #[arg(long)]
    pub adopt: bool,
    /// The output format; env and json include the password
    #[arg(short = 'o', long = "output", default_value = "text")]
    pub form: ProvisionFormat,
    #[command(flatten)]
    pub home: PlatformOptions,
}

#[derive(Args)]
pub struct PlatformOptions {
    /// The namespace of the ConfigMap quorate-platform [default: the operator's namespace]
    #[arg(long, value_name = "NAMESPACE", value_parser = namespace)]
    pub platform_namespace: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum EngineFamily {
    #[value(alias = "postgresql")]
    Postgres,
    #[value(alias = "mariadb")]
    Mysql,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ProvisionFormat {
    Text,
    Env,
    Json,
}

fn dotted(text: &str) -> Result<String, String> {
    let name = text.trim_matches('.');
    name.split('.')
        .try_for_each(|part| check_namespace("", part))
        .map_err(|invalid| invalid.problem)?;
    Ok(name.to_owned())
}
