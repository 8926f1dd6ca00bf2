//! `operators catalog` and `operators path`, which need no cluster.

use std::sync::Arc;

use funicular_catalog::{Bundle, Catalog, Package, Succession};
use funicular_core::text::{self, scrub};
use funicular_core::{Failure, Result};
use funicular_operators::Library;
use serde_json::{Value, json};

use crate::Exit;
use crate::arguments::Format;
use crate::arguments::operators::{Olm, Way};
use crate::setup::Setup;
use crate::show::{self, Page};

pub async fn required(library: &Library) -> Result<Vec<Arc<Catalog>>> {
    Some(library.named().await?).filter(|it| !it.is_empty()).ok_or_else(|| {
        Failure::new("no catalog is named")
            .remedy("Pass a folder, a file or an image with --catalog.")
    })
}

pub async fn list(setup: &Setup, library: &Library) -> Result<Exit> {
    let catalogs = required(library).await?;
    let packages = || catalogs.iter().flat_map(|it| it.packages.values());
    let faults: Vec<_> = catalogs.iter().flat_map(|it| it.faults()).collect();
    let bundles = packages().map(|it| it.bundles.len()).sum();
    let heads = |package: &Package| -> Vec<_> {
        let head = |channel: &funicular_catalog::Channel| {
            package.bundles.get(&channel.head().name).map(|it| it.version.to_string())
        };
        package
            .channels
            .iter()
            .map(|(name, it)| (name.clone(), head(it).unwrap_or_default()))
            .collect()
    };
    if setup.format() == Format::Json {
        let entry = |it: &Package| {
            let channels: Vec<_> = heads(it)
                .iter()
                .map(|(name, head)| json!({ "name": name, "head": head }))
                .collect();
            json!({ "name": it.name, "default_channel": it.default_channel, "channels": channels, "bundles": it.bundles.len(), "deprecation": it.deprecation })
        };
        show::json(
            json!({ "packages": packages().map(entry).collect::<Value>(), "faults": faults }),
        );
    } else {
        let row = |it: &Package| {
            let mut heads = heads(it);
            heads.sort_by_key(|(name, _)| *name != it.default_channel);
            let heads = text::list(heads.iter().map(|(name, head)| format!("{name} {head}")));
            vec![scrub(&it.name), it.bundles.len().to_string(), scrub(&heads)]
        };
        let page = Page::stdout()
            .table(&["PACKAGE", "BUNDLES", "CHANNELS AND THEIR HEADS"], packages().map(row))
            .gap();
        let page =
            faults.iter().fold(page, |page, it| page.line("fault: ", &scrub(&it.to_string())));
        let counts =
            [(packages().count(), "package"), (bundles, "bundle"), (faults.len(), "fault")];
        page.line(
            "",
            &format!("{}.", counts.map(|(number, noun)| text::count(number, noun)).join(", ")),
        )
        .print();
    }
    Ok(if faults.is_empty() { Exit::Success } else { Exit::Blocked })
}

pub async fn path(setup: &Setup, library: &Library, way: &Way) -> Result<Exit> {
    let catalogs = required(library).await?;
    let (_, package) = Catalog::find(
        &catalogs,
        way.named.as_deref().or(way.package.as_deref()).unwrap_or_default(),
    )?;
    let (name, channel) = package.channel(way.channel.as_deref().unwrap_or_default())?;
    let rule = match way.olm {
        Olm::V0 => Succession::NearestHead,
        Olm::V1 => Succession::HighestVersion,
    };
    let start = package.former(&way.installed);
    let hops = package.path(channel, &start, rule);
    let reason = package.why_stranded(name, channel, hops.last().copied().unwrap_or(&start), rule);
    let end = hops.last().copied().unwrap_or(&start);
    let notices = || package.deprecation.iter().chain(&channel.deprecation).chain(&end.deprecation);
    if setup.format() == Format::Json {
        let entry = |it: &&Arc<Bundle>| json!({ "bundle": it.name, "version": it.version, "deprecation": it.deprecation });
        let (hops, notices): (Value, Vec<_>) =
            (hops.iter().map(entry).collect(), notices().collect());
        show::json(
            json!({ "package": package.name, "channel": name, "hops": hops, "reason": reason, "deprecations": notices }),
        );
    } else {
        let row = |it: &&Arc<Bundle>| {
            let needs = text::list(it.needs.iter().map(|it| it.test.to_string()));
            vec![
                it.version.to_string(),
                scrub(&it.name),
                scrub(if it.needs.is_empty() { "" } else { &needs }),
            ]
        };
        let mut page = Page::stdout();
        if !hops.is_empty() {
            page = page.table(&["VERSION", "BUNDLE", "NEEDS"], hops.iter().map(row)).gap();
        }
        page = notices().fold(page, |page, it| page.line("deprecated: ", &scrub(it)));
        let closing = match (&reason, hops.len()) {
            (Some(why), _) => format!("Stranded: {why}."),
            (None, 0) => format!("{start} is the head of channel {name}."),
            (None, hops) => format!(
                "{start} reaches the head of channel {name} in {}.",
                text::count(hops, "hop")
            ),
        };
        page.line("", &scrub(&closing)).print();
    }
    Ok(if reason.is_some() { Exit::Blocked } else { Exit::Success })
}
