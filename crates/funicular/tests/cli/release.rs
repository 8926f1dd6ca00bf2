//! Making, checking and signing releases, none of which needs a cluster.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::{Said, funicular_in};

const DIGEST: &str = "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
const MANIFEST: &str = "manifests/0000_10_cni_set.yaml";
const FRAGMENT: &str = "machine-config/all/10-base.yaml";

struct Bench(tempfile::TempDir);

fn pod(image: &str) -> String {
    format!(
        "apiVersion: v1\nkind: Pod\nmetadata:\n  name: a\nspec:\n  containers:\n  - name: c\n    image: {image}\n"
    )
}

impl Bench {
    /// With a valid release in the folder `r`.
    fn new() -> Self {
        let bench = Self(tempfile::tempdir().unwrap());
        bench.define("");
        bench.write(MANIFEST, &pod("{{ images.cni }}"));
        bench.write(FRAGMENT, "files: [{path: /etc/a, content: 'of {{ version }}'}]");
        bench
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: &str) {
        let file = self.path("r").join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, content).unwrap();
    }

    fn define(&self, more: &str) {
        let start = format!(
            "version: 2026.10\nkubernetes: 1.34.3\nimages:\n  cni: r.example/cni@{DIGEST}\n  unused: ''\n"
        );
        self.write("release.yaml", &(start + more));
    }

    fn run(&self, arguments: &str) -> Said {
        funicular_in(self.0.path(), arguments)
    }

    fn succeed(&self, arguments: &str) -> Value {
        let said = self.run(&format!("{arguments} -o json"));
        assert_eq!(said.status, 0, "{arguments}: {}{}", said.stdout, said.stderr);
        serde_json::from_str(&said.stdout).unwrap()
    }

    /// The exit status, then each finding as "id subject".
    fn verify(&self, arguments: &str) -> String {
        let said = self.run(&format!("release verify {arguments} -o json"));
        let document: Value = serde_json::from_str(&said.stdout).unwrap();
        let findings = document["findings"].as_array().into_iter().flatten();
        let findings = findings.map(|it| {
            format!(" {} {}", it["id"].as_str().unwrap(), it["subject"].as_str().unwrap())
        });
        [said.status.to_string()].into_iter().chain(findings).collect()
    }

    fn sign(&self) {
        self.succeed("release keygen ours");
        self.succeed("release pack r --thin --key ours.key --out r.tar");
    }

    fn tar(&self, arguments: &str) {
        let mut tar = std::process::Command::new("tar");
        assert!(
            tar.current_dir(&self.0).args(arguments.split(' ')).output().unwrap().status.success()
        );
    }
}

#[test]
fn a_source_needs_only_its_two_versions_and_may_have_an_unused_empty_image() {
    let bench = Bench::new();
    let release = &bench.succeed("release verify r")["release"];
    assert_eq!(
        (&release["version"], &release["components"][0]["placement"]),
        (&json!("2026.10"), &json!("before-control-plane"))
    );
    assert_eq!(bench.verify("r"), "0");
    bench.tar("-czf source.tgz r");
    assert_eq!(bench.verify("source.tgz"), "0");

    fs::remove_dir_all(bench.path("r")).unwrap();
    bench.write("release.yaml", "{version: one, kubernetes: v1.34.3}");
    assert_eq!(bench.verify("r"), "0");
}

#[test]
fn f4_each_fault_of_a_rendered_release_is_named_with_its_file() {
    let other = "manifests/0000_20_b_x.yaml";
    let old_api = "{apiVersion: policy/v1beta1, kind: PodDisruptionBudget, metadata: {name: a}}";
    let init = "{apiVersion: batch/v1, kind: CronJob, metadata: {name: a}, spec: {jobTemplate: {spec: {template: {spec: {initContainers: [{name: i}]}}}}}}";
    for (file, content, expected) in [
        (MANIFEST, pod("{{ images.unused }}"), "3 release-image-empty FILE"),
        (
            MANIFEST,
            pod("{{ images.cni }}\n    args: ['--helper={{ images.unused }}']"),
            "3 release-image-empty FILE",
        ),
        (MANIFEST, pod("{{ images.unused or images.cni }}"), "0"),
        (MANIFEST, pod("''"), "3 release-image-empty FILE"),
        (MANIFEST, init.into(), "3 release-image-empty FILE"),
        (MANIFEST, pod("{{ images.cnj }}"), "3 release-template-error FILE:8"),
        (MANIFEST, pod("a:{{ values.tag }}"), "3 release-template-error FILE:8"),
        (MANIFEST, pod("{{ $labels.x }}"), "3 release-template-error FILE:8"),
        (
            MANIFEST,
            format!("# funicular: verbatim\n{}", pod("a:1\n    args: ['{{ $labels.x }}']")),
            "0 release-image-unpinned FILE",
        ),
        (MANIFEST, pod("r.example/Cni:1"), "3 release-image-malformed FILE"),
        (MANIFEST, pod("r.example/cni@sha256:abc"), "3 release-image-malformed FILE"),
        (
            MANIFEST,
            format!("# funicular.dev/release: 2026.9\n{}", pod("a:1")),
            "3 release-mixed FILE",
        ),
        (MANIFEST, "kind: [".into(), "3 release-invalid FILE:1"),
        (MANIFEST, old_api.into(), "3 release-api-removed FILE"),
        (
            MANIFEST,
            "{apiVersion: batch/v1, kind: Job, metadata: {name: a}, spec: {ttlSecondsAfterFinished: 0}}".into(),
            "3 release-invalid FILE",
        ),
        (other, pod("{{ images.cni }}"), "3 release-invalid FILE"),
        ("manifests/cni.yaml", String::new(), "3 release-invalid FILE"),
        ("manifests/README.md", "words".into(), "0"),
        ("notes/a.yaml", "words".into(), "0"),
        ("manifest/0000_10_a.yaml", String::new(), "3 release-invalid manifest"),
        ("Machine_Config/a.yaml", String::new(), "3 release-invalid Machine_Config"),
        ("0000_10_a.yaml", String::new(), "3 release-invalid FILE"),
        ("charts/a/Chart.yaml", String::new(), "3 release-invalid charts/a"),
        ("machine-config/files/a", "untrusted comment: minisign encrypted secret key\nRW".into(), "3 release-invalid FILE"),
        (FRAGMENT, "file: []".into(), "3 release-invalid FILE:1"),
        (FRAGMENT, "files: [{path: /etc/../x, content: a}]".into(), "3 release-invalid FILE"),
        (FRAGMENT, "files: [{path: '/etc/a b', content: a}]".into(), "3 release-invalid FILE"),
        (
            FRAGMENT,
            "files: [{path: /etc/kubernetes/manifests/etcd.yaml, content: a}]".into(),
            "3 release-invalid FILE",
        ),
        (FRAGMENT, "files: [{path: /etc/a, source: absent}]".into(), "3 release-invalid FILE"),
        (FRAGMENT, "units: [{name: kubelet, enabled: false}]".into(), "3 release-invalid FILE"),
        (FRAGMENT, "packages: [{name: kubelet}]".into(), "3 release-invalid FILE"),
        (FRAGMENT, "packages: [{name: '-o=x'}]".into(), "3 release-invalid FILE"),
    ] {
        let bench = Bench::new();
        bench.write(file, &content);
        assert_eq!(bench.verify("r"), expected.replace("FILE", file), "{content}");
        let packs = bench.run("release pack r --thin --out r.tar").status == 0;
        assert_eq!(
            (packs, bench.path("r.tar").exists()),
            (expected.starts_with('0'), packs),
            "{content}"
        );
    }

    let bench = Bench::new();
    bench.define(&format!("  kube-apiserver: r.example/kube-apiserver:v1.33.4@{DIGEST}\n"));
    assert_eq!(bench.verify("r"), "3 release-mixed release.yaml");
    bench.define("chart: {}\n");
    assert!(
        bench
            .run("release verify r")
            .stderr
            .contains("release.yaml:6: unknown key `chart`; did you mean `charts`?")
    );
}

#[test]
fn once_a_key_is_trusted_only_what_it_signed_is_taken() {
    let bench = Bench::new();
    bench.sign();
    let id = bench.succeed("release keygen theirs")["id"].clone();
    bench.succeed("release pack r --thin --out unsigned.tar");
    assert_eq!(bench.verify("r.tar --trusted-key theirs.pub --trusted-key ours.pub"), "0");
    assert_eq!(bench.verify("r.tar"), "0 release-signature-unchecked release");
    for refused in [
        "r.tar --trusted-key theirs.pub",
        "unsigned.tar --trusted-key ours.pub",
        "r --trusted-key ours.pub",
    ] {
        assert_eq!(bench.verify(refused), "3 release-untrusted release", "{refused}");
    }
    // Signed on another machine.
    bench.tar("-xf r.tar contents.json.minisig");
    bench.tar("-rf unsigned.tar contents.json.minisig");
    assert_eq!(bench.verify("unsigned.tar --trusted-key ours.pub"), "0");

    fs::write(bench.path("funicular.yaml"), "releases: {trustedKeys: theirs.pub}").unwrap();
    assert_eq!(bench.verify("r.tar"), "3 release-untrusted release");
    bench.succeed("release pack r.tar --thin --key theirs.key --out r.tar");
    assert_eq!(bench.succeed("release verify r.tar")["signed_by"], id);

    let said = bench.run("release verify r.tar --trusted-key ours.key");
    let secret = fs::read_to_string(bench.path("ours.key")).unwrap();
    assert!(
        said.status == 2 && !said.stderr.contains(secret.lines().last().unwrap()),
        "{}",
        said.stderr
    );
    assert_eq!(bench.run("release keygen ours").status, 2);
    assert_eq!(fs::read_to_string(bench.path("ours.key")).unwrap(), secret);
}

#[test]
fn a_flipped_byte_or_a_short_archive_is_refused_with_or_without_a_key() {
    let bench = Bench::new();
    bench.sign();
    let (whole, mut random) = (fs::read(bench.path("r.tar")).unwrap(), fastrand::Rng::with_seed(8));
    for round in 0..120 {
        let (mut bytes, at) = (whole.clone(), random.usize(..whole.len()));
        if round % 6 == 0 {
            bytes.truncate(at)
        } else {
            bytes[at] ^= 1
        }
        fs::write(bench.path("damaged.tar"), bytes).unwrap();
        let verdict =
            bench.verify(["damaged.tar", "damaged.tar --trusted-key ours.pub"][round % 4 / 2]);
        assert!(verdict.starts_with(['2', '3']), "round {round}, at {at}: {verdict}");
    }
}

#[test]
fn f4_a_part_of_another_release_is_refused_wherever_it_turns_up() {
    let bench = Bench::new();
    bench.sign();
    let earlier =
        fs::read_to_string(bench.path("r/release.yaml")).unwrap().replace("2026.10", "2026.9");
    bench.write("release.yaml", &earlier);
    bench.succeed("release pack r --thin --out earlier.tar");
    for part in ["release.yaml", MANIFEST, FRAGMENT] {
        fs::create_dir(bench.path("mixed")).unwrap();
        bench.tar("-xf r.tar -C mixed");
        assert_eq!(bench.verify("mixed --trusted-key ours.pub"), "0");
        bench.tar(&format!("-xf earlier.tar -C mixed {part}"));
        bench.tar("-cf mixed.tar -C mixed .");
        assert_eq!(
            bench.verify("mixed.tar --trusted-key ours.pub"),
            format!("3 release-mixed {part}")
        );
        fs::remove_dir_all(bench.path("mixed")).unwrap();
    }
}

#[test]
fn an_entry_that_leads_out_of_the_release_is_refused() {
    let bench = Bench::new();
    fs::write(bench.path("outside"), "x").unwrap();
    bench.tar("-cPf up.tar -C r release.yaml ../outside");
    assert_eq!(bench.verify("up.tar"), "3 release-entry-unsafe ../outside");
    bench.tar("-cf twice.tar --hard-dereference -C r release.yaml ./release.yaml");
    assert_eq!(bench.verify("twice.tar"), "3 release-entry-unsafe ./release.yaml");
    std::os::unix::fs::symlink(bench.path("outside"), bench.path("r/manifests/link")).unwrap();
    bench.tar("-cf link.tar -C r release.yaml manifests");
    for release in ["r", "link.tar"] {
        assert_eq!(bench.verify(release), "3 release-entry-unsafe manifests/link");
    }
    // It ends before it would miss a cluster.
    assert_eq!(bench.run("upgrade --release up.tar --yes").status, 3);
}

#[test]
fn new_pins_the_mirrors_binaries_and_kubeadms_images() {
    let bench = Bench(tempfile::tempdir().unwrap());
    let folder = bench.path(&format!(
        "mirror/release/v1.34.3/bin/linux/{}",
        if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" }
    ));
    fs::create_dir_all(&folder).unwrap();
    let kubeadm = "#!/bin/sh\nfor image in kube-apiserver:v1.34.3 etcd:3.6.5-0; do echo \"${5#*=}/$image\"; done\n";
    let sha256 = funicular_core::text::sha256(kubeadm.as_bytes());
    for name in ["kubeadm", "kubelet", "kubectl"] {
        fs::write(folder.join(name), kubeadm).unwrap();
        fs::write(folder.join(format!("{name}.sha256")), &sha256).unwrap();
    }
    let arch = folder.file_name().unwrap().display();
    let new = format!(
        "release new r --to 1.34.3 --name 2026.10 --arch {arch} --registry r.example/k8s --etcd-version 3.5.30-0 --no-registries"
    );
    bench.succeed(&new);
    let release = &bench.succeed("release verify r")["release"];
    assert_eq!(
        (&release["version"], &release["previous"]),
        (&json!("2026.10"), &json!(["1.33", "1.34"]))
    );
    assert_eq!(release["images"][0]["image"], "r.example/k8s/etcd:3.5.30-0");
    assert!(
        fs::read_to_string(bench.path("r/release.yaml"))
            .unwrap()
            .contains(&format!("kubelet: sha256:{sha256}"))
    );
    assert_eq!(bench.run(&new).status, 2);
}

#[test]
fn the_example_is_valid() {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/release");
    assert_eq!(
        Bench::new().verify(example),
        "0 release-image-unpinned manifests/0000_50_agent_daemonset.yaml"
    );
}
