//! One cluster of the stand-in: how far its update is, and what is wrong with it.

use std::collections::BTreeMap;

use serde_json::Value;

use super::StandIn;

/// How many requests a reboot costs.
const REBOOT: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Its etcd operator is degraded, and finds no members.
    BlindEtcd,
    RefusesRelease,
    /// Half-way, the ingress operator becomes degraded, and the update stops.
    OperatorDegrades,
    /// The node cannot write its new system.
    DiskFills,
    /// It does not come back from its reboot.
    NeverReturns,
    /// It accepts the release and stands still, with no complaint.
    Stalls,
    /// It takes requests, and answers none.
    Hangs,
    /// It answers as a captive portal would.
    SpeaksGarbage,
    /// Its answers never end.
    NeverStops,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Notch {
    #[default]
    Old,
    Refused,
    Accepted,
    HalfWay,
    WritingSystem,
    Rebooted,
    Arrived,
}

#[derive(Default)]
pub struct Cluster {
    /// Without one, it goes on from where it is.
    pub fault: Option<Fault>,
    /// With one, its ingress operator is degraded, and says that.
    pub complaint: Option<String>,
    pub requests: usize,
    /// How often it has been asked to update.
    pub updates_asked: usize,
    /// The program of each pod that it has run.
    pub errands: Vec<String>,
    pub(super) number: usize,
    pub(super) notch: Notch,
    /// What clients have made or changed, by plural and name.
    pub(super) written: BTreeMap<(&'static str, String), Value>,
    requests_to_miss: u8,
}

impl Cluster {
    pub(super) fn new(number: usize) -> Self {
        Self { number, ..Self::default() }
    }

    pub fn has_arrived(&self) -> bool {
        self.notch == Notch::Arrived
    }

    pub fn is_updating(&self) -> bool {
        (Notch::Accepted..Notch::Arrived).contains(&self.notch)
    }

    /// No pause, mark, pod or Lease of funicular's is left.
    pub fn is_tidy(&self) -> bool {
        let is_ours =
            |it: &Value| it.to_string().contains("funicular") || it["spec"]["paused"] == true;
        !self.written.values().any(is_ours)
    }

    /// Whether this request finds nobody there.
    pub(super) fn misses_request(&mut self) -> bool {
        let is_rebooting = self.requests_to_miss > 0;
        self.requests_to_miss -= u8::from(is_rebooting);
        is_rebooting || (self.notch == Notch::Rebooted && self.fault == Some(Fault::NeverReturns))
    }

    pub(super) fn advance(&mut self) {
        let version = self.written.get(&("clusterversions", "version".into()));
        let is_asked =
            version.is_some_and(|it| it["spec"]["desiredUpdate"]["version"] == StandIn::TO);
        self.notch = match (self.notch, self.fault) {
            (Notch::Old | Notch::Refused, _) if !is_asked => Notch::Old,
            (Notch::Old | Notch::Refused, Some(Fault::RefusesRelease)) => Notch::Refused,
            (Notch::Old | Notch::Refused, _) => Notch::Accepted,
            (Notch::Accepted, Some(Fault::Stalls | Fault::BlindEtcd))
            | (Notch::HalfWay, Some(Fault::OperatorDegrades))
            | (Notch::WritingSystem, Some(Fault::DiskFills)) => self.notch,
            (Notch::Accepted, _) => Notch::HalfWay,
            (Notch::HalfWay, _) => Notch::WritingSystem,
            (Notch::WritingSystem, _) => {
                self.requests_to_miss = REBOOT;
                Notch::Rebooted
            }
            (Notch::Rebooted | Notch::Arrived, _) => Notch::Arrived,
        };
    }

    /// The fault, once it shows.
    pub(super) fn symptom(&self) -> Option<Fault> {
        self.fault.filter(|fault| match fault {
            Fault::OperatorDegrades => self.notch == Notch::HalfWay,
            Fault::DiskFills => self.notch == Notch::WritingSystem,
            _ => true,
        })
    }
}
