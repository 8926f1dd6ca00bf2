//! What can be wrong with a member or a policy, beside what a cluster's own checks find.

use funicular_core::{Failure, Finding, Problem, Rule, Severity, text};

pub const UNREACHABLE: Rule = Rule::new(
    Severity::Unknown,
    "member-unreachable",
    "A member of a fleet did not answer, or not as Kubernetes does, or not within --check-timeout. It is \
     left out, and takes no slot.",
);
pub const UNUSABLE: Rule = Rule::new(
    Severity::Unknown,
    "member-unusable",
    "A member could not be checked: its credentials or files are unusable, or the target does not apply to it.",
);
pub const NO_DOWNLOAD: Rule = Rule::new(
    Severity::Unknown,
    "download-failed",
    "A member could not be checked, because the download site or mirror of Kubernetes' binaries did not \
     answer, or answered with an error.",
);
pub const DUPLICATE: Rule = Rule::new(
    Severity::Warning,
    "member-duplicate",
    "Two members lead to the same cluster. It is upgraded once, under the name and labels of one of them.",
);
pub const CLONE: Rule = Rule::blocker(
    "member-shares-id",
    "Two members have the same cluster id and different versions, as copies of one disk image would. The \
     journal cannot tell them apart, so each needs a --state-dir of its own.",
);
pub const FAILED: Rule = Rule::blocker(
    "upgrade-failed",
    "A member's run stopped, and no finding explains why. The message is the run's own.",
);
pub const TIMED_OUT: Rule = Rule::blocker(
    "upgrade-timed-out",
    "A member is past its deadline and still upgrading. It counts as a failure and keeps its slot, \
     until it finishes.",
);
pub const LOST: Rule = Rule::blocker(
    "contact-lost",
    "A member stopped answering during its upgrade, and did not come back in time. On a single node, \
     that is most often a failed reboot.",
);
pub const NOT_HONOURED: Rule = Rule::new(
    Severity::Warning,
    "policy-field-not-honoured",
    "A ClusterGroupUpgrade asks for something that funicular does not do, or does in another way.",
);
pub const UNKNOWN_FIELD: Rule = Rule::blocker(
    "policy-field-unknown",
    "A ClusterGroupUpgrade has a field that funicular does not know. It may be a mistyped safeguard.",
)
.waivable();

pub fn all() -> impl Iterator<Item = &'static Rule> {
    const ALL: &[Rule] = &[
        UNREACHABLE,
        UNUSABLE,
        NO_DOWNLOAD,
        DUPLICATE,
        CLONE,
        FAILED,
        TIMED_OUT,
        LOST,
        NOT_HONOURED,
        UNKNOWN_FIELD,
    ];
    ALL.iter()
}

pub(crate) const RETRY: &str = "Mend the cause, then run `funicular fleet retry`.";

pub fn of_failure(rule: &Rule, failure: &Failure) -> Finding {
    let remedy = failure.remedy.as_deref().unwrap_or("Mend the cause, and try again.");
    let problem = Problem::new("cluster", text::shorten(&failure.message, 500), remedy);
    rule.found(problem.detail(&failure.detail))
}

pub fn duplicate(member: &str, first: &str) -> Finding {
    let message = "another member leads to the same cluster";
    let problem = Problem::new("cluster", message, "Remove one of the two.");
    DUPLICATE.found(problem.detail(&[format!("{member} is the same as {first}")]))
}

/// For a member that could not be looked at.
pub fn unseen(failure: &Failure) -> Finding {
    if failure.is_of_download {
        return of_failure(&NO_DOWNLOAD, failure);
    } else if !failure.transient {
        return of_failure(&UNUSABLE, failure);
    }
    let remedy = "See that it is up and can be reached from here, or leave it out with --except.";
    of_failure(&UNREACHABLE, &failure.clone().or_remedy(remedy))
}

/// `activity` is what it was last busy with.
pub fn timed_out(activity: &str) -> Finding {
    let remedy = "See what it waits for with `funicular status` on that cluster. `funicular fleet resume` goes on following it.";
    let problem = Problem::new("cluster", "it is past its deadline, and still upgrading", remedy);
    TIMED_OUT.found(problem.detail(&[activity.to_owned()]))
}
