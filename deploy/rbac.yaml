apiVersion: v1
kind: Namespace
metadata:
  name: funicular-system
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: funicular, namespace: funicular-system}
---
# It can change no spec of a member or a rollout, and read no Secret.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: funicular-controller}
rules:
  - {apiGroups: [funicular.dev], resources: [fleetmembers], verbs: [list, watch]}
  - {apiGroups: [funicular.dev], resources: [fleetmembers/status], verbs: [patch]}
  - {apiGroups: [funicular.dev], resources: [fleetrollouts], verbs: [get, list, watch]}
  - {apiGroups: [funicular.dev], resources: [fleetrollouts/status, memberruns/status], verbs: [update]}
  - {apiGroups: [funicular.dev], resources: [memberruns], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [funicular.dev], resources: [memberjournals], verbs: [get, create, update, delete]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: funicular-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: funicular-controller}
subjects: [{kind: ServiceAccount, name: funicular, namespace: funicular-system}]
---
# Not bound here. Each namespace that has members binds it for itself.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: funicular-secrets}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: funicular-replicas, namespace: funicular-system}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: funicular-replicas, namespace: funicular-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: funicular-replicas}
subjects: [{kind: ServiceAccount, name: funicular, namespace: funicular-system}]
