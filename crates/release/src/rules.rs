//! What can be wrong with a release itself, whichever cluster it is meant for.

use funicular_core::{Rule, Severity};

pub const ALTERED: Rule = Rule::blocker(
    "release-altered",
    "A packed release lists the checksum of every part, and this one does not match its list. It was damaged \
     on its way, or changed after it was packed.",
);
pub const UNSAFE_ENTRY: Rule = Rule::blocker(
    "release-entry-unsafe",
    "An entry leads out of the release's folder, is a link or a device, or is there twice. `release pack` \
     writes none of these.",
);
pub const UNTRUSTED: Rule = Rule::blocker(
    "release-untrusted",
    "A trusted key is configured, and the release is not signed with it. A release runs as root on every \
     host, so nothing of it is used.",
);
pub const UNCHECKED: Rule = Rule::new(
    Severity::Warning,
    "release-signature-unchecked",
    "The release is signed, but no trusted key is configured, so anyone could have signed it.",
);
pub const MIXED: Rule = Rule::blocker(
    "release-mixed",
    "A part belongs to another release. A manifest rendered from another release's images can come out \
     with a wrong or an empty one, and so stop etcd.",
);
pub const INVALID: Rule = Rule::blocker(
    "release-invalid",
    "A file of the release is misnamed, is not valid once it is rendered, or asks for something that \
     funicular will not do.",
);
pub const TEMPLATE: Rule = Rule::blocker(
    "release-template-error",
    "A template does not parse, or names a value that is not defined. Rendering that as nothing would \
     write something that nobody has checked.",
);
pub const IMAGE_EMPTY: Rule = Rule::blocker(
    "release-image-empty",
    "A workload has no image, or a template uses an entry of `images` that is empty. An empty entry that \
     nothing uses is fine.",
);
pub const IMAGE_MALFORMED: Rule = Rule::blocker(
    "release-image-malformed",
    "No container runtime would accept this as the name of an image.",
);
pub const IMAGE_UNPINNED: Rule = Rule::new(
    Severity::Warning,
    "release-image-unpinned",
    "The image is named by a tag, which can be moved, so two clusters at this release may run different \
     code. `release pack` pins every image that it packs.",
);
pub const IMAGE_ALWAYS_PULLED: Rule = Rule::new(
    Severity::Warning,
    "release-image-always-pulled",
    "The release carries this image, but its pod asks the registry at every start, and will not start \
     where there is none.",
);
pub const IMAGE_ABSENT: Rule =
    Rule::blocker("release-image-absent", "The registry says that it has no such image.");
pub const IMAGE_UNSEEN: Rule = Rule::new(
    Severity::Unknown,
    "release-image-unseen",
    "The registry was to be asked for the image, and did not say whether it has it.",
);
pub const API_REMOVED: Rule = Rule::blocker(
    "release-api-removed",
    "A manifest uses a version of an API that the release's own Kubernetes no longer serves.",
);
pub const HELM_MISSING: Rule = Rule::new(
    Severity::Unknown,
    "helm-missing",
    "The release has a chart, and Helm could not be started to render it.",
);

pub fn rules() -> impl Iterator<Item = &'static Rule> {
    [
        &ALTERED,
        &UNSAFE_ENTRY,
        &UNTRUSTED,
        &UNCHECKED,
        &MIXED,
        &INVALID,
        &TEMPLATE,
        &IMAGE_EMPTY,
        &IMAGE_MALFORMED,
        &IMAGE_UNPINNED,
        &IMAGE_ALWAYS_PULLED,
        &IMAGE_ABSENT,
        &IMAGE_UNSEEN,
        &API_REMOVED,
        &HELM_MISSING,
    ]
    .into_iter()
}
