//! Helm charts, rendered without a cluster so that they are checked like any manifest.

use std::time::Duration;

use funicular_core::{Finding, HelmRelease, Problem, text};
use serde_json::{Value, json};

use super::{Rendering, objects};
use crate::definition::{self, ChartKeys};
use crate::rules::{HELM_MISSING, INVALID};
use crate::{Chart, Helm};

const USUAL_LEVEL: u32 = 50;
const LIMIT: Duration = Duration::from_mins(2);

impl Rendering<'_> {
    pub(super) async fn charts(&mut self, helm: &Helm) {
        if !self.definition.charts.is_empty()
            && let Err(failure) = helm.major_version().await
        {
            let problem = Problem::new(
                "helm",
                &failure.message,
                failure.remedy.as_deref().unwrap_or_default(),
            );
            return self.findings.push(HELM_MISSING.found(problem));
        }
        for (name, keys) in &self.definition.charts {
            if let Err(finding) = self.chart(helm, name, keys).await {
                self.findings.push(*finding);
            }
        }
    }

    async fn chart(
        &mut self,
        helm: &Helm,
        name: &str,
        keys: &ChartKeys,
    ) -> Result<(), Box<Finding>> {
        let place = format!("{}: charts.{name}", definition::FILE);
        let invalid = |message: &str, remedy: &str| {
            Box::new(INVALID.found(Problem::new(&place, message, remedy)))
        };
        let level = keys.level.unwrap_or(USUAL_LEVEL);
        if !objects::is_name(name, 53) || !objects::is_name(&keys.namespace, 63) || level > 999 {
            return Err(invalid(
                "its name, namespace or level is not valid",
                "Use lower-case letters, digits and dashes, and a level below 1000.",
            ));
        }
        let top = keys.place(name);
        let is_its = |path: &&String| **path == top || path.starts_with(&format!("{top}/"));
        let paths: Vec<_> =
            self.parts.keys().filter(is_its).filter(|_| top.starts_with("charts/")).collect();
        if paths.is_empty() {
            let remedy = "Put the chart's folder or archive under charts/, as with `helm pull --destination charts`.";
            return Err(invalid(&format!("the release has no chart {top}"), remedy));
        }
        if let Some((path, why)) =
            paths.iter().find_map(|&path| Some((path, self.parts[path].small_bytes().err()?)))
        {
            return Err(invalid(&format!("{path}: {why}"), "Take it out of the chart."));
        }
        let mut chart = Chart {
            release: HelmRelease { name: name.to_owned(), namespace: keys.namespace.clone() },
            objects: Vec::new(),
            files: paths
                .iter()
                .map(|&path| (path.clone(), self.parts[path].blob.clone()))
                .collect(),
            values: if keys.values.is_null() {
                json!({})
            } else {
                self.render_texts(&place, &keys.values)?
            },
            top: top.clone(),
        };
        let sums: Vec<_> = paths.iter().map(|&path| (path, &self.parts[path].sha256)).collect();
        let checksum =
            text::sha256(json!([sums, chart.values, keys.namespace]).to_string().as_bytes());

        let version = format!("--kube-version={}", self.definition.kubernetes);
        let run = async |arguments: &[&str]| {
            let printed = helm.run(arguments, Some(&chart), None, LIMIT).await;
            let printed = printed
                .map_err(|failure| invalid(&failure.message, "Correct the chart or its values."))?;
            let objects = objects::parse(&printed).map_err(|it| {
                invalid(
                    &format!("what it renders is not valid: {}", it.message),
                    "Correct the chart or its values.",
                )
            })?;
            Ok::<_, Box<Finding>>((objects, printed))
        };
        let template = ["template", &version, "--skip-tests", name, "--include-crds"];
        let (rendered, printed) = run(&template[..4]).await?;
        // Helm would install these once, and never upgrade them. They come first, and `show crds`
        // is no way to get them: Helm 3 runs their files together.
        let (mut definitions, _) = run(&template).await?;
        definitions.truncate(definitions.len().saturating_sub(rendered.len()));
        for object in &rendered {
            self.validate(&top, object);
        }
        chart.objects = Chart::objects_in(&printed, &keys.namespace).unwrap_or_default();
        for object in &chart.objects {
            self.claim(&top, object);
        }
        self.add_objects(level, name, &top, definitions);
        let draft = self.draft(level, name);
        draft.provides.extend(rendered.iter().flat_map(objects::provided));
        draft.chart = Some((chart, checksum));
        Ok(())
    }

    fn render_texts(&self, place: &str, value: &Value) -> Result<Value, Box<Finding>> {
        Ok(match value {
            Value::String(text) => self.templates.render(place, text)?.into(),
            Value::Array(items) => {
                items.iter().map(|it| self.render_texts(place, it)).collect::<Result<_, _>>()?
            }
            Value::Object(fields) => {
                let field =
                    |(key, it): (&String, _)| Ok((key.clone(), self.render_texts(place, it)?));
                fields.iter().map(field).collect::<Result<_, Box<Finding>>>()?
            }
            other => other.clone(),
        })
    }
}
