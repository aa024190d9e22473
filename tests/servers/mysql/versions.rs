//! A pair on the older series, brought from KubeBlocks, and upgraded.

use anyhow::Result;

use super::ENGINE;
use crate::steps::expect_rollout;
use crate::steps::in_folder;

const CLUSTER: &str = "\
apiVersion: apps.kubeblocks.io/v1
kind: Cluster
metadata: {name: blog, namespace: web}
spec:
  clusterDef: mysql
  topology: semisync
  terminationPolicy: Delete
  componentSpecs:
    - {name: mysql, serviceVersion: 8.0.32, replicas: 2}
";

const RECONFIGURE: &str = "\
apiVersion: operations.kubeblocks.io/v1alpha1
kind: OpsRequest
metadata: {name: instruments, namespace: web}
spec:
  clusterName: blog
  type: Reconfiguring
  reconfigures:
    - componentName: mysql
      parameters: [{key: performance_schema, value: 'ON'}]
";

#[tier(Full)]
fn a_kubeblocks_pair_is_reconfigured_and_upgraded_but_never_downgraded() -> Result<()> {
    in_folder(ENGINE, |folder| {
        folder.up(CLUSTER)?;
        let blog = &folder.prepare("blog")?;
        expect_rollout(blog, || folder.apply(RECONFIGURE).map(drop))?;
        assert_eq!(blog.variable("performance_schema")?, ["ON"; 2]);
        folder.submit(&["apply", "-f"], RECONFIGURE)?.failure(2, &["ended earlier"])?;

        expect_rollout(blog, || blog.run("upgrade", &["8.0.33"]).map(drop))?;
        assert_eq!(blog.variable("version")?, ["8.0.33"; 2]);

        let server = blog.server("blog-1")?;
        folder.attempt(&["upgrade", "blog", "8.0.32"])?.failure(2, &["downgrade from 8.0.33"])?;
        folder.attempt(&["upgrade", "blog", "8.4"])?.failure(2, &["major upgrade"])?;
        folder.attempt(&["upgrade", "blog", "8.0.999"])?.failure(1, &["not on conda-forge"])?;
        assert_eq!(blog.server("blog-1")?, server);
        Ok(())
    })
}
