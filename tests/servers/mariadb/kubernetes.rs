//! Five pods, their labels, and the backup writer's Service.

use anyhow::Result;

use super::ENGINE;
use crate::steps::kubernetes::{a_deleted_primary_of_five_hands_over, if_testbed, in_namespace};

#[tier(Full)]
fn five_pods_keep_one_writer_and_one_backup_writer_when_the_writer_or_all_are_deleted() -> Result<()>
{
    in_namespace(ENGINE, |namespace| {
        let shop = &namespace.create_cluster("shop", &["members: 5"])?;
        let backup = shop.settle()?.successor;
        a_deleted_primary_of_five_hands_over(shop)?;
        let status = shop.settle()?;
        assert_eq!(status.primary, backup);
        assert!(status.successor.is_some_and(|next| Some(next) != backup));

        // Each pod comes back at another address. While frozen, none can hand over or wait for another.
        if_testbed(namespace, "the loss of every pod at once", || {
            let writer = shop.writer(2)?;
            status.members.iter().try_for_each(|member| shop.freeze(&member.name).map(drop))?;
            namespace.kubectl("delete pods --all --now")?;
            shop.event("GroupHalted")?;
            shop.verify(&writer.finish()?).map(drop)
        })
    })
}
