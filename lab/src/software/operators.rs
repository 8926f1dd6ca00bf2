//! The lab's operators: their image, their bundles' images, and the catalog `catalog:1`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::images::{Store, add_shell, add_with_libraries, program_layer};
use super::{DEFAULT_KUBERNETES, debian, kubernetes};
use crate::{Bundle, cache, files, helper};

const SOURCE: &str = include_str!("../bin/operator.rs");

/// `mesh` depends on `tracer`, `dial` and `vault`. `gauge` 1.0.0 supports Kubernetes only up to 1.33.
fn bundles() -> Vec<Bundle> {
    let [tracer, dial, vault] = ["tracer", "dial", "vault"].map(|it| Bundle::new(it, "1.0.0"));
    let api = json!({ "group": "vault.example.com", "version": "v1", "kind": "Vault" });
    let mesh_1 = Bundle::new("mesh", "1.0.0").with_webhook().needing(&[("tracer", "<1.1.0"), ("dial", "<2.0.0"), ("vault", "1.0.0")]).with(|it| {
        it.channels.push("broken");
        it.properties.push(json!({ "type": "olm.gvk.required", "value": api }));
        it.others.push(json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "mesh-legacy" } }));
    });
    let mesh_2 = mesh_1
        .next("2.0.0")
        .needing(&[("tracer", "1.1.x"), ("dial", ">=2.0.0")])
        .with(|it| it.others.clear());
    let mesh_3 = mesh_2
        .next("3.0.0")
        .needing(&[("tracer", ">=2.0.0"), ("dial", ">=2.0.0"), ("vault", ">=1.1.0")])
        .with(|it| it.fields()["colour"] = json!({ "type": "string" }));
    let mesh_4 = mesh_3.next("4.0.0").crashing().with(|it| it.channels = vec!["broken"]);
    let (tracer_2, gauge) = (tracer.next("1.1.0"), Bundle::new("gauge", "1.0.0"));
    let ceiling = json!({ "operatorhub.io/ui-metadata-max-k8s-version": "1.33" });
    vec![
        mesh_1,
        mesh_2,
        mesh_3,
        mesh_4,
        tracer_2.next("2.0.0").with_another_selector(),
        tracer_2,
        tracer,
        dial.next("2.0.0").serving(&["v1", "v2"]),
        dial,
        vault.next("1.1.0"),
        vault,
        gauge.next("2.0.0").serving(&["v1", "v2"]).converting(),
        gauge.with(|it| it.csv["metadata"]["annotations"] = ceiling),
    ]
}

/// A folder of a registry's storage.
pub fn storage() -> Result<PathBuf> {
    let bundles = bundles();
    let version = files::fingerprint(&[SOURCE, &Bundle::catalog(&bundles, false)].concat());
    cache::entry(&format!("operators-{version}"), |dir| {
        let (store, root) = (Store::new(dir), debian::root_filesystem()?);
        let build = tempfile::tempdir_in(dir)?;
        files::write(&build.path().join("main.rs"), SOURCE)?;
        // Static, as this machine's C library need not be the image's.
        helper::compile(build.path(), &["-Ctarget-feature=+crt-static", "-o", "operator"])?;
        let programs = [
            build.path().join("operator"),
            kubernetes::binaries(DEFAULT_KUBERNETES)?.join("kubectl"),
        ];
        let base = store.layer(|tree| {
            add_shell(&root, tree)
                .and_then(|()| add_with_libraries(&root, &["/usr/bin/openssl".into()], tree))
        })?;
        store.image(
            "operator",
            "1",
            &[&base, &program_layer(&store, &programs)?],
            &["operator"],
        )?;
        for bundle in &bundles {
            let layer = store.layer(|tree| bundle.write(tree))?;
            store.image(&format!("{}-bundle", bundle.package), bundle.version, &[&layer], &[])?;
        }
        let catalog = store.layer(|tree| {
            files::write(&tree.join("configs/catalog.json"), Bundle::catalog(&bundles, true))
        })?;
        let label = [("operators.operatorframework.io.index.configs.v1", "/configs")];
        store.labelled_image("catalog", "1", &[&catalog], &[], &label)
    })
}
