# Two members and two rollouts, for a hub that runs the controller. See docs/hub.md for the Secrets.
apiVersion: v1
kind: Namespace
metadata: {name: fleet}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: funicular-secrets, namespace: fleet}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: funicular-secrets}
subjects: [{kind: ServiceAccount, name: funicular, namespace: funicular-system}]
---
apiVersion: funicular.dev/v1
kind: FleetMember
metadata: {name: berlin, namespace: fleet, labels: {platform: openshift, site: ber}}
spec:
  kubeconfig: {secret: berlin}
---
apiVersion: funicular.dev/v1
kind: FleetMember
metadata: {name: paris, namespace: fleet, labels: {platform: kubeadm, site: par}}
spec:
  sshSecret: paris
  inventory: |
    [kube_control_plane]
    cp[1:3].example.net
    [kube_node]
    w[1:2].example.net
---
apiVersion: funicular.dev/v1
kind: FleetRollout
metadata: {name: openshift, namespace: fleet}
spec:
  to: "4.11"
  selector: platform=openshift
  maxConcurrency: 50
  limits: {site: 1}
  paused: true
---
apiVersion: funicular.dev/v1
kind: FleetRollout
metadata: {name: patches, namespace: fleet}
spec:
  to: "1.34"
  selector: platform=kubeadm
  follow: {every: 6h}
  approval: Manual
  maintenance:
    - windows: [{days: mon-thu, hours: "22:00-04:00", timeZone: Europe/Paris}]
