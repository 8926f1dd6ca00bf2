//! Any config file, file of tables, fleet's file or `ClusterGroupUpgrade` is read or refused by its name.

#![no_main]

use funicular_config::fleet::{Cgu, FleetFile};
use funicular_config::{Config, read_knowledge};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let folder = tempfile::tempdir().expect("a scratch folder");
    let file = folder.path().join("fuzzed.yaml");
    std::fs::write(&file, bytes).expect("a scratch file");
    let failures = [
        Config::load(Some(&file)).err(),
        read_knowledge(&file).err(),
        FleetFile::load(&file).err(),
        Cgu::load(&file, None, &mut funicular_fleet::Policy::default()).err(),
    ];
    for failure in failures.into_iter().flatten() {
        assert!(failure.message.contains("fuzzed.yaml"), "{failure}");
    }
});
