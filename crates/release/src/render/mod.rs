//! Rendering everything in a release, and checking it as it will be written.

mod charts;
mod images;
mod machines;
pub mod objects;
mod strays;
mod template;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use funicular_core::{
    Component, Contents, Failure, Finding, Knowledge, ObjectName, Problem, Resource, Result,
    fields, text,
};
use funicular_files::mistake::Mistake;
use serde_json::{Value, json};

use self::images::Images;
use self::template::Templates;
use crate::archive::index::Index;
use crate::archive::parts::Parts;
use crate::archive::stamp;
use crate::rules::{API_REMOVED, INVALID, MIXED};
use crate::{Blob, Chart, Definition, Helm, Payload, definition};

/// Seconds, after it has ended.
const JOB_LINGERS: u64 = 30;

struct Rendering<'a> {
    parts: &'a Parts,
    definition: &'a Definition,
    knowledge: &'a Knowledge,
    templates: Templates,
    /// The parts that were read as templates.
    read: BTreeSet<String>,
    drafts: BTreeMap<(u32, String), Draft>,
    /// Where each object comes from.
    origins: HashMap<[String; 4], String>,
    images: Images,
    files: HashMap<String, Blob>,
    findings: Vec<Finding>,
}

#[derive(Default)]
struct Draft {
    objects: Vec<Value>,
    provides: Vec<Resource>,
    /// With the checksum of all that goes into it.
    chart: Option<(Chart, String)>,
}

fn is_yaml(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, ending)| {
        ["yaml", "yml", "json"].contains(&ending.to_ascii_lowercase().as_str())
    })
}

/// The payload is of use only if no finding stands in the way.
pub async fn all(
    parts: Parts,
    index: Option<Index>,
    helm: &Helm,
    knowledge: &Knowledge,
) -> Result<(Payload, Vec<Finding>)> {
    let text = parts
        .get(definition::FILE)
        .map_or(Err("it is missing".into()), crate::archive::parts::Part::text);
    let text =
        text.map_err(|why| Failure::new(why).about(definition::FILE).remedy("Save it as UTF-8."))?;
    let definition = Definition::parse(&text)?;
    let mut it = Rendering {
        parts: &parts,
        definition: &definition,
        knowledge,
        templates: Templates::new(&definition),
        read: [definition::FILE.to_owned()].into(),
        drafts: BTreeMap::new(),
        origins: HashMap::new(),
        images: Images::default(),
        files: HashMap::new(),
        findings: Vec::from_iter(stamp::foreign(definition::FILE, &text, &definition.version)),
    };
    it.belongs_together(index.as_ref());
    it.images.add_listed(&definition);
    it.strays();
    it.manifests();
    it.charts(helm).await;
    let machines = it.machines();
    let components = it.components();

    let Rendering { read, drafts, images, files, mut findings, .. } = it;
    let (images, of_images) = images.finish(index.as_ref());
    findings.extend(of_images);
    let (mut objects, mut charts) = (BTreeMap::new(), BTreeMap::new());
    for (component, draft) in components.iter().zip(drafts.into_values()) {
        objects.insert(component.id.clone(), draft.objects);
        charts.extend(draft.chart.map(|(chart, _)| (component.id.clone(), chart)));
    }
    let etcd = definition
        .listed_images()
        .find(|(key, image)| *key == "etcd" && image.short_name() == "etcd");
    let digest =
        json!([definition.kubernetes, definition.images, components, machines]).to_string();
    let contents = Contents {
        name: definition.version.clone(),
        digest: text::sha256(digest.as_bytes()),
        previous: definition.previous.clone(),
        etcd: etcd.and_then(|(_, image)| image.tag()),
        images,
        components,
        machines,
    };
    let payload = Payload {
        definition,
        contents: contents.into(),
        objects,
        charts,
        files,
        parts,
        templates: read,
        index,
    };
    Ok((payload, findings))
}

impl Rendering<'_> {
    fn invalid(&mut self, place: &str, message: impl AsRef<str>, remedy: &str) {
        self.findings.push(INVALID.found(Problem::new(place, message, remedy)));
    }

    fn mistake(&mut self, name: &str, Mistake { line, message }: Mistake) {
        let place = if line == 0 { name.to_owned() } else { format!("{name}:{line}") };
        self.invalid(&place, message, "Correct the file. The line is that of the rendered text.");
    }

    fn belongs_together(&mut self, index: Option<&Index>) {
        let Definition { version, binaries, .. } = self.definition;
        let versions: Vec<_> =
            self.definition.versions().iter().map(|it| format!("{it}/")).collect();
        let stray =
            binaries.keys().find(|key| !versions.iter().any(|version| key.starts_with(version)));
        let stray = stray.map(|key| {
            format!("`binaries` has {key}, and the release is of {}", self.definition.kubernetes)
        });
        let other = index.filter(|index| index.version != *version);
        let other = other.map(|index| {
            format!(
                "it is of release {version}, and was packed with the parts of {}",
                index.version
            )
        });
        let remedy = "Start again from `funicular release new`, and pack the release as a whole.";
        let found = stray
            .into_iter()
            .chain(other)
            .map(|message| Problem::new(definition::FILE, message, remedy));
        self.findings.extend(found.map(|problem| MIXED.found(problem)));
    }

    /// `None` if something is wrong with it, which is then among the findings.
    fn render(&mut self, name: &str) -> Option<String> {
        self.read.insert(name.to_owned());
        let text = self.parts[name]
            .text()
            .map_err(|why| self.invalid(name, why, "Save it as UTF-8, or split it."))
            .ok()?;
        if let Some(foreign) = stamp::foreign(name, &text, &self.definition.version) {
            self.findings.push(foreign);
            return None;
        }
        self.templates
            .render(name, stamp::split(&text).1)
            .map_err(|found| self.findings.push(*found))
            .ok()
    }

    fn manifests(&mut self) {
        for name in self.parts.keys() {
            let Some(file) = name.strip_prefix("manifests/") else { continue };
            match objects::place(file).filter(|_| is_yaml(file)) {
                Some((level, component)) => {
                    match self.render(name).map(|text| objects::parse(&text)) {
                        Some(Ok(objects)) => {
                            self.add_objects(level, &component.to_ascii_lowercase(), name, objects)
                        }
                        Some(Err(mistake)) => self.mistake(name, mistake),
                        None => {}
                    }
                }
                None if is_yaml(file) || file.contains(".yaml") || file.contains(".yml") => {
                    self.invalid(
                        name,
                        "its name gives it no place in the order",
                        "Name it manifests/0000_LEVEL_COMPONENT_NAME.yaml, or take it out.",
                    );
                }
                None => {}
            }
        }
    }

    fn draft(&mut self, level: u32, component: &str) -> &mut Draft {
        self.drafts.entry((level, component.to_owned())).or_default()
    }

    fn add_objects(&mut self, level: u32, component: &str, place: &str, objects: Vec<Value>) {
        for object in &objects {
            self.validate(place, object);
            self.claim(place, &ObjectName::of(object));
        }
        let draft = self.draft(level, component);
        draft.provides.extend(objects.iter().flat_map(objects::provided));
        draft.objects.extend(objects);
        draft.objects.sort_by_key(objects::rank);
    }

    fn validate(&mut self, place: &str, object: &Value) {
        self.images.add_of(place, object);
        let (name, target) = (ObjectName::of(object), self.definition.kubernetes.minor);
        let lingers = object["spec"]["ttlSecondsAfterFinished"].as_u64().unwrap_or(u64::MAX);
        if name.kind == "Job"
            && lingers < JOB_LINGERS
            && fields::annotation(object, "helm.sh/hook").is_null()
        {
            let remedy = format!("Set ttlSecondsAfterFinished to {JOB_LINGERS} or more.");
            self.invalid(
                place,
                format!("{name} would be gone before anyone saw how it ended"),
                &remedy,
            );
        }
        if let Some(removed) = self
            .knowledge
            .removed_api(&name.api_version, &name.kind)
            .filter(|it| it.removed_in <= target)
        {
            let remedy = self
                .knowledge
                .successor(removed, &name.kind, target)
                .map_or("Take it out.".into(), |it| format!("Write it as {it}."));
            let message = format!(
                "{name} is of {}, which Kubernetes {} removed",
                name.api_version, removed.removed_in
            );
            self.findings.push(API_REMOVED.found(Problem::new(place, message, remedy)));
        }
    }

    /// Two that applied one object would undo each other's work for ever.
    fn claim(&mut self, place: &str, name: &ObjectName) {
        if let Some(first) = self.origins.insert(name.key().map(str::to_owned), place.to_owned()) {
            self.invalid(place, format!("{name} is in {first} too"), "Keep one of the two.");
        }
    }

    fn components(&mut self) -> Vec<Component> {
        let is_whole = !self.findings.iter().any(Finding::stands_in_the_way);
        let mut requirements: HashMap<&str, Vec<Resource>> = HashMap::new();
        for (name, keys) in &self.definition.components {
            let place = format!("{}: components.{name}", definition::FILE);
            if is_whole && self.drafts.keys().all(|(_, known)| known != name) {
                self.invalid(
                    &place,
                    "no manifest or chart is of this component",
                    "Correct its name.",
                );
            }
            for text in &keys.requires {
                match objects::resource(text) {
                    Some(resource) => requirements.entry(name).or_default().push(resource),
                    None => self.invalid(
                        &place,
                        format!("{text:?} names no API resource"),
                        "Write it as GROUP/VERSION/PLURAL, such as apps/v1/daemonsets.",
                    ),
                }
            }
        }
        let component = |((level, name), draft): (&(u32, String), &Draft)| Component {
            id: format!("{level:02}-{name}"),
            name: name.clone(),
            level: *level,
            checksum: text::sha256(
                json!([draft.objects, draft.chart.as_ref().map(|it| &it.1)]).to_string().as_bytes(),
            ),
            requires: requirements.get(name.as_str()).cloned().unwrap_or_default(),
            provides: draft.provides.clone(),
            objects: draft.objects.iter().map(ObjectName::of).collect(),
            chart: draft.chart.as_ref().map(|(chart, _)| chart.release.clone()),
        };
        self.drafts.iter().map(component).collect()
    }
}
