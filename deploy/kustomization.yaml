# kubectl apply -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [crds.yaml, rbac.yaml, controller.yaml]
images:
  # Set newName to where you have pushed the image.
  - {name: localhost/funicular, newName: localhost/funicular}
