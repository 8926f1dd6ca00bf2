//! `release new`, `verify`, `pack`, `push` and `keygen`.

use std::path::{Path, PathBuf};

use funicular_core::{Failure, Finding, Goal, Minor, Result, Verdict, Wanted, text};
use funicular_engine::Platform;
use funicular_kubeadm::Kubeadm;
use funicular_oci::Registries;
use funicular_release::{
    Blob, Definition, MEDIA_TYPE, Mirror, Opened, Opener, PASSWORD, SigningKey, Sources,
    TrustedKeys,
};
use serde_json::{Value, json};

use crate::Exit;
use crate::arguments::Format;
use crate::arguments::release::{self as flags, New, Release};
use crate::release::{open, refuse};
use crate::setup::Setup;
use crate::show::{self, Page, Progress};

pub async fn release(setup: &Setup, command: Release, flags: &flags::Registries) -> Result<Exit> {
    let registries = &setup.registries(&flags.plain_http, flags.no_registries);
    match command {
        Release::New(asked) => Box::pin(new(setup, asked, registries)).await,
        Release::Verify { release, registries: asks } => {
            verify(setup, &release, registries, asks).await
        }
        Release::Pack { release, out, key, thin } => {
            Box::pin(pack(setup, &release, out, key.as_deref(), thin, registries)).await
        }
        Release::Push { archive, name } => push(setup, &archive, &name, registries).await,
        Release::Keygen { name } => {
            let ([secret, public], id) = funicular_release::write_key_pair(&name)?;
            let lock = if std::env::var(PASSWORD).is_ok() {
                "with a password".into()
            } else {
                format!("with no password, as {PASSWORD} is not set")
            };
            let sentence = format!(
                "Wrote the key {id}, {lock}. Sign with `--key {}`, and keep that file secret. Trust it with `--trusted-key {}`.",
                word(&secret),
                word(&public)
            );
            Ok(done(
                setup,
                json!({ "id": id, "key": secret.to_string_lossy(), "public_key": public.to_string_lossy() }),
                &sentence,
            ))
        }
    }
}

fn word(path: &Path) -> String {
    text::shell_word(&path.to_string_lossy())
}

fn done(setup: &Setup, document: Value, sentence: &str) -> Exit {
    match setup.format() {
        Format::Json => show::json(document),
        _ => Page::stdout().line("", &text::scrub(sentence)).print(),
    }
    Exit::Success
}

fn tell(activity: &str) {
    Page::stderr().line("  ", &text::scrub(activity)).print();
}

async fn new(setup: &Setup, asked: New, registries: &Registries) -> Result<Exit> {
    if asked.folder.join("release.yaml").exists() {
        return Err(Failure::new(format!("{} has a release already", asked.folder.display()))
            .remedy("Name another folder."));
    }
    let mirror = &setup.mirror(None)?;
    let mut definition = if setup.has_hosts() {
        capture(setup, &asked, mirror).await?
    } else {
        bare(&asked, mirror).await?
    };
    let Minor(major, minor) = definition.kubernetes.minor;
    definition.version = asked.name.unwrap_or(definition.version);
    definition.previous = asked.previous;
    if definition.previous.is_empty() {
        let oldest = definition.versions()[0].minor.1.saturating_sub(1);
        definition.previous =
            (oldest..=minor).map(|minor| Minor(major, minor).to_string()).collect();
    }
    if !asked.arch.is_empty() {
        definition.architectures = asked.arch;
    }
    definition.architectures = definition.archs();
    definition.validate()?;
    Sources { mirror, registries, cache: &setup.downloads()?, tell: &tell }
        .pin(&mut definition, asked.etcd_version.as_ref())
        .await?;
    definition.write_to(&asked.folder)?;
    let Definition { version, kubernetes, .. } = &definition;
    let sentence = format!(
        "Wrote release {version} for Kubernetes {kubernetes}. Add to it, then check it with `funicular release verify {}`.",
        word(&asked.folder)
    );
    Ok(done(
        setup,
        json!({ "folder": asked.folder.to_string_lossy(), "version": version, "kubernetes": kubernetes }),
        &sentence,
    ))
}

async fn bare(asked: &New, mirror: &Mirror) -> Result<Definition> {
    let wanted = asked.to.ok_or_else(|| {
        Failure::new("a release needs a version of Kubernetes")
            .remedy("Pass --to VERSION, or -i inventory.ini for what a cluster runs.")
    })?;
    let version = mirror.resolve(wanted).await?;
    let mut definition = Definition::new(&version.to_string(), version);
    (definition.via, definition.registry) = (asked.via.clone(), asked.registry.clone());
    Ok(definition)
}

/// With the images that this very cluster has, or would be given.
async fn capture(setup: &Setup, asked: &New, mirror: &Mirror) -> Result<Definition> {
    if asked.registry.is_some() {
        return Err(Failure::new("with hosts, the images are the cluster's own")
            .remedy("Leave --registry out, or the inventory."));
    }
    let (cluster, progress) = (setup.kubeadm().await?, Progress::on_stderr());
    let running = async || {
        Kubeadm::identity(&cluster.look_for_status().await?)
            .version
            .ok_or_else(|| Failure::new("no API server says what it runs"))
    };
    let wanted = match asked.to {
        Some(wanted) => wanted,
        None => Wanted::Exactly(running().await?),
    };
    let release = funicular_core::Release {
        etcd: asked.etcd_version.clone(),
        ..funicular_core::Release::of(mirror.resolve(wanted).await?)
    };
    let goal = Goal { via: asked.via.clone(), ..setup.plain_goal(release) };
    let snapshot = cluster.observe(Some(&goal), &setup.context(&progress)).await;
    progress.clear();
    let snapshot = snapshot?;
    let Some(images) = snapshot.images() else {
        let findings = Finding::weigh(Kubeadm::check(&snapshot, Some(&goal)), &[].into());
        let cause = findings
            .first()
            .map(|it| format!(": {}: {}", it.subject, it.message))
            .unwrap_or_default();
        return Err(Failure::new(format!("the cluster cannot go to {}{cause}", goal.version()))
            .remedy("See `funicular check`."));
    };
    let mut definition = Definition::new(&goal.version().to_string(), goal.version());
    definition.via = snapshot.versions_on_the_way().to_vec();
    definition.architectures = snapshot.architectures().into_iter().collect();
    // Of several versions of one image, the newest gets the plain name.
    let mut images = Vec::from_iter(images);
    images.sort_by_key(|image| std::cmp::Reverse(image.tag().map(|tag| tag.version)));
    for image in &images {
        definition.add_image(image);
    }
    Ok(definition)
}

async fn verify(setup: &Setup, source: &str, registries: &Registries, asks: bool) -> Result<Exit> {
    let Opened { mut findings, payload, signed_by } =
        open(setup, source, setup.trusted_keys()?, registries).await?;
    if let Some(payload) = payload.as_ref().filter(|_| asks) {
        findings.extend(payload.ask_registries(registries).await);
    }
    let findings = Finding::weigh(findings, &[].into());
    let verdict = Verdict::of(&findings);
    let conclusion = match payload.as_ref().filter(|_| verdict == Verdict::Ready) {
        Some(payload) => {
            let signed = signed_by
                .as_ref()
                .map(|key| format!(", and signed with the trusted key {key}"))
                .unwrap_or_default();
            (
                "Ready",
                format!(
                    "release {}, of Kubernetes {}, is valid{signed}.",
                    payload.contents.name, payload.definition.kubernetes
                ),
            )
        }
        None => show::verdict(&findings, None, None),
    };
    match setup.format() {
        Format::Json => {
            let release = payload.map(|it| show::release::document(&it));
            show::json(
                json!({ "verdict": verdict, "findings": findings, "signed_by": signed_by, "release": release }),
            );
        }
        Format::Text => {
            let page = payload
                .iter()
                .fold(Page::stdout().findings(&findings), |page, it| page.contents(&it.contents));
            page.conclusion(&findings, conclusion).print();
        }
        format => super::for_pipelines(format, &findings, conclusion),
    }
    Ok(verdict.into())
}

async fn pack(
    setup: &Setup,
    source: &str,
    out: Option<PathBuf>,
    key: Option<&Path>,
    thin: bool,
    registries: &Registries,
) -> Result<Exit> {
    let key = key.map(SigningKey::read).transpose()?;
    // Whoever packs vouches for the source. Keys decide what a cluster gets.
    let Opened { mut findings, payload, .. } =
        open(setup, source, TrustedKeys::default(), registries).await?;
    findings.retain(|it| {
        it.id != "release-signature-unchecked" && (thin || it.id != "release-image-unpinned")
    });
    let Some(payload) = payload else { return Ok(refuse(setup.format(), &findings)) };
    Page::stderr().findings(&findings).print();
    let file = out.unwrap_or_else(|| format!("release-{}.tar", payload.contents.name).into());
    let (mirror, cache) = (&setup.mirror(Some(&payload))?, &setup.downloads()?);
    let sources = Sources { mirror, registries, cache, tell: &tell };
    let packed =
        funicular_release::pack(&payload, Some(&sources).filter(|_| !thin), key.as_ref(), &file)
            .await?;
    let sentence = format!(
        "Packed {} into {}: {}, with {} binaries and {}. {}",
        payload.contents.name,
        word(&file),
        text::bytes(packed.bytes),
        packed.binaries,
        text::count(packed.images, "image"),
        packed
            .signed_by
            .as_ref()
            .map_or("It is not signed.".into(), |key| format!("It is signed with the key {key}."))
    );
    let mut document = json!(packed);
    document["file"] = file.to_string_lossy().into();
    Ok(done(setup, document, &sentence))
}

async fn push(setup: &Setup, archive: &Path, name: &str, registries: &Registries) -> Result<Exit> {
    let image = Opener::artifact(name)?.map_or_else(|| name.parse().map_err(Failure::new), Ok)?;
    if image.location().0.is_none() {
        return Err(
            Failure::new(format!("{image} names no registry")).remedy("Write it as HOST/PATH:TAG.")
        );
    }
    let unpacked = || {
        Failure::new(format!("{} is not a packed release", archive.display()))
            .remedy("Make one with `funicular release pack`.")
    };
    if archive.is_dir() {
        return Err(unpacked());
    }
    let Opened { findings, payload, .. } =
        open(setup, &archive.to_string_lossy(), setup.trusted_keys()?, registries).await?;
    let Some(payload) = payload else { return Ok(refuse(setup.format(), &findings)) };
    payload.is_packed().then_some(()).ok_or_else(unpacked)?;
    let blob = Blob::file(archive)?;
    let sha256 = blob
        .sha256_aside()
        .await
        .map_err(|error| Failure::cannot(format!("read {}", archive.display()), &error))?;
    tell(&format!("sending {}", text::bytes(blob.size())));
    let pinned =
        image.pinned_to(&registries.push_file(&image, MEDIA_TYPE, archive, &sha256).await?);
    let sentence =
        format!("Pushed {}. Use it with `--release docker://{pinned}`.", payload.contents.name);
    Ok(done(setup, json!({ "artifact": pinned }), &sentence))
}
