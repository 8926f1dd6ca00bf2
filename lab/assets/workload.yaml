apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: {replicas}
  selector:
    matchLabels:
      app: web
  template:
    metadata:
      labels:
        app: web
    spec:
      containers:
        - name: web
          image: {registry}/busybox:1
          command:
            - sh
            - -c
            - |
              busybox hostname >/tmp/index.html
              trap 'exit 0' TERM
              busybox httpd -f -h /tmp -p 8080 &
              wait
          readinessProbe:
            httpGet:
              port: 8080
            periodSeconds: 1
          lifecycle:
            # Serve on until every node has stopped sending requests here.
            preStop: {pre_stop}
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  type: NodePort
  selector:
    app: web
  ports:
    - port: 80
      targetPort: 8080
      nodePort: {node_port}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: web
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app: web
