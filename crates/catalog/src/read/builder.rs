//! Puts a catalog together from parts that come in any order, and finds its faults.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use funicular_core::text;

use crate::{Bundle, Catalog, Channel, Entry, Fault, Package};

#[derive(Default)]
pub struct Builder(BTreeMap<String, Draft>);

/// Each part has its place, for faults.
#[derive(Default)]
struct Draft {
    package: Package,
    place: Option<String>,
    channels: BTreeMap<String, (String, Vec<Entry>)>,
    bundles: BTreeMap<String, (String, Bundle)>,
    /// By schema and name.
    deprecations: BTreeMap<(String, String), String>,
}

impl Builder {
    fn draft(&mut self, package: &str) -> &mut Draft {
        let fresh = || Draft {
            package: Package { name: package.to_owned(), ..Package::default() },
            ..Draft::default()
        };
        self.0.entry(package.to_owned()).or_insert_with(fresh)
    }

    pub(super) fn has(&self, package: &str) -> bool {
        self.0.contains_key(package)
    }

    pub fn fault(&mut self, place: &str, package: &str, message: String) {
        self.draft(package).package.fault(place, message);
    }

    pub fn package(&mut self, place: &str, name: &str, default_channel: &str) {
        let draft = self.draft(name);
        default_channel.clone_into(&mut draft.package.default_channel);
        if let Some(earlier) = draft.place.replace(place.to_owned()) {
            draft.package.fault(place, format!("it is also declared at {earlier}"));
        }
    }

    pub fn channel(&mut self, place: &str, package: &str, name: &str, entries: Vec<Entry>) {
        let draft = self.draft(package);
        if let Some((earlier, _)) =
            draft.channels.insert(name.to_owned(), (place.to_owned(), entries))
        {
            draft.package.fault(place, format!("channel {name} is also declared at {earlier}"));
        }
    }

    pub fn bundle(&mut self, place: &str, bundle: Bundle, home: Option<Arc<Path>>) {
        let (name, draft) = (bundle.name.clone(), self.draft(&bundle.package));
        draft.package.homes.extend(home.map(|home| (name.clone(), home)));
        if let Some((earlier, _)) = draft.bundles.insert(name.clone(), (place.to_owned(), bundle)) {
            draft.package.fault(place, format!("bundle {name} is also declared at {earlier}"));
        }
    }

    pub(super) fn house(&mut self, package: &str, bundle: &str, home: Arc<Path>) {
        self.draft(package).package.homes.insert(bundle.to_owned(), home);
    }

    /// `name` is empty for the package itself.
    pub fn deprecate(&mut self, package: &str, schema: &str, name: &str, message: &str) {
        let message = message.split_whitespace().collect::<Vec<_>>().join(" ");
        self.draft(package).deprecations.insert((schema.to_owned(), name.to_owned()), message);
    }

    pub fn finish(self, name: &str) -> Catalog {
        let packages = self.0.into_iter().map(|(name, draft)| (name, draft.finish()));
        Catalog { name: name.to_owned(), packages: packages.collect() }
    }
}

impl Package {
    fn fault(&mut self, place: &str, message: String) {
        let [place, package, message] =
            [place.to_owned(), self.name.clone(), message].map(|it| text::scrub(&it));
        self.faults.push(Fault { place, package, message });
    }
}

impl Draft {
    fn finish(self) -> Package {
        let Self { mut package, place, channels, bundles, mut deprecations } = self;
        let mut deprecation =
            |schema: &str, name: &str| deprecations.remove(&(schema.to_owned(), name.to_owned()));
        package.deprecation = deprecation("olm.package", "");
        // A part that could not be read would show again as one that is missing.
        let is_whole = package.faults.is_empty();
        let mut lacks = Vec::new();
        let any_place =
            channels.values().map(|it| &it.0).chain(bundles.values().map(|it| &it.0)).next();
        match (&place, any_place) {
            (None, Some(place)) => {
                lacks.push((place.clone(), "no olm.package declares it".to_owned()))
            }
            (Some(place), _) if !channels.contains_key(&package.default_channel) => lacks.push((
                place.clone(),
                format!(
                    "its default channel {:?} is not among its channels",
                    package.default_channel
                ),
            )),
            _ => {}
        }
        let listed: HashSet<_> =
            channels.values().flat_map(|it| &it.1).map(|it| it.name.clone()).collect();
        for (name, (place, entries)) in channels {
            let absent: Vec<_> =
                entries.iter().map(|it| &it.name).filter(|&it| !bundles.contains_key(it)).collect();
            if !absent.is_empty() {
                lacks.push((
                    place,
                    format!(
                        "channel {name} lists {}, which no bundle is called",
                        text::list(absent)
                    ),
                ));
                continue;
            }
            match Channel::new(&entries) {
                Ok(mut channel) => {
                    channel.deprecation = deprecation("olm.channel", &name);
                    package.channels.insert(name, channel);
                }
                Err(why) => package.fault(&place, format!("channel {name} {why}")),
            }
        }
        for (name, (place, bundle)) in bundles {
            if !listed.contains(&name) {
                lacks.push((place, format!("bundle {name} is in no channel")));
            }
            let deprecation = deprecation("olm.bundle", &name);
            package.bundles.insert(name, Arc::new(Bundle { deprecation, ..bundle }));
        }
        for (place, message) in lacks.into_iter().filter(|_| is_whole) {
            package.fault(&place, message);
        }
        package
    }
}
