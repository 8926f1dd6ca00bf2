//! The documents of a file-based catalog.

use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use funicular_core::Result;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use serde_saphyr::Spanned;

use super::Builder;
use super::stream::{self, Document};
use crate::contents::CSV;
use crate::{Bundle, Entry, Property};

const OBJECT: &str = "olm.bundle.object";
const SCHEMAS: [&str; 4] = ["olm.package", "olm.channel", "olm.bundle", "olm.deprecations"];

/// The fields of all four schemas. `V` is a property's value, with what tells how it was written.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Blob<V> {
    schema: Option<String>,
    name: Option<String>,
    package: Option<String>,
    default_channel: Option<String>,
    image: Option<String>,
    entries: Option<Vec<Listed>>,
    properties: Option<Vec<Written<V>>>,
}

/// An entry of a channel, or of deprecations.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    name: Option<String>,
    replaces: Option<String>,
    skips: Option<Vec<String>>,
    skip_range: Option<String>,
    reference: Option<Reference>,
    message: Option<String>,
}

#[derive(Deserialize)]
struct Reference {
    schema: String,
    name: Option<String>,
}

#[derive(Deserialize)]
struct Written<V> {
    #[serde(rename = "type")]
    kind: String,
    value: Option<V>,
}

impl<V> Blob<V> {
    fn split(self, read: impl Fn(&str, V) -> Property) -> (Blob<()>, Vec<Property>) {
        let Self { schema, name, package, default_channel, image, entries, properties } = self;
        let properties =
            properties.into_iter().flatten().filter_map(|it| Some(read(&it.kind, it.value?)));
        (
            Blob { schema, name, package, default_channel, image, entries, properties: None },
            properties.collect(),
        )
    }
}

/// `None` for a document of another schema, whatever its shape.
fn parse(document: &Document) -> Result<Option<(Blob<()>, Vec<Property>)>> {
    let from_yaml = |kind: &str, Spanned { value, defined, .. }: Spanned<Value>| {
        Property::keeping_digits(kind, value, || {
            let [line, column] = [defined.line(), defined.column()]
                .map(|it| usize::try_from(it).unwrap_or(1).saturating_sub(1));
            let rest = document
                .text
                .lines()
                .nth(line)
                .and_then(|line| line.get(column..))
                .unwrap_or_default();
            rest.split(|c: char| c != '.' && !c.is_ascii_digit()).next().unwrap_or_default()
        })
    };
    let parsed = if document.is_json {
        document
            .parse::<Blob<&RawValue>>()
            .map(|it| Some(it?.split(|kind, json| Property::from_json(kind, json.get()))))
    } else {
        document.parse::<Blob<Spanned<Value>>>().map(|it| Some(it?.split(from_yaml)))
    };
    parsed.or_else(|failure| {
        let any = document.parse::<Value>()?.unwrap_or_default();
        if SCHEMAS.iter().any(|&it| any["schema"] == it) { Err(failure) } else { Ok(None) }
    })
}

pub fn read(name: &str, path: &Arc<Path>, builder: &mut Builder) -> Result<()> {
    stream::each(name, path, |document| {
        let Some((blob, properties)) = parse(document)? else { return Ok(()) };
        let place = &document.place();
        let (name, package) = (&blob.name.unwrap_or_default(), &blob.package.unwrap_or_default());
        let entries = blob.entries.into_iter().flatten();
        match blob.schema.as_deref() {
            Some("olm.package") => {
                builder.package(place, name, &blob.default_channel.unwrap_or_default())
            }
            Some("olm.channel") => {
                let entries = entries.map(|it| {
                    entry(it, |why| builder.fault(place, package, format!("channel {name}: {why}")))
                });
                let entries = entries.collect();
                builder.channel(place, package, name, entries);
            }
            Some("olm.bundle") => {
                let home = properties.iter().any(|it| it.kind == OBJECT).then(|| path.clone());
                let csv = manifests(&properties)
                    .filter(|it| it.contains(CSV))
                    .filter_map(|it| serde_json::from_str::<Value>(&it).ok())
                    .find(|it| it["kind"] == CSV);
                match Bundle::new(
                    name,
                    csv.as_ref().map(Property::metadata_of).into_iter().chain(properties),
                ) {
                    Ok(bundle) if bundle.package == *package => builder.bundle(
                        place,
                        Bundle { image: blob.image.filter(|it| !it.is_empty()), ..bundle },
                        home,
                    ),
                    Ok(bundle) => builder.fault(
                        place,
                        package,
                        format!("bundle {name} says that it is of {}", bundle.package),
                    ),
                    Err(why) => builder.fault(place, package, format!("bundle {name}: {why}")),
                }
            }
            Some("olm.deprecations") => {
                for Listed { reference, message, .. } in entries {
                    let Some(Reference { schema, name }) = reference else { continue };
                    builder.deprecate(
                        package,
                        &schema,
                        &name.unwrap_or_default(),
                        &message.unwrap_or_default(),
                    );
                }
            }
            _ => {}
        }
        Ok(())
    })
}

fn entry(listed: Listed, complain: impl FnOnce(String)) -> Entry {
    let name = listed.name.unwrap_or_default();
    let range = listed.skip_range.filter(|it| !it.is_empty()).map(|it| it.parse()).transpose();
    Entry {
        skip_range: range
            .map_err(|why| complain(format!("the skipRange of {name}: {why}")))
            .ok()
            .flatten(),
        replaces: listed.replaces.filter(|it| !it.is_empty()),
        skips: listed.skips.unwrap_or_default(),
        name,
    }
}

fn manifests(properties: &[Property]) -> impl Iterator<Item = String> {
    let decode = |it: &Property| {
        String::from_utf8(BASE64_STANDARD.decode(it.value["data"].as_str()?).ok()?).ok()
    };
    properties.iter().filter(|it| it.kind == OBJECT).filter_map(decode)
}

/// The objects that a file carries for one bundle.
pub fn embedded(path: &Path, package: &str, bundle: &str) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    stream::each(&path.display().to_string(), path, |document| {
        if document.text.contains(bundle)
            && let Some((blob, properties)) = parse(document)?
            && (blob.name.as_deref(), blob.package.as_deref()) == (Some(bundle), Some(package))
        {
            for manifest in manifests(&properties) {
                objects.extend(stream::objects(bundle, &manifest)?);
            }
        }
        Ok(())
    })?;
    Ok(objects)
}

/// Those in a file of a bundle's folder, if it is there.
pub fn properties(place: &str, folder: &Path, file: &str) -> Result<Vec<Property>> {
    let (path, mut properties) = (folder.join(file), Vec::new());
    if path.exists() {
        let add = |document: &Document| {
            parse(document).map(|it| properties.extend(it.into_iter().flat_map(|it| it.1)))
        };
        stream::each(&format!("{place}/{file}"), &path, add)?;
    }
    Ok(properties)
}
