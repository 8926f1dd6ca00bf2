# Two saved clusters, so that `fleet check` can be tried with none at hand. A live member has a
# kubeconfig, a context or an inventory in place of `from`.
members:
  - {name: lab, from: lab.json, labels: {site: berlin}}
  - {name: shop, from: shop.yaml, labels: {site: paris}}
