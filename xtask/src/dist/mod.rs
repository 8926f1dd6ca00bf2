//! `cargo xtask dist`: a tarball, a Debian package and an OCI image, with their checksums.

mod image;

use std::fmt::Write;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cargo::{self, Profile};
use crate::licences;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "bash-completion/completions/funicular"),
    ("fish", "fish/vendor_completions.d/funicular.fish"),
    ("zsh", "zsh/vendor-completions/_funicular"),
];
const DESCRIPTION: &str =
    "Upgrades Kubernetes and OpenShift clusters, and says first what would break";

#[derive(clap::Args)]
pub struct Arguments {
    /// Package this binary, and build nothing
    #[arg(long, value_name = "PATH")]
    funicular: Option<PathBuf>,
    /// [default: target/dist]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let architecture = output(Command::new("dpkg").arg("--print-architecture")).context(
        "packages are made on Debian, with dpkg-dev, openssh-client and ca-certificates",
    )?;
    let notices = licences::notices(&licences::vetted()?)?;
    let binary =
        arguments.funicular.clone().map_or_else(|| cargo::build_funicular(Profile::Release), Ok)?;
    let out =
        std::path::absolute(arguments.out.clone().unwrap_or(cargo::root().join("target/dist")))?;
    fs::create_dir_all(&out)?;

    let work = tempfile::tempdir()?;
    let (package, name) =
        (work.path().join("package"), format!("funicular-{VERSION}-linux-{architecture}"));
    let prefix = package.join("usr");
    install(&binary, &prefix, &notices)?;
    let files = [
        format!("{name}.tar.gz"),
        format!("funicular_{VERSION}_{architecture}.deb"),
        format!("{name}.oci.tar"),
    ];
    // Symbolic links keep their targets.
    output(tar(&out.join(&files[0]), &package).args([
        "--gzip",
        &format!("--transform=s,^usr,{name},S"),
        "usr",
    ]))?;
    deb(&package, &architecture, &out.join(&files[1]))?;
    image::build(&prefix, &architecture, &out.join(&files[2]))?;
    let sums = output(Command::new("sha256sum").args(&files).current_dir(&out))?;
    fs::write(out.join("SHA256SUMS"), format!("{sums}\n"))?;
    println!("{sums}\nin {}", out.display());
    Ok(())
}

/// As it would be beneath `/usr`.
fn install(binary: &Path, prefix: &Path, notices: &str) -> Result<()> {
    let (funicular, share) = (prefix.join("bin/funicular"), prefix.join("share"));
    copy(binary, &funicular)?;
    output(Command::new("strip").arg(&funicular))?;
    symlink("funicular", prefix.join("bin/kubectl-funicular"))?;
    for (shell, file) in COMPLETIONS {
        write(
            &share.join(file),
            &(output(Command::new(&funicular).args(["completions", shell]))? + "\n"),
        )?;
    }
    let pages = share.join("man/man1");
    output(Command::new(&funicular).arg("manual").arg(&pages))?;
    fs::remove_file(pages.join("reference.md"))?;
    output(Command::new("gzip").args(["--best", "--no-name", "--recursive"]).arg(&pages))?;

    let (root, doc) = (cargo::root(), share.join("doc/funicular"));
    write(&doc.join("THIRD-PARTY-LICENSES"), notices)?;
    copy(&root.join("LICENSE"), &doc.join("copyright"))?;
    let manual = [
        "README.md",
        "CONTRIBUTING.md",
        "LICENSE",
        "docs",
        "deploy",
        "examples",
        "funicular.schema.json",
    ];
    output(Command::new("cp").arg("--recursive").args(manual).arg(&doc).current_dir(root))?;
    output(Command::new("chmod").args(["--recursive", "u=rwX,go=rX"]).arg(prefix.join("..")))
        .map(drop)
}

fn deb(package: &Path, architecture: &str, file: &Path) -> Result<()> {
    // dpkg-shlibdeps insists on a source package around it.
    let source = tempfile::tempdir()?;
    write(&source.path().join("debian/control"), "Source: funicular\n")?;
    let libraries = output(
        Command::new("dpkg-shlibdeps")
            .arg("-O")
            .arg(package.join("usr/bin/funicular"))
            .current_dir(&source),
    )?;
    let size = output(
        Command::new("du")
            .args(["--summarize", "--apparent-size", "-k", "usr"])
            .current_dir(package),
    )?;
    let mut control = String::new();
    for (field, value) in [
        ("Package", "funicular"),
        ("Version", VERSION),
        ("Architecture", architecture),
        ("Maintainer", "The funicular project"),
        ("Installed-Size", size.split_whitespace().next().unwrap_or_default()),
        (
            "Depends",
            &format!(
                "{}, openssh-client, ca-certificates",
                libraries.trim_start_matches("shlibs:Depends=")
            ),
        ),
        ("Section", "admin"),
        ("Priority", "optional"),
        ("Description", DESCRIPTION),
    ] {
        writeln!(control, "{field}: {value}")?;
    }
    write(&package.join("DEBIAN/control"), &control)?;
    output(Command::new("chmod").args(["--recursive", "u=rwX,go=rX"]).arg(package.join("DEBIAN")))?;
    let mut build = Command::new("dpkg-deb");
    build.env("SOURCE_DATE_EPOCH", epoch()).args(["--root-owner-group", "-Zgzip", "--build"]);
    output(build.arg(package).arg(file)).map(drop)
}

/// The same files give the same bytes, whoever packs them and when.
fn tar(file: &Path, folder: &Path) -> Command {
    let mut tar = Command::new("tar");
    tar.args(["--create", "--sort=name", "--owner=0", "--group=0", "--numeric-owner"]);
    tar.arg(format!("--mtime=@{}", epoch())).arg("--file").arg(file).current_dir(folder);
    tar
}

/// Of the last commit, unless the caller says.
fn epoch() -> String {
    let of_commit = || {
        output(Command::new("git").args(["log", "-1", "--format=%ct"]).current_dir(cargo::root()))
    };
    std::env::var("SOURCE_DATE_EPOCH").or_else(|_| of_commit()).unwrap_or("0".into())
}

fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    ensure!(
        output.status.success(),
        "{program} failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?.trim_end().to_owned())
}

fn write(path: &Path, content: &str) -> Result<()> {
    fs::create_dir_all(path.parent().context("no folder")?)?;
    Ok(fs::write(path, content)?)
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.parent().context("no folder")?)?;
    fs::copy(from, to).with_context(|| format!("cannot copy {}", from.display())).map(drop)
}
