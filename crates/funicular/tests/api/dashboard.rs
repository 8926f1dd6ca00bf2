//! The dashboard in Chromium. Its screenshots are left in `target/tmp/screenshots`.

use std::path::Path;

use anyhow::{Result, ensure};
use funicular_lab::{Browser, Fault, StandIn, wait_for};
use serde_json::json;

use crate::folder::Folder;

const FLAGS: &str = "--kubeconfigs clusters --to 4.11.5";
const HOSTILE: &str =
    "<img src=x onerror=\"document.title='hacked'\"><script>document.title='hacked'</script>";

fn fleet(size: usize) -> Result<(Folder, StandIn)> {
    let (folder, played) = (Folder::new()?, StandIn::start(size)?);
    std::os::unix::fs::symlink(played.kubeconfigs(), folder.path("clusters"))?;
    Ok((folder, played))
}

fn photograph(browser: &Browser, name: &str) -> Result<()> {
    browser
        .screenshot(&Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("screenshots/{name}.png")))
}

fn tab_to(browser: &Browser, selector: &str) -> Result<()> {
    wait_for(selector, 30, || {
        browser.press(&["Tab"])?;
        ensure!(
            browser.evaluate(&format!("document.activeElement.matches({selector:?})"))? == true
        );
        Ok(())
    })
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn five_clusters_are_followed_live_by_keyboard_and_a_message_in_html_stays_text() -> Result<()> {
    let (folder, played) = fleet(5)?;
    played.cluster(2).complaint = Some(HOSTILE.into());
    played.cluster(4).fault = Some(Fault::Stalls);
    let server = folder.serve(&format!("serve {FLAGS}"))?;
    let (browser, url) = (Browser::start(true)?, format!("http://{}/", server.address));
    browser.open(&url)?;
    browser.shows(HOSTILE)?;
    browser.shows("4 ready, 1 blocked")?;
    tab_to(&browser, "a[href$='sno00004']")?;

    let mut run = folder.begin(&format!("fleet upgrade {FLAGS}"))?;
    browser.shows("3 done, 1 running, 1 blocked")?;
    browser.shows("Progress")?;
    photograph(&browser, "5-fleet")?;
    // The focus has outlasted every update, and no markup of the cluster's has become an element.
    assert_eq!(browser.evaluate("document.querySelectorAll('main img, main script').length")?, 0);
    browser.press(&["Enter"])?;
    browser.shows("0 of 32 operators")?;
    played.cluster(4).fault = None;
    run.finish()?;
    browser.shows("run: ended")?;
    photograph(&browser, "5-cluster")?;
    let loaded = format!(
        "performance.getEntriesByType('resource').filter(it => !it.name.startsWith({url:?}))"
    );
    assert_eq!((browser.evaluate(&loaded)?, browser.complaints()?), (json!([]), json!([])));

    let plain = Browser::start(false)?;
    plain.open(&url)?;
    plain.shows("4 done, 1 blocked")?;
    tab_to(&plain, "input")?;
    plain.press(&["002", "Enter"])?;
    plain.shows("1 of 5 match")?;
    plain.open(&format!("{url}clusters/sno00002"))?;
    plain.shows(HOSTILE)?;
    assert_eq!(
        plain.evaluate("[document.title, document.getElementById('hold').hidden]")?,
        json!(["sno00002: blocked · funicular", true])
    );

    drop(server);
    browser.shows("OUT OF DATE")
}

mod long {
    use super::*;

    #[test]
    #[ignore = "long: run `cargo xtask test --all`"]
    fn a_large_fleet_is_a_grid_in_which_the_arrow_keys_move() -> Result<()> {
        let (folder, played) = fleet(1241)?;
        for (members, fault) in
            [(&[57, 423, 1100][..], Fault::BlindEtcd), (&[8, 19, 44], Fault::RefusesRelease)]
        {
            for &member in members {
                played.cluster(member).fault = Some(fault);
            }
        }
        (150..=180).for_each(|it| played.cluster(it).fault = Some(Fault::Stalls));
        let mut run = folder
            .begin(&format!("fleet upgrade {FLAGS} --max-concurrency 20 --repeat-limit 5"))?;
        run.until(&["member-started", "sno00169"])?;
        let (server, browser) = (folder.serve("serve")?, Browser::start(true)?);
        browser.open(&format!("http://{}/", server.address))?;
        browser.shows("145 done, 20 running, 1070 ready, 3 failed, 3 blocked")?;
        photograph(&browser, "1241-fleet")?;

        tab_to(&browser, ".grid a")?;
        browser.press(&["Down", "Right", "Enter"])?;
        browser.shows("Findings")?;
        let name = browser.evaluate("document.querySelector('h1').innerText")?;
        assert!(name.as_str() > Some("sno00020") && name.as_str() < Some("sno00100"), "{name}");
        Ok(())
    }
}
