//! Reads the scheduler's message part by part. A part that is not known here is never taken for one that is.

/// Why a node was passed over, in the order of the scheduler's filters. It gives each node's first only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Obstacle {
    Cordon,
    Taint,
    Selector,
    HostPort,
    TooManyPods,
    Resources,
    ClaimInUse,
    VolumeCount,
    ClaimUnbound,
    VolumeElsewhere,
    StorageCapacity,
    SpreadLabel,
    Spread,
    Affinity,
    AntiAffinity,
    OthersAntiAffinity,
    Devices,
}

/// How each part begins, after its count and "node(s)". The first that fits counts.
const PARTS: [(&str, Obstacle); 26] = [
    ("were unschedulable", Obstacle::Cordon),
    ("had untolerated taint", Obstacle::Taint),
    ("had taint", Obstacle::Taint),
    ("didn't match Pod's node affinity/selector", Obstacle::Selector),
    ("didn't satisfy plugin(s) [NodeAffinity]", Obstacle::Selector),
    ("didn't have free ports", Obstacle::HostPort),
    ("Too many pods", Obstacle::TooManyPods),
    ("Insufficient ", Obstacle::Resources),
    ("node has pod using PersistentVolumeClaim", Obstacle::ClaimInUse),
    ("unavailable due to PersistentVolumeClaim with ReadWriteOncePod", Obstacle::ClaimInUse),
    ("exceed max volume count", Obstacle::VolumeCount),
    ("didn't find available persistent volumes to bind", Obstacle::ClaimUnbound),
    ("pod has unbound immediate PersistentVolumeClaims", Obstacle::ClaimUnbound),
    ("persistentvolumeclaim \"", Obstacle::ClaimUnbound),
    ("had volume node affinity conflict", Obstacle::VolumeElsewhere),
    ("didn't match PersistentVolume's node affinity", Obstacle::VolumeElsewhere),
    ("didn't satisfy plugin(s) [VolumeBinding]", Obstacle::VolumeElsewhere),
    ("had no available volume zone", Obstacle::VolumeElsewhere),
    ("did not have enough free storage", Obstacle::StorageCapacity),
    (
        "didn't match pod topology spread constraints (missing required label)",
        Obstacle::SpreadLabel,
    ),
    ("didn't match pod topology spread constraints", Obstacle::Spread),
    ("didn't match pod affinity rules", Obstacle::Affinity),
    ("didn't match pod anti-affinity rules", Obstacle::AntiAffinity),
    ("didn't satisfy existing pods anti-affinity rules", Obstacle::OthersAntiAffinity),
    ("cannot allocate all claims", Obstacle::Devices),
    ("could not find ResourceClaim", Obstacle::Devices),
];

pub(super) struct Part<'a> {
    /// Absent for words that are not known.
    pub(super) obstacle: Option<Obstacle>,
    /// Without the count.
    pub(super) words: &'a str,
}

/// The scheduler's first sentence. What follows is about preemption and claims, and repeats the same nodes.
pub(super) fn first_sentence(message: &str) -> &str {
    message.split_once(". ").map_or(message, |(first, _)| &message[..=first.len()])
}

pub(super) fn parts(message: &str) -> Vec<Part<'_>> {
    let sentence = first_sentence(message).trim_end_matches('.');
    let mut rest =
        sentence.split_once(" nodes are available: ").map_or(sentence, |(_, parts)| parts);
    let mut parts = Vec::new();
    while !rest.is_empty() {
        // A comma ends a part only before the next one's count.
        let ends = |(at, _): &(usize, &str)| {
            rest[at + 2..].starts_with(|letter: char| letter.is_ascii_digit())
        };
        let (part, after) = rest
            .match_indices(", ")
            .find(ends)
            .map_or((rest, ""), |(at, _)| (&rest[..at], &rest[at + 2..]));
        let words = part.trim_start_matches(|letter: char| letter.is_ascii_digit()).trim_start();
        let bare = words.trim_start_matches("node(s) ");
        let obstacle =
            PARTS.iter().find(|(start, _)| bare.starts_with(start)).map(|(_, obstacle)| *obstacle);
        parts.push(Part { obstacle, words });
        rest = after;
    }
    parts
}

/// "500m cpu", "2Gi of memory".
pub(super) fn amount(resource: &str, millis: Option<u64>) -> String {
    let Some(millis) = millis else { return format!("more {resource}") };
    match resource {
        "cpu" if millis.is_multiple_of(1_000) => format!("{} cpu", millis / 1_000),
        "cpu" => format!("{millis}m cpu"),
        _ if resource.contains('/') => format!("{} {resource}", millis / 1_000),
        _ if millis.is_multiple_of(1_000 << 30) => {
            format!("{}Gi of {resource}", millis / (1_000 << 30))
        }
        _ => format!("{}Mi of {resource}", (millis / 1_000).div_ceil(1 << 20)),
    }
}
