//! `drill` from outside the cluster.

use anyhow::Result;

use super::ENGINE;
use crate::steps::drill::expect_whole_drill;
use crate::steps::kubernetes::in_namespace;

#[tier(Full)]
fn a_drill_works_through_the_api_server() -> Result<()> {
    in_namespace(ENGINE, |namespace| {
        expect_whole_drill(&namespace.create_cluster("shop", &[])?, &[])
    })
}
