//! Members verify each other by the certificate that clients see.

use std::time::Duration;

use anyhow::Result;
use quorate_api::Phase;
use quorate_harness::Fault;

use super::ENGINE;
use crate::steps::keys::Issuer;
use crate::steps::with_shop;

#[tier(Full)]
fn an_expired_certificate_is_named_and_a_renewal_ends_the_wait_with_no_loss() -> Result<()> {
    with_shop(ENGINE, &[], |folder, shop| {
        let (issuer, hosts) = (Issuer::new()?, ["127.0.0.1"]);
        let (epoch, writer) = (shop.epoch()?, shop.writer(1)?);
        let spec = shop.manifest(&["tls: {secretName: tls}"]);
        folder.apply(&(issuer.lasting(Duration::from_secs(30), &hosts)? + &spec))?;
        shop.wait_until("a warning", |status| status.message.contains("certificate expires at"))?;
        let words = ["has expired; renew it", "The servers' certificate has expired"];
        shop.wait_until("its end", |status| {
            words.iter().all(|word| status.message.contains(word))
        })?;

        folder.attempt(&["switchover", "shop"])?.failure(1, &["Renew it first"])?;
        writer.wait_for_progress()?;
        assert_eq!(shop.epoch()?, epoch);

        shop.inject(&shop.primary()?, Fault::ServerKilled)?;
        shop.wait_until("the failover to wait", |status| status.phase == Phase::Unavailable)?;
        folder.submit(&["apply", "--no-wait", "-f"], &issuer.secret(&hosts)?)?.success()?;
        writer.wait_for_progress()?;
        shop.verify(&writer.finish()?).map(drop)
    })
}
