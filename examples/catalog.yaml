# A file-based catalog: mesh needs tracer, and its newest version needs Kubernetes 1.34.
# It has no manifests or images, so it serves only for planning without a cluster.
schema: olm.package
name: mesh
defaultChannel: stable
---
schema: olm.channel
package: mesh
name: stable
entries:
  - {name: mesh.v1.0.0}
  - {name: mesh.v2.0.0, replaces: mesh.v1.0.0}
  - {name: mesh.v3.0.0, replaces: mesh.v2.0.0, skipRange: ">=2.0.0 <3.0.0"}
---
schema: olm.bundle
package: mesh
name: mesh.v1.0.0
properties:
  - {type: olm.package, value: {packageName: mesh, version: 1.0.0}}
  - {type: olm.package.required, value: {packageName: tracer, versionRange: 1.x}}
---
schema: olm.bundle
package: mesh
name: mesh.v2.0.0
properties:
  - {type: olm.package, value: {packageName: mesh, version: 2.0.0}}
  - {type: olm.package.required, value: {packageName: tracer, versionRange: ">=2.0.0"}}
---
schema: olm.bundle
package: mesh
name: mesh.v3.0.0
properties:
  - {type: olm.package, value: {packageName: mesh, version: 3.0.0}}
  - {type: olm.package.required, value: {packageName: tracer, versionRange: ">=2.0.0"}}
  - {type: olm.csv.metadata, value: {minKubeVersion: 1.34.0}}
---
schema: olm.package
name: tracer
defaultChannel: stable
---
schema: olm.channel
package: tracer
name: stable
entries:
  - {name: tracer.v1.0.0}
  - {name: tracer.v2.0.0, replaces: tracer.v1.0.0}
---
schema: olm.bundle
package: tracer
name: tracer.v1.0.0
properties:
  - {type: olm.package, value: {packageName: tracer, version: 1.0.0}}
---
schema: olm.bundle
package: tracer
name: tracer.v2.0.0
properties:
  - {type: olm.package, value: {packageName: tracer, version: 2.0.0}}
