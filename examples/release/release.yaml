# `funicular release new` writes this file with Kubernetes' own binaries and images pinned too.
version: "2026.4"
kubernetes: 1.34.3
previous: ["1.33", "1.34"]
images:
  agent: registry.example/site/agent:2.1.0
values:
  site: north
