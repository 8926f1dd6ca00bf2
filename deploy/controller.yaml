# A StatefulSet, because the backups of members' etcd must outlast a pod.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: funicular, namespace: funicular-system}
spec:
  replicas: 2
  serviceName: funicular
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: funicular}
  template:
    metadata:
      labels: {app.kubernetes.io/name: funicular}
    spec:
      serviceAccountName: funicular
      securityContext:
        runAsNonRoot: true
        # OpenShift chooses the group itself, and refuses this line.
        fsGroup: 65532
        # Otherwise each start would make the backups readable to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: funicular}
      containers:
        - name: controller
          image: localhost/funicular:0.1.0
          args: [controller, --state-dir=/var/lib/funicular, --listen=127.0.0.1:8080]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/funicular}
            - {name: tmp, mountPath: /tmp}
      volumes:
        # Operator catalogs are unpacked here.
        - {name: tmp, emptyDir: {sizeLimit: 20Gi}}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: funicular, namespace: funicular-system}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: funicular}
