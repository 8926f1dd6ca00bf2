//! `machine-config/`: from fragments to one configuration for each pool.

use std::collections::{BTreeMap, BTreeSet};

use funicular_core::Pool;
use funicular_core::machine::MachineConfig;
use funicular_files::mistake::yaml;

use super::{Rendering, is_yaml};
use crate::machine::fragment::{Fragment, Merged};

const FOLDER: &str = "machine-config/";
const EVERY_POOL: &str = "all";
/// What is in it is sent as it is, and is neither a pool nor a fragment.
const FILES: &str = "files/";

impl Rendering<'_> {
    pub(super) fn machines(&mut self) -> BTreeMap<String, MachineConfig> {
        let mut fragments = Vec::new();
        for name in self.parts.keys() {
            let Some(path) = name.strip_prefix(FOLDER).filter(|it| !it.starts_with(FILES)) else {
                continue;
            };
            let (pool, file) = path.split_once('/').unwrap_or((EVERY_POOL, path));
            if file.contains('/') || !crate::definition::is_label(pool) || !is_yaml(file) {
                if !file.starts_with("README") {
                    self.invalid(name, "it is no fragment, so no host would get it", "Name fragments machine-config/POOL/NAME.yaml, and keep their sources in machine-config/files/.");
                }
                continue;
            }
            match self.render(name).map(|text| yaml::<Fragment>(&text)) {
                Some(Ok(fragment)) => fragments.push((file, pool, name, fragment)),
                Some(Err(mistake)) => self.mistake(name, mistake),
                None => {}
            }
        }
        // Of two with one name, that of the narrower pool has the last word.
        fragments.sort_by_key(|&(file, pool, ..)| (file, pool != EVERY_POOL, pool != Pool::REST));

        let named = fragments.iter().map(|&(_, pool, ..)| pool).filter(|&pool| pool != EVERY_POOL);
        let pools: BTreeSet<_> = named.chain([Pool::CONTROL_PLANE, Pool::REST]).collect();
        let (mut machines, mut faults, parts) = (BTreeMap::new(), BTreeSet::new(), self.parts);
        let source =
            |path: &str| parts.get(&format!("{FOLDER}{FILES}{}", path.trim_start_matches(FILES)));
        for pool in pools {
            let applies = |own: &str| {
                own == pool
                    || own == EVERY_POOL
                    || (own == Pool::REST && pool != Pool::CONTROL_PLANE)
            };
            let mut merged = Merged::default();
            for (_, _, name, fragment) in fragments.iter().filter(|(_, own, ..)| applies(own)) {
                faults
                    .extend(merged.add(fragment, &source).into_iter().map(|fault| (*name, fault)));
            }
            let (config, files) = merged.finish(pool);
            self.files.extend(files);
            machines.insert(pool.to_owned(), config);
        }
        for (name, fault) in faults {
            self.invalid(name, fault, "Correct the fragment.");
        }
        machines
    }
}
