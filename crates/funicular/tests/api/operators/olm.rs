//! A stand-in for OLM v0. Its states and its words follow what the real one was seen to write.

use std::collections::BTreeSet;

use anyhow::Result;
use funicular_catalog::Range;
use funicular_lab::Bundle;
use serde_json::{Value, json};

use crate::client::{Client, Kind, LONG_AGO, condition, items, name, text};

macro_rules! kind {
    ($version:literal, $kind:literal, $plural:literal) => {
        Kind(
            "operators.coreos.com",
            $version,
            $kind,
            Some(concat!("olm/crds/v0/operators.coreos.com_", $plural, ".yaml")),
        )
    };
}

const CSV: Kind = kind!("v1alpha1", "ClusterServiceVersion", "clusterserviceversions");
const SUBSCRIPTION: Kind = kind!("v1alpha1", "Subscription", "subscriptions");
const PLAN: Kind = kind!("v1alpha1", "InstallPlan", "installplans");
pub const KINDS: [Kind; 5] = [
    CSV,
    SUBSCRIPTION,
    PLAN,
    kind!("v1alpha1", "CatalogSource", "catalogsources"),
    kind!("v1", "OperatorGroup", "operatorgroups"),
];
pub const CRD: Kind = Kind("apiextensions.k8s.io", "v1", "CustomResourceDefinition", None);
pub const DEPLOYMENT: Kind = Kind("apps", "v1", "Deployment", None);
const ACCOUNT: Kind = Kind("", "v1", "ServiceAccount", None);

/// All the tests' operators are here.
pub const NAMESPACE: &str = "operators";

fn is_copy(csv: &Value) -> bool {
    !csv["metadata"]["labels"]["olm.copiedFrom"].is_null()
}

/// What OLM's catalog operator does: resolve, make plans, and carry them out.
pub async fn resolve(client: &Client, bundles: &[Bundle]) -> Result<()> {
    let (subscriptions, plans) = (client.list(SUBSCRIPTION).await?, client.list(PLAN).await?);
    if let Some(plan) = plans.iter().find(|it| it["status"]["phase"] != "Complete") {
        return carry_out(client, plan, &subscriptions).await;
    }
    let csvs = client.list(CSV).await?;
    let is_named =
        |csv: &&Value| subscriptions.iter().any(|it| it["status"]["installedCSV"] == name(csv));
    let stray = csvs.iter().filter(|it| !is_copy(it)).find(|it| !is_named(it));
    let complaint = stray.map(|it| format!("constraints not satisfiable: clusterserviceversion {} exists and is not referenced by a subscription", name(it)));
    let conditions: Vec<_> = complaint
        .iter()
        .map(|it| condition("ResolutionFailed", true, "ConstraintsNotSatisfiable", it))
        .collect();
    for subscription in &subscriptions {
        let (status, mut conditions) = (&subscription["status"], conditions.clone());
        let is_missing = status["installPlanRef"]["name"]
            .as_str()
            .is_some_and(|own| plans.iter().all(|it| name(it) != own));
        conditions.extend(
            is_missing.then(|| {
                condition("InstallPlanMissing", true, "ReferencedInstallPlanNotFound", "")
            }),
        );
        if items(&status["conditions"]).len() != conditions.len() {
            client
                .set_status(
                    SUBSCRIPTION,
                    subscription,
                    json!({ "conditions": conditions, "lastUpdated": LONG_AGO }),
                )
                .await?;
        }
    }
    let moves = if stray.is_some() { Vec::new() } else { most_moves(&subscriptions, bundles) };
    if moves.is_empty() {
        return Ok(());
    }

    let is_manual = subscriptions.iter().any(|it| it["spec"]["installPlanApproval"] == "Manual");
    let (plan, mut steps) = (format!("install-{}", fastrand::u32(..)), Vec::new());
    for (subscription, bundle) in &moves {
        let mut csv = bundle.csv.clone();
        csv["spec"]["replaces"] = subscription["status"]["installedCSV"].clone();
        csv["metadata"]["namespace"] = NAMESPACE.into();
        csv["metadata"]["annotations"]["operatorframework.io/properties"] =
            json!({ "properties": bundle.all_properties() }).to_string().into();
        for manifest in [&csv, &bundle.crd] {
            let resource = json!({ "group": "", "version": "", "sourceName": "", "sourceNamespace": "", "kind": manifest["kind"], "name": name(manifest), "manifest": manifest.to_string() });
            steps.push(
                json!({ "resolving": bundle.name(), "status": "Unknown", "resource": resource }),
            );
        }
    }
    let names: Vec<_> = moves.iter().map(|it| it.1.name()).collect();
    let (approval, phase) =
        if is_manual { ("Manual", "RequiresApproval") } else { ("Automatic", "Installing") };
    let spec = json!({ "approval": approval, "approved": !is_manual, "clusterServiceVersionNames": names, "generation": plans.len() + 1 });
    let status = json!({ "phase": phase, "catalogSources": [], "plan": steps });
    client.create(PLAN, json!({ "metadata": { "namespace": NAMESPACE, "name": plan }, "spec": spec, "status": status })).await?;
    for (subscription, bundle) in moves {
        let status = json!({ "currentCSV": bundle.name(), "state": "UpgradePending", "installPlanRef": { "name": plan }, "lastUpdated": LONG_AGO });
        client.set_status(SUBSCRIPTION, subscription, status).await?;
    }
    Ok(())
}

/// The largest set of successors with which every need is met.
fn most_moves<'a>(
    subscriptions: &'a [Value],
    bundles: &'a [Bundle],
) -> Vec<(&'a Value, &'a Bundle)> {
    let named = |name: &Value| bundles.iter().find(|it| it.name() == *name);
    let next = |it: &'a Value| match &it["status"]["installedCSV"] {
        Value::Null => named(&it["spec"]["startingCSV"]),
        installed => bundles.iter().find(|next| {
            next.csv["spec"]["replaces"] == *installed
                && next.channels.contains(&text(&it["spec"]["channel"]))
        }),
    };
    let possible: Vec<_> = subscriptions.iter().filter_map(|it| Some((it, next(it)?))).collect();
    let subset = |bits: u32| -> Vec<_> {
        possible.iter().enumerate().filter(|it| bits >> it.0 & 1 == 1).map(|it| *it.1).collect()
    };
    let fits = |moves: &Vec<(&Value, &'a Bundle)>| {
        let outcome = |own: &Value| {
            moves
                .iter()
                .find(|it| it.0 == own)
                .map(|it| it.1)
                .or_else(|| named(&own["status"]["installedCSV"]))
        };
        let set: Vec<_> = subscriptions.iter().filter_map(outcome).collect();
        let admits = |range: &str, version: &str| matches!((range.parse::<Range>(), version.parse()), (Ok(range), Ok(version)) if range.contains(&version));
        set.iter().flat_map(|it| &it.needs).all(|(package, range)| {
            set.iter().any(|it| it.package == *package && admits(range, it.version))
        })
    };
    (0..1 << possible.len()).map(subset).filter(fits).max_by_key(Vec::len).unwrap_or_default()
}

/// The CSV comes first, and stays if a CRD is then refused.
async fn carry_out(client: &Client, plan: &Value, subscriptions: &[Value]) -> Result<()> {
    if plan["spec"]["approved"] != true || plan["status"]["phase"] == "Failed" {
        return Ok(());
    }
    for step in items(&plan["status"]["plan"]) {
        let manifest: Value = serde_json::from_str(text(&step["resource"]["manifest"]))?;
        if manifest["kind"] == CSV.2 {
            if client.get(CSV, NAMESPACE, name(&manifest)).await.is_err() {
                client.put(CSV, &manifest).await?;
            }
            for subscription in
                subscriptions.iter().filter(|it| it["status"]["currentCSV"] == name(&manifest))
            {
                client
                    .set_status(
                        SUBSCRIPTION,
                        subscription,
                        json!({ "installedCSV": name(&manifest), "state": "AtLatestKnown" }),
                    )
                    .await?;
            }
        } else if let Err(refusal) = client.put(CRD, &manifest).await {
            anyhow::ensure!(refusal.to_string().contains("storedVersions"), refusal);
            let why = format!("risk of data loss updating \"{}\"", name(&manifest));
            let status = json!({ "phase": "Failed", "conditions": [condition("Installed", false, "InstallComponentFailed", &why)] });
            return client.set_status(PLAN, plan, status).await;
        }
    }
    client.set_status(PLAN, plan, json!({ "phase": "Complete" })).await
}

/// What OLM's other operator does: run CSVs.
pub async fn run(client: &Client) -> Result<()> {
    let csvs = client.list(CSV).await?;
    let crd = |csv: &Value| csv["spec"]["customresourcedefinitions"]["owned"][0].clone();
    for csv in csvs.iter().filter(|it| !is_copy(it)) {
        let (status, owned) = (&csv["status"], crd(csv));
        let line = |it: &Value| {
            BTreeSet::from([name(it).to_owned(), text(&it["spec"]["replaces"]).to_owned()])
        };
        let has_rival = csvs.iter().any(|it| {
            crd(it)["name"] == owned["name"]
                && !line(csv).contains(name(it))
                && !line(it).contains(name(csv))
        });
        let definition = client.get(CRD, "", text(&owned["name"])).await.unwrap_or_default();
        let (phase, reason) = match csvs.iter().find(|it| it["spec"]["replaces"] == name(csv)) {
            Some(successor) if successor["status"]["phase"] == "Succeeded" => {
                return client.remove(CSV, csv).await;
            }
            Some(_) => ("Replacing", "BeingReplaced"),
            None if ["Succeeded", "Replacing"].contains(&text(&status["phase"])) => continue,
            None if has_rival && status["phase"] == "Failed" => ("Pending", "NeedsReinstall"),
            None if has_rival => ("Failed", "OwnerConflict"),
            None if items(&definition["spec"]["versions"])
                .iter()
                .all(|it| it["name"] != owned["version"]) =>
            {
                ("Pending", "RequirementsNotMet")
            }
            None => match deploy(client, csv, NAMESPACE, json!({ "olm.owner": name(csv) })).await {
                Ok(true) => ("Succeeded", "InstallSucceeded"),
                Err(refusal) if refusal.to_string().contains("immutable") => {
                    ("Failed", "InstallComponentFailed")
                }
                deployed => deployed.map(|_| ("Installing", "InstallWaiting"))?,
            },
        };
        if status["reason"] != reason {
            let now = json!({ "phase": phase, "reason": reason });
            let history: Vec<_> =
                items(&status["conditions"]).last().into_iter().chain([&now]).collect();
            client
                .set_status(
                    CSV,
                    csv,
                    json!({ "phase": phase, "reason": reason, "conditions": history }),
                )
                .await?;
        }
    }
    Ok(())
}

/// Returns whether the CSV's one Deployment is rolled out.
pub async fn deploy(client: &Client, csv: &Value, namespace: &str, labels: Value) -> Result<bool> {
    let described = &csv["spec"]["install"]["spec"]["deployments"][0];
    let metadata = json!({ "namespace": namespace, "name": described["name"], "labels": labels });
    let live =
        client.get(DEPLOYMENT, namespace, text(&described["name"])).await.unwrap_or_default();
    let arguments = |spec: &Value| spec["template"]["spec"]["containers"][0]["args"].clone();
    if arguments(&live["spec"]) != arguments(&described["spec"]) {
        client
            .put(
                ACCOUNT,
                &json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata }),
            )
            .await?;
        let deployment = json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": described["spec"] });
        return client.put(DEPLOYMENT, &deployment).await.map(|()| false);
    }
    let status = &live["status"];
    Ok(status["observedGeneration"] == live["metadata"]["generation"]
        && ["replicas", "updatedReplicas", "availableReplicas"].iter().all(|&it| status[it] == 1))
}
