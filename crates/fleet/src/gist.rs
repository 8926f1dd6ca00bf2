//! What is left of a message without its names, numbers and times.

/// A message may have been cut short, at a place that depends on the names in it.
const MOST_WORDS: usize = 24;
/// The word after one of these is a name, unless it reads as a verb.
const NOUNS: &str = "node pod host namespace deployment daemonset statefulset service volume pool \
                     budget container member secret configmap user";
/// These come and go with a number, a list or a time.
const FILLERS: &str = "a an the is are was were has have do does and more of for since at on in ago once \
                       twice time second minute hour day utc gmt am pm mon tue wed thu fri sat sun jan \
                       feb mar apr may jun jul aug sep oct nov dec";
const NO_NAMES: &str = "not no cannot can will still";

/// Two messages tell of the same thing if their gists are equal. `names` are known to be such.
pub fn gist(message: &str, names: &[&str]) -> String {
    let is_among = |words: &str, word: &str| words.split(' ').any(|it| it == word);
    let (mut kept, mut name_follows, mut ends_list) = (Vec::<String>::new(), false, false);
    for token in message.split(|c: char| c.is_whitespace() || "=()[]{};".contains(c)) {
        let word = token.trim_matches(|c: char| !c.is_alphanumeric());
        if word.is_empty() {
            continue;
        }
        let lower = word.to_lowercase();
        let singular = lower.strip_suffix('s').unwrap_or(&lower);
        let is_filler = is_among(FILLERS, &lower) || is_among(FILLERS, singular);
        let is_verb = is_filler
            || is_among(NO_NAMES, &lower)
            || lower.ends_with("ed")
            || lower.ends_with("ing");
        let is_listed = name_follows && !is_verb;
        let is_name = is_listed
            || token.matches(['"', '\'', '`']).count() == 2
            || word.contains(|c: char| c.is_numeric() || "-./:_@".contains(c))
            || names.contains(&word);
        name_follows = (token == word && is_among(NOUNS, singular))
            || (is_listed && token.ends_with(','))
            || (ends_list && lower == "and");
        ends_list = is_listed;
        // Once each, so that a sentence repeated for each of several nodes says no more than one.
        if !is_name && !is_filler && !kept.iter().any(|it| it == singular) {
            kept.push(singular.to_owned());
        }
        if kept.len() == MOST_WORDS {
            break;
        }
    }
    kept.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_numbers_and_times_make_no_difference() {
        for [one, other] in [
            [
                "the operator is degraded (for 3h05m): no members",
                "the operator is degraded: no members",
            ],
            [
                "dial tcp 10.0.0.1:2379: connection refused",
                "dial tcp [fd00::2]:2379: connection refused",
            ],
            [
                "1 pod is not ready: router-7d9f-abcde",
                "3 pods are not ready: dns-xk, dns-zq and 1 more",
            ],
            ["node alpha is not Ready", "nodes beta, gamma and delta are not Ready"],
            [r#"secret "tls" not found"#, r#"secret "serving" not found"#],
            ["expired Mon, 02 Jan 2026 15:04:05 UTC", "expired 2026-03-01T10:00:00Z"],
            ["cp1 timed out", "cp1 timed out; cp2 timed out"],
            ["no route to berlin", "no route to paris"],
        ] {
            assert_eq!(gist(one, &["berlin"]), gist(other, &["paris"]), "{one}");
        }
    }

    #[test]
    fn another_reason_does() {
        for [one, other] in [
            [
                "dial tcp 10.0.0.1:2379: connection refused",
                "dial tcp 10.0.0.1:2379: no route to host",
            ],
            ["pod evicted", "pod failed"],
            [r#"err="disk is full""#, r#"err="permission was denied""#],
            ["EtcdMembersDegraded: 1 of 3", "EtcdEndpointsDegraded: 1 of 3"],
            ["node w1 is Ready", "node w1 is not Ready"],
            ["Cluster operator dns is degraded", "Cluster operator ingress is degraded"],
        ] {
            assert_ne!(gist(one, &[]), gist(other, &[]), "{one}");
        }
    }
}
