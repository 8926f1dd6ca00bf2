//! Saved clusters as a fleet, and the `ClusterGroupUpgrade`s of TALM's own samples and tests.

use std::path::{Path, PathBuf};

use funicular_config::fleet::Cgu;
use funicular_fleet::Policy;

use crate::{data, entries, funicular};

fn files_beneath(folder: &Path) -> Vec<PathBuf> {
    let beneath = |path: PathBuf| if path.is_dir() { files_beneath(&path) } else { vec![path] };
    entries(folder).into_iter().flat_map(beneath).collect()
}

#[test]
fn each_saved_member_gets_the_verdict_that_it_gets_alone() {
    for kind in ["openshift/must-gather", "openshift/insights"] {
        let Some(folder) = data(kind) else { return };
        let members = funicular("fleet check", &folder).1["clusters"].take();
        let together: Vec<_> =
            members.as_array().unwrap().iter().map(|it| it["verdict"].clone()).collect();
        let alone =
            entries(&folder).into_iter().map(|it| funicular("check", &it).1["verdict"].take());
        assert_eq!(together, alone.collect::<Vec<_>>());
    }
}

#[test]
fn every_cluster_group_upgrade_is_read_and_what_is_not_honoured_is_named() {
    let Some(folder) = data("openshift/cgu") else { return };
    let (mut read, mut refused) = (0, Vec::new());
    for file in
        ["config", "deploy", "samples"].into_iter().flat_map(|it| files_beneath(&folder.join(it)))
    {
        let text = std::fs::read_to_string(&file).unwrap();
        for document in text.split("\n---").filter(|it| it.contains("kind: ClusterGroupUpgrade")) {
            let Ok(cgu) = Cgu::parse(document, &file, None, &mut Policy::default()) else {
                refused.push(file.file_name().unwrap().to_owned());
                continue;
            };
            read += 1;
            let named: Vec<_> = cgu.findings.iter().map(|it| it.subject.as_str()).collect();
            assert!(
                cgu.findings.iter().all(|it| it.id == "policy-field-not-honoured"),
                "{file:?}: {named:?}"
            );
            for field in [
                "managedPolicies",
                "manifestWorkTemplates",
                "addClusterLabels",
                "preCachingConfigRef",
            ] {
                assert_eq!(
                    document.contains(field),
                    named.concat().contains(field),
                    "{file:?}: {field}"
                );
            }
        }
    }
    // That one is a template, whose spec is `foo: bar`.
    assert_eq!(refused, ["ran_v1alpha1_clustergroupupgrade.yaml"]);
    assert!(read > 20, "{read}");
}
