//! The controller's image, made without a container engine: funicular, `ssh`, `sh` and their libraries.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{DESCRIPTION, VERSION, copy, output, tar, write};

const USER: u32 = 65532;
/// `sh` runs hooks and ssh's proxy commands, where an administrator allows those.
const PROGRAMS: [&str; 2] = ["/usr/bin/ssh", "/bin/sh"];
/// Not the bundle in `/etc`, which also has whatever authorities this machine's owner has added.
const AUTHORITIES: &str = "/usr/share/ca-certificates/mozilla";

/// `prefix` is as beneath `/usr`. The `file` is an OCI layout, which `docker load` reads too.
pub fn build(prefix: &Path, architecture: &str, file: &Path) -> Result<()> {
    let work = tempfile::tempdir()?;
    let (root, layout) = (work.path().join("root"), work.path().join("layout"));
    fill(&root, prefix)?;
    fs::create_dir_all(layout.join("blobs/sha256"))?;
    let digest =
        |file: &Path| anyhow::Ok(output(Command::new("sha256sum").arg(file))?[..64].to_owned());
    let blob = |kind: &str, file: &Path| -> Result<Value> {
        let (sum, size) = (digest(file)?, file.metadata()?.len());
        fs::rename(file, layout.join("blobs/sha256").join(&sum))?;
        Ok(
            json!({ "mediaType": format!("application/vnd.oci.image.{kind}"), "digest": format!("sha256:{sum}"), "size": size }),
        )
    };
    let document = |kind: &str, content: Value| {
        let file = work.path().join("document");
        write(&file, &content.to_string()).and_then(|()| blob(kind, &file))
    };

    let archive = work.path().join("layer.tar");
    output(tar(&archive, &root).arg("."))?;
    let unpacked = format!("sha256:{}", digest(&archive)?);
    output(Command::new("gzip").arg("--no-name").arg(&archive))?;
    let layer = blob("layer.v1.tar+gzip", &archive.with_extension("tar.gz"))?;
    let label =
        |name: &str, value: &str| (format!("org.opencontainers.image.{name}"), value.to_owned());
    let labels =
        [label("title", "funicular"), label("description", DESCRIPTION), label("version", VERSION)];
    let config = document(
        "config.v1+json",
        json!({
            "architecture": architecture,
            "os": "linux",
            "rootfs": { "type": "layers", "diff_ids": [unpacked] },
            "config": {
                "Entrypoint": ["/usr/bin/funicular"],
                "User": format!("{USER}:{USER}"),
                "Env": ["PATH=/usr/local/bin:/usr/bin:/bin", "HOME=/tmp"],
                "Labels": labels.into_iter().collect::<Value>(),
            },
        }),
    )?;
    let kind = "application/vnd.oci.image.manifest.v1+json";
    let mut manifest = document(
        "manifest.v1+json",
        json!({ "schemaVersion": 2, "mediaType": kind, "config": config, "layers": [layer] }),
    )?;
    let name = format!("localhost/funicular:{VERSION}");
    manifest["annotations"] =
        json!({ "io.containerd.image.name": name, "org.opencontainers.image.ref.name": VERSION });

    let path = |blob: &Value| {
        format!("blobs/{}", blob["digest"].as_str().unwrap_or_default().replace(':', "/"))
    };
    for (file, content) in [
        ("oci-layout", json!({ "imageLayoutVersion": "1.0.0" })),
        ("index.json", json!({ "schemaVersion": 2, "manifests": [manifest] })),
        (
            "manifest.json",
            json!([{ "Config": path(&config), "RepoTags": [name], "Layers": [path(&layer)] }]),
        ),
    ] {
        write(&layout.join(file), &content.to_string())?;
    }
    output(tar(file, &layout).args(["blobs", "index.json", "manifest.json", "oci-layout"]))
        .map(drop)
}

fn fill(root: &Path, prefix: &Path) -> Result<()> {
    let inside = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
    let funicular = prefix.join("bin/funicular");
    let mut files: BTreeSet<_> = PROGRAMS.iter().map(PathBuf::from).collect();
    for program in files.clone().iter().chain([&funicular]) {
        let libraries = output(Command::new("ldd").arg(program))?;
        files.extend(
            libraries.split_whitespace().filter(|it| it.starts_with('/')).map(PathBuf::from),
        );
    }
    let mut packages = BTreeSet::from(["ca-certificates".to_owned()]);
    for file in files {
        copy(&file, &inside(&file))?;
        packages.insert(package_of(&file)?);
    }
    // Scanners look for these records, to tell which libraries have known faults.
    for package in packages {
        let record = output(Command::new("dpkg-query").args(["--status", &package]))?;
        let name = package.split(':').next().unwrap_or_default();
        write(&root.join("var/lib/dpkg/status.d").join(name), &format!("{record}\n"))?;
        let copyright = Path::new("/usr/share/doc").join(name).join("copyright");
        copy(&copyright, &inside(&copyright))?;
    }
    copy(Path::new("/etc/os-release"), &root.join("etc/os-release"))?;
    for file in [
        "bin/funicular",
        "share/doc/funicular/copyright",
        "share/doc/funicular/THIRD-PARTY-LICENSES",
    ] {
        copy(&prefix.join(file), &root.join("usr").join(file))?;
    }

    let authorities = fs::read_dir(AUTHORITIES).context("install ca-certificates")?;
    let authorities = authorities.map(|it| Ok(it?.path())).collect::<Result<BTreeSet<_>>>()?;
    let bundle = authorities.iter().map(fs::read_to_string).collect::<Result<Vec<_>, _>>()?;
    write(&root.join("etc/ssl/certs/ca-certificates.crt"), &bundle.join("\n"))?;
    // ssh refuses to run for a user who has no entry.
    write(
        &root.join("etc/passwd"),
        &format!("root:x:0:0::/:/bin/sh\nfunicular:x:{USER}:{USER}::/tmp:/bin/sh\n"),
    )?;
    write(&root.join("etc/group"), &format!("root:x:0:\nfunicular:x:{USER}:\n"))?;
    write(&root.join("etc/nsswitch.conf"), "passwd: files\ngroup: files\nhosts: files dns\n")?;
    fs::create_dir(root.join("tmp"))?;
    output(Command::new("chmod").args(["--recursive", "u=rwX,go=rX"]).arg(root))?;
    output(Command::new("chmod").arg("1777").arg(root.join("tmp"))).map(drop)
}

/// dpkg knows some files by their path from before `/lib` became `/usr/lib`.
fn package_of(file: &Path) -> Result<String> {
    let real = file.canonicalize()?;
    let older = real.strip_prefix("/usr").map(|it| Path::new("/").join(it));
    let owner = |path: &PathBuf| output(Command::new("dpkg-query").arg("--search").arg(path)).ok();
    let line = [Some(real.clone()), older.ok()].iter().flatten().find_map(owner);
    let name = line.and_then(|it| Some(it.lines().last()?.split(": ").next()?.to_owned()));
    name.with_context(|| {
        format!("{} is of no Debian package, so its licence is not known", file.display())
    })
}
